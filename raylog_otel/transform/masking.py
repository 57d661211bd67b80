"""Masks secrets in bodies and attributes, by the tables in `knowledge/secrets.py`.

It comes last, so no tag or event depends on it.
Text is read a line at a time. A value that may go on below its line leaves a `Wrap`, which is
tried on the next line, whether that is in the same record, the next one or the next chunk.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation

from raylog_otel import schema
from raylog_otel.knowledge import secrets
from raylog_otel.knowledge.secrets import QUOTE, Kind
from raylog_otel.parse.recurring import for_recurring_text
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import Attributes, Record, RecordFields, Value

MASK = "<redacted>"

_MAX_WRAPPED_LINES = 100  # So that a quote which is never closed cannot hide the rest of a file.
_JUDGED_CHARS = 160  # Of a value. Reading all of each one that is kept would take quadratic time.
_CONSOLE_WIDTH = 80  # Where rich folds a word when it writes to a file, and YAML a sentence.


class Wrap(NamedTuple):
    """How a secret may go on in the next line. It is saved with the offset, and holds no secret."""

    form: str  # A key of `_CONTINUATIONS`.
    indent: int = 0  # Of the line that began it.
    detail: str = ""  # The open quote, or the kind of the value that is due.
    lines: int = 0


SavedWraps = Sequence[Sequence[Any]]

# Colours that framing has not removed, and JSON's escapes of letters and marks other than " and \.
_DISGUISE_LITERALS = ("\x1b(B", "\\x1b", "\\033", "\\u00")
_DISGUISE = re.compile(
    r"(?:\x1b|\\{1,4}(?:x1b|033|u001[bB]))(?:\[[0-9;:]{0,64}[mK]|\(B)"
    r"|\\u00(?!22|5[cC])([2-7][0-9a-fA-F])"
)

# What stands left of a line's text: Ray's prefix on a copy, indentation, and rich's box.
_MARGIN = re.compile(r"(?:\([^()]{0,200}pid=[^()]{0,80}\) )?[\s│]*")
_NAME_CHARS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|-")
_AFTER_NAME = re.compile(
    rf"(?:{QUOTE})?(?:"
    rf"(?P<field>,? ?(?:{QUOTE})?[vV]alue(?:{QUOTE})?[=:] ?)"  # As Kubernetes lists variables.
    r"|\]?(?P<sign>[ \t]{0,64}(?:=>|:=|=(?!=)|:(?!:))[ \t]{0,64})"
    r"|(?P<item>(?<=['\"]),(?: |$|(?=[\\'\"])))"
    r"|(?P<cell> {1,64}(?:[│|]|\.{3,80}) {1,64}|>)"
    r"|(?P<space>(?: is| to)?[ \t]{1,64})"
    r"|$)"
)
_OPENING = re.compile(rf"(?:Secret(?:Str|Bytes)?\(|\[)?[bfru$]?(?P<quote>{QUOTE})")
_NEXT_ITEM = re.compile(rf"{QUOTE}, ?(?P<quote>{QUOTE})")
_ENCLOSING = re.compile(rf"(?P<quote>{QUOTE})[+\w.-]*$")
# A quote ends a value unless the shell only steps out of it, or more of a word follows.
_QUOTES = {
    quote: re.compile(rf"""'\\{{1,4}}''|'"'"'|(?<!\\)(?P<escapes>\\*){quote}(?![\w$!@#%^*~])""")
    for quote in "'\""
}
_NEXT_SETTING = r"(?:[;&]|,? |,|\\n)[A-Za-z_][\w.-]{1,64}(?: [A-Za-z]{1,16})?=(?![=\s]|$)"
_WORD_END = re.compile(rf"\s|$|{_NEXT_SETTING}|\\[rn]|{QUOTE}(?:[,:;)\]}}\s]|$)|</")
_LINE_END = re.compile(rf"{_NEXT_SETTING}|, [\w'\"]{{1,64}}: | (?:#|--|&&|python|[│|])|$")
_SETTING_END = re.compile(rf";|$|{QUOTE}(?:[,:)\]}}\s]|$)")
_HEADER_END = re.compile(r"\\r|\\n|$")
_SPACE = re.compile(rf",?(?:\s|$)|{_NEXT_SETTING}|\\[rn]")
_SENTENCE = re.compile(r"[A-Za-z][a-z]{0,14} [a-z]{1,15}\b(?![=:])")
_BRACED = re.compile(r"\{(?!['\"\\{])(?:[^}]|\}\}){1,256}\}(?=[;'\"\s]|$)")  # As ODBC quotes.
_BLOCK_SCALAR = re.compile(r"(?:!!binary )?[|>][+-]?\d?[+-]?\s*$")
_ENTRY = re.compile(r"""(?:- )?(?P<q>["']?)[\w.-]{1,128}(?P=q)(?::(?: |$)| = )""")
_FRAME = re.compile(r'File "[^"]{1,500}", line \d')
_BOXED_SOURCE = re.compile(r"│ [❱ ] {1,6}\d{1,6} ")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z_.]*")
_SECRET_IDENTIFIER = re.compile(r"(?i:[a-z_.]*(?:token|key|secret|password|passwd|pwd))")
_VARIABLES = re.compile(rf"{secrets.VARIABLES}(?:{QUOTE})?(?: ?[:=] ?(?P<brace>\{{)|:\s*$)")
_VARIABLE = re.compile(rf"[\s,]{{0,64}}{QUOTE}[^'\"]{{1,256}}['\"]: ?")
# A name in `${NAME:-}`, in a path or in an ARN has no value after it.
_IN_REFERENCE = re.compile(r"^(?:\$\{|.?/|\d::$)")
# The second item of a tuple, unless that is one more variable's name.
_PAIRED_VALUE = re.compile(rf"b?{QUOTE}(?![A-Z]{{1,32}}_[A-Z_]{{1,64}}{QUOTE})|$")
_FOLDED = re.compile(r"""[\w+/=.~-]+(?=$|[;&\\'"])""")
_VALUE_FIELD = re.compile(r"""["']?[vV]alue["']?: """)


