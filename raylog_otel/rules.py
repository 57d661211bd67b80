"""Reads a site's own rows for the table of failures from a YAML file."""

import re
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from string import Formatter
from typing import TYPE_CHECKING, Any, NoReturn

from raylog_otel.config import SettingError
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause, names

if TYPE_CHECKING:
    from yaml import Node, YAMLError

MAX_BYTES = 256 * 1024  # Of the file, and of its text with each alias written out.
MAX_DEPTH = 10
MAX_PATTERNS = 1000  # Each 48 of them cost the emitter one more search of all that it reads.

_LEAST_PATTERN_BYTES = 3  # What LiteralSearch needs to be fast.
_LISTS = ("patterns", "needs", "unless", "advice")
_KEYS = ("kind", "cause", "role", "summary", "quote", "runbook", "example", *_LISTS)
_CAUSES = [each for each in names(Cause) if each != Cause.NONE]
_ROLES = [each.value for each in Role]
_KIND = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_WAITS = "waiting."  # The diagnosis takes a record of such a kind for Ray's word on a wait.
_URL = re.compile(r"(?i:https?)://[^\s/?#]+(?:[/?#]\S*)?")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_USE_QUOTES = "put the text in 'single quotes'"
_LITERAL_BRACE = "write {{ or }} for a literal brace"


class _Mistake(Exception):
    def __init__(self, line_index: int, cause: str, fix: str) -> None:
        super().__init__(f"line {line_index + 1}: {cause}; {fix}")


def _refuse(node: "Node", cause: str, fix: str) -> NoReturn:
    raise _Mistake(node.start_mark.line, cause, fix)


@cache
def failure_table(path: Path | None) -> FailureTable:
    """The rows of the file, if one is given, and then the built-in ones. It is read only once."""
    if path is None:
        return FailureTable()
    try:
        rules = _rules(_compose(_read(path)))
        table = FailureTable([rule.row for rule in rules])
        for rule in rules:
            rule.check_example(table)
    except _Mistake as mistake:
        raise SettingError(f"{path}, {mistake}") from None
    return table


def _read(path: Path) -> bytes:
    fix = "give --rules or RAYLOG_OTEL_RULES the path of a YAML file that this user can read"
    try:
        if path.exists() and not path.is_file():  # To open a pipe could block for ever.
            raise SettingError(f"{path} is not a regular file; {fix}")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f"{path} cannot be read ({error.strerror}); {fix}") from None
    if len(data) > MAX_BYTES:
        cause = f"the file goes past {MAX_BYTES // 1024} KiB here"
        raise _Mistake(data.count(b"\n", 0, MAX_BYTES), cause, "remove rules or shorten examples")
    return data


def _compose(data: bytes) -> "Node | None":
    """Nodes know their lines, and leave `no` and `1.10` as the text that they are."""
    import yaml

    class Loader(yaml.SafeLoader):
        depth = 0

        def compose_node(self, parent: Any, index: Any) -> Any:
            self.depth += 1
            if self.depth > MAX_DEPTH:
                cause = f"it is nested more than {MAX_DEPTH} deep"
                raise _Mistake(self.line, cause, "give each key a text or a list of texts")
            node = super().compose_node(parent, index)
            self.depth -= 1
            return node

        def fetch_double(self) -> None:
            try:
                super().fetch_double()
            except (ValueError, OverflowError):
                raise _Mistake(self.line, "a \\U escape names no character", _USE_QUOTES) from None

    try:
        root: Node | None = yaml.compose(data, Loader)
    except yaml.YAMLError as error:
        raise _syntax_mistake(error, data) from None
    return root


def _syntax_mistake(error: "YAMLError", data: bytes) -> _Mistake:
    from yaml import MarkedYAMLError
    from yaml.reader import ReaderError

    if isinstance(error, ReaderError):
        if error.encoding == "unicode":  # Its position then counts characters.
            index = data.decode(errors="replace").count("\n", 0, error.position)
            cause = f"it holds the control character U+{error.character:04X}"
            return _Mistake(index, cause, "remove it, and save the file as UTF-8")
        index = data.count(b"\n", 0, error.position)
        return _Mistake(index, f"it is not valid {error.encoding}", "save the file as UTF-8")
    assert isinstance(error, MarkedYAMLError) and error.problem_mark
    index, said = error.problem_mark.line, ", ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in said:
        return _Mistake(index, "YAML allows no tab here", "use spaces")
    if "single document" in said:
        return _Mistake(index, "a second YAML document begins", "remove this ---")
    fix = f"line up the keys of a rule, write each as `key: value`, and {_USE_QUOTES}"
    if start := error.context_mark:
        if "escape" in said:
            fix = f"{_USE_QUOTES}, in which a backslash is only a backslash"
        elif "quoted scalar" in said:
            index, fix = start.line, "close the quotes"
        elif "simple key" in said or "flow" in said:  # It is noticed only in a later line.
            index = start.line
    return _Mistake(index, f"this is not valid YAML ({said[:200]})", fix)


