"""What an operator sees of a real emitter: status, flush and the heartbeat."""

import os
import signal
import socket

import pytest

from raylog_otel.emitter.telemetry import status as statuses
from tests.support.by_hand import NODE_ID
from tests.support.pretend_ray import log_version
from tests.support.receiver import Reply


def test_status_counts_what_was_sent_dropped_and_skipped(node, backend):
    os.mkfifo(node.logs / "pipe\x1b[2J.log")
    node.write(100)
    node.start(backend.environ, "--drop-pattern", "line 1[0-9]")
    node.flush()
    status = node.status()
    assert (status["exit"], status["state"], status["node_id"]) == (0, "shipping", NODE_ID)
    assert (status["sent"], status["dropped"]) == (len(backend.records), 10)
    assert (status["backlog_bytes"], status["rejected"], status["lost_bytes"]) == (0, 0, 0)
    assert status["last_success"] >= status["started"]
    text = node.command("status").stdout
    assert f"{backend.endpoint}/v1/logs" in text
    assert r"pipe\x1b[2J.log" in text
    assert "\x1b" not in text


def test_status_names_the_jobs_and_files_that_send_most(node, backend):
    loud, quiet = (f"worker-{'ab' * 28}-0{job}000000-{job}.out" for job in (2, 3))
    node.write(10, quiet)
    node.write(300, loud)
    node.write(200)
    node.start(backend.environ)
    node.flush()
    status = node.status()
    jobs, files = (
        [(each["name"], each["records"]) for each in status[key]]
        for key in ("top_jobs", "top_files")
    )
    assert jobs == [("02000000", 300), ("03000000", 10)]
    assert files == [(loud, 300), ("app.log", 200), (quiet, 10)]
    assert " in 300 records: 02000000\n" in node.command("status").stdout


@pytest.mark.parametrize(("version", "warns"), [("2.55.1", False), ("3.0.0.dev0", True)])
def test_status_warns_of_a_ray_that_is_newer_than_was_tested(node, backend, version, warns):
    log_version(node.session, version)
    node.start(backend.environ)
    status, text = node.status(), node.command("status").stdout
    assert (status["exit"], status["ray_version"]) == (0, version)
    assert bool(status["ray_warning"]) == (f"Ray {version} is newer than" in text) == warns
    assert version in text and status["ray_warning"] in text


def test_a_flush_ends_the_wait_for_an_unterminated_line(node, backend):
    node.start(backend.environ)
    (node.logs / "new.log").write_text("last words")
    node.flush()
    assert backend.bodies("last") == ["last words"]


def test_status_and_flush_fail_with_the_cause_while_shipping_is_stuck(node, backend):
    backend.policy = lambda request: Reply(401)
    node.write(100)
    node.start(backend.environ)
    stuck = node.status_when(lambda status: status["exit"] == 1)
    assert (stuck["state"], stuck["last_success"]) == ("stuck", None)
    assert stuck["backlog_bytes"] == (node.logs / "app.log").stat().st_size
    flush = node.command("flush", "--timeout", "0.5")
    assert flush.returncode == 1
    assert "OTEL_EXPORTER_OTLP_LOGS_HEADERS" in flush.stderr

    backend.policy = lambda request: None
    node.flush()
    assert node.status()["exit"] == 0


@pytest.mark.parametrize(
    ("ending", "state", "words"),
    [(signal.SIGKILL, "dead", "was killed"), (signal.SIGTERM, "stopped", "has stopped")],
)
def test_status_says_how_the_emitter_ended_and_keeps_its_figures(
    node, backend, ending, state, words
):
    node.write(100)
    node.start(backend.environ)
    node.flush()
    sent = node.status()["sent"]
    node.process.send_signal(ending)
    node.process.wait(60)
    status = node.status()
    assert (status["exit"], status["state"], status["sent"]) == (1, state, sent)
    assert words in node.command("status").stdout
    flush = node.command("flush", "--timeout", "1000")
    assert (flush.returncode, "not running" in flush.stderr) == (1, True)

    next(node.state.glob("nodes/*/status.json")).write_text('{"version": 1, "sta')
    assert node.status()["state"] == "dead"


def test_a_frozen_emitter_is_not_taken_for_a_well_one(node, backend):
    node.start(backend.environ)
    node.process.send_signal(signal.SIGSTOP)
    [folder] = node.state.glob("nodes/*")
    assert statuses.of(folder, 0.2).state == "not_answering"
    assert "does not answer" in node.command("flush", "--timeout", "0.2").stderr
    node.process.send_signal(signal.SIGCONT)
    assert node.status()["exit"] == 0


def test_a_running_emitter_is_found_wherever_its_folder_is(node, backend):
    node.start(backend.environ)
    [folder] = node.state.glob("nodes/*")
    assert folder.resolve() in statuses.held_by_running_emitters()


def test_a_folder_without_an_emitter_gets_a_message(node):
    for command in ("status", "flush"):
        result = node.command(command)
        assert (result.returncode, "found no emitter" in result.stderr) == (1, True)
    assert node.status()["state"] == "not_found"
    assert node.command("flush", "--timeout", "nan").returncode == 2


def test_the_heartbeat_names_the_node_but_is_a_stream_of_its_own(node, backend):
    declared = {"OTEL_SERVICE_NAME": "training", "OTEL_RESOURCE_ATTRIBUTES": "team=a%20b"}
    node.write(1)
    node.start(backend.environ | declared)
    [line] = backend.wait_for(lambda record: record.body.startswith("line "))
    beat = backend.wait_for(lambda record: record.event == "raylog_otel.heartbeat")[0]
    assert beat.attributes["log_source"] == "raylog_otel"
    assert beat.resource | {"service.instance.id": NODE_ID} == beat.resource | line.resource
    assert beat.resource["service.instance.id"] == socket.gethostname()
    assert (beat.resource["service.name"], beat.resource["team"]) == ("training", "a b")