class _Value(NamedTuple):
    start: int
    end: int
    quote: str = ""
    is_open: bool = False


class _Line:
    """One line, the spans in it that are secret, and the wraps that it leaves for the next."""

    def __init__(self, text: str, previous: str) -> None:
        self.text = text
        self.indent = margin.end() if (margin := _MARGIN.match(text)) else 0
        self.previous = previous
        self.end = len(text.rstrip(" \t\r│"))
        self.spans: list[tuple[int, int]] = []
        self.wraps: list[Wrap] = []

    @cached_property
    def is_source(self) -> bool:
        """Whether a traceback quotes it, so that a bare word in it is a variable."""
        return bool(_FRAME.search(self.previous) or _BOXED_SOURCE.match(self.text))

    def masked(self) -> str:
        pieces: list[str] = []
        done = 0
        for start, end in sorted(self.spans):
            if start >= end:
                continue
            if start > done or not pieces:
                pieces += [self.text[done:start], MASK]
            done = max(done, end)
        if done == len(self.text) == _CONSOLE_WIDTH:
            self.wraps.append(Wrap("folded"))
        return "".join(pieces) + self.text[done:]

    def go_on(self, wrap: Wrap) -> None:
        if wrap.lines < _MAX_WRAPPED_LINES:
            self.wraps.append(wrap._replace(lines=wrap.lines + 1))


# ---- Where a value ends, and whether it is a secret


def _quoted(line: _Line, start: int, quote: str, limit: int) -> _Value:
    """Up to the closing quote, which has as many layers of escapes as the opening one."""
    layers = len(quote)
    for found in _QUOTES[quote[-1]].finditer(line.text, start, limit):
        if found["escapes"] is not None and len(found["escapes"]) % (2 * layers) == layers - 1:
            return _Value(start, found.end() - layers, quote)
    return _Value(start, min(limit, line.end), quote, is_open=True)