def _rules(root: "Node | None") -> list["_Rule"]:
    if root is None or root.value == "":
        return []
    if _shape(root) != "sequence":
        _refuse(root, "the file is not a list of rules", "begin each rule with `- kind: NAME`")
    by_kind: dict[str, _Rule] = {}
    size = patterns = 0
    for node in root.value:
        fields = _fields(node)
        size += sum(len(each.value) + 1 for items in fields.values() for each in items)
        if size > MAX_BYTES:
            cause = f"with its aliases written out, the file goes past {MAX_BYTES // 1024} KiB here"
            _refuse(node, cause, "use fewer or shorter aliases")
        rule = _Rule(node, fields)
        if first := by_kind.get(rule.row.kind):
            cause = f"the rule in line {first.line} has the kind {rule.row.kind!r} too"
            _refuse(fields["kind"][0], cause, "rename one, or give one rule all the patterns")
        by_kind[rule.row.kind] = rule
        if (patterns := patterns + len(rule.row.patterns)) > MAX_PATTERNS:
            _refuse(node, f"the file goes past {MAX_PATTERNS:,} patterns here", "remove some")
    return list(by_kind.values())


def _fields(rule: "Node") -> dict[str, list["Node"]]:
    """The scalars of each key. A key with no value has none."""
    if _shape(rule) != "mapping":
        _refuse(rule, "this item is not a rule", "write `- kind: NAME`, and `patterns:` below it")
    fields: dict[str, list[Node]] = {}
    for key, value in rule.value:
        name = key.value if _shape(key) == "scalar" else "?"
        if name not in _KEYS:
            _refuse(key, f"{_shown(name)} is not a key of a rule", _choose(name, _KEYS))
        if name in fields:
            fix = "make one list of both" if name in _LISTS else "remove one"
            _refuse(key, f"this rule has `{name}` twice", f"{fix}, or begin a new rule with `- `")
        items = value.value if name in _LISTS and _shape(value) == "sequence" else [value]
        for item in items:
            _check_text(name, item)
        fields[name] = items if value.value else []
    return fields


def _check_text(key: str, node: "Node") -> None:
    if _shape(node) != "scalar":
        cause = f"`{key}` takes text, and YAML reads this as a {_shape(node)}"
        _refuse(node, cause, f"if it holds `: ` or begins with a bracket, {_USE_QUOTES}")
    if not node.tag.startswith("tag:yaml.org,"):
        _refuse(node, f"YAML reads {_shown(node.tag)} as a tag", _USE_QUOTES)
    # In double quotes, a regular expression's \b is a backspace.
    if found := _UNPRINTABLE.search(node.value):
        cause = f"an escape in `{key}` stands for the character {found[0]!r}"
        _refuse(node, cause, f"{_USE_QUOTES}, in which a backslash is only a backslash")


