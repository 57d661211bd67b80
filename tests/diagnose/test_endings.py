"""The error that ended a driver, however it is drawn, chained or wrapped."""

import time

import pytest

from tests.support.scenes import traceback

LABEL = "KeyError: 'label'"
PEER = "RuntimeError: Connection closed by peer [10.0.0.1]"
CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
INNER = traceback(LABEL, "load")

TYPER = """\
╭───────────────────── Traceback (most recent call last) ──────────────────────╮
│ /srv/app/train.py:3 in load                                                  │
│                                                                              │
│   2 def load():                                                              │
│ ❱ 3     open(shard)                                                          │
╰──────────────────────────────────────────────────────────────────────────────╯
FileNotFoundError: [Errno 2] No such file or directory:\x20
'/mnt/shard-000123.tar'"""
GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "/srv/app/train.py", line 9, in <module>
  |     asyncio.run(main())
  | ExceptionGroup: unhandled errors in a TaskGroup (2 sub-exceptions)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/srv/app/train.py", line 2, in {}
    | {}
    +---------------- 2 ----------------
    | Traceback (most recent call last):
    |   File "/srv/app/train.py", line 4, in {}
    | {}
    +------------------------------------"""
HYDRA = f"""\
Error executing job with overrides: ['lr=0.1']
{INNER}

Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."""
TASK = """\
ray.exceptions.RayTaskError({}): \x1b[36mray::{}()\x1b[39m (pid=11, ip=10.0.0.1)
  File "/srv/app/train.py", line 4, in load
    step()
{}"""
TRAIN = f"""\
ray.train.WorkerGroupError: Training failed due to worker errors:
[Rank 0 Error Snippet]:
{traceback(PEER, "sync")}

[Rank 1 Error Snippet]:
{INNER}"""
UDF_FAILED = "ray.exceptions.UserCodeException: UDF failed to process a data block."
DATA = INNER + CAUSED + traceback(TASK.format("UserCodeException", "Map(load)", UDF_FAILED))
DATA_LOADER = f"""\
ValueError: Caught ValueError in DataLoader worker process 0.
Original {traceback("ValueError: image 17 is empty", "load")}"""
TORCHRUN = """\
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\x20
============================================================
train.py FAILED
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  rank      : 0 (local_rank: 0)
  exitcode  : {} (pid: 79)
  error_file: <N/A>
============================================================"""
# Within the scene, whose job would not own a line that is days older.
GLOG_STAMP = time.strftime("%m%d %H:%M:%S.586000", time.localtime(time.time() - 3580))
RANK_FAILED = f"E{GLOG_STAMP} 764 api.py:1002] failed (exitcode: 1) local_rank: 0 (pid: 79)"
SEGFAULT = """\
*** SIGSEGV received at time=1798215342 on cpu 1 ***
PC: @     0x7f31c2a4d6c0  (unknown)  (unknown)
Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/usr/lib/python3.11/ctypes/__init__.py", line 519 in string_at
  File "/srv/app/decode.py", line 7 in decode
  File "/srv/app/train.py", line 9 in <module>"""


def prefixed(prefix, text):
    return "\n".join(prefix + line for line in text.split("\n"))


DRAWN = {
    "typer": (TYPER, "No such file or directory: '/mnt/shard-000123.tar'"),
    "group": (GROUP.format("load", LABEL, "save", "OSError: busy"), LABEL),
    "group with an echo first": (GROUP.format("sync", PEER, "load", LABEL), LABEL),
    "hydra": (HYDRA, LABEL),
    "after a progress bar": ("step 41/100 loss=0.3" + INNER, LABEL),
    "task": (traceback(TASK.format("KeyError", "load", LABEL)), LABEL),
    "train": (traceback(TRAIN), LABEL),
    "data": (DATA, LABEL),
    "data loader": (traceback(DATA_LOADER), "ValueError: image 17 is empty"),
    "torchrun": (
        "\n".join([
            prefixed("[rank1]: ", traceback(PEER)),
            prefixed("[rank0]: ", INNER),
            traceback(TORCHRUN.format(1)),
        ]),
        LABEL,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("output", "words"), DRAWN.values(), ids=DRAWN)
def test_the_innermost_error_and_its_frame_are_named(job, why, output, words):
    job.driver(10, output)
    job.exit(11, 1)
    answer = why()
    assert answer["cause"] == "exception" and words in answer["summary"]
    assert answer["details"]["location"].endswith(" in load")
    assert "Connection closed" not in answer["summary"]


@pytest.mark.parametrize(
    "late",
    [
        "wandb: WARNING No checkpoint found, skipping upload",
        "\n".join(f"uploaded part {number}" for number in range(50)),
        "Exception ignored in atexit callback: <function flush at 0x7f31c2a4d6c0>\n"
        + traceback("BrokenPipeError: [Errno 32] Broken pipe", "flush"),
        "Exception in thread Thread-1:\n" + traceback("OSError: closed", "_bootstrap_inner"),
        prefixed("\x1b[36m(train pid=11)\x1b[0m ", traceback(CUDA_OOM)),
    ],
    ids=["wandb", "uploads", "exit handler", "thread", "worker's echo"],
)
def test_late_lines_do_not_hide_the_traceback_that_ended_it(job, why, late):
    job.driver(10, f"{traceback(LABEL)}\n{late}")
    job.exit(11, 1)
    assert why()["summary"] == LABEL


@pytest.mark.parametrize(
    ("first", "link", "last", "summary"),
    [
        ("ValueError: bad row", CAUSED, "RuntimeError: no data",
         "ValueError: bad row; which led to RuntimeError: no data"),
        (LABEL, HANDLING, "ValueError: no such column", "ValueError: no such column"),
        (LABEL, HANDLING, "NameError: name 'log' is not defined",
         f"{LABEL}; which led to NameError: name 'log' is not defined"),
        ("ImportError: no fast path", HANDLING, "ValueError: too slow",
         "ValueError: too slow; after ImportError: no fast path"),
    ],
    ids=["raised from", "routine lookup", "bug in the handler", "fallback"],
)  # fmt: skip
def test_a_chain_begins_with_the_error_that_was_not_routine(job, why, first, link, last, summary):
    job.driver(10, traceback(first, "load") + link + traceback(last))
    job.exit(11, 1)
    assert why()["summary"] == summary


def test_tunes_lack_of_a_best_trial_leads_to_the_trials_error(job, why):
    for trial in ("fit_ad491_00000", "fit_ad491_00001"):
        job.driver(10, f"Trial task failed for trial {trial}")
        job.driver(10, traceback(TASK.format("KeyError", "Func.train", LABEL), "resolve_future"))
    job.die_of(11, "RuntimeError: No best trial found for the given metric: val_loss.")
    answer = why()
    assert answer["summary"].startswith(f"{LABEL} (in trial fit_ad491_00001")
    assert answer["notes"] == [f"2 trials failed, such as fit_ad491_00001: {LABEL}"]


def test_a_failed_deployment_leads_to_the_replica_of_that_application(scene, job, why):
    for at, app, error in ((10, "search", LABEL), (11, "ads", "OSError: busy")):
        said = f"Exception in Replica(id='a129ce40', deployment='Ranker', app='{app}')"
        line = (
            f"ERROR {scene.head.stamp(at)} controller 950 -- {said}, the replica will be stopped."
        )
        scene.head.write(at, "serve/controller_950.log", f"{line}\n{traceback(error, 'check')}")
    job.die_of(12, "RuntimeError: Deploying application search failed: Failed to update.")
    assert why()["summary"].startswith(f"{LABEL}; which led to RuntimeError: Deploying")


def test_vllms_pointer_to_the_root_cause_is_followed_to_its_engine(job, why):
    pointer = "RuntimeError: Engine core initialization failed. See root cause above."
    engine = "\x1b[1;36m(EngineCore_DP0 pid=1028)\x1b[0;0m "
    job.task(10, 11, prefixed(engine, traceback("ValueError: no such layer", "run_engine_core")))
    job.die_of(11, TASK.format("RuntimeError", "Judge.start", pointer))
    assert why()["summary"].startswith("ValueError: no such layer (in task train (pid 11)")


@pytest.mark.parametrize(
    ("output", "code", "kind", "words"),
    [
        ("loading\n3 checks failed", 2, "exit", "exited with code 2: 3 checks failed"),
        ("fatal: no such bucket\ncleaning up", 1, "exit", "code 1: fatal: no such bucket"),
        ("/bin/sh: 1: pyhton: not found", 127, "exit.command_not_found", "pyhton"),
        ("", 3, "exit", "its entrypoint exited with code 3"),
        ("", 137, "crash.sigkill", "its driver was killed by SIGKILL"),
        (SEGFAULT, -11, "crash.signal", "SIGSEGV: at /srv/app/decode.py:7 in decode"),
        (traceback(TORCHRUN.format(-9)), 1, "crash.subprocess", "exitcode : -9"),
    ],
    ids=["last line", "last error", "no command", "no words", "kill", "segfault", "killed rank"],
)
def test_an_end_with_no_exception_gives_the_code_or_signal(job, why, output, code, kind, words):
    job.driver(10, output)
    job.exit(11, code)
    answer = why()
    assert answer["kind"] == kind and words in answer["summary"]


@pytest.mark.parametrize(
    "line",
    [
        "worker.py:2007 -- Started a local Ray instance. View the dashboard at 127.0.0.1:8265",
        "packaging.py:393 -- Successfully pushed file package 'gcs://_ray_pkg_7f3c.zip'.",
    ],
)
def test_what_ray_logs_as_it_connects_is_not_the_programs_last_line(scene, job, why, line):
    job.driver(10, f"no shard 7\n{scene.head.stamp(10)}\tINFO {line}")
    job.exit(11, 3)
    assert why()["summary"] == "its entrypoint exited with code 3: no shard 7"


def test_a_workers_segfault_is_named_with_its_signal_and_the_users_frame(job, why):
    job.task(10, 11, SEGFAULT, name="decode")
    job.crash(10, 11)
    job.die_of(11, "ray.exceptions.WorkerCrashedError: The worker died unexpectedly")
    assert why()["summary"] == (
        "task decode (pid 11) crashed with SIGSEGV on ray-worker/bbbbbb: "
        "at /srv/app/decode.py:7 in decode"
    )


@pytest.mark.parametrize(
    "output",
    [
        "Tip: lower the batch size if you see CUDA out of memory",
        '{"retry_on": ["No space left on device", "NodeDiedError"]}',
        "checking that SIGSEGV and Segmentation fault are handled",
        traceback(CUDA_OOM, "probe") + "\nretrying with a smaller batch",
        f"{CUDA_OOM}\nfalling back to the CPU",
    ],
    ids=["tip", "settings", "signal's name", "retried", "fell back"],
)
@pytest.mark.parametrize("writer", ["driver", "worker"])
def test_a_mention_or_an_outlived_error_is_no_cause(job, why, output, writer):
    if writer == "driver":
        job.driver(10, output)
    else:
        job.task(10, 11, output)
    job.driver(11, "accuracy 0.4 is below the target")
    job.exit(12, 1)
    answer = why()
    assert answer["kind"] == "exit"
    assert answer["summary"].endswith("code 1: accuracy 0.4 is below the target")


@pytest.mark.parametrize(
    ("output", "kept"),
    [
        (traceback(f"ValueError: bad batch: {list(range(5000))} has no labels"), "bad batch"),
        (traceback(f"OSError: cannot read /data/{'folder/' * 60}a/shard.tar"), "a/shard.tar"),
        (traceback("ValueError: " + "é " * 900) + CAUSED + traceback("OSError: " + "y" * 900),
         "which led to OSError"),
        ("giving up: " + "word " * 900, "giving up"),
    ],
    ids=["numbers", "path", "chain", "last line"],
)  # fmt: skip
def test_a_long_summary_is_cut_to_one_line_of_300_characters(job, why, output, kept):
    job.driver(10, output)
    job.exit(11, 1)
    summary = why()["summary"]
    assert len(summary) <= 300 and kept in summary and "\n" not in summary


def test_advice_on_retrying_after_a_traceback_is_no_retry(job, why):
    advice = "To start a new run that will retry on training failures, set `max_failures`."
    job.die_of(100, f"ValueError: bad batch\n{advice}")
    assert why()["summary"] == "ValueError: bad batch"


def test_a_shells_word_after_a_dumped_stack_is_no_exception(job, why):
    stack = 'Stack (most recent call first):\n  File "/srv/app/index.py", line 7 in add'
    job.driver(100, f"free(): double free\nFatal Python error: Aborted\n\n{stack}\n\nAborted")
    job.exit(101, 134)
    assert why()["summary"].endswith("index.py:7 in add; its last line: free(): double free")


def test_the_marks_of_a_frame_that_ray_dropped_do_not_end_a_trials_traceback(scene, job, why):
    inner = "      ^^^^^^\n  File \"/srv/app/sweep.py\", line 7, in objective\nKeyError: 'lr'"
    wrapper = f"ray.exceptions.RayTaskError(KeyError): ray::F.train() (pid=3, ip=1)\n{inner}"
    said = f"Trial task failed for trial t_01\n{traceback(wrapper, 'resolve')}"
    scene.head.python(90, "job-driver-train.log", said, "ERROR")
    job.exit(100, 0)
    assert why()["notes"] == ["1 trial failed, such as t_01: KeyError: 'lr'"]


def test_a_missing_command_is_named_without_an_earlier_steps_error(job, why):
    job.driver(90, traceback("ValueError: n/a") + "\nrun.sh: line 3: upload: command not found")
    job.exit(100, 127)
    assert why()["summary"].endswith("code 127: run.sh: line 3: upload: command not found")


NO_SUCH_FOLDER = "ls: cannot access '/data': No such file or directory"
CHILD_FAILED = "subprocess.CalledProcessError: Command 'ls' returned non-zero exit status 2"


@pytest.mark.parametrize(
    ("output", "code", "summary"),
    [
        (traceback("stop: no budget"), 1, "stop: no budget"),
        (traceback("AssertionError"), 1, "AssertionError; at /srv/app/train.py:9 in <module>"),
        (traceback("ValueError: \n  is invalid:\n  - lr < 0"), 1, "is invalid: - lr < 0"),
        (f"retrying\n{traceback('RuntimeError: gave up')}", 1, "RuntimeError: gave up"),
        (f"{NO_SUCH_FOLDER}\n{traceback(CHILD_FAILED)}", 1, f"2; after {NO_SUCH_FOLDER}"),
        ("epoch 3", -15, "code -15, as after SIGTERM: epoch 3"),
    ],
)
def test_the_summary_ends_with_what_decides(job, why, output, code, summary):
    job.driver(100, output)
    job.exit(101, code)
    assert why()["summary"].endswith(summary)


@pytest.mark.parametrize("rest_of_a_frame", ["", "    yield rows\n"])
def test_a_tasks_error_with_no_frames_is_still_found(job, why, rest_of_a_frame):
    call = "ray.exceptions.RayTaskError(ValueError): ray::split() (pid=11, ip=10.0.0.1)"
    job.die_of(10, f"{call}\n{rest_of_a_frame}ValueError: Task returned 3 objects")
    assert why()["summary"] == "ValueError: Task returned 3 objects"


@pytest.mark.parametrize(
    ("error", "summary"),
    [
        ("TimeoutError", "TimeoutError (in task export (pid 11) on 10.0.0.1)"),
        (
            "OSError: No space left on device",
            "the disk is full in task export (pid 11) on 10.0.0.1",
        ),
    ],
)
def test_a_known_failure_in_a_task_names_the_task_and_its_node(job, why, error, summary):
    job.die_of(10, TASK.format("OSError", "export", error))
    assert why()["summary"].startswith(summary)


def test_a_sites_rule_for_an_exit_keeps_the_task_that_raised(scene, job, cli, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("- {kind: seats, patterns: no seat left, cause: exit, summary: no licence}")
    job.die_of(10, TASK.format("OSError", "solve", "OSError: no seat left"))
    answer = cli("why", "train", "--json", "--rules", rules, *scene.flags).json
    assert answer["cause"] == "exit"
    assert answer["summary"].startswith("no licence in task solve (pid 11) on 10.0.0.1")


QUOTES = {
    "advice follows": f"{CUDA_OOM}\nTo fix it, lower the size of the batch.",
    "more samples follow": f"--- 1 ---\n{CUDA_OOM}\n--- 2 ---\n42\n--- 3 ---",
    "a labelled traceback": f"Completion 7:\n{traceback(CUDA_OOM)}\nIt means that memory ran out.",
}


@pytest.mark.parametrize("text", QUOTES.values(), ids=QUOTES)
def test_an_error_in_a_models_answer_is_not_why_a_driver_exits(job, why, text):
    job.driver(10, f"{text}\ntoo low")
    job.exit(11, 1)
    assert why()["summary"] == "its entrypoint exited with code 1: too low"


@pytest.mark.parametrize("text", QUOTES.values(), ids=QUOTES)
def test_an_error_in_a_models_answer_is_not_why_a_worker_dies(job, why, text):
    job.task(10, 11, text, stream="out")
    job.crash(10, 11)
    job.die_of(11, "ray.exceptions.WorkerCrashedError: The worker died unexpectedly")
    assert why()["kind"] == "crash.killed"


def test_an_error_that_a_program_prints_as_it_gives_up_is_the_cause(job, why):
    hint = "For debugging consider passing CUDA_LAUNCH_BLOCKING=1 when you run it"
    job.driver(10, f"RuntimeError: CUDA error: device-side assert triggered\n{hint}\nexiting")
    job.exit(11, 1)
    assert why()["kind"] == "gpu.device_side_assert"


@pytest.mark.parametrize(
    ("output", "code", "kind", "words"),
    [
        ("Could not override 'lrr'.\nKey 'lrr' is not in struct\n" + HYDRA.splitlines()[-1],
         1, "exit", "Could not override 'lrr'."),
        ("no --workdir\nPass --helpshort or --helpfull to see help on flags.",
         1, "exit", "no --workdir"),
        ("worse than the baseline\nwandb: Run summary:\nwandb: Find logs at: ./wandb",
         1, "exit", "worse than the baseline"),
        ("Error executing job with overrides: []\nError in call to target 'Net':\nno depth",
         1, "exit", "Error in call to target 'Net': no depth"),
        ("step 4\n[launch.py:325:sigkill_handler] ['train.py'] exits with return code = -9",
         247, "crash.sigkill", "its last line: step 4"),
        (f"train.py: error: no --lr\n{RANK_FAILED}\n{traceback(TORCHRUN.format(2))}",
         1, "exception", "exitcode : 2; after train.py: error: no --lr"),
        (f"v3 is not released\n{RANK_FAILED}\n{traceback(TORCHRUN.format(1))}",
         1, "exception", "exitcode : 1; its last line: v3 is not released"),
        ("run.sh: line 3: upload: command not found\ncleaning up",
         127, "exit.command_not_found", "upload: command not found"),
        ("ffmpeg: error while loading shared libraries: libx264.so: cannot open shared object file",
         127, "native.library_missing", "libx264.so: cannot open shared object file"),
    ],
    ids=["hydra", "absl", "wandb", "colon", "deepspeed", "argparse", "sys.exit", "clean-up",
         "loader"],
)  # fmt: skip
def test_an_exit_quotes_the_complaint_and_not_what_follows(job, why, output, code, kind, words):
    job.driver(10, output)
    job.exit(11, code)
    answer = why()
    assert answer["kind"] == kind and answer["summary"].endswith(words)


def test_a_watchdogs_abort_leads_to_the_process_of_the_script_that_raised(job, why):
    fatal = "Terminating process because the JAX distributed service detected fatal errors."
    stack = "*** Check failure stack trace: ***\n    @  0x7f  xla::CoordinationService::SetError()"
    job.driver(10, traceback(LABEL))
    job.driver(20, f"F{GLOG_STAMP} 1322 client.h:80] {fatal}\n{stack}")
    job.driver(20, "run.sh: line 9:  1322 Aborted                 python host.py 1")
    job.exit(21, 134)
    assert why()["summary"] == LABEL


def test_a_queue_that_ran_empty_leads_to_the_task_that_nobody_waited_for(job, why):
    unclaimed = TASK.format("KeyError", "feed", LABEL).partition(": ")[2]
    job.driver(10, f"Unhandled error (suppress with 'RAY_IGNORE_UNHANDLED_ERRORS=1'): {unclaimed}")
    job.die_of(20, "ray.util.queue.Empty")
    assert why()["summary"] == f"{LABEL}; it ended a task, which led to ray.util.queue.Empty"


@pytest.mark.parametrize(
    ("words", "summary"),
    [
        (
            "2 of 2 trials errored",
            f"{LABEL} (in trial t_01); then it exited: 2 of 2 trials errored",
        ),
        ("the best AUC is too low", "its entrypoint exited with code 1: the best AUC is too low"),
    ],
)
def test_an_exit_leads_to_a_trial_only_if_it_speaks_of_trials(scene, job, why, words, summary):
    raised = traceback(TASK.format("KeyError", "Func.train", LABEL), "resolve_future")
    scene.head.python(10, "job-driver-train.log", f"Trial task failed for trial t_01\n{raised}")
    scene.head.python(11, "job-driver-train.log", "Wrote the results.\n" + "| a table |\n" * 6)
    job.driver(12, words)
    job.exit(13, 1)
    assert why()["summary"] == summary


def test_the_errors_with_which_asyncio_ends_a_wait_are_passed_over(job, why):
    chain = traceback("asyncio.exceptions.CancelledError") + CAUSED + traceback("TimeoutError")
    job.driver(10, chain + HANDLING + traceback("LookupError: no batch came"))
    job.exit(11, 1)
    assert why()["summary"] == "LookupError: no batch came"


@pytest.mark.parametrize(
    ("following", "is_outlived"), [("no metrics yet, starting fresh", True), ("step 2", False)]
)
def test_a_scripts_last_line_is_shown_even_if_a_step_before_it_raised(
    job, why, following, is_outlived
):
    job.driver(10, f"{traceback(LABEL)}\n{following}\n14 rows have no key")
    job.exit(11, 1)
    answer = why()
    assert (answer["summary"] if is_outlived else answer["notes"][0]).endswith("rows have no key")


def test_a_broken_pipe_leads_to_the_reader_that_raised(job, why):
    job.driver(10, traceback(LABEL))
    job.die_of(10, "BrokenPipeError: [Errno 32] Broken pipe")
    assert why()["summary"] == LABEL


def test_of_several_tools_complaints_the_first_is_quoted(job, why):
    last = "tar: Error is not recoverable: exiting now"
    job.driver(
        10, f"unpacking\ngzip: stdin: not in gzip format\ntar: Child returned status 1\n{last}"
    )
    job.exit(11, 2)
    assert why()["summary"].endswith(f"code 2: gzip: stdin: not in gzip format; {last}")
