"""What `report` reads and writes, as far as no browser is needed to tell."""

import errno
import json
import os
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from raylog_otel.records import SECOND, Entry
from raylog_otel.report import excerpt, skimming, timeline
from raylog_otel.report.masked_store import MaskedStore
from tests.support.scenes import SESSION, WORKER_ID, traceback
from tests.support.stores import row, shipped_rows

RANK_0 = {"log_source": "worker", "log__file__name": "worker-1.out", "rank": 0}
EVENT = {"log_source": "event", "log__file__name": "event_JOBS.log", "log_origin": "ray"}
FAILED = {**EVENT, "event__name": "ray.job_failed", "status": "FAILED"}


def records(data):
    """Each with its writer's keys."""
    return [
        {"line": line, "time": time, "body": body, **data["writers"][writer]}
        for line, time, writer, body in data["records"]
    ]


def lanes(data):
    return {(e["node"].partition("/")[0], e["name"]): e for e in data["timeline"]["lanes"]}


def marks(lane, kind):
    return [each for each in lane["marks"] if each["kind"] == kind]


def of_job(scene, at, body, **fields):
    tags = {"submission_id": "train", "ray__session": SESSION, "log_origin": "user"}
    where = {"log_source": "driver", "log__file__name": "job-driver-train.log"}
    return row(int((scene.began + at) * SECOND), body, **{**tags, **where, **fields})


def test_json_is_the_pages_data_and_holds_the_answer_of_why(scene, training, cli, tmp_path):
    result = cli("report", "train", *scene.flags, "--json", "-o", tmp_path / "a.html")

    page = (tmp_path / "a.html").read_text()
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1]) == result.json
    assert result.json["why"] == cli("why", "train", *scene.flags, "--json").json
    every = cli("logs", "train", *scene.flags, "--json").bodies
    assert sorted(each["body"] for each in records(result.json)) == sorted(every)
    assert f"wrote {tmp_path / 'a.html'}" in result.err


def test_every_backend_gives_the_page_that_folders_give(
    scene, training, any_backend, cli, tmp_path
):
    any_backend.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))

    def shown(flags):
        data, period = (cli("report", *job, *flags, "--json").json for job in (["train"], []))
        lines = sorted((e["body"], e["name"], e["is_default"]) for e in records(data))
        (evidence,) = (e["body"] for e in records(data) if e["line"] in data["evidence_lines"])
        return lines, set(lanes(data)), evidence, [each["summary"] for each in period["diagnoses"]]

    assert shown(any_backend.flags) == shown(scene.flags)


def test_a_silence_lasts_from_a_lanes_last_line_to_the_end_of_the_job(scene, training, cli):
    data = cli("report", "train", *scene.flags, "--json").json

    (silence,) = marks(lanes(data)["ray-worker", "rank 1"], "silence")
    assert (silence["since"], silence["until"]) == tuple(
        scene.began * 1000 + ms for ms in (20_100, 102_000)
    )
    assert records(data)[silence["line"] - 1]["body"] == "rank 1 step 5"


def test_a_lane_that_writes_at_long_intervals_is_silent_only_when_it_is_late(scene, cli):
    job = scene.submit("train")
    for at in (*range(10, 100, 10), 200):
        job.task(at, 11, f"[rank0]: {scene.worker.stamp(at)} INFO step")
    job.exit(201, 0)

    lane = lanes(cli("report", "train", *scene.flags, "--json").json)["ray-worker", "rank 0"]

    assert [e["until"] - e["since"] for e in marks(lane, "silence")] == [110_000]


@pytest.mark.parametrize("echo", ["", "\n\x1b[36m(train pid=11)\x1b[0m step"])
def test_the_traceback_that_ended_a_driver_comes_after_what_led_to_it(scene, cli, echo):
    job = scene.submit("train")
    job.task(4, 11, f"{scene.worker.stamp(4)} INFO step")
    job.driver(5, traceback("KeyError: 'f1'") + echo)
    job.exit(6, 1)

    data = cli("report", "train", *scene.flags, "--json").json

    own = [each["body"].splitlines()[-1] for each in records(data) if each["origin"] == "user"]
    assert own[1:] == ["step", "KeyError: 'f1'"]


