"""`logs` on folders, and what all the commands owe a terminal."""

import os
import pty
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.commands import COMMAND
from tests.support.stores import following, row

HOSTILE = "a\x9b2Jb\x07c\x08d\u202ee\x7f"


def on_a_terminal(*words, env=None):
    reader, writer = pty.openpty()
    output = b""
    with subprocess.Popen([*COMMAND, *words], stdout=writer, env={**os.environ, **(env or {})}):
        os.close(writer)
        with suppress(OSError):  # How a terminal says that its last writer has gone.
            while piece := os.read(reader, 65536):
                output += piece
    os.close(reader)
    return output.decode()


def test_nodes_are_merged_in_time_order(scene, cli):
    for at in range(1, 7):
        (scene.head, scene.worker)[at % 2].python(at * 60, "app.log", f"line {at}")
    flags = ("--grep", "^line", "--json", *scene.flags)
    assert cli("logs", *flags).bodies == [f"line {at}" for at in range(1, 7)]
    assert cli("logs", "--tail", 2, *flags).bodies == ["line 5", "line 6"]
    assert cli("logs", "--since", "55m30s", *flags).bodies == ["line 5", "line 6"]
    assert cli("logs", "--since", scene.head.stamp(360), *flags).bodies == ["line 6"]
    assert cli("logs", "--node", "head", *flags).bodies == ["line 2", "line 4", "line 6"]
    assert cli("logs", "--node", "ray-head/AAAAAA", *flags).bodies == ["line 2", "line 4", "line 6"]


@pytest.fixture
def noisy_job(scene):
    job = scene.submit("train")
    job.driver(2, "my own line")
    job.driver(3, "(raylet) A worker died or was killed while executing a task")
    job.task(4, 11, "[rank1]: loss 0.5")
    job.task(5, 12, "loading")
    core = f"python-core-worker-{job.worker_id(11)}_11.log"
    scene.worker.write(6, core, f"[{scene.worker.stamp(6)} E 11 11] core.cc:1: harmless error")
    job.crash(7, 11)
    job.exit(8, 1)
    return job


def test_a_terminal_shows_a_jobs_own_output_and_rays_word_of_its_failures(scene, noisy_job, capfd):
    shown = on_a_terminal("logs", "train", *scene.flags, env={"NO_COLOR": "1"}).splitlines()

    assert [line.split(" ", 3)[3][:40] for line in shown[1:]] == [
        "driver my own line",
        "ray (raylet) A worker died or was killed",
        "rank 1 loss 0.5",
        "train[12] loading",
        "ray ERROR A worker died or was killed. W",
        "ray ERROR Completed a ray job train with",
    ]
    assert capfd.readouterr().err.count("add --origin all") == 1


@pytest.mark.parametrize("flags", [["--origin", "ALL"], ["--origin", "ray"], ["--json"]])
def test_a_terminal_gets_rays_lines_when_it_asks(scene, noisy_job, flags, capfd):
    assert "harmless error" in on_a_terminal("logs", "train", *flags, *scene.flags)
    assert "hidden" not in capfd.readouterr().err


def test_a_pipe_gets_every_origin_unless_one_is_named(scene, noisy_job, cli):
    assert "harmless error" in cli("logs", "train", *scene.flags).out
    own = cli("logs", "train", "--origin", "user", "--json", *scene.flags)
    assert own.bodies[1:] == ["my own line", "loss 0.5", "loading"]


