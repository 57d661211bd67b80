"""A site's own rules: the file's format, its mistakes, and the commands that use it."""

import os
import re
import runpy
from pathlib import Path

import pytest

from raylog_otel import rules
from raylog_otel.config import SettingError
from raylog_otel.knowledge.failures import FAILURES
from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause, names
from tests.support.commands import raylog_otel
from tests.support.stores import shipped_rows

DOCS = Path(__file__).parent.parent / "docs"
MANUAL = (DOCS / "failures.md").read_text("utf-8")
EXAMPLE = re.search(r"(?s)```yaml\n(.*?)```", MANUAL)[1]
ERROR = "acme.LicenceError: no licence left for solver"
SUMMARY = "all solver licences are in use"
RUNBOOK = "https://wiki.example.com/runbooks/licences"
RULE = "- kind: acme.seat\n  patterns: no licence left\n"
MISSPELT = RULE.replace("patterns", "pattern")


@pytest.fixture
def written(tmp_path):
    def write(content):
        path = tmp_path / "rules.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def site_rows(path):
    return list(rules.failure_table(path).rows[: -len(FAILURES)])


def many(count, rest):
    return "".join(f"- {{kind: k{n}, {rest}}}\n" for n in range(count))


FULL = """\
# Ours.
- kind: 1.10
  cause: GPU
  role: Echo

  patterns: &both [off, 'é: ']
  needs: '\\d+'
  unless:
    - null
  summary: >
    the seat
    is gone
  advice: *both
  runbook:
"""


@pytest.mark.parametrize(
    "content",
    [FULL, "\ufeff" + FULL.replace("\n", "\r\n"), f"\n---\n{FULL}\n\n", FULL.encode("utf-16")],
    ids=["plain", "windows", "blank lines", "utf-16"],
)
def test_each_value_stays_text_however_the_file_was_saved(written, content):
    assert site_rows(written(content)) == [
        Failure(
            kind="1.10",
            cause="gpu",
            role=Role.ECHO,
            patterns=("off", "é: "),
            needs=(r"\d+",),
            unless=("null",),
            summary="the seat is gone",
            advice=("off", "é:"),
        )
    ]


@pytest.mark.parametrize("content", ["", "\ufeff\r\n", "# none yet\n", "---\n", "[]"])
def test_an_empty_file_has_no_rules(written, content):
    assert site_rows(written(content)) == []


