"""The command's input and output are as they would be without `exec`."""

import os
import shlex
import subprocess
import termios

import pytest

from raylog_otel.capture.lines import LineMerger
from tests.support.execs import EXEC, job_in, notices, python
from tests.support.waiting import until


def test_pipes_carry_the_same_bytes_and_stay_apart(execs):
    data = os.urandom(3_000_000)
    result = execs.run("sh", "-c", "cat; printf 'no line end' >&2", input=data, text=False)

    assert result.stdout == data
    assert result.stderr.partition(b"\n")[2] == b"no line end"


def test_streams_that_share_a_file_keep_their_order(execs, tmp_path, output):
    with open(tmp_path / "both", "w") as both:
        script = "for n in $(seq 200); do echo out $n; echo err $n >&2; done"
        execs.run("sh", "-c", script, stdout=both, stderr=subprocess.STDOUT)

    notice, *lines = (tmp_path / "both").read_text().splitlines()
    assert lines == [f"{name} {n}" for n in range(1, 201) for name in ("out", "err")]
    assert output(job_in(notice)) == lines


def test_an_unread_stdout_does_not_hold_up_stderr(execs):
    process = execs.start("sh", "-c", "head -c 9000000 /dev/zero & read go; echo heard >&2; wait")
    process.stderr.readline()
    process.stdout.read(1)
    print(file=process.stdin, flush=True)

    assert process.stderr.readline() == "heard\n"


def test_a_closed_pipe_stops_the_command_as_it_would_alone(execs, why):
    process = execs.start("yes")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()

    assert process.wait(60) == -13
    assert why(job_in(process.stderr.read()))["state"] == "STOPPED"


def test_the_reader_sees_the_end_when_the_command_closes_its_output(execs):
    process = execs.start("sh", "-c", "echo last; exec >&-; read go")

    assert process.stdout.read() == "last\n"
    assert process.poll() is None


def test_a_background_child_writes_on_after_the_command_has_ended(execs, output):
    process = execs.start("sh", "-c", "exec 3<&0; (read go <&3; echo late) & echo early; exit 3")

    assert process.wait(60) == 3
    out, err = process.communicate("go\n", timeout=60)
    assert out == "early\nlate\n"
    assert output(job_in(err)) == ["early", "late"]
    until(lambda: not execs.processes())


def test_a_background_child_that_floods_does_not_keep_the_command_from_ending(execs):
    assert execs.start("sh", "-c", "yes &", stdout=subprocess.DEVNULL).wait(60) == 0


def test_descriptors_and_the_environment_are_passed_as_they_are(execs, tmp_path):
    script = "test ! -e /proc/$$/fd/1 && env >&7"
    launcher = ("sh", "-c", 'exec env -u LC_ALL -u LC_CTYPE LANG=C "$@" >&- 7>seen', "sh")
    result = execs.run("sh", "-c", script, launcher=launcher)

    assert (result.returncode, notices(result.stderr)) == (0, [])
    names = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    added = names - {*execs.environ, "LANG", "PWD", "OLDPWD", "SHLVL", "_"}
    assert added == {"RAYLOG_OTEL_EXEC_JOB"} and "LC_CTYPE" not in names


@pytest.mark.parametrize(
    ("redirect", "expected"),
    [("", "111"), ("| cat", "101"), ("2>/dev/null", "110"), ("</dev/null", "011")],
)
def test_each_stream_is_a_terminal_only_if_it_was_one(execs, redirect, expected):
    code = "import os; print('ttys', ''.join(str(int(os.isatty(n))) for n in range(3)))"
    command = shlex.join([*EXEC, "--", *python(code)])

    execs.terminal("sh", "-c", f"{command} {redirect}").expect(f"ttys {expected}\r\n")


def test_colours_and_bars_reach_the_terminal_unchanged_and_the_log_as_text(execs, output):
    drawn = "\x1b[31mred\x1b[0m\n\r 10%|#   | 1/10\r100%|####| 10/10\n"
    terminal = execs.terminal(*EXEC, "printf", "%s", drawn)

    terminal.expect("\r\n" + drawn.replace("\n", "\r\n"))
    assert terminal.process.wait(60) == 0
    assert output(job_in(terminal.shown)) == ["red", "100%|####| 10/10"]