@pytest.mark.parametrize(
    ("flags", "fields", "prefix"),
    [
        (["--rank", "01"], {"rank": 1}, "rank 1"),
        (["--local-rank", "1"], {"local_rank": 1}, "local rank 1"),
        (["--local-rank", "1"], {"local_rank": 1, "rank": 9}, "rank 9"),
        (["--pid", "7"], {"process__pid": 7, "process__title": "EngineCore"}, "EngineCore[7]"),
        (["--rank", "1"], {"rank": 1, "log_origin": "ray"}, "ray on rank 1"),
        (["--run", "resnet"], {"train__run": "resnet", "rank": 0}, "rank 0"),
        (["--trial", "fit_0001"], {"tune__trial": "fit_0001", "rank": 2}, "trial fit_0001 rank 2"),
        (["--pid", "9"], {"process__pid": 9, "task_name": "load"}, "load[9]"),
        (["--dataset", "d_3"], {"data__dataset": "d_3", "data__operator": "Map(f)"}, "Map(f)[5]"),
        (["--operator", "Map(f)"], {"data__operator": "Map(f)"}, "Map(f)[5]"),
        (["--app", "greet"], {"serve__application": "greet"}, "worker[5]"),
        (
            ["--deployment", "Hi"],
            {"serve__deployment": "Hi", "serve__replica": "x1"},
            "replica Hi/x1",
        ),
        (["--replica", "x1"], {"serve__deployment": "Hi", "serve__replica": "x1"}, "replica Hi/x1"),
    ],
)
def test_a_filter_finds_its_writer_and_the_prefix_names_it(loki, cli, flags, fields, prefix):
    now, worker = time.time_ns(), {"log_source": "worker", "process__pid": 5}
    loki.add([row(now - 2, "other", **worker), row(now - 1, "wanted", **{**worker, **fields})])

    (line,) = cli("logs", *flags, *loki.flags).out.splitlines()

    assert line.endswith(f" - {prefix} wanted")


def test_the_local_session_is_the_default(scene, cli, monkeypatch, tmp_path):
    scene.submit("train").exit(5, 0)
    scene.head.folder.parent.rename(tmp_path / "ray")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert cli("why", "train\r\n").out.startswith("train has not failed")


def test_following_a_job_goes_through_new_files_and_rotations(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    job, other = scene.submit("train"), scene.submit("other", at=5)
    job.task(10, 11, "old\nfirst")
    with following("train", "--tail", "1", *scene.flags) as follower:
        follower.wait_for("first")
        other.task(3600, 13, "not-ours")
        job.task(3600, 12, "second")
        follower.wait_for("second")
        (path,) = scene.worker.folder.glob("logs/worker-*-11.err")
        with path.open("a") as file:
            file.write("third\n")
        path.rename(f"{path}.1")
        path.write_text("fourth\n")
        follower.wait_for("fourth")
    assert follower.last_words == ["first", "second", "third", "fourth"]
    assert not list(tmp_path.glob("raylog-otel-*"))


@pytest.mark.parametrize("command", [["logs"], ["why", HOSTILE], ["jobs"]])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_control_characters_never_reach_the_terminal(scene, cli, command, form):
    scene.submit(HOSTILE).die_of(10, f"KeyError: {HOSTILE}")
    printed = cli(*command, *form, *scene.flags)
    assert "2Jb" in printed.out
    assert (printed.out + printed.err).replace("\n", "").isprintable()


def test_colour_is_only_for_a_terminal_that_wants_it(scene, cli):
    scene.submit("train").exit(5, 1)
    words = ("why", "train", *scene.flags)
    assert "\x1b[" in on_a_terminal(*words, env={"TERM": "xterm", "NO_COLOR": ""})
    assert on_a_terminal(*words, env={"NO_COLOR": "1"}).replace("\r", "") == cli(*words).out


def test_a_closed_pipe_is_quiet(scene):
    scene.head.write(1, "app.log", "a line\n" * 20_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "logs", *scene.flags], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--since", "yesterday"], "such as 90s"),
        (["--grep", "("], "put \\ before"),
        (["--level", "loud"], "use debug"),
        (["--source", "raylet"], "none of runtime_env"),
        (["--origin", "mine"], "none of user, ray, device, all"),
        (["--tail", "-1"], "whole number"),
        (["--from", "loki:3100"], "not a URL"),
        (["--from", "datadog", "--session-dir", "."], "not both"),
        (["--session-dir", "/no/such/folder"], "does not exist"),
        ([], "name one with --session-dir"),
    ],
)
def test_a_wrong_flag_is_named_with_its_fix(cli, flags, fix):
    refused = cli("logs", *flags)
    assert refused.code == 2 and fix in refused.err


@pytest.mark.parametrize("command", ["why", "logs", "jobs", "doctor"])
def test_help_has_examples_and_exit_codes(cli, command):
    printed = cli(command, "--help").out
    assert f"\n  raylog-otel {command}" in printed and "exit codes: 0" in printed