MISTAKES = [
    (RULE + "  summary: Error: none\n", 3, "not valid YAML", "single quotes"),
    (RULE + "  summary: 'open\n\n\n", 3, "not valid YAML", "close the quotes"),
    (RULE + "  summary\n  role: echo\n", 3, "not valid YAML", "`key: value`"),
    (RULE + " role: echo\n", 3, "not valid YAML", "line up the keys"),
    (RULE + '  quote: "\\d+"\n', 3, "unknown escape", "single quotes"),
    (RULE + '  quote: "\\bseat"\n', 3, r"'\x08'", "single quotes"),
    (RULE + '  unless: "abc\\ud800"\n', 3, r"'\ud800'", "single quotes"),
    (RULE + '  unless: "C:\\U99999999"\n', 3, "names no character", "single quotes"),
    (RULE + "  summary: !important seat\n", 3, "as a tag", "single quotes"),
    (RULE + "  advice: *nothing\n", 3, "undefined alias", "single quotes"),
    (RULE + "\trole: echo\n", 3, "no tab", "use spaces"),
    (RULE + "---\n" + RULE, 3, "second YAML document", "remove"),
    (RULE + "  summary: \x1b[0m\n", 3, "U+001B", "remove it"),
    ((RULE + "  summary: é\n").encode("cp1252"), 3, "not valid utf-8", "save the file as UTF-8"),
    ("rules:\n" + RULE, 1, "not a list", "`- kind: NAME`"),
    (RULE + "- seat\n", 3, "not a rule", "`- kind: NAME`"),
    (MISSPELT, 2, "'pattern' is not a key", "did you mean `patterns`?"),
    (RULE + "  owner: me\n", 3, "'owner' is not a key", "use one of kind, cause"),
    (RULE + "  patterns: again\n", 3, "`patterns` twice", "one list"),
    (RULE + "- patterns: again\n", 3, "no `kind`", "add a line"),
    ("- kind: a\n  patterns: []\n", 1, "no `patterns`", "add a line"),
    (RULE + RULE, 3, "line 1 has the kind 'acme.seat'", "rename one"),
    (RULE.replace("acme.", "our "), 1, "cannot be a kind", "letters, digits"),
    (RULE.replace("acme.", "waiting."), 1, "'waiting.'", "your site's name"),
    (RULE + "  cause: none\n", 3, "cannot be a rule's cause", "use one of install, oom"),
    (RULE + "  cause: node-dead\n", 3, "cannot be a rule's cause", "`node_dead`"),
    (RULE + "  role: wraper\n", 3, "cannot be a rule's role", "`wrapper`"),
    ("- kind: a\n  patterns:\n  - abc\n  - ab\n", 4, "shorter than 3 bytes", "more of"),
    ("- kind: a\n  patterns: |\n    abc\n    def\n", 2, "several lines", "make a list"),
    ("- kind: a\n  patterns:\n  - Error: abc\n", 3, "as a mapping", "single quotes"),
    (RULE + "  unless: ['']\n", 3, "shorter than 3 bytes", "more of"),
    (RULE + "  needs: [abc, '(']\n", 3, "no Python regular expression", "backslash"),
    (RULE + "  quote: 'a{99999999999}'\n", 3, "no Python regular expression", "correct it"),
    (RULE + "  quote: '[[:digit:]]'\n", 3, "no Python regular expression", "correct it"),
    (RULE + "  summary: no {seat}\n", 3, "{seat} names no group", "(?P<seat>...)"),
    (RULE + "  summary: no { seat\n", 3, "no partner", "{{ or }}"),
    *(
        (f"{RULE}  quote: (?P<a>.)\n  summary: no {{{field}}}\n", 4, "only the name", "{{ or }}")
        for field in ("a.__class__", "a[0]", "a:>9", "a!r", "0", "")
    ),
    (RULE + "  runbook: wiki/seats\n", 3, "no http or https URL", "https://"),
    (RULE + "  runbook: javascript://x\n", 3, "no http or https URL", "https://"),
    (RULE + "  example: No Licence Left\n", 3, "none of `patterns`", "same case"),
    (RULE + "  example: no licence left\n  needs: xyz\n", 3, "'xyz' of `needs`", "correct"),
    (RULE + "  example: no licence left\n  unless: left\n", 3, "'left' of `unless`", "correct"),
    (RULE + "  example: no licence left\n  quote: xyz\n", 3, "not match `quote`", "correct"),
    (RULE + "  example: retry if no licence left\n", 3, "only mentions", "own words"),
    (RULE + EXAMPLE, 9, "fits the rule 'acme.seat' first", "move this rule"),
    (RULE + "#" * rules.MAX_BYTES, 3, "past 256 KiB", "remove rules"),
    (RULE + "  advice: " + "[" * 5000, 3, "more than 10 deep", "a list of texts"),
    (RULE + "  advice: &a [*a]\n", 3, "as a sequence", "single quotes"),
    (f"{RULE}  advice: [&a {'x' * 999}{', *a' * 300}]\n", 1, "aliases written out", "fewer"),
    (many(101, f"patterns: [{'abc, ' * 10}]"), 101, "past 1,000 patterns", "remove some"),
]


@pytest.mark.parametrize(
    ("content", "line", "cause", "fix"), MISTAKES, ids=[each[2] for each in MISTAKES]
)
def test_a_mistake_is_told_with_its_file_line_cause_and_fix(written, content, line, cause, fix):
    path = written(content)

    with pytest.raises(SettingError) as raised:
        rules.failure_table(path)

    said, _, advised = str(raised.value).rpartition("; ")
    assert said.startswith(f"{path}, line {line}: ") and cause in said
    assert fix in advised
    assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    ("make", "cause"),
    [(str, "No such file"), (os.mkdir, "not a regular file"), (os.mkfifo, "not a regular file")],
)
def test_a_path_that_is_no_file_is_refused(tmp_path, make, cause):
    make(path := tmp_path / "rules.yaml")

    with pytest.raises(SettingError, match=f"rules.yaml .*{cause}.*; give --rules"):
        rules.failure_table(path)


@pytest.mark.parametrize(("summary", "shown"), [("no {{seat}}", "no {seat}"), ("no }}", "no }")])
def test_a_doubled_brace_is_a_literal_one(written, summary, shown):
    match = rules.failure_table(written(f"{RULE}  summary: {summary}\n")).match(ERROR)

    assert (match.summary, match.words) == (shown, ERROR)


def test_a_process_keeps_the_rules_that_it_first_read(written):
    path = written(RULE)
    before = site_rows(path)

    assert site_rows(written(MISSPELT)) == before != []


def test_the_manuals_example_gives_the_manuals_answer(written, scene, cli):
    scene.submit("train-7").die_of(10, ERROR)
    shown = re.search(r"(?s)--rules rules.yaml\n(.*?)…\n(.*?)```", MANUAL)

    printed = cli("why", "train-7", "--rules", written(EXAMPLE), *scene.flags).out

    assert printed.startswith(shown[1]) and shown[2] in printed