def test_the_command_learns_the_terminals_size_and_each_change(execs):
    code = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        while True:
            print("size", *os.get_terminal_size(1))
            signal.sigwait([signal.SIGWINCH])
    """
    terminal = execs.terminal(*EXEC, *python(code))
    terminal.expect("size 100 30")

    terminal.resize(50, 132)

    terminal.expect("size 132 50")


def test_prompts_pdb_and_a_password_work_and_nothing_typed_is_recorded(execs, output):
    code = """
        import getpass
        name, secret = input("name? "), getpass.getpass("key? ")
        breakpoint()
        print("done", len(secret))
    """
    terminal = execs.terminal(*EXEC, *python(code))
    for shown, typed in (("name? ", "ana"), ("key? ", "hunter2"), ("(Pdb) ", "p name * 2")):
        terminal.expect(shown)
        terminal.type(typed + "\n")
    terminal.expect("'anaana'\r\n(Pdb) ")
    terminal.type("c\n")
    terminal.expect("done 7")

    assert terminal.process.wait(60) == 0
    assert "hunter2" not in terminal.shown + "".join(output(job_in(terminal.shown)))


def test_curses_reads_single_keys_and_leaves_the_terminal_as_it_was(execs):
    code = """
        import curses
        def ask(screen):
            screen.addstr("press")
            return screen.getkey()
        print("got", curses.wrapper(ask))
    """
    terminal = execs.terminal(
        "sh", "-c", 'read go; "$@"; echo over; cat', "sh", *EXEC, *python(code)
    )
    before = terminal.modes
    terminal.type("\n")
    terminal.expect("press")
    until(lambda: not terminal.modes[3] & termios.ICANON)
    terminal.type("q")

    terminal.expect("got q")
    terminal.expect("over")
    assert terminal.modes == before


def test_a_pager_that_reads_keys_through_stderr_gets_them(execs):
    code = """
        import os, tty
        keyboard = os.open(os.ttyname(2), os.O_RDONLY)
        tty.setcbreak(keyboard)
        print("more")
        print("got", os.read(keyboard, 1))
    """
    terminal = execs.terminal(*EXEC, *python(code))
    terminal.expect("more")

    terminal.type("q")

    terminal.expect("got b'q'")


@pytest.mark.parametrize(
    ("writes", "logged"),
    [
        ([(1, b"a\nhalf"), (2, b"error\n"), (1, b" a line\n")], b"a\nerror\nhalf a line\n"),
        ([(2, b"\r10%"), (1, b"loss\n"), (2, b"\r20%")], b"\r10%\nloss\n\r20%\n"),
        ([(1, b"prompt"), (2, b"\r10%"), (2, b" more")], b"\r10% more\nprompt\n"),
        ([(1, b"dos\r"), (2, b"error\n"), (1, b"\n")], b"error\ndos\r\n"),
        ([(1, b"x" * 70_000), (1, b"y\n")], b"x" * 70_000 + b"y\n"),
        ([], b""),
    ],
    ids=["a cut line", "a bar", "open at the end", "CR LF", "very long", "nothing"],
)
def test_the_two_streams_lines_do_not_mix_in_the_log(writes, logged):
    merger = LineMerger()

    assert b"".join(merger.add(*each) for each in writes) + merger.end_lines() == logged


ECHO = b"\x1b[36m(f pid=77)\x1b[0m step\n"
BAR = b"\r 33%|##    | 1/3 [00:00<00:00, 2.1it/s]"


@pytest.mark.parametrize(
    ("writes", "logged"),
    [
        ([BAR + ECHO], BAR + b"\n" + ECHO),
        ([BAR, ECHO], BAR + b"\n" + ECHO),
        ([BAR, b"\r    \r\x1b[A" + ECHO], BAR + b"\n" + ECHO),
        ([b"\x1b[0m", ECHO], ECHO),
        ([b"\r\x1b[2KWorking 0%", b"\r\x1b[2KWorking 9%", b"\r\x1b[2K" + ECHO], ECHO),
        ([b"\r\x1b[2KWorking 0%", b"\r\x1b[2KDone\n"], b"\r\x1b[2KDone\n"),
        ([ECHO[:-1] + b"\r\x1b[2K9%\n"], ECHO[:-1] + b"\r\x1b[2K9%\n"),
        ([b"[rank0]:" + ECHO], b"[rank0]:" + ECHO),
        ([BAR + b"\x1b[36m(best)\x1b[0m\n"], BAR + b"\x1b[36m(best)\x1b[0m\n"),
    ],
    ids=[
        "bar",
        "earlier bar",
        "hidden bar",
        "reset",
        "Rich",
        "Rich's last",
        "echoed Rich",
        "prefix",
        "no echo",
    ],
)
def test_a_redrawn_line_does_not_hide_an_echo_in_the_log(writes, logged):
    merger = LineMerger()

    assert b"".join(merger.add(1, each) for each in writes) == logged