@pytest.mark.parametrize("noticed", [20, 35])  # Before the job's end, and after it.
def test_a_lost_node_is_marked_in_its_own_lane_and_its_record_is_in_the_logs(scene, cli, noticed):
    job = scene.submit("train")
    job.task(4, 11, "step")
    scene.lose_worker_node(noticed)
    job.die_of(21, f"ray.exceptions.NodeDiedError: Task failed due to the node {WORKER_ID} dying")

    data = cli("report", "train", *scene.flags, "--json").json

    (lost,) = marks(lanes(data)["ray-worker", ""], "event")
    record = records(data)[lost["line"] - 1]
    assert lost["label"] == "Node lost"
    assert "marked dead" in record["body"]
    assert record["is_default"]
    assert record["line"] in data["evidence_lines"]


def test_past_the_limit_the_start_the_end_and_the_failure_are_kept(scene, loki, cli, monkeypatch):
    monkeypatch.setattr(excerpt, "MOST_RECORDS", 200)
    monkeypatch.setattr(excerpt, "MOST_CHARACTERS", 32_000)
    rows = [of_job(scene, at / 10, f"step {at}", **RANK_0) for at in range(1, 2001)]
    rows.append(of_job(scene, 50.05, "last words", **{**RANK_0, "rank": 1}))
    rows.append(of_job(scene, 100.05, traceback("KeyError: 1"), severity_number=17))
    rows.append(of_job(scene, 201, "Completed", **FAILED))
    loki.add(rows)

    result = cli("report", "train", *loki.flags, "--json")

    data, kept = result.json, {each["body"] for each in records(result.json)}
    steps = (*range(1, 40), *range(970, 1030), *range(1950, 2001))
    assert kept >= {"last words", traceback("KeyError: 1"), *(f"step {at}" for at in steps)}
    assert len(kept) == 200
    left_out = [n for e in data["left_out"] for n in range(e["first"], e["first"] + e["count"])]
    assert sorted([*left_out, *(each[0] for each in data["records"])]) == list(range(1, 2004))
    assert "more records than a page holds" in result.err
    busy = next(lane for (_, name), lane in lanes(data).items() if name == "rank 0")
    assert sum(count for _, count, _, _ in busy["output"]) == 2000
    assert not marks(busy, "silence")


@pytest.mark.parametrize(
    ("failed_at", "steps", "unread"),
    [
        (5, [range(1, 50), range(181, 200)], [(49, 181)]),
        (55, [range(1, 75), range(181, 200)], [(74, 181)]),
        (100, [range(1, 51), range(81, 120), range(181, 200)], [(50, 81), (119, 181)]),
        (190, [range(1, 51), range(171, 200)], [(50, 171)]),
    ],
)
def test_a_backend_is_asked_only_for_the_start_the_failure_and_the_end_of_a_huge_job(
    scene, backend, cli, monkeypatch, failed_at, steps, unread
):
    monkeypatch.setattr(skimming, "MOST_FROM_START", 50)
    monkeypatch.setattr(skimming, "MOST_BESIDE", 20)
    rows = [of_job(scene, at, str(at), **RANK_0) for at in range(1, 200)]
    rows.append(of_job(scene, failed_at + 0.5, traceback("KeyError: 1"), severity_number=17))
    backend.add([*rows, of_job(scene, 200, "Completed", **FAILED)])

    data = cli("report", "train", *backend.flags, "--json").json

    read = [int(each["body"]) for each in records(data) if each["lane"] == "rank 0"]
    assert read == [step for some in steps for step in some]
    times = [(each["since"], each["until"]) for each in data["unread"]]
    assert times == [tuple((scene.began + at) * 1000 for at in pair) for pair in unread]
    assert None not in data["evidence_lines"]
    assert not any(marks(lane, "silence") for (_, name), lane in lanes(data).items() if "0" in name)


def test_since_leaves_out_a_jobs_earlier_records(scene, training, cli):
    data = cli("report", "train", *scene.flags, "--since", scene.head.stamp(25), "--json").json
    assert [e["body"] for e in records(data) if e["lane"] == "rank 0" and e["is_default"]] == [
        "rank 0 step 8",
        "rank 0 step 9",
    ]


def test_long_records_count_by_their_size(scene, loki, cli, monkeypatch):
    monkeypatch.setattr(excerpt, "MOST_CHARACTERS", 100_000)
    loki.add([of_job(scene, at, f"{at:<1000}") for at in range(500)])

    data = cli("report", "train", *loki.flags, "--json").json

    assert [int(each["body"]) for each in records(data)] == [*range(20), *range(420, 500)]