def _value(line: _Line, start: int, ends: re.Pattern[str], inside: str, limit: int) -> _Value:
    """`inside` is a quote that was opened before the name, as in `'NAME=a value'`."""
    text = line.text
    if not inside and (opening := _OPENING.match(text, start)):
        return _quoted(line, opening.end(), opening["quote"], limit)
    if braced := _BRACED.match(text, start):
        return _Value(start, braced.end())
    found = ends.search(text, start, limit)
    end = found.start() if found else limit
    if inside:
        enclosed = _quoted(line, start, inside, min(limit, end + len(inside) + 1))
        if enclosed.end <= end:
            return enclosed
    if end < line.end or ends is _WORD_END:
        value = text[start:end]
        closers = "".join(pair[1] for pair in ("()", "[]", "{}") if pair[0] not in value)
        end = start + len(value.rstrip(",; " + closers))
    return _Value(start, min(end, line.end))


def _is_secret(value: str, kind: Kind) -> bool:
    value = value[:_JUDGED_CHARS]
    if secrets.PLACEHOLDER.fullmatch(value) or value.startswith(('{"', "{'", "{\\")):
        return False
    if kind is Kind.TOKEN:
        return not secrets.VOCABULARY.fullmatch(value)
    if kind is Kind.RANDOM:
        return bool(secrets.RANDOM.fullmatch(value))
    if kind is Kind.HEADER:
        return "=" in value or bool(secrets.RANDOM.fullmatch(value))
    return kind is Kind.PASSWORD or not (value.isdigit() and len(value) < 6)


def _is_code_or_prose(line: _Line, value: _Value, kind: Kind, name: str) -> bool:
    """Of a value with no quotes around it."""
    text = line.text
    word = text[value.start : value.end].partition(" ")[0].rstrip(",:)]}")
    before, after = text[value.start - 2 : value.start], text[value.start + len(word) :][:2]
    if secrets.EXPRESSION.fullmatch(word) or secrets.PLACEHOLDER.fullmatch(word):
        return True
    if line.is_source and before == "= ":
        return True
    if not _IDENTIFIER.fullmatch(word):
        return before.endswith(" ") and bool(secrets.PROSE.fullmatch(word))
    if line.is_source:
        return True
    if "=" in before:
        # `token=hf_token` passes a variable on. `DB_PASSWORD=my_password` sets one.
        is_argument = after.startswith((",", ")")) or word.lower().endswith(name)
        return name.islower() and is_argument and bool(_SECRET_IDENTIFIER.fullmatch(word))
    if secrets.PROSE.fullmatch(word) or word == name.lstrip("-").replace("-", "_").upper():
        return True
    begins_sentence = word.isalpha() and len(word) < 16 and after[:1] == " " and after[1:].isalpha()
    return begins_sentence and before == ": " and kind is not Kind.PASSWORD


def _mask_value(
    line: _Line,
    start: int,
    kind: Kind,
    name: str = "",
    ends: re.Pattern[str] = _WORD_END,
    inside: str = "",
) -> int:
    """Masks the value that begins at `start` if it is a secret. Returns where to read on."""
    text = line.text
    if start >= line.end:
        line.wraps.append(Wrap("due", line.indent, kind.value))
        return start
    if _BLOCK_SCALAR.match(text, start):
        line.wraps.append(Wrap("block", _key_indent(line)))
        return start
    value = _value(line, start, ends, inside, min(start + _JUDGED_CHARS, len(text)))
    if not _is_secret(text[value.start : value.end], kind):
        return start
    if value.start == start and _is_code_or_prose(line, value, kind, name):
        return start
    value = _value(line, start, ends, inside, len(text))
    _mask_span(line, value)
    if text[start] == "[":
        while value.quote and (item := _NEXT_ITEM.match(text, value.end)):
            value = _quoted(line, item.end(), item["quote"], len(text))
            _mask_span(line, value)
    elif not value.quote and value.end == line.end > _CONSOLE_WIDTH - 10 and ends is _LINE_END:
        line.wraps.append(Wrap("block", _key_indent(line)))
    return value.end


