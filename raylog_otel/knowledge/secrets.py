"""What secrets look like. A kind of secret is one row."""

import re
from collections.abc import Callable
from dataclasses import dataclass

MASK = "<redacted>"

_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%3D|%20))"  # Also in a repr and in a URL.


@dataclass(frozen=True, slots=True)
class Secret:
    """`pattern` is tried on text that holds one of `literals`. It keeps its group, if any."""

    literals: tuple[str, ...]
    pattern: re.Pattern[str]
    mask: str | Callable[[re.Match[str]], str]


def _after(literals: tuple[str, ...], kept: str, secret: str) -> Secret:
    return Secret(literals, re.compile(f"({kept}){secret}"), rf"\1{MASK}")


def _shaped(prefixes: tuple[str, ...], rest: str) -> Secret:
    any_prefix = "|".join(map(re.escape, prefixes))
    return Secret(prefixes, re.compile(rf"{_WORD_START}(?:{any_prefix}){rest}"), MASK)


# A string in JSON, in a Python repr, or in JSON that is itself quoted in a string.
_STRING = (
    r'"[^"\\]*(?:\\.[^"\\]*)*"|'
    r"'[^'\\]*(?:\\.[^'\\]*)*'|"
    r'\\"[^"\\]*(?:(?:\\\\(?:\\.|[^\\])|\\[^"\\])[^"\\]*)*\\"'
)
_PAIR = re.compile(rf"((?:{_STRING}): ?)({_STRING})")


def _mask_values(found: re.Match[str]) -> str:
    def masked(pair: re.Match[str]) -> str:
        quote = pair[2][:2] if pair[2].startswith("\\") else pair[2][0]
        return pair[1] + quote + MASK + quote

    return found[1] + _PAIR.sub(masked, found[2])


_KEY_BEGINS = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_KEY_FOLLOWS = r"[^-]{0,100}?(?:[A-Za-z0-9+/]{16}|Proc-Type|Version: |Comment: )"
OPEN_KEY = re.compile(rf"{_KEY_BEGINS}\s*(?:{MASK})?\s*$")
KEY_LINE = re.compile(rb"\s*(?:[A-Za-z0-9+/=]+|(?:Proc-Type|DEK-Info|Version|Comment): .*)\s*")

_IS = r"""\\?["']? ?[:=] ?\\?["']?"""  # Between a name and its value.
TELLING_KEYS = ("env_vars", "authorization", "access_key", "accesskey", "ray_auth_token")

SECRETS = (
    # The values of a runtime env's variables.
    Secret(
        ("env_vars",),
        re.compile(rf"""(env_vars\\?["']?[:=] ?\{{)((?:\s*(?:{_STRING}): ?(?:{_STRING}),?)+)"""),
        _mask_values,
    ),
    # scheme://user:password@host, where the user may be an address, and a password hold an @.
    _after(("://", ":\\/"), r""":\\?/\\?/[^\s/:"']{0,256}:""", r"""[^\s/"']{1,4096}(?=@)"""),
    # Or a slash, which pip then fails on and quotes. A port and a path are no password.
    _after(("://",), r"""://[^\s/:@"']{1,256}:""", r"""(?!\d+/)[^\s@"']{1,256}(?=@)"""),
    # https://token@host
    _after(("://",), r"https?://", r"[\w.~%+=-]{20,4096}(?=:?@)"),
    # Signed URLs and keys in a query.
    _after(
        ("ignature=", "sig=", "oken=", "key=", "assword="),
        r"[?&][\w-]{0,32}(?:[sS]ignature|[tT]oken|password|api_?key)=|[?&]sig=",
        r"""[^\s&"'\\]{8,}""",
    ),
    # "Bearer of bad news" is none: a token has a digit or a mark, or is too long for a word.
    _after(
        ("earer ", "EARER ", "earer%20"),
        r"\b(?i:bearer)(?: +|%20)",
        r"(?=[A-Za-z]{0,15}[\d_~+/=-]|[A-Za-z]{1,15}\.\w|[A-Za-z]{16})[\w.~+/=-]{6,}",
    ),
    _after(
        ("uthorization", "UTHORIZATION"),
        r"""(?i:authorization)\\?["']?[:=,] ?b?\\?["']?"""
        # In lower case, a word is prose: "authorization: token expired".
        r"(?:(?:Basic|Bearer|Token) |(?:basic|bearer|token) (?![a-z]+(?![\w~+/=-])))",
        r"[\w.~+/=-]+",
    ),
    _after(("RAY_AUTH_TOKEN",), rf"RAY_AUTH_TOKEN{_IS}", r"[\w.~+/=-]{16,}"),
    # An error that only names the first line of a key has none after it.
    _after(("PRIVATE KEY",), rf"{_KEY_BEGINS}(?={_KEY_FOLLOWS})", r"[^-]+(?:-(?!----)[^-]*)*"),
    _shaped(("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),  # AWS
    _after(
        ("ecret_access_key", "ECRET_ACCESS_KEY", "ecretAccessKey"),
        rf"(?i:secret_?access_?key){_IS}",
        r"[A-Za-z0-9/+]{40}",
    ),
    _shaped(("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"), r"\w{30,}"),  # GitHub
    _shaped(("glpat-",), r"[\w-]{20,}"),  # GitLab
    _shaped(("hf_",), r"[A-Za-z0-9]{30,}"),  # Hugging Face
    _shaped(("sk-",), r"(?:(?:proj|ant|svcacct)-[\w-]{20,}|[A-Za-z0-9]{32,})"),  # Model APIs
    _shaped(("xox",), r"[abeprs]-[\w-]{10,}"),  # Slack
    _shaped(("AIza",), r"[\w-]{35}"),  # Google API keys
    _shaped(("ya29.",), r"[\w.-]{20,}"),  # Google OAuth
    _shaped(("pypi-Ag",), r"[\w-]{50,}"),
    _shaped(("eyJ",), r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),  # JSON web tokens
)
