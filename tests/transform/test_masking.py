import argparse
import dataclasses
import io
import json
import pprint
import shlex
import subprocess

import pytest
import yaml
from rich.console import Console
from rich.table import Table
from rich.traceback import Traceback

from raylog_otel.knowledge import secrets
from raylog_otel.parse.state import ParserState
from raylog_otel.records import PLAIN, Record
from raylog_otel.schema import Attr
from raylog_otel.transform.masking import Masker
from tests.support.stages import ERR, NODE, WORKER

# All made up, and put together here so that no scanner takes this file for a leak.
HUGGING_FACE = "hf_" + "aB3" * 12
HEX = "3f9a1c07be" * 4
BASE64 = "aB3/xY+9" * 10 + "Qw=="
KEY_LINES = ["MIZq9w0B" * 8] * 3 + ["Zq=="]
KEY = "\n".join(
    ["-----BEGIN " + "RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"]
)


def shipped(stages, text, **settings):
    return "\n".join(each.body for each in stages(**settings).write(ERR, text + "\n").read(ERR))


def read_line_by_line(stages, text):
    """Each line is a chunk of its own, and only the saved state passes between them."""
    session = stages()
    records = []
    for line in text.split("\n"):
        records += session.write(ERR, line + "\n").read(ERR)
    return records