def _mask_span(line: _Line, value: _Value) -> None:
    line.spans.append((value.start, value.end))
    if value.is_open:
        if not line.text.endswith(("…", "..."), 0, line.end):
            line.wraps.append(Wrap("quoted", line.indent, value.quote))
    elif value.quote and value.end + 1 == line.end:
        line.wraps.append(Wrap("strings"))


def _key_indent(line: _Line) -> int:
    return line.indent + 2 * line.text.startswith("- ", line.indent)


# ---- Finding secrets in a line


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> Kind | None:
    is_variable = name.isupper() or name.startswith("--")
    words = _WORD_BREAK.sub("_", name.lstrip("-")).lower()
    for row in secrets.NAMES:
        if (is_variable or not row.variables_only) and row.pattern.search(words):
            return row.kind
    return None


def _names(text: str) -> Iterator[tuple[int, int, str, Kind]]:
    """The start, end, text and kind of each name of a secret."""
    # Lower case must not move the offsets, as it does for a dotted capital I.
    for found in secrets.NAME_END.finditer(text.replace("İ", "I").lower()):
        lead = text[max(found.start() - 100, 0) : found.start()]
        start = found.start() - len(lead) + len(lead.rstrip(_NAME_CHARS))
        if text.startswith(("\\n", "\\t"), max(start - 1, 0)):
            start += 1
        name = text[start : found.end() - len(found["suffix"] or "")]
        if name.lower() == "key":  # As in "API key" and "secret.key".
            words = text[max(start - 16, 0) : start + 3].replace(".", " ").split(" ")
            name = "_".join(words[-2:]).lower()
        if kind := _kind_of(name):
            yield start, found.end(), name, kind


def _find_named(line: _Line) -> None:
    text, done = line.text, 0
    for start, end, name, kind in _names(text):
        if start < done or not (after := _AFTER_NAME.match(text, end)):
            continue
        lead, at, form = text[max(start - 64, 0) : start], after.end(), after.lastgroup
        is_flag = name.startswith("--")
        if form == "sign" and not _IN_REFERENCE.search(lead[-2:] + text[end:at]):
            done = _mask_assigned(line, start, end, at, kind, name)
        elif form == "field" or (form == "cell" and (text[end] != ">" or lead.endswith("<"))):
            ends = _LINE_END if kind is Kind.PASSWORD and text[end] == " " else _WORD_END
            done = _mask_value(
                line, at, _strict(kind, name) if text[end] == " " else kind, name, ends
            )
            if done > at and "│" in after[0]:
                line.wraps.append(Wrap("block", at - 1))
        elif is_flag and form in ("item", "space"):
            if not text[at : at + 9].lstrip("\\'\"").startswith("-"):
                done = _mask_value(line, at, kind, name)
        elif end + 2 >= line.end and "name" in lead.lower():
            line.wraps.append(Wrap("field", line.indent, kind.value))
        elif form == "item":
            if lead.rstrip("b\\'\"").endswith("(") and _PAIRED_VALUE.match(text, at):
                done = _mask_value(line, at, _strict(kind, name), name)
        elif form == "space" and at < line.end and kind is not Kind.HEADER:
            done = _mask_value(line, at, Kind.RANDOM, name)


def _strict(kind: Kind, name: str) -> Kind:
    """With no sign after it, `password` may be one heading among others. `DB_PASSWORD` is not."""
    return Kind.TOKEN if name.isalpha() and name[1:].islower() and kind is not Kind.HEADER else kind


