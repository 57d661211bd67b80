"""`failures`: groups, what is new, the suspect node, and how they are laid out."""

import time

import pytest

from raylog_otel.query import period
from raylog_otel.records import DAY, HOUR, MINUTE, SECOND
from tests.support.scenes import traceback
from tests.support.stores import row

NOW = time.time_ns()
SESSION = time.strftime("session_%F_00-00-00_000000_7", time.gmtime((NOW - 10 * DAY) / SECOND))
OTHER_SESSION = SESSION.removesuffix("7") + "1"
HEAD, GOOD, BAD = "aa" * 28, "bb" * 28, "cc" * 28
HOSTS = {HEAD: "head", GOOD: "gpu-1", BAD: "gpu-2"}
DISK = "OSError: [Errno 28] No space left on device"

pytestmark = pytest.mark.usefixtures("fresh_now")


def job(submission, ago, error="", on=GOOD, owner="ana", session=SESSION, ends=True):
    """The rows of a job whose driver is on the head. Its name is the start of its id."""
    tags = {"submission_id": submission, "job_name": submission.partition("-")[0]}
    tags |= {"job_owner": owner, "ray__session": session}

    def record(after_s, body, source, node=HEAD, **fields):
        role = "head" if node == HEAD else "worker"
        names = {"node_id": node, "host__name": HOSTS[node], "ray__node__role": role}
        return row(NOW - ago + after_s * SECOND, body, log_source=source, **tags | names | fields)

    yield record(-10, "Started", "event", event__name="ray.job_started")
    if not ends:
        return
    yield record(-5, "working", "worker", on, log__file__name="worker-1.out")
    log = f"job-driver-{submission}.log"
    yield record(-4, "training", "driver", log__file__name=log)
    if error:
        yield record(-1, traceback(error), "driver", log__file__name=log, severity_number=17)
    event, status = ("ray.job_failed", "FAILED") if error else ("ray.job_finished", "SUCCEEDED")
    ended = f"Completed a ray job {submission} with a status {status}."
    yield record(0, ended, "event", event__name=event, status=status)


def night():
    yield from job("etl-0", 2 * DAY, "ValueError: part 0 has 7 bad rows")
    yield from job("score-0", 9 * DAY, "KeyError: 'f1'")
    yield from job("score-1", 3 * HOUR, "KeyError: 'f1'", owner="bo")
    for n, on in enumerate([GOOD, BAD, GOOD, BAD], start=1):
        error = f"ValueError: part {n} has {n * 37} bad rows"
        yield from job(f"etl-{n}", (9 - n) * HOUR, error, on, "eli" if n == 2 else "chen")
    for n in range(6):
        yield from job(f"train-{n}", (60 - n) * MINUTE, *((DISK, BAD) if n % 2 else ()))


@pytest.fixture
def failures(loki, cli):
    def ask(rows, *flags):
        loki.add(rows)
        return cli("failures", *loki.flags, *flags)

    return ask


def marks(answer):
    return {each["example"]["submission_id"]: each["new"] for each in answer["groups"]}


def test_a_night_is_sorted_from_every_backend_in_few_requests(any_backend, cli):
    any_backend.add(night())
    answer = cli("failures", "--since", "12h", "--json", *any_backend.flags).json

    assert (answer["jobs"], answer["failed"], answer["missing"]) == (11, 8, [])
    assert marks(answer) == {"etl-4": False, "train-5": True, "score-1": True}
    etl = answer["groups"][0]
    assert etl["summary"] == "ValueError: part 4 has 148 bad rows"
    assert (etl["count"], etl["earlier"], etl["owners"]) == (4, 1, {"chen": 3, "eli": 1})
    assert etl["jobs"] == ["etl-1", "etl-2", "etl-3", "etl-4"]
    assert etl["first_seen"] < etl["last_seen"] == etl["example"]["ended"]
    assert {e["host"]: e["count"] for e in etl["nodes"]} == {"head": 4, "gpu-1": 2, "gpu-2": 2}
    (suspect,) = answer["suspect_nodes"]
    counts = ("failed_here", "runs_here", "failed_elsewhere", "runs_elsewhere")
    assert (suspect["node_ids"], *map(suspect.get, counts)) == ([BAD], 3, 3, 0, 3)
    assert len(getattr(any_backend, "requests", ())) <= 16


