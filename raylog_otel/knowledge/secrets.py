"""What a secret looks like: by its shape, by the name that it stands under, or by its command.

Each pattern is tried on one line at a time, and only on a line that holds one of its literals.
In an example, `{}` stands for the secret.
"""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property


class Kind(Enum):
    """What a name says of its value. The state folder holds these words."""

    PASSWORD = "password"  # Any text, spaces too.
    KEY = "key"  # Any one word.
    TOKEN = "token"  # Secret unless it could be a number or a word of a model's vocabulary.
    RANDOM = "random"  # Secret only if it looks generated.
    HEADER = "header"  # All that follows.


@dataclass(frozen=True)
class _Row:
    """Compiled when a line first holds one of its literals, which for most rows is never."""

    literals: tuple[str, ...]
    regex: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.regex)


@dataclass(frozen=True)
class Shape(_Row):
    """A secret that a pattern finds whole, as its group `secret`."""

    example: str
    secret: str


@dataclass(frozen=True, slots=True)
class Name:
    """The end of a name, as lower-case words joined by `_`. With no kind, it names no secret."""

    pattern: re.Pattern[str]
    kind: Kind | None
    example: str
    variables_only: bool = False  # Only if the name is in capitals or is a flag.


@dataclass(frozen=True)
class Argument(_Row):
    """A secret that is known by its place. The pattern ends where the value begins."""

    kind: Kind
    example: str


QUOTE = r"""\\{0,7}["']"""  # Escaped once for each string that it is inside.
BASE64 = r"[A-Za-z0-9+/=]"

# ---- Shapes

_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%3D|%20))"  # Also in a repr and in a URL.
_SAMPLE = "aB3dE6gH9" * 12


def _after(literals: str, kept: str, secret: str, example: str, sample: str = _SAMPLE) -> Shape:
    pattern = f"(?:{kept})(?P<secret>{secret})"
    return Shape(tuple(literals.split("|")), pattern, example, sample)


def _prefixed(prefixes: str, rest: str, sample: str = _SAMPLE) -> Shape:
    each = prefixes.split("|")
    secret = f"(?:{'|'.join(map(re.escape, each))}){rest}"
    return _after(prefixes, _WORD_START, secret, "got {} back", each[0] + sample)


# What follows a host's colon and is no password: a port in a list or a path, or an image's tag.
_NO_PASSWORD = r"(?!\d{1,5}(?:[/,;]|\\/|\?\w{1,64}=)|[\w.-]{1,128}@sha(?:256|512):)"

