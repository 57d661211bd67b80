"""Signals reach the command once, and its end is that of `exec` and of its job."""

import json
import os
import shlex
import signal
import sys

import psutil
import pytest

from raylog_otel.cli.exec import default_name
from tests.support.execs import EXEC, job_in, notices, python
from tests.support.waiting import until

# It names each signal that it takes, until SIGUSR2.
COUNTS = python("""
    import signal
    numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, {*numbers, signal.SIGUSR2})
    print("waiting", flush=True)
    while (number := signal.sigwait({*numbers, signal.SIGUSR2})) in numbers:
        print("got", number.name, flush=True)
    print("over")
""")
WAITS = python("import os, time; print(os.getpid(), 'waits', flush=True); time.sleep(600)")


@pytest.mark.parametrize(
    ("script", "code", "state", "cause"),
    [
        ("true", 0, "SUCCEEDED", "none"),
        ("exit 3", 3, "FAILED", "exit"),
        (shlex.join(python("import no_such_module")), 1, "FAILED", "exception"),
        ("ulimit -c 0; kill -SEGV $$", -11, "FAILED", "crash"),
        ("kill -KILL $$", -9, "FAILED", "crash"),
    ],
)
def test_the_commands_end_is_its_jobs(execs, why, script, code, state, cause):
    result = execs.run("sh", "-c", script)

    found = why(job_in(result.stderr))
    assert (result.returncode, notices(result.stderr)) == (code, [])
    assert (found["exit_code"], found["state"], found["cause"]) == (code, state, cause)
    assert not found["missing"]


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [("no-such-program", 127, "command not found"), ("./data", 126, "Permission denied")],
)
def test_a_command_that_cannot_run_fails_as_in_a_shell(execs, tmp_path, why, name, code, said):
    (tmp_path / "data").touch()

    result = execs.run(name)

    assert (result.returncode, notices(result.stderr)) == (code, [f"{name}: {said}"])
    assert said in why(job_in(result.stderr))["summary"]


def test_a_script_with_no_interpreter_line_runs_in_the_shell(execs, tmp_path):
    (tmp_path / "go").write_text('echo "$1"')
    (tmp_path / "go").chmod(0o700)

    assert execs.run("./go", "--name").stdout == "--name\n"


def test_no_command_is_a_wrong_flag(cli):
    result = cli("exec", "--")
    assert result.code == 2 and "needs a command" in result.err


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to exec", "to its group"])
def test_each_signal_arrives_once(execs, send):
    process = execs.start(*COUNTS)
    assert process.stdout.readline() == "waiting\n"

    for name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGTERM"):
        send(process.pid, signal.Signals[name])
        assert process.stdout.readline() == f"got {name}\n"
    process.send_signal(signal.SIGUSR2)

    assert (process.stdout.read(), process.wait(60)) == ("over\n", 0)


def test_a_signal_to_every_process_of_the_job_loses_no_output(execs, why):
    process = execs.start("sh", "-c", "trap 'echo saved; exit 1' TERM; echo waiting; read go")
    process.stdout.readline()

    process.send_signal(signal.SIGSTOP)
    for each in [process, *psutil.Process(process.pid).children()]:
        each.terminate()
    process.send_signal(signal.SIGCONT)

    assert (process.stdout.read(), process.wait(60)) == ("saved\n", 1)
    assert why(job_in(process.stderr.read()))["state"] == "STOPPED"


def test_an_ignored_hang_up_stays_ignored(execs):
    code = (
        "import signal; print(signal.getsignal(signal.SIGHUP).name, signal.pthread_sigmask(0, []))"
    )
    assert execs.run(*python(code), launcher=["nohup"]).stdout == "SIG_IGN set()\n"


def test_killing_exec_kills_the_command_and_fails_its_job(execs, why):
    process = execs.start(*WAITS)
    process.stdout.readline()

    process.kill()

    submission_id = job_in(process.stderr.read())
    until(lambda: not execs.processes())
    assert why(submission_id)["exit_code"] == -9


def test_ctrl_c_arrives_once(execs):
    terminal = execs.terminal(*EXEC, *COUNTS)
    terminal.expect("waiting")

    terminal.type("\x03")
    terminal.expect("got SIGINT")
    terminal.process.send_signal(signal.SIGUSR2)

    terminal.expect("over")
    assert terminal.shown.count("got SIGINT") == 1


@pytest.mark.parametrize("launcher", [(), ("timeout", "600")], ids=["plain", "own group"])
def test_ctrl_c_stops_the_job(execs, why, launcher):
    terminal = execs.terminal(*EXEC, *launcher, *WAITS)
    terminal.expect("waits")

    terminal.type("\x03")

    terminal.expect("KeyboardInterrupt")
    assert terminal.process.wait(60) in (-2, 130)
    assert why(job_in(terminal.shown))["state"] == "STOPPED"


def test_a_closed_terminal_hangs_up_on_the_command(execs, why):
    terminal = execs.terminal(*EXEC, *WAITS)
    terminal.expect("waits")

    terminal.hang_up()

    assert terminal.process.wait(60) == -signal.SIGHUP
    assert why(job_in(terminal.shown))["state"] == "STOPPED"


def test_ctrl_z_suspends_the_command_and_fg_resumes_it(execs):
    code = "import os; print('pid', os.getpid(), 'reads'); print(input().upper()); exit(7)"
    shell = execs.terminal("bash", "--norc", "-i")
    shell.type(shlex.join([*EXEC, *python(code)]) + "\n")
    shell.expect(" reads\r\n")
    command = psutil.Process(int(shell.shown.rpartition("pid ")[2].split()[0]))

    shell.type("\x1a")
    shell.expect("Stopped")
    assert command.status() == psutil.STATUS_STOPPED
    shell.type("fg; echo code $?\n")
    until(lambda: command.status() != psutil.STATUS_STOPPED)
    shell.type("hello\n")

    shell.expect("HELLO")
    shell.expect("code 7")


def test_within_a_submitted_job_the_command_just_runs(execs):
    config = json.dumps({"metadata": {"job_submission_id": "train-7"}})
    process = execs.start("sh", "-c", "echo $$", env={"RAY_JOB_CONFIG_JSON_ENV_VAR": config})

    out, err = process.communicate(timeout=60)
    assert out == f"{process.pid}\n" and "train-7" in err and "this is job" not in err


def test_the_command_starts_before_anything_slow_is_imported(execs):
    code = "import sys, raylog_otel.cli.exec; print(*sys.modules)"
    loaded = set(execs.run(sys.executable, "-c", code).stdout.split())

    assert "raylog_otel.capture.command" in loaded
    assert not loaded & {"ray", "psutil", "opentelemetry", "raylog_otel.knowledge.messages"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -u jobs/train.py --config base.py", "train.py"),
        ("uv run python -m lab.train", "lab.train"),
        ("torchrun --nproc-per-node 2 fit.py", "fit.py"),
        ("bash ./sweep.sh", "sweep.sh"),
        ("/usr/bin/python3 -c 'import a.py'", "python3"),
        ("serve run --from=app.py", "serve"),
    ],
)
def test_a_job_is_named_for_its_script(command, name):
    assert default_name(shlex.split(command)) == name