@pytest.mark.parametrize("cause", [each for each in names(Cause) if each != Cause.NONE])
def test_a_rule_of_any_cause_gives_its_summary_advice_and_runbook(written, scene, cli, cause):
    scene.submit("train").die_of(10, ERROR)
    path = written(f"{EXAMPLE}  cause: {cause}\n")

    answer = cli("why", "train", "--json", "--rules", path, *scene.flags).json

    assert (answer["cause"], answer["kind"], answer["runbook"]) == (cause, "acme.licence", RUNBOOK)
    assert answer["summary"].startswith(SUMMARY)
    assert answer["advice"][:2] == [f"Runbook: {RUNBOOK}", *site_rows(path)[0].advice]


def test_a_rule_explains_a_last_line_that_begins_with_its_pattern(written, scene, cli):
    job = scene.submit("train")
    job.driver(10, "no licence left for solver")
    job.exit(11, 3)

    answer = cli("why", "train", "--json", "--rules", written(EXAMPLE), *scene.flags).json

    assert (answer["cause"], answer["kind"]) == ("exit", "acme.licence")


def test_a_rule_explains_a_failed_install_and_leaves_its_cause(written, scene, cli):
    reason = f"runtime_env setup failed: Failed to set up runtime environment.\n{ERROR}"
    scene.submit("train").end(10, "FAILED", reason)

    answer = cli("why", "train", "--json", "--rules", written(EXAMPLE), *scene.flags).json

    assert (answer["cause"], answer["runbook"]) == ("install", RUNBOOK)
    assert answer["summary"] == f"its environment could not be installed: {SUMMARY}"


def test_a_rule_beats_a_built_in_row_and_the_flag_beats_the_variable(
    written, scene, cli, monkeypatch
):
    scene.submit("train").die_of(10, "OSError: [Errno 28] No space left on device: '/scratch/a'")
    path = written("- {kind: acme.scratch, patterns: No space left, needs: /scratch/}")

    def kind(*flags):
        return cli("jobs", "--json", *flags, *scene.flags).json["jobs"][0]["kind"]

    assert kind() == "disk.full"
    monkeypatch.setenv("RAYLOG_OTEL_RULES", str(path))
    assert kind() == "acme.scratch"
    monkeypatch.setenv("RAYLOG_OTEL_RULES", str(path.with_name("missing.yaml")))
    assert kind("--rules", path) == "acme.scratch"


def test_a_rule_explains_a_job_that_was_shipped_without_it(written, scene, cli, loki, tmp_path):
    scene.submit("train").die_of(10, ERROR)
    loki.add(shipped_rows([scene.head.folder], tmp_path))
    flags = "--json", "--rules", written(EXAMPLE), *loki.flags

    assert cli("why", "train", *flags).json["summary"] == SUMMARY
    assert cli("jobs", *flags).json["jobs"][0]["kind"] == "acme.licence"


def test_the_emitter_ships_a_rules_kind_and_diagnosis(written, scene, tmp_path):
    scene.submit("train").die_of(10, ERROR)

    rows = shipped_rows([scene.head.folder], tmp_path, {"RAYLOG_OTEL_RULES": written(EXAMPLE)})

    (raised,) = (fields for _, body, fields in rows if body.startswith("Traceback"))
    (failed,) = (fields for _, _, fields in rows if "failure.summary" in fields)
    assert raised["failure.kind"] == failed["failure.kind"] == "acme.licence"
    assert failed["failure.summary"] == SUMMARY


@pytest.mark.parametrize("command", [("why", "train"), ("jobs",), ("run", "--once"), ("run",)])
def test_a_command_exits_with_2_on_a_wrong_file(written, scene, command):
    path, env = written(MISSPELT), {"OTEL_LOGS_EXPORTER": "console"}

    result = raylog_otel(*command, "--rules", path, "--session-dir", scene.head.folder, env=env)

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.replace(str(path), "/etc/ray/rules.yaml") in MANUAL and result.stderr


def test_under_the_hook_a_wrong_file_costs_one_warning_and_no_logs(written, host, receiver):
    env = {"RAYLOG_OTEL_RULES": str(written(MISSPELT))}

    with (host.folder / "stderr").open("w") as stderr:
        assert host.ray_start("--wait-for=built-in", env=env, stderr=stderr).wait(60) == 0

    (line,) = (host.folder / "stderr").read_text().splitlines()
    assert "rules.yaml, line 2: " in line
    receiver.wait_for(lambda record: record.event == "ray.node_started")


def test_the_manual_lists_the_kinds_that_the_table_has():
    is_current = runpy.run_path(str(DOCS / "list_failures.py"))["updated"](MANUAL) == MANUAL

    assert is_current, "docs/failures.md is out of date: run `make failures`"
    assert all(f"| `{row.kind}` | `{row.cause}` |" in MANUAL for row in FAILURES)