def _mask_assigned(line: _Line, start: int, end: int, at: int, kind: Kind, name: str) -> int:
    """For `name=value` and `name: value`, where what precedes the name tells where a value ends."""
    text = line.text
    lead = text[max(start - 64, 0) : start]
    enclosing = _ENCLOSING.search(lead) if text[end] not in "\\'\"" else None
    inside = enclosing["quote"] if enclosing else ""
    if inside and _OPENING.match(text, at):
        if text.startswith(inside, at):  # The string ends here, as a prompt does.
            return at
        inside = ""
    is_first = start - line.indent < 64 and not text[line.indent : start].strip(
        _NAME_CHARS + ".'\""
    )
    is_first = is_first or (start == line.indent + 2 and lead.endswith("- "))
    if kind is Kind.HEADER:
        return _mask_value(line, at, kind, name, _HEADER_END, inside)
    if lead.endswith(";"):
        return _mask_value(line, at, kind, name, _SETTING_END)
    if inside or (is_first and not line.is_source):
        ends = _LINE_END if kind is Kind.PASSWORD else _SPACE
        return _mask_value(line, at, kind, name, ends, inside)
    if text[end] == ":" and _SENTENCE.match(text, at):
        return at
    return _mask_value(line, at, kind, name)


def _find_private_key(line: _Line) -> None:
    done = 0
    for header in secrets.KEY_HEADER.finditer(line.text):
        done = header.end()
        if body := secrets.KEY_BODY.match(line.text, done):
            line.spans.append(body.span())
            done = body.end()
    if done and line.end - done < 8 and not line.text[done : line.end].strip("\\rn'\","):
        line.wraps.append(Wrap("key"))


def _find_variables(line: _Line) -> None:
    done = 0
    while found := _VARIABLES.search(line.text, done):
        done = _mask_variables(line, found.end())
        is_mapping = found["brace"] or found.start() <= _key_indent(line) + 1
        if is_mapping and not line.text[done : done + 80].strip(" ,│"):
            line.wraps.append(Wrap("variables", line.indent, found["brace"] or ""))


def _mask_variables(line: _Line, at: int) -> int:
    """Masks the values of a mapping's entries from `at` on, and returns where they end."""
    text = line.text
    while name := _VARIABLE.match(text, at):
        if opening := _OPENING.match(text, name.end()):
            value = _quoted(line, opening.end(), opening["quote"], len(text))
            _mask_span(line, value)
            at = value.end + len(value.quote)
        elif name.end() >= line.end:
            line.wraps.append(Wrap("due", line.indent, Kind.PASSWORD.value))
            return name.end()
        else:
            at = _value(line, name.end(), _WORD_END, "", len(text)).end
    return at


# ---- Following a secret into the next line


def _in_key(line: _Line, wrap: Wrap) -> None:
    if found := secrets.KEY_LINE.match(line.text, line.indent):
        line.spans.append(found.span("secret"))
        if not found["last"]:
            line.wraps.append(wrap)


def _in_quotes(line: _Line, wrap: Wrap) -> None:
    """A string with line breaks in it, as the shell, YAML and rich write one."""
    text = line.text
    value = _quoted(line, line.indent, wrap.detail, len(text))
    rest = text[line.indent : value.end]
    if not value.is_open:
        fits = not text[value.end + 1 : line.end].strip("+0123456789,)]}") or " " not in rest
    else:
        is_word = " " not in rest and bool(rest.strip("0123456789.-"))
        fits = line.indent > wrap.indent or is_word or text.endswith((" ", "│"))
    if fits and not _ENTRY.match(text, line.indent):
        line.spans.append((value.start, value.end))
        if value.is_open and not rest.endswith("…"):
            line.go_on(wrap)


def _in_strings(line: _Line, wrap: Wrap) -> None:
    """pprint writes a long string as several, one under the other."""
    if line.indent and (opening := _OPENING.match(line.text, line.indent)):
        value = _quoted(line, opening.end(), opening["quote"], len(line.text))
        if not value.is_open and not line.text[value.end + 1 : line.end].strip(",)]}"):
            _mask_span(line, value)


def _in_block(line: _Line, wrap: Wrap) -> None:
    if line.indent > wrap.indent:
        line.spans.append((line.indent, line.end))
        line.go_on(wrap)