# Text with {} for the secret, and the secret.
SECRETS = [
    *((row.example, row.secret) for row in secrets.SHAPES),
    *((row.example, HEX) for row in secrets.ARGUMENTS),
    *((row.example, HEX) for row in secrets.NAMES if row.kind),
    # URLs and headers
    ("Looking in indexes: https://user:{}@pypi.example/simple", "pa55word"),
    ("https://{}:@pypi.example/simple", "0123456789abcdefghijklmn"),
    ("redis://:{}@cache:6379/0", "p@ss!word"),
    ("postgresql://me:{}@db:5432/runs", "123456"),
    ("docker://me:{}@registry.example/a:1@sha256:" + "5d" * 32, "pa55word"),
    ("GET /?next=token%3D{}", HUGGING_FACE),
    ("GET https://maps.example/v1?key={}&q=1", HEX),
    ("[(b'AUTHORIZATION', b'basic {}')]", "dXNlcjpwYXNz"),
    ("Authorization: Bearer {} was sent", "abc.DEF-123_xyz"),
    ("{'authorization': 'Basic {}'}", "dXNlcjpwYXNz"),
    ("{'Authorization': '{}', 'Accept': '*/*'}", HEX),
    ("send: b'GET / HTTP/1.1\\r\\nX-Api-Key: {}\\r\\nAccept: */*\\r\\n'", HEX),
    ("send: b'GET / HTTP/1.1\\r\\nCookie: {}\\r\\nAccept: */*\\r\\n'", "a=1; session=x7"),
    ("> Ocp-Apim-Subscription-Key: {}", HEX),
    ("< set-cookie: {}", "session=x7; Path=/"),
    ("curl -H 'PRIVATE-TOKEN: {}' https://git.example", "x7-made-up"),
    ("OTEL_EXPORTER_OTLP_HEADERS=dd-api-key={},team=ml", HEX),
    # Shells
    ("+ export WANDB_API_KEY={}", HEX),
    ("++ MY_TOKEN={}", "madeupvalue"),
    ("+ PGPASSWORD={} psql -h db", "hunter"),
    ("PGPASSWORD={} python train.py", "hunter2"),
    ("POSTGRES_PASSWORD={}", "my_password"),
    ("DB_PASS={}", "$ecr3t)"),
    ("MYSQL_PWD={}", "123456"),
    ("HF_TOKEN_2={}", "made-up-value"),
    ("SECRET_KEY_BASE={}", HEX),
    ("AZURE_DEVOPS_EXT_PAT={}", HEX),
    ("AWS_SECRET_ACCESS_KEY={}", "/" + BASE64[:39]),
    ("RAY_AUTH_TOKEN={} ray status", "5d" * 32),
    ("bash -c 'HF_TOKEN={} python train.py'", "made-up-value"),
    ("ENV COMET_API_KEY {}", HEX),
    # Commands
    ("Running entrypoint for job a: WANDB_API_KEY={} python train.py --lr 3e-4", HEX),
    ("Running entrypoint for job a: python train.py --hf-token {} --max_tokens 512", "made-up"),
    ("Running entrypoint for job a: wandb login {} && python train.py", HEX),
    ("python train.py --db_password={} --epochs 3", "top_secret"),
    ("python train.py --password {} --epochs 3", "swordfish"),
    ('python train.py --password "{}" --epochs 3', "two words"),
    ("python train.py +wandb.api_key={} optim.lr=0.1", HEX),
    ("python train.py db.password={} optim.lr=0.1", "hunter"),
    ("overrides: ['db.password={}', 'optim.lr=0.1']", "two words"),
    ("--conf spark.hadoop.fs.s3a.secret.key={} a.py", BASE64),
    ("ray start --redis-password={} --head", "5241590000000000"),
    ("huggingface-cli login --token {} --add-to-git-credential", "made-up-1"),
    ("hf auth login --token={}", "made-up-1"),
    ("wandb login --host https://wandb.example {}", "local-" + HEX),
    ("Command '['wandb', 'login', '{}']' returned non-zero exit status 1.", HEX),
    ("Command '['curl', '-u', 'me:{}', 'https://a.example']' returned", "two words"),
    ("Command '['docker', 'login', '-p', '{}']' returned", "hunter"),
    ("['mysql', '-uroot', '-p{}', 'runs']", "hunter2"),
    ("+ curl -u a:{} https://a.example", "swordfish"),
    ("curl --user 'me:{}' https://a.example", "two words"),
    ("az login --service-principal -u app -p {} --tenant t", "x7~made.up"),
    ("az storage blob list --account-key {} -o table", BASE64),
    ("aws configure set aws_secret_access_key {}", BASE64),
    ("kubectl create secret generic a --from-literal=password={}", "hunter2"),
    # Connection strings
    ("AccountName=a;AccountKey={};EndpointSuffix=core.windows.net", BASE64),
    ("Endpoint=sb://a.example/;SharedAccessKeyName=root;SharedAccessKey={}", BASE64),
    ("Driver={ODBC Driver 18};Server=db;Uid=me;Pwd={};Encrypt=yes", "{a;b}}c}"),
    ("Server=db;User Id=me;Password={};", "two words"),
    ("Password={};User Id=me", "hunter2"),
    ("jdbc:postgresql://db/runs?user=me&password={}&ssl=true", "pw1"),
    ("connecting with host=db user=me password={} dbname=runs", "hunter"),
    ("host=db password='{}' dbname=runs", "it\\'s mine"),
    # Python, JSON, YAML and others
    ("Namespace(lr=0.1, token='{}', pad_token='<pad>')", "made-up-1"),
    ("Config(password={}, user=me)", "hunter2"),
    ("Settings(api_key=SecretStr('{}'))", HEX),
    ("{'SecretAccessKey': '{}'}", "aB3/" * 10),
    ("{'api_keys': ['{}', '{}'], 'n': 2}", HEX),
    ("{'name': 'HF_TOKEN', 'value': '{}'}", "made-up"),
    ('got {"clientSecret":"{}","n":1}', "a, b"),
    ('got {"password": {}, "n": 1}', "123456"),
    ("os.environ['WANDB_API_KEY'] = '{}'", HEX),
    ("b'the token is:\\n{}'", HUGGING_FACE),
    ("aws_secret_access_key = {}", "aB3/" * 10),
    ("password = {}", "top_secret"),
    ("secret: {}", "correct horse battery"),
    ("  - password: {}  # of the database", "swordfish"),
    ("    client-key-data: {}", BASE64),
    ("Using password: {}", "swordfish"),
    ("Using API key: {}", "made-up-1"),
    ("the token is {}", HEX),
    ("  wandb_api_key ................... {}", HEX),
    ("<SessionToken>{}</SessionToken>", BASE64),
    ("İİ password={}", "pässwörd"),
    ("password='{}", "cut off before its e"),
    ('env: {"env_vars": {"A": "{}"}, "pip": ["x"]}', 'with \\" and } in it'),
    ("env: {'env_vars': {'A': '{}', 'B': '{}'}}", "in a repr"),
    ('env: "{\\"env_vars\\": {\\"A\\": \\"{}\\"}}"', "quoted twice"),
    ("got {} back", "sk-or-v1-" + "5d" * 32),
    ("got {} back", "sk-ant-api03-" + "aB3_-" * 19),
    ("got {} back", "glpat-" + "aB3" * 10 + ".01.1a2b3c4d5"),
]