SHAPES = (
    # The user may be an address, and the password may hold an @.
    _after(
        "://|:\\/",
        rf""":\\?/\\?/[^\s/:"'\[,?]{{0,256}}:{_NO_PASSWORD}""",
        r"""[^\s/"']{1,4096}(?=@)""",
        "https://me@corp.example:{}@pypi.example/simple",
        "p@ss!word",
    ),
    # Or a slash, which pip then fails on and quotes.
    _after(
        "://",
        rf"""://[^\s/:@"'\[,?]{{1,256}}:{_NO_PASSWORD}""",
        r"""[^\s@"']{1,256}(?=@(?!sha256:))""",
        "https://user:{}@pypi.example/simple",
        "with/a/slash",
    ),
    _after(
        "://", r"https?://", r"[\w.~%+=-]{20,4096}(?=:?@)", "git clone https://{}@git.example/repo"
    ),
    _after("@tcp(", r"\w:", r"""[^\s:"']{1,128}(?=@tcp\()""", "dsn root:{}@tcp(db:3306)/runs"),
    _after(
        "ignature=|sig=|oken=|key=|assw",
        r"[?&][\w-]{0,32}(?:[sS]ignature|[tT]oken|password|api_?key)=|[?&;\s\"'=]sig=(?=[\w%+/]{20})"
        r"|[?&]sig=|[?&]key=(?=[A-Za-z0-9]{20})",
        r"""[^\s&;"'\\]{8,}""",
        "GET https://bucket.example/x?X-Amz-Signature={}&x=1",
    ),
    _after(
        "hooks.slack|/webhook|telegram.org",
        r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/"
        r"|\.webhook\.office\.com/webhookb2/|api\.telegram\.org/bot",
        r"[\w/@:-]{20,}",
        "POST https://hooks.slack.com/services/{} failed",
    ),
    # "Bearer of bad news" is none: a token has a digit or a mark, or is too long for a word.
    _after(
        "earer |EARER |earer%20",
        r"\b(?i:bearer)(?: {1,8}|%20)",
        r"(?=[A-Za-z]{0,15}[\d_~+/=-]|[A-Za-z]{1,15}\.\w|[A-Za-z]{16})[\w.~+/=|-]{6,}",
        "sent Bearer {} twice",
    ),
    _after(
        "uthoriz|UTHORIZ",
        rf"(?i:authorization)(?:{QUOTE})?[:=,] ?b?(?:{QUOTE})?"
        # In lower case, a word is prose: "authorization: token expired".
        r"(?:(?:Basic|Bearer|Token|Api-?[Kk]ey|Key|Negotiate|NTLM|Splunk)(?: |%20)"
        r"|(?:basic|bearer|token) (?![a-z]+(?![\w~+/=-])))",
        r"[\w.~+/=:%-]+",
        "Authorization: Basic {}",
    ),
    _after(
        "uthoriz|UTHORIZ",
        r"\bSignature=",
        r"[0-9a-f]{64}",
        "Authorization: AWS4-HMAC-SHA256 SignedHeaders=host, Signature={}",
        "5d" * 32,
    ),
    _prefixed("AKIA|ASIA", r"[A-Z0-9]{16}\b", "ABCDEFGH12345678"),  # AWS
    _prefixed("ABSK|bedrock-api-key-", rf"{BASE64}{{60,}}"),  # Amazon Bedrock
    _prefixed("IQoJb3JpZ2lu|FwoGZXIvYXdz", rf"{BASE64}{{60,}}"),  # AWS sessions
    _after(  # Microsoft Entra
        "7Q~|8Q~",
        r"(?<![\w~.-])",
        r"[\w~.-]{3}[78]Q~[\w~.-]{31,}",
        "got {} back",
        "abc8Q~" + _SAMPLE,
    ),
    _prefixed("AIza", r"[\w-]{35,}"),  # Google API keys
    _prefixed("ya29.", r"[\w.-]{20,}"),  # Google OAuth
    _prefixed("GOCSPX-", r"[\w-]{20,}"),  # Google OAuth clients
    _prefixed("ghp_|gho_|ghs_|ghu_|ghr_|github_pat_", r"\w{30,}(?:[.-][\w-]{8,})*"),  # GitHub
    _prefixed("glpat-|gldt-|glrt-|glcbt-|glptt-", r"[\w-]{20,}(?:\.\w{2,})*"),  # GitLab
    _prefixed("hf_|api_org_", r"(?:oauth_)?[A-Za-z0-9]{30,}[\w-]*"),  # Hugging Face
    _prefixed("wandb_v1_", r"[\w-]{40,}"),  # Weights & Biases
    _prefixed("KGAT_", r"[A-Za-z0-9]{30,}"),  # Kaggle
    # OpenAI, Anthropic, OpenRouter, Langfuse, DeepSeek
    _prefixed(
        "sk-", r"(?:(?:proj|ant|svcacct|service|admin|None|or|lf)-[\w-]{20,}|[A-Za-z0-9]{32}[\w-]*)"
    ),
    # Groq, xAI, Perplexity, Replicate
    _prefixed("gsk_|xai-|pplx-|r8_", r"(?=[a-z]{0,40}[A-Z\d])[A-Za-z0-9]{30}[\w-]*"),
    # NVIDIA, Together, Pinecone, Tavily. A name in lower case, such as a package's, is none.
    _prefixed("nvapi-|tgp_v1_|pcsk_|tvly-", r"(?=[\w-]{0,40}[A-Z])[\w-]{30,}"),
    _prefixed("lsv2_", r"(?:pt|sk)_\w{32,}", "pt_" + _SAMPLE),  # LangSmith
    _prefixed("dapi", r"[0-9a-f]{32,}(?:-\d)?", "5d" * 16),  # Databricks
    _prefixed("dckr_", r"[po]at_[\w-]{20,}", "pat_" + _SAMPLE),  # Docker Hub
    _prefixed("pypi-Ag", r"[\w-]{50,}"),
    _prefixed("npm_|pnu_|AKCp", r"[A-Za-z0-9]{36,}"),  # npm, Prefect, Artifactory
    _prefixed("xoxb-|xoxp-|xoxa-|xoxe-|xoxr-|xoxs-|xapp-1-", r"[\w-]{10,}"),  # Slack
    _prefixed("sk_live_|sk_test_|rk_live_", r"[A-Za-z0-9]{20,}"),  # Stripe
    _prefixed("SG.", r"[\w-]{22}\.[\w-]{40,}", f"{_SAMPLE[:22]}.{_SAMPLE}"),  # SendGrid
    _prefixed("glsa_|glc_", r"[A-Za-z0-9+/]{32}[\w+/=]*"),  # Grafana
    _prefixed("hvs.|dop_v1_", r"[\w-]{60,}"),  # Vault, DigitalOcean
    _prefixed("tskey-", r"[a-z]{1,16}-[\w-]{20,}", "auth-" + _SAMPLE),  # Tailscale
    _prefixed("AGE-SECRET-KEY-", r"[A-Z0-9]{50,}", "1Q" * 30),
    # JSON web tokens, signed or encrypted
    _prefixed(
        "eyJ", r"[\w-]{8,}\.(?:eyJ)?[\w-]{8,}(?:\.[\w-]*){1,3}", "hbGciOiJI.eyJzdWIiOiIx.c2ln"
    ),
)

