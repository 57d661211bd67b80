"""`logs` on folders, and what all the commands owe a terminal."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import COMMAND
from tests.support.stores import following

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