def _after_name(line: _Line, wrap: Wrap) -> None:
    """The line before ended with a name. What follows may as well be a mapping, or other text."""
    text, kind = line.text, Kind(wrap.detail)
    if _ENTRY.match(text, line.indent):
        return
    if _OPENING.match(text, line.indent):
        if not text.startswith("-", line.indent + 1) or text.startswith("---", line.indent + 1):
            _mask_value(line, line.indent, kind)
    elif " " not in text[line.indent : line.end]:
        _mask_value(line, line.indent, Kind.RANDOM)


def _in_value_field(line: _Line, wrap: Wrap) -> None:
    if field := _VALUE_FIELD.match(line.text, line.indent):
        _mask_value(line, field.end(), Kind(wrap.detail), ends=_LINE_END)


def _in_variables(line: _Line, wrap: Wrap) -> None:
    text = line.text
    if wrap.detail:
        done = _mask_variables(line, line.indent)
        rest = text[max([done, *(end for _, end in line.spans)]) :]
        if (line.spans or done > line.indent) and "}" not in rest:
            line.go_on(wrap)
    elif line.indent > wrap.indent:
        entry = _ENTRY.match(text, line.indent)
        line.spans.append((entry.end() if entry else line.indent, line.end))
        line.go_on(wrap)


def _in_folded_word(line: _Line, wrap: Wrap) -> None:
    if found := _FOLDED.match(line.text):
        line.spans.append(found.span())


_CONTINUATIONS = {
    "key": _in_key,
    "quoted": _in_quotes,
    "strings": _in_strings,
    "block": _in_block,
    "due": _after_name,
    "field": _in_value_field,
    "variables": _in_variables,
    "folded": _in_folded_word,
}


# ---- The rules that a line's literals call for

_Finder = Callable[[_Line], None]


def _shape_finder(row: secrets.Shape) -> _Finder:
    return lambda line: line.spans.extend(
        found.span("secret") for found in row.pattern.finditer(line.text)
    )


def _argument_finder(row: secrets.Argument) -> _Finder:
    def find(line: _Line) -> None:
        done = 0
        while found := row.pattern.search(line.text, done):
            inside = found.groupdict().get("quote") or ""
            ends = _HEADER_END if inside else _WORD_END
            done = _mask_value(line, found.end(), row.kind, "", ends, inside)

    return find


_RULES: list[tuple[Sequence[str], _Finder]] = [
    *((row.literals, _shape_finder(row)) for row in secrets.SHAPES),
    *((row.literals, _argument_finder(row)) for row in secrets.ARGUMENTS),
    (secrets.NAME_LITERALS, _find_named),
    (secrets.KEY_LITERALS, _find_private_key),
    ((secrets.VARIABLES,), _find_variables),
]
_LITERALS = [literal for literals, _ in _RULES for literal in literals]
_FINDERS = [finder for literals, finder in _RULES for _ in literals]
_IN_TEXT = AhoCorasick(_LITERALS, implementation=Implementation.DFA)
_IN_CHUNK = LiteralSearch(
    (literal.encode() for literal in (*_LITERALS, *_DISGUISE_LITERALS)), unless=secrets.HARMLESS
)


def _mask_lines(text: str, wraps: Sequence[Wrap]) -> tuple[str, Sequence[Wrap]]:
    lines = text.split("\n")
    previous = ""
    for number, each in enumerate(lines):
        hits = _IN_TEXT.find_matches_as_indexes(each, overlapping=True)
        if (hits or wraps) and each.strip():
            line = _Line(each, previous)
            for wrap in wraps:
                _CONTINUATIONS[wrap.form](line, wrap)
            for find in {_FINDERS[hit[0]] for hit in hits}:
                find(line)
            if line.spans:
                lines[number] = line.masked()
            wraps = sorted({wrap.form: wrap for wrap in line.wraps}.values()) if line.wraps else ()
        previous = each
    return "\n".join(lines), wraps