# ---- Private keys

KEY_LITERALS = ("KEY",)
# pprint, YAML and rich may break the first line of a key at a space.
KEY_HEADER = re.compile(
    r"(?:-----BEGIN [A-Z0-9 ]{0,30}PRIVATE |^[\s│\\'\"]{0,200}(?:[A-Z]{1,9} )?(?:PRIVATE )?)"
    r"KEY(?: BLOCK)?-----"
)
# An error that only names the first line of a key has no key after it.
KEY_BODY = re.compile(
    rf"(?=[^-]{{0,100}}?(?:{BASE64}{{16}}|Proc-Type|Version: |Comment: )|\\+n{BASE64})"
    r"""(?P<secret>(?:[^-"'│]|-(?!----))*[^-"'│\s])"""
)
KEY_LINE = re.compile(
    r"""(?:b?["'])?(?P<secret>(?:Proc-Type|DEK-Info|Version|Comment): .*|[\\A-Za-z0-9+/=…]+)"""
    r"""(?:(?P<last>-{1,5}(?:E|["']?$).*)|["']?,?[\s│]*)$"""
)

# ---- Names

# `token` and `key` count only with the mark after them, since `tokens/s` is in every other line.
NAME_LITERALS = (
    *(word + mark for word in ("oken", "key", "Key") for mark in "=:\"'\\ "),
    *("oken>", "Key>", "api_key", "OKEN", "KEY", "ecret", "ECRET", "assw", "PASS", "assphrase"),
    *("_pass", "pwd", "Pwd", "PWD", "_PAT", "auth", "AUTH", "uthoriz", "ookie", "redential"),
    *("CREDENTIAL", "key-data"),
)
# Where a literal begins in the most common lines that have no secret. Passing over it there costs
# a twentieth of trying the rules.
HARMLESS = re.compile(
    rb"""://[^\s@]{0,300}(?:\s|$)"""
    rb"""|(?:(?<=[ \n"][tT])oken|(?<= )[kK]ey) (?!is |to |[vV]alue[=:])"""
    rb"""(?:[A-Za-z(]{1,11}[\s,.:)]|[a-z]{1,9}=\d{1,9}[\s,.])"""
    rb"""|(?<=[ ('"{,])(?<!(?i:api|ess|ret|ate|unt) )key["']?[=:] ?["']?[\w./-]{1,11}["'\s,)]"""
    rb"""|oken["']?[=:] ?(?:\d{1,5}(?:\.\d{1,20}[a-z]{0,2})?[\s,)}]|["']?<[\w|/]{1,32}>)"""
)
# The last word of any name below, and what may follow it without changing its meaning.
NAME_END = re.compile(
    r"(?:token|keys?|secret|pass(?:word|wd|phrase)?|pwd|pat|auth(?:orization)?|cookie|credentials?)"
    r"(?P<suffix>_?\d{1,2}|[_-]?(?:prod|dev|test|staging|old|new|read|write|base|b64|base64|value"
    r"|string|data|json))?(?![\w-])"
)


