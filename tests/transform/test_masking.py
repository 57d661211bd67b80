import json

import pytest

from tests.support.stages import ERR, NODE, WORKER

# Made up, and put together here so that no scanner takes this file for a leak.
HUGGING_FACE = "hf_" + "aB3" * 12
KEY_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2, "c2VjcmV0Cg=="]
KEY = "\n".join(
    ["-----BEGIN " + "RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"]
)

# Text with {} for the secret, and the secret.
SECRETS = [
    ("Looking in indexes: https://user:{}@pypi.example/simple", "pa55word"),
    ("https://user:{}@pypi.example/simple", "with/a/slash"),
    ("https://me@corp.example:{}@pypi.example/simple", "pa55word"),
    ("https://{}:@pypi.example/simple", "0123456789abcdefghijklmn"),
    ("[(b'AUTHORIZATION', b'basic {}')]", "dXNlcjpwYXNz"),
    ("{{'SecretAccessKey': '{}'}}", "aB3/" * 10),
    ("RAY_AUTH_TOKEN={} ray status", "5d" * 32),
    ("b'the token is:\\n{}'", HUGGING_FACE),
    ("GET /?next=token%3D{}", HUGGING_FACE),
    ("redis://:{}@cache:6379/0", "p@ss!word"),
    ("git clone https://{}@git.example/repo", "0123456789abcdefghijklmn"),
    ("GET https://bucket.example/x?X-Amz-Signature={}&x=1", "0123456789abcdef"),
    ("Authorization: Bearer {} was sent", "abc.DEF-123_xyz"),
    ("{{'authorization': 'Basic {}'}}", "dXNlcjpwYXNz"),
    ('env: {{"env_vars": {{"A": "{}"}}, "pip": ["x"]}}', 'with \\" and }} in it'),
    ("env: {{'env_vars': {{'A': '{}'}}}}", "in a repr"),
    ('env: "{{\\"env_vars\\": {{\\"A\\": \\"{}\\"}}}}"', "quoted twice"),
    ("key {} expired", "AKIA" + "ABCDEFGH12345678"),
    ("aws_secret_access_key = {}", "aB3/" * 10),
    ("token={}", "ghp_" + "aB3" * 12),
    ("token={}", "glpat-" + "aB3" * 7),
    ("token={}", HUGGING_FACE),
    ("token={}", "sk-proj-" + "aB3" * 12),
    ("token={}", "xoxb-" + "123-" * 5 + "abc"),
    ("token={}", "AIza" + "aB3_-" * 7),
    ("token={}", "ya29." + "aB3" * 12),
    ("token={}", "eyJ" + "hbGciOiJI.eyJ" + "zdWIiOiIx.c2ln"),
]


@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_a_secret_is_masked_and_the_rest_is_kept(stages, text, secret):
    (record,) = stages().write(ERR, text.format(secret) + "\n").read(ERR)

    assert record.body == text.format("<redacted>")


@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_a_secret_in_a_field_is_masked(stages, text, secret):
    line = json.dumps({"message": "m", "detail": text.format(secret)})

    (record,) = stages().write(ERR, line + "\n").read(ERR)

    assert record.attributes["fields.detail"] == text.format("<redacted>")


@pytest.mark.parametrize(
    "text",
    [
        f"worker_id={WORKER} node_id={NODE} pip://{'5d' * 20}",
        "expected -----BEGIN " + "PRIVATE KEY----- on the first line of key.pem",
        "authorization: token expired",
        "the bearer of bad news",
        "http://127.0.0.1:8265/api and mail to a@example.com",
        "git+https://git.example:8443/team/repo@main",
        "ssh://git@git.example/repo",
        "task-sk-learn is ready; hf_hub_download is slow",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(stages, text):
    assert stages().write(ERR, text + "\n").read(ERR)[0].body == text


def test_a_printed_key_is_masked_though_each_line_is_read_apart(stages):
    session = stages()

    records = [
        each
        for line in f"{KEY}\nafter".split("\n")
        for each in session.write(ERR, line + "\n").read(ERR)
    ]

    assert [record.body for record in records][1:3] == ["<redacted>"] * 2
    assert records[-1].body == "after"


def test_secrets_are_masked_wherever_json_or_a_marker_puts_them(stages):
    fields = {"message": KEY, "env_vars": {"A": "hidden"}, "env": {"env_vars": {"B": "hidden"}}}
    fields["aws_secret_access_key"] = "hidden" + "a" * 34
    text = f":actor_name:Client({HUGGING_FACE})\n{json.dumps(fields)}\n"

    (record,) = stages().write(ERR, text).read(ERR)

    assert not [secret for secret in (HUGGING_FACE, "hidden", *KEY_LINES) if secret in str(record)]
    assert record.attributes["actor_name"] == "Client(<redacted>)"


def test_a_user_can_add_a_pattern_or_switch_masking_off(stages):
    text = f"acct-1234 {HUGGING_FACE}"

    (more,) = stages(mask_pattern=r"acct-\d+").write(ERR, text).read(ERR)
    (none,) = stages(mask="off").write(ERR, text).read(ERR)

    assert (more.body, none.body) == ("<redacted> <redacted>", text)
