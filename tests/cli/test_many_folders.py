"""The read commands on more folders and files than a process may have open."""

import json
import resource
import subprocess
import sys

from raylog_otel.cli import terminal
from tests.support.commands import COMMAND
from tests.support.scenes import SESSION, Node


def test_every_file_is_read_within_a_low_limit_of_open_files(scene, tmp_path):
    flags, written = [], []
    for number in range(80):
        node = Node(tmp_path / f"node-{number}", f"{number:056x}", scene.began, SESSION)
        flags += ["--session-dir", node.folder]
        for file in range(100 if number < 2 else 1):
            written.append(f"line {number} {file}")
            node.write(1, f"app-{file}.log", written[-1])

    done = subprocess.run(
        [*COMMAND, "logs", "--grep", "^line", "--json", *flags],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )

    assert sorted(json.loads(each)["body"] for each in done.stdout.splitlines()) == sorted(written)


def test_a_terminal_shows_progress_and_is_left_clean(scene, cli, monkeypatch):
    scene.submit("train").exit(5, 0)
    monkeypatch.setattr(terminal, "_FIRST_DRAW_S", 0)
    assert cli("jobs", *scene.flags).err == ""

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    drawn = cli("jobs", *scene.flags).err

    assert "reading 2 folders [" in drawn
    assert drawn.endswith("\r\x1b[K")