def _name(pattern: str, kind: Kind | None, example: str, variables_only: bool = False) -> Name:
    return Name(re.compile(f"(?:{pattern})$"), kind, example, variables_only)


_SERVICES = (
    "wandb|openai|anthropic|hf|hub|huggingface|comet|neptune|mlflow|kaggle|github|gh|gitlab|git"
    "|slack|aws|azure|gcp|databricks|vault|cohere|gemini|groq|mistral|ngc|dd|datadog|pypi"
)

# The first row that fits a name decides.
NAMES = (
    _name(
        r"(?:^|_)(?:pad|padding|eos|bos|unk|sep|cls|mask|eot|eod|eom|start|end|stop|special|image"
        r"|img|video|audio|vision|prefix|suffix|first|last|next|prev|per|page|continuation|max|min"
        r"|num|placeholder|pred|predicted|target|input|output|cancel|cancellation|startup)_?token"
        r"|(?:^|_)(?:public|pub|cache|sort|partition|primary|foreign|object|s3|idempotency|routing"
        r"|row|group|hash|metric|label|index|lookup|gpg|kms|ssh_host)_keys?"
        r"|(?:image_pull|existing)_secret",
        None,
        "IMAGE_TOKEN={}",
    ),
    _name(
        r"pass(?:word|wd|phrase)|secret|(?:^|_)pwd|(?:^|_)(?:ssh|require|master)pass"
        r"|(?:db|pg|sql|redis|smtp|mail|ftp|admin|user|root|proxy|login|auth|default)_?pass",
        Kind.PASSWORD,
        "DB_PASSWORD={}",
    ),
    _name(
        r"(?:api|secret|access|account|private|subscription|encryption|signing|master|license|auth"
        rf"|app|application|client|storage|shared|sas|admin|(?:^|_)(?:{_SERVICES}))_?key"
        r"|api_keys|rediscli_auth",
        Kind.KEY,
        "AccountKey={}",
    ),
    _name(
        r"(?:api|auth|access|refresh|session|bearer|security|secret|private|personal|sas|bot|jwt"
        rf"|tracking|(?:^|_)(?:{_SERVICES}))_?token",
        Kind.KEY,
        "access_token: {}",
    ),
    _name(r"_token", Kind.KEY, "MY_SERVICE_TOKEN={}", variables_only=True),
    _name(r"token", Kind.TOKEN, "token: {}"),
    _name(r"_(?:key|pass|pat)", Kind.TOKEN, "MY_SERVICE_KEY={}", variables_only=True),
    _name(r"^key", Kind.RANDOM, "--key {}", variables_only=True),
    _name(r"(?:^|_)(?:auth|authorization|credentials?)", Kind.RANDOM, '"auth": "{}" is set'),
    _name(r"^(?:set_|http_)?cookie", Kind.HEADER, "Cookie: {}"),
)