def test_writers_past_the_limit_share_a_lane(scene, cli, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_LANES", 5)
    job = scene.submit("train")
    for rank in range(20):
        job.task(3 + rank, 11, f"[rank{rank}]: step")

    data = cli("report", "train", *scene.flags, "--json").json

    counts = [e[1] for (on, _), lane in lanes(data).items() if "work" in on for e in lane["output"]]
    assert len(lanes(data)) == 6
    assert sum(counts) == 20
    assert data["timeline"]["has_merged_lanes"]


TOKEN = "hf_" + "aB3dE6gH9j" * 4
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"


@pytest.mark.parametrize("job", [["train"], []])
def test_secrets_that_a_backend_holds_are_masked(scene, loki, report, monkeypatch, job):
    monkeypatch.setenv("RAYLOG_OTEL_MASK", "0")
    monkeypatch.setenv("RAYLOG_OTEL_MASK_PATTERN", r"patient-\d+")
    info = {"job__entrypoint": "python a.py --password hunter2hunter2", "job_name": f"a {TOKEN}"}
    info["job__metadata__db_password"] = "swordfish99"
    lines = [
        f"login \x1b[1mhf\x1b[0m{TOKEN[2:]}",
        *("-----BEGIN PRIVATE KEY-----", KEY_LINE, "-----END PRIVATE KEY-----"),
        traceback("OSError: postgres://ana:s3cr3tpass@db/x has no patient-4711"),
    ]
    loki.add(
        [
            of_job(scene, 0, "Started", event__name="ray.job_started", **EVENT, **info),
            *(of_job(scene, 1 + at, line) for at, line in enumerate(lines)),
            of_job(scene, 9, "Completed", **FAILED),
        ]
    )

    page = report(*job, *loki.flags).read_text()

    secrets = TOKEN[3:], KEY_LINE, "hunter2", "swordfish99", "s3cr3tpass", "patient-4711"
    assert [each for each in secrets if each in page] == []
    assert "postgres://ana:" in page
    assert "python a.py --password" in page


def test_lone_surrogates_do_not_reach_the_encoder():
    entry = Entry(1, "a\ud800b", 0, {"log.file.name": "caf\udce9.log"})
    store = MaskedStore(SimpleNamespace(read=lambda _: [entry], gaps=lambda: ["caf\udce9"]), [])

    assert list(store.read([])) == [Entry(1, "a?b", 0, {"log.file.name": "caf?.log"})]
    assert store.gaps() == ["caf?"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name the file to write"),
        (["-o", "no/such/page.html"], "there is no folder"),
        (["-o", "."], "such as ./report.html"),
        (["-o", "new/"], "such as new/report.html"),
        (["-o", ""], "such as report.html"),
        (["-o", "-", "--json"], "give one of them"),
        (["-o", "a.html", "--against", "x"], "--against needs a JOB"),
    ],
)
def test_wrong_flags_are_refused_before_anything_is_read(
    cli, monkeypatch, tmp_path, flags, message
):
    monkeypatch.chdir(tmp_path)
    result = cli("report", "--session-dir", "nowhere", *flags)
    assert (result.code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.err


def test_a_failure_leaves_the_earlier_page_and_no_other_file(scene, training, cli, monkeypatch):
    page = scene.head.folder / "out" / "page.html"
    page.parent.mkdir()
    page.write_text("earlier")
    assert cli("report", "unknown", *scene.flags, "-o", page).code == 1

    def fill_the_disk(path, content):
        path.write_text(content[:100].decode())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    result = cli("report", "train", *scene.flags, "-o", page)

    assert result.code == 2
    assert f"cannot write {page} (No space left on device)" in result.err
    assert {each: each.read_text() for each in page.parent.iterdir()} == {page: "earlier"}


def test_without_a_vendors_credentials_the_exit_code_says_that_there_is_no_page(cli, tmp_path):
    result = cli("report", "train", "--from", "datadog", "-o", tmp_path / "page.html")
    assert (result.code, list(tmp_path.iterdir())) == (3, [])
    assert "no page was written" in result.err


def test_a_link_a_private_file_and_a_pipe_stay_what_they_are(scene, training, cli, tmp_path):
    link, private, pipe = (tmp_path / name for name in ("link", "private", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    os.mkfifo(pipe)
    piped = []
    reader = threading.Thread(target=lambda: piped.append(pipe.read_text()), daemon=True)
    reader.start()

    printed = [cli("report", "train", *scene.flags, "-o", to).out for to in (link, pipe, "-")]

    reader.join(30)
    assert link.is_symlink()
    assert pipe.is_fifo()
    assert private.stat().st_mode & 0o777 == 0o600
    assert all(each.endswith("</html>\n") for each in (private.read_text(), *piped, printed[2]))