@pytest.mark.parametrize(("text", "secret"), SECRETS, ids=[text for text, _ in SECRETS])
def test_a_secret_is_masked_and_the_rest_is_kept(stages, text, secret):
    assert shipped(stages, text.replace("{}", secret)) == text.replace("{}", "<redacted>")


@pytest.mark.parametrize(("text", "secret"), SECRETS, ids=[text for text, _ in SECRETS])
def test_a_secret_in_a_field_is_masked(stages, text, secret):
    line = json.dumps({"message": "m", "detail": text.replace("{}", secret)})

    (record,) = stages().write(ERR, line + "\n").read(ERR)

    assert record.attributes["fields.detail"] == text.replace("{}", "<redacted>")


ORDINARY = [
    *(row.example.replace("{}", HEX) for row in secrets.NAMES if not row.kind),
    f"worker_id={WORKER} node_id={NODE} pip://{'5d' * 20}",
    "expected -----BEGIN " + "PRIVATE KEY----- on the first line of key.pem",
    "-----BEGIN PUBLIC KEY-----\n" + BASE64,
    # URLs
    "http://127.0.0.1:8265/api and mail to a@example.com",
    "git+https://git.example:8443/team/repo@main",
    "ssh://git@git.example/repo",
    "docker://ubuntu:22.04@sha256:" + "5d" * 32,
    "docker://ubuntu:22.04@sha256:…",
    "tcp://host:29500,rank=3,user@host",
    "tcp://[::1]:29500,user@host",
    "abfss://a-long-container-name-of-ours@acct.dfs.core.windows.net/x",
    "POST https://login.example/oauth2/token: 400",
    # Tokenizers and training
    "max_tokens=512 pad_token=<pad> key='loss' tokens/s=1234.5 num_tokens: 12345678901",
    "{'eos_token': '</s>', 'unk_token': '[UNK]', 'token_type_ids': [0, 0], 'bos_token_id': 1}",
    "eos_token=AddedToken('<|endoftext|>', lstrip=False)",
    "token: the",
    "token='Ġinternationalization' token=128001 token: ##ization token=tensor([1234])",
    "{'score': 0.1, 'token': 3000, 'token_str': 'paris'}",
    "use_auth_token=True token=None hub_token=<HUB_TOKEN> api_key='' password=None",
    "time_per_output_token=0.0123456 ms/token: 12.3456ms time_to_first_token: 123.456ms",
    "EOS_TOKEN=<|im_end|> DEFAULT_PAD_TOKEN=[PAD] MAX_TOKEN=4096 THINK_TOKEN=<think>",
    "--eos-token </s> --max-tokens 512 --tokenizer meta-llama/Llama-3.1-8B",
    f"sort_key=created_at cache_key={HEX} key={HEX} run_key={HEX} S3_KEY=runs/2026/a1.pt",
    "TEXT_KEY=content INPUT_KEY=input_ids forward_pass=12.5ms bypass=always1234",
    "Missing key(s) in state_dict: 'layers.0.attention.key.weight'",
    "(key): Linear(in_features=768, out_features=768)",
    "task-sk-learn is ready; hf_hub_download is slow; xai-explainability-toolkit-for-vision-models",
    "PASS: test_login PASSED",
    # Where a secret is, and not what it is
    "HF_TOKEN_FILE=/run/secrets/hf HF_TOKEN_PATH=/home/ray/token secret_name=wandb-prod",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json PWD=/srv/app OLDPWD=/ PWD=/Users/Me1",
    "private_key: ~/.ssh/id_ed25519",
    "ssh_private_key=keys/cluster1.pem",
    "SECRET=arn:aws:secretsmanager:us-east-1:123456789012:secret:db-a1b2c3",
    'export HF_TOKEN=$HF_TOKEN API_KEY="${API_KEY:-}" PASSWORD=$(cat pw) X=${DB_PASSWORD:?unset}',
    "api_key: ${oc.env:WANDB_API_KEY}\npassword: ???\nsecret: '***'",
    "wandb login $WANDB_API_KEY && curl -u me:$PASSWORD https://a.example",
    "secret:\n  secretName: wandb\n  optional: true",
    "- name: HF_TOKEN\n  valueFrom:\n    secretKeyRef:\n      key: token",
    "required: ['HF_TOKEN', 'WANDB_API_KEY'], ('HF_TOKEN', 'WANDB_API_KEY')",
    "columns ('user', 'password', 'email')",
    "| user | password | email |",
    "docker run -p 8080:80 -u 1000:1000 image; mysql -P 3306 -p runs; mkdir -p a",
    "docker login -u me --password-stdin registry.example",
    # Source code
    "model = load(name, token=hf_token)",
    "    token=hf_token",
    'client = OpenAI(api_key=os.environ["X"], password=args.password, secret=get_secret())',
    "def login(password: str, token: Optional[str] = None):",
    'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    db(password=pw)\nOSError',
    'print(f"token={token} password={cfg.password}", "secret=%s" % s)',
    "if password == other:",
    "Config(\n    password=None,\n    use_auth_token=True,\n    api_key=None)",
    "self.redis_password = redis_password",
    "token = parts[2]",
    "if env_vars:\n    run()",
    "│ ❱ 25 │   connect(password=pw)   │",
    # Sentences
    "KeyError: 'HF_TOKEN'",
    "KeyError: 'password'\nretrying",
    "invalid token: expired",
    "authorization: token expired",
    "the bearer of bad news",
    "HF_TOKEN: not set",
    "WANDB_API_KEY: environment variable is missing",
    "failed to read secret: permission denied",
    "Access denied for user 'me'@'db' (using password: YES)",
    'FATAL: password authentication failed for user "me"',
    "input('Password: ') or getpass('Enter password:')",
    "Password:\nretrying",
    "usage: train.py [--token TOKEN] [--api-key API_KEY] [--password PASSWORD]",
    "error: argument --password: expected one argument",
    "error: the following arguments are required: --api-key, --token",
    "pass --token to log in, or run `wandb login --relogin` to force relogin",
    "Run wandb login first. Set HF_TOKEN=... or HF_TOKEN=<your token>",
    "wandb: ERROR api_key not configured (no-tty). call wandb.login(key=[your_api_key])",
    "Unable to locate credentials: NoCredentialsError",
    "Worker startup token is 12",
    "a field with \\x1b[1mcolour\\x1b[0m and no password",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_what_only_looks_like_a_secret_is_kept(stages, text):
    assert shipped(stages, text) == shipped(stages, text, mask="off")


# Each few characters of a secret hold "Zq", so that no piece of one goes unnoticed.
VARIABLES = {
    "WANDB_API_KEY": "Zq3f9a1c" * 5,
    "DB_PASSWORD": "Zqhorse Zqbattery Zqstaple",
    "MY_TOKEN": "Zq'a\"Zq$!;Zq,)Zq",
    "AWS_SESSION_TOKEN": "Zq/Gw+9a" * 25 + "==",
    "SSH_PRIVATE_KEY": KEY + "\n",
    "DEPLOY": KEY,
    "PASSPHRASE": " ".join(["Zqword"] * 30),
    "CLIENT_SECRET": "Zqline1\nZqline2\nZqline3",
    "STORAGE": f"AccountName=a;AccountKey={'Zq/Gw+9a' * 11}==;EndpointSuffix=core.windows.net",
    "GCP": json.dumps({"type": "service_account", "private_key": KEY + "\n", "id": "1"}),
}


def bash(script):
    return subprocess.run(
        ["bash", "-c", f"exec 2>&1; {script}"], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def exports(values):
    return "".join(f"export {name}={shlex.quote(value)}; " for name, value in values.items())


def lower(values):
    return {name.lower(): value for name, value in values.items()}


def flags(values):
    return [word for name, value in lower(values).items() for word in (f"--{name}", value)]


def by_rich(thing, **options):
    console = Console(file=io.StringIO(), width=80, **options)
    console.print(thing)
    return console.file.getvalue()


def rich_locals(values):
    def fail(config):
        raise ValueError

    try:
        fail(values)
    except ValueError as error:
        frames = error.__traceback__.tb_next
        return by_rich(
            Traceback.from_exception(
                ValueError, error, frames, show_locals=True, locals_max_string=200
            )
        )


def rich_table(values):
    table = Table("name", "value")
    for row in values.items():
        table.add_row(*row)
    return by_rich(table)


def as_kubernetes(values):
    return [{"name": name, "value": value} for name, value in values.items()]


PRINTERS = {
    "set -x": lambda values: bash("set -x; " + exports(values)),
    "set -x, flags": lambda values: bash("set -x; : " + shlex.join(flags(values))),
    # Nothing marks the later lines of a value here, so only those of a private key are known.
    "env": lambda values: "".join(
        f"{name}={value if KEY in value else value.splitlines()[0]}\n"
        for name, value in values.items()
    ),
    "declare -p": lambda values: bash(exports(values) + "declare -p " + " ".join(values)),
    "repr": repr,
    "repr of a repr": lambda values: repr(repr(values)),
    "Namespace": lambda values: repr(argparse.Namespace(**lower(values))),
    "pprint": pprint.pformat,
    "pprint, narrow": lambda values: pprint.pformat({"a": {"b": values}}, width=60),
    "pprint, items": lambda values: pprint.pformat(list(values.items())),
    "pprint, dataclass": lambda values: pprint.pformat(
        dataclasses.make_dataclass("Config", lower(values))(**lower(values))
    ),
    "pprint, flags": lambda values: pprint.pformat(flags(values)),
    "pprint, env_vars": lambda values: pprint.pformat(
        {"env_vars": dict(zip("AB", values.values(), strict=False)) | {"B": "Zq"}, "z": "kept"}
    ),
    "YAML": lambda values: yaml.dump({"a": lower(values)}),
    "YAML, blocks": lambda values: yaml.dump({"a": values}, default_style="|"),
    "YAML, quoted": lambda values: yaml.dump({"a": values}, default_style='"'),
    "YAML, Kubernetes": lambda values: yaml.dump(as_kubernetes(values)),
    "YAML, env_vars": lambda values: yaml.dump({"env_vars": {"A": "Zq", "B": "Zq"}, **values}),
    "JSON": json.dumps,
    "JSON, indented": lambda values: json.dumps(values, indent=2),
    "JSON, fields": lambda values: json.dumps({"message": "m", **values, "nested": values}),
    "JSON, in a message": lambda values: json.dumps({"message": "env " + json.dumps(values)}),
    "JSON, twice": lambda values: json.dumps(json.dumps(values)),
    "JSON, Kubernetes": lambda values: json.dumps(as_kubernetes(values), indent=1),
    "JSON, env_vars": lambda values: json.dumps(
        {"env_vars": {"A": "Zq", "B": "Zq"}, **values}, indent=2
    ),
    "CalledProcessError": lambda values: str(subprocess.CalledProcessError(1, flags(values))),
    "shlex": lambda values: shlex.join(
        f"--{name}={value}" for name, value in lower(values).items()
    ),
    "rich": by_rich,
    "rich, coloured": lambda values: by_rich(values, force_terminal=True),
    "rich, locals": rich_locals,
    "rich, table": rich_table,
}


@pytest.mark.parametrize("printer", PRINTERS)
def test_no_piece_of_a_printed_value_is_shipped_and_the_next_value_is(stages, printer):
    for name, value in VARIABLES.items():
        text = PRINTERS[printer]({name: value, "ZZ": "kept"}).rstrip("\n") + "\nafter"
        records = stages().write(ERR, text + "\n").read(ERR)

        assert "Zq" in text
        for result in (str(records), str(read_line_by_line(stages, text))):
            assert "Zq" not in result, text
            assert "kept" in result, text
        assert records[-1].body == "after"


@pytest.mark.parametrize("value", [KEY, KEY.encode(), {"secret": b"Zq/Gw+9a" * 25}], ids=type)
def test_what_pprint_cuts_into_several_strings_is_masked(stages, value):
    assert "Zq" not in str(read_line_by_line(stages, pprint.pformat(value)))


def test_a_printed_key_is_masked_though_each_line_is_read_apart(stages):
    first, *_, last = KEY.split("\n")

    lines = [record.body for record in read_line_by_line(stages, f"{KEY}\nafter")]

    assert lines == [first, *["<redacted>"] * len(KEY_LINES), last, "after"]


def test_a_key_that_was_open_in_a_state_of_the_first_release_is_masked_to_its_end():
    line = KEY_LINES[0].encode()
    record = Record(0, 0, PLAIN, line)

    Masker(True, ()).mask(line, [record], ParserState.loads('{"k":true}').wraps)

    assert record.body == b"<redacted>"


def test_an_identifier_is_never_masked():
    attributes = {Attr.WORKER_ID: HUGGING_FACE, "actor_name": HUGGING_FACE}

    masked = Masker(True, ()).attributes(attributes)

    assert masked == {Attr.WORKER_ID: HUGGING_FACE, "actor_name": "<redacted>"}


def test_a_quote_that_is_never_closed_hides_no_sentence_and_few_words(stages):
    assert shipped(stages, "password='cut\nstep 1 done").endswith("\nstep 1 done")
    assert shipped(stages, "password='cut" + "\nword" * 300).endswith("\nword" * 150)


@pytest.mark.parametrize(
    "line",
    [
        f"got h\x1b[1mf_{HUGGING_FACE[3:20]}\x1b[0m{HUGGING_FACE[20:]}",
        f"\x1b[33mto\x1b[1mken\x1b[0m=\x1b[32m'{HUGGING_FACE[3:]}'\x1b[0m",
        f"got h\x1b(B\x1b[mf_{HUGGING_FACE[3:]}",
        repr(f"got h\x1b[1mf_{HUGGING_FACE[3:]}"),
        json.dumps({"message": f"got h\x1b[1mf_{HUGGING_FACE[3:]}"}),
        json.dumps({"message": "m", "detail": f"got h\x1b[1mf_{HUGGING_FACE[3:]}"}),
        json.dumps({"detail": f"got h\x1b[1mf_{HUGGING_FACE[3:]}"}),
        json.dumps({"detail": f"token={HUGGING_FACE[3:]}"}).replace("=", "\\u003d"),
    ],
    ids=range(8),
)
def test_colours_and_escapes_do_not_hide_a_secret(stages, line):
    records = stages().write(ERR, f"before\n{line}\nafter\n").read(ERR)

    assert "aB3" not in str(records)
    assert "<redacted>" in str(records[1])


def test_a_field_is_masked_by_its_name(stages):
    hidden = {"password": 123456, "db.password": "two words", "apiKey": "x7", "token": HEX}
    kept = {"max_tokens": 512, "eos_token": "</s>", "key": "loss", "use_auth_token": True}

    (record,) = stages().write(ERR, json.dumps({"message": "m", **hidden, **kept})).read(ERR)

    found = {name: record.attributes[f"fields.{name}"] for name in hidden | kept}
    assert found == dict.fromkeys(hidden, "<redacted>") | kept


def test_secrets_are_masked_wherever_json_or_a_marker_puts_them(stages):
    fields = {"message": KEY, "env_vars": {"A": "hidden"}, "env": {"env_vars": {"B": "hidden"}}}
    fields["aws_secret_access_key"] = "hidden" + "a" * 34
    fields["authorization"] = "Basic hidden"
    text = f":actor_name:Client({HUGGING_FACE})\n{json.dumps(fields)}\n"

    (record,) = stages().write(ERR, text).read(ERR)

    assert not [secret for secret in (HUGGING_FACE, "hidden", *KEY_LINES) if secret in str(record)]
    assert record.attributes["actor_name"] == "Client(<redacted>)"


def test_a_user_can_add_a_pattern_or_switch_masking_off(stages):
    text = f"acct-1234 {HUGGING_FACE}"

    assert shipped(stages, text, mask_pattern=r"acct-\d+") == "<redacted> <redacted>"
    assert shipped(stages, text, mask="off") == text


HOSTILE = [
    *("token=", "token='", 'token="a ', "password: ", "password=$A ", "--password ", "'secret', "),
    *("a_key", "\\", "'", " ", "│", "password=\\", "Cookie: a ", ";Pwd={", "api_keys=['a', "),
    *("curl ", "curl -u ", "mysql ", "docker login ", "wandb login --a ", "echo login ", "eyJ"),
    *("eyJaaaaaaaa.", "sk-", "=xai-", "a8Q~", "://a:", "env_vars={'a': ", "env_vars={", "\\x1b["),
    *("-----BEGIN " + "PRIVATE KEY-----", "KEY-----", "A", "-"),
]


@pytest.mark.parametrize("unit", HOSTILE)
@pytest.mark.parametrize("before", ["password='", KEY.split("\n")[0] + "\ntoken: "], ids=range(2))
def test_a_line_of_one_repeated_fragment_arrives(stages, before, unit):
    """A pattern that is worse than linear would take hours on these."""
    text = before + unit * (180_000 // len(unit.encode())) + " ?\nthe end"

    assert shipped(stages, text).endswith("the end")