# A runtime environment's variables, whose values are masked whatever their names.
VARIABLES = "env_vars"

# ---- Arguments

_GAP = rf"(?:{QUOTE}, ?{QUOTE}| {{1,8}})"  # Between two words of a command, or two items of a list.
_BEFORE_VALUE = rf"(?:{QUOTE}, ?|=| {{1,8}})"
_USER = rf"(?P<quote>{QUOTE})?[^\s:'\"]{{0,128}}:(?!//)"


def _argument(literals: str, pattern: str, kind: Kind, example: str) -> Argument:
    return Argument(tuple(literals.split("|")), pattern, kind, example)


def _flag(command: str, flag: str) -> str:
    """A flag among the words of a command, before any other command begins."""
    return rf"\b(?:{command})(?=[\s\\'\"])(?:(?! [|;] | && ).){{0,400}}?[\s'\"](?:{flag})"


ARGUMENTS = (
    _argument(
        "login",
        rf"\b(?:wandb|swanlab|comet){_GAP}login(?:{_GAP}(?:--host{_GAP}[^\s'\"]{{1,256}}"
        rf"|--[\w-]{{1,32}}(?:=[^\s'\"]{{1,256}})?)){{0,4}}{_BEFORE_VALUE}(?![\\'\"]{{0,8}}-)",
        Kind.TOKEN,
        "wandb login --relogin {}",
    ),
    _argument("login", r"\blogin\((?:key=)?", Kind.RANDOM, "wandb.login(key='{}')"),
    _argument(
        "login",
        _flag(rf"(?:docker|podman|buildah|skopeo|oras|registry|az|oc){_GAP}login", "-p")
        + _BEFORE_VALUE,
        Kind.PASSWORD,
        "docker login -u me -p {} registry.example",
    ),
    _argument(
        "login",
        r"\becho (?=[^|]{1,400}\| ?(?:\w{1,16} ){1,2}login\b)(?:-n )?",
        Kind.PASSWORD,
        "echo {} | docker login -u me --password-stdin",
    ),
    _argument(
        "login",
        r"\blogin \S{1,128} {1,8}password {1,8}",
        Kind.PASSWORD,
        "machine api.wandb.ai login user password {}",
    ),
    _argument(
        "curl",
        _flag("curl", "-[A-Za-z]{0,4}[uU]|--user|--proxy-user") + f"{_BEFORE_VALUE}?{_USER}",
        Kind.PASSWORD,
        "curl -sS -u me:{} https://files.example/a",
    ),
    _argument(
        "curl",
        _flag("curl", "-b") + _BEFORE_VALUE,
        Kind.HEADER,
        "curl -b '{}' https://files.example/a",
    ),
    _argument(
        "mysql",
        _flag(r"mysql(?:dump|admin)?", r"(?P<quote>(?<=['\"]))?-p") + r"(?![\s,]|['\"][,\]])",
        Kind.PASSWORD,
        "mysql -h db -u root -p{} runs",
    ),
    _argument(
        "sshpass|mongo|twine",
        rf"(?:\bsshpass{_GAP}-p|{_flag('mongo(?:sh|dump|restore)?|twine', '-p')}){_BEFORE_VALUE}",
        Kind.PASSWORD,
        "sshpass -p {} ssh -p 22 node",
    ),
    _argument(
        "redis-cli",
        _flag("redis-cli", "-a|--pass") + _BEFORE_VALUE,
        Kind.PASSWORD,
        "redis-cli -h cache -a {} ping",
    ),
    _argument(
        "account.key.",
        r"\bfs\.azure\.account\.key\.[\w.-]{1,128}" + _BEFORE_VALUE,
        Kind.KEY,
        "--conf fs.azure.account.key.acct.dfs.core.windows.net={} a.py",
    ),
    _argument(
        "auth|Auth(",
        rf"(?:\bauth(?:{QUOTE})? ?[=:] ?|(?:Basic|Digest)Auth)\({QUOTE}[^'\"]{{0,128}}['\"], ?",
        Kind.PASSWORD,
        "get(url, auth=('me', '{}'))",
    ),
    _argument(
        "username",
        rf"username{QUOTE}: ?{QUOTE}[^'\"]{{1,128}}['\"], ?{QUOTE}key{QUOTE}: ?",
        Kind.RANDOM,
        'kaggle.json is {"username":"me","key":"{}"}',
    ),
)