@for_recurring_text
def _mask_text(text: str, wraps: tuple[Wrap, ...]) -> tuple[str, Sequence[Wrap]]:
    """Text loses its colours and escapes only if it holds a secret."""
    plain = text
    if "\\" in text or "\x1b" in text:
        plain = _DISGUISE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)
    masked, left = _mask_lines(plain, wraps)
    return text if masked == plain else masked, left


def _mask_field(key: str, value: Value) -> Value:
    """A field has lost the name that stood before it in its line."""
    if isinstance(value, bool | float):
        return value
    kind = _field_kind(key)
    if kind and _is_secret(str(value), kind):
        return MASK
    if isinstance(value, int):
        return value
    if key.lower().endswith((secrets.VARIABLES, "authorization")):
        return _mask_text(f"{key}: {value}", ())[0].removeprefix(f"{key}: ")
    if _IN_TEXT.find_matches_as_indexes(value) or "\\" in value or "\x1b" in value:
        return _mask_text(value, ())[0]
    return value


@lru_cache(maxsize=1024)
def _field_kind(key: str) -> Kind | None:
    return next((kind for _, end, _, kind in _names(key) if end == len(key)), None)


class Masker:
    """Masks by the built-in tables, if they are on, and by a user's own patterns."""

    def __init__(self, built_in: bool, patterns: Sequence[re.Pattern[str]]) -> None:
        self._built_in = built_in
        self._patterns = patterns
        self._shared_fields = lru_cache(maxsize=1024)(self._fields)

    def mask(
        self, data: bytes, records: list[Record], saved: SavedWraps, has_events: bool = False
    ) -> SavedWraps:
        """Masks the records of a chunk. Takes the wraps of the chunk before, and gives its own.

        `data` is searched for records worth a look. An event always is: it may quote other lines.
        """
        wraps: Sequence[Wrap] = [Wrap(*each) for each in saved if self._built_in]
        suspects = self._suspects(data, records)
        if has_events:
            suspects.update(at for at, each in enumerate(records) if each.fields.event)
        done = 0
        for index in (*sorted(suspects), len(records)):
            while wraps and done < index:
                wraps = self.mask_record(records[done], wraps)
                done += 1
            if index < len(records):
                wraps = self.mask_record(records[index], wraps)
            done = index + 1
        return [tuple(wrap) for wrap in wraps]

    def mask_record(self, record: Record, wraps: Sequence[Wrap] = ()) -> Sequence[Wrap]:
        text = record.body.decode()
        if self._built_in:
            text, wraps = _mask_text(text, tuple(wraps))
        record.body = self._by_patterns(text).encode()
        fields = record.fields
        record.fields = self._shared_fields(fields) if fields.shared else self._fields(fields)
        return wraps

    def attributes(self, attributes: Attributes) -> Attributes:
        return {
            key: value if key in schema.IDENTIFIERS else self._attribute(key, value)
            for key, value in attributes.items()
        }

    def _suspects(self, data: bytes, records: list[Record]) -> set[int]:
        if self._patterns:
            return set(range(len(records)))
        if not self._built_in:
            return set()
        suspects = set(_IN_CHUNK.indexes(data, records))
        if b"\x1b" in data:  # A colour may split a literal, which is whole again in the body.
            bodies = [record.body for record in records]
            if starts := _IN_CHUNK.starts(b"\n".join(bodies)):
                ends = list(accumulate(len(body) + 1 for body in bodies))
                suspects.update(bisect_right(ends, start) for start in starts)
        return suspects

    def _fields(self, fields: RecordFields) -> RecordFields:
        masked = self.attributes(fields.attributes)
        return fields if masked == fields.attributes else replace(fields, attributes=masked)

    def _attribute(self, key: str, value: Value) -> Value:
        if self._built_in:
            value = _mask_field(key, value)
        return self._by_patterns(value) if isinstance(value, str) else value

    def _by_patterns(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(lambda found: MASK if found[0] else "", text)
        return text