class _Rule:
    """One item of the file, checked and turned into `row`."""

    def __init__(self, node: "Node", fields: dict[str, list["Node"]]) -> None:
        self.line, self._fields = node.start_mark.line + 1, fields
        for key, sample in (("kind", "acme.licence"), ("patterns", "'words of the error'")):
            if not fields.get(key):
                _refuse(node, f"this rule has no `{key}`", f"add a line like `{key}: {sample}`")
        patterns = tuple(_literal("patterns", each) for each in fields["patterns"])
        quote = next(map(_regex, fields.get("quote", ())), re.compile(""))
        summary = self._summary(quote)
        self.row = Failure(
            kind=self._kind(),
            cause=self._choice("cause", _CAUSES, Cause.EXCEPTION),
            role=Role(self._choice("role", _ROLES, Role.ROOT.value)),
            patterns=patterns,
            needs=tuple(_regex(each).pattern for each in fields.get("needs", ())),
            unless=tuple(_literal("unless", each) for each in fields.get("unless", ())),
            summary=summary,
            quote=quote.pattern,
            advice=tuple(filter(None, (_one_line(e.value) for e in fields.get("advice", ())))),
            example=self._text("example"),
            runbook=self._runbook(),
        )

    def check_example(self, table: FailureTable) -> None:
        row, example = self.row, self.row.example
        if not example:
            return
        fitting = [each.failure for each in table.matches(example)]
        if not any(each in example for each in row.patterns):
            cause, fix = "holds none of `patterns`", "copy a pattern from it, in the same case"
        elif missed := [each for each in row.needs if not re.search(each, example)]:
            cause, fix = f"does not match {_shown(missed[0])} of `needs`", "correct one of them"
        elif held := [each for each in row.unless if each in example]:
            cause, fix = f"holds {_shown(held[0])} of `unless`", "correct one of them"
        elif row not in fitting:
            cause = "only mentions the pattern, as in a hint or in quotes"
            fix = "take a pattern from the error's own words"
        elif fitting[0] is not row:
            cause = f"fits the rule {fitting[0].kind!r} first"
            fix = "move this rule above that one, or give that one an `unless`"
        elif not re.search(row.quote, example):
            cause, fix = "does not match `quote`", "correct one of them"
        else:
            return
        self._refuse("example", f"the example {cause}", fix)

    def _kind(self) -> str:
        kind = self._text("kind")
        if not _KIND.fullmatch(kind):
            fix = "use up to 100 letters, digits, dots, hyphens and underscores, as in acme.licence"
            self._refuse("kind", f"{_shown(kind)} cannot be a kind", fix)
        if kind.startswith(_WAITS):
            cause = f"kinds that begin with {_WAITS!r} are for what Ray cannot schedule"
            self._refuse("kind", cause, "begin it with your site's name")
        return kind

    def _choice(self, key: str, choices: Sequence[str], default: str) -> str:
        text = self._text(key) or default
        if text.lower() not in choices:
            self._refuse(key, f"{_shown(text)} cannot be a rule's {key}", _choose(text, choices))
        return text.lower()

    def _summary(self, quote: re.Pattern[str]) -> str:
        summary = _one_line(self._text("summary"))
        try:
            parts = list(Formatter().parse(summary))
        except ValueError:
            self._refuse("summary", "a brace in `summary` has no partner", _LITERAL_BRACE)
        for _, name, spec, conversion in parts:
            if name is None:
                continue
            if spec or conversion or not name.isidentifier():
                cause = "braces in `summary` may hold only the name of a group of `quote`"
                self._refuse("summary", cause, f"write {{name}}, or {_LITERAL_BRACE}")
            if name not in quote.groupindex:
                fix = f"add (?P<{name}>...) to `quote`, or {_LITERAL_BRACE}"
                self._refuse("summary", f"{{{name}}} names no group of `quote`", fix)
        return summary

    def _runbook(self) -> str:
        url = self._text("runbook")
        if url and not _URL.fullmatch(url):
            fix = "write it like https://wiki.example.com/page, with %20 for a space"
            self._refuse("runbook", f"the runbook {_shown(url)} is no http or https URL", fix)
        return url

    def _text(self, key: str) -> str:
        return "".join(each.value for each in self._fields.get(key, ())).strip()

    def _refuse(self, key: str, cause: str, fix: str) -> NoReturn:
        _refuse(self._fields[key][0], cause, fix)


def _literal(key: str, node: "Node") -> str:
    text: str = node.value.strip("\n")
    if "\n" in text:
        _refuse(node, f"a text in `{key}` has several lines", "make a list, with one line an item")
    if len(text.strip().encode()) < _LEAST_PATTERN_BYTES:
        cause = f"{_shown(text)} in `{key}` is shorter than {_LEAST_PATTERN_BYTES} bytes"
        _refuse(node, cause, "use more of the error's words")
    return text


def _regex(node: "Node") -> re.Pattern[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # As for [[:digit:]], which Python reads another way.
            return re.compile(node.value.strip("\n"))
    except (re.error, OverflowError, RecursionError, ValueError, Warning) as error:
        cause = f"{_shown(node.value)} is no Python regular expression ({error})"
        _refuse(node, cause, "correct it, with a backslash before a literal ( [ * + or ?")


def _shape(node: Any) -> str:
    """`scalar`, `sequence` or `mapping`."""
    return str(node.id)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _shown(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:79] + "…")


def _choose(wrong: str, choices: Sequence[str]) -> str:
    nearest = get_close_matches(wrong[:80].lower(), choices, n=1, cutoff=0.7)
    return f"did you mean `{nearest[0]}`?" if nearest else f"use one of {', '.join(choices)}"