def test_a_terminal_gets_a_few_lines_for_each_group(failures, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    heading, suspect, etl, train, score, note = failures(night(), "--since", "12h").out.split(
        "\n\n"
    )

    assert heading.endswith(": 8 failed. 3 groups, 2 new.")
    assert suspect.splitlines() == [
        "Suspect node gpu-2/cccccc: 3 of 3 runs of train failed on it. "
        "Elsewhere, 3 of 3 succeeded.",
        "  raylog-otel why --node cccccccccccc",
    ]
    assert etl.startswith(
        "4x     ValueError: part 4 has 148 bad rows\n"
        "       etl; by chen (3), eli (1); on gpu-1 (2), gpu-2 (2); "
    )
    assert train.startswith("3x NEW the disk is full") and train.endswith("why train-5")
    assert score.startswith("1x NEW KeyError: 'f1'")
    assert note.startswith("A failure is new if it is not among the 1 job from ")


def test_a_narrow_terminal_is_not_overrun_and_a_pipe_gets_a_line_a_group(failures, monkeypatch):
    rows = [*night(), *job("odd-1", HOUR, "ValueError: \x1b[2J" + "long " * 100)]
    monkeypatch.delenv("COLUMNS", raising=False)
    piped = failures(rows).out
    monkeypatch.setenv("COLUMNS", "40")
    narrow = failures([]).out

    assert max(map(len, narrow.splitlines())) <= 40
    assert "\x1b" not in piped + narrow
    (line,) = (each for each in piped.splitlines() if "etl-4" in each)
    assert line.startswith("5 ") and "chen (3)" in line and line.endswith("148 bad rows")


@pytest.mark.parametrize("flags", [[], ["--since", "30d"]])
def test_nothing_is_called_new_or_old_without_earlier_jobs(failures, flags):
    answer = failures(night(), "--json", *flags).json
    assert set(marks(answer).values()) == {None} and answer["history"] is None
    assert "NEW" not in failures([], *flags).out


def test_the_time_before_is_cut_at_a_number_of_jobs(failures, monkeypatch):
    monkeypatch.setitem(period._MOST_EARLIER, "ray.job_failed", 2)
    errors = ["KeyError: 'a'", "KeyError: 'b'", "KeyError: 'c'", "KeyError: 'a'"]
    rows = [e for n, error in enumerate(errors) for e in job(f"j-{n}", (4 - n) * HOUR, error)]
    answer = failures(rows, "--since", "90m", "--json").json
    assert (marks(answer), answer["history"]["jobs"]) == ({"j-3": True}, 2)


def test_a_wait_from_before_the_period_counts_only_while_its_cluster_is_there(failures):
    rows = [
        *job("left-1", 2 * DAY, session=OTHER_SESSION, ends=False),
        *job("stuck-1", DAY, ends=False),
    ]
    rows += [*job("old-1", 3 * DAY), *job("new-1", HOUR)]
    rows += [row(NOW - 2 * DAY, "x", log_source="system", ray__session=OTHER_SESSION)]
    answer = failures(rows, "--since", "2h", "--json").json
    assert [each["jobs"] for each in answer["groups"]] == [["stuck-1"]]
    assert (answer["waiting"], answer["groups"][0]["new"]) == (1, False)


def test_the_job_to_look_at_names_its_cluster_if_its_id_recurs(failures, loki, cli):
    out = failures([*job("a", HOUR, DISK), *job("a", 2 * HOUR, session=OTHER_SESSION)]).out
    assert f"a --cluster {SESSION}" in out
    assert "the disk is full" in cli("why", "a", "--cluster", SESSION, *loki.flags).out
    assert "none failed" in failures([], "--cluster", OTHER_SESSION).out


def test_folders_with_a_sites_rules(scene, cli, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("- {kind: site.store, patterns: [StoreDown], runbook: 'https://wiki/store'}")
    for number in range(2):
        scene.submit(f"run-{number}", 1 + number).die_of(10 + number, f"StoreDown: try {number}")
    scene.submit("hung", 5).task(6, 11, "step 1")
    answer = cli("failures", "--rules", rules, "--json", *scene.flags).json

    (group,) = answer["groups"]
    assert (group["kind"], group["count"], group["runbook"]) == (
        "site.store",
        2,
        "https://wiki/store",
    )
    assert [each["submission_id"] for each in answer["silent"]] == ["hung"]


def test_a_period_without_jobs_says_so(failures):
    told = failures(job("a", DAY, DISK), "--since", "1h")
    assert (told.code, told.out) == (0, "") and "found no jobs since " in told.err


def test_the_suspects_own_answer_repeats_the_case_against_it(failures, loki, cli):
    failures(night())
    out = cli("why", "--node", "cccccccccccc", *loki.flags).out
    assert "It is suspect: 3 of 3 runs of train failed on it." in out and "Free space" in out
    assert cli("why", "--node", "gpu-1", "--json", *loki.flags).json["suspect"] is None