# ---- Values that are no secret

# Under any name: nothing, a stand-in, a reference to a variable, or a path.
PLACEHOLDER = re.compile(
    r"(?i:none|null|nil|true|false|yes|no|on|off|n/a|unset|undefined|empty|(?:not )?set|not found"
    r"|missing|required|optional|auto|default|hidden|masked|\[?(?:redacted|filtered)\]?|[01])"
    r"|[\W_]{0,3}|[*x.•…#-]+|<[^>]*>?|<[^<>]*<redacted>.*|%(?:\(\w+\))?[sr]"
    r"|\\?\$(?:[A-Z_][A-Z0-9_]*|[a-z]+_[a-z_]+|\{.*|\(.*)|\{[A-Za-z_.]*(?:[\[(!].*)?\}?|\{\{.*"
    r"|(?:~|\.\.?)/[\w./-]*|/[A-Za-z][a-z]{2,12}(?:/[\w./-]*)?"
    r"|[\w./-]+\.(?:pem|key|json|txt|p12|ya?ml)|(?:arn:aws|projects/|\w{2,8}://).*"
)
# Without quotes: an expression or a type.
EXPRESSION = re.compile(
    r"(?:[a-z_]+\.)*(?:[a-z_]+|(?:[A-Z][a-z]+)+)(?:\((?:[\W_]|[A-Za-z_]+\b|$)|\[['\"A-Za-z]).*"
    r"|(?:[A-Za-z_]\w*\.)+[A-Za-z_]\w*[(\[].*|[a-z_]+\[[-:\d]{1,8}"
    r"|(?:self|cls|args|opts?|cfg|conf|config|settings|os|env|params|creds|credentials)\.[A-Za-z_.]+"
    r"|str|bytes|bool|int|string|SecretStr|await|lambda"
)
# After a colon or a flag: how a sentence goes on.
PROSE = re.compile(
    r"(?i:a|an|and|are|argument|as|at|but|can|cannot|could|denied|does|error|expired|failed|flag"
    r"|for|found|from|has|if|in|incorrect|instead|invalid|is|loaded|must|not|of|ok|options?|or|please"
    r"|present|provided|requires|revoked|should|that|the|to|unknown|valid|was|when|will|with|wrong"
    r"|you|your)[.,:;!]?"
)
# Under `token`: a word of a vocabulary, a number with its unit, or a name in code.
VOCABULARY = re.compile(
    r".{0,7}|[^!-~].*|##.*|[<\[].*|.*\s.*|[A-Z]?[a-z]{1,23}\W{0,3}|[A-Z]{1,16}"
    r"|_*[A-Za-z][a-z]*(?:[_./]+[A-Za-z][a-z]*)+_*|[A-Z]*(?:_[A-Z]*)+|_+[a-z]+"
    r"|-?\d{1,9}(?:[.,]\d+)*(?:e[+-]?\d+)?[a-zµ%/]{0,8}"
)
# Letters with digits, or with capitals in no word's order.
RANDOM = re.compile(
    r"(?=.{12})(?=.*[A-Za-z])(?=.*\d|.*[a-z][A-Z]{2})"
    r"(?=.*[A-Za-z0-9]{10}|(?=.*[a-z][A-Z]).{32})[\w+/=.~:%-]+"
)
