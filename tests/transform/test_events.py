import json

import pytest

from raylog_otel.records import ERROR
from tests.support.stages import ERR, JOB, OUT, WORKER

TPU_INFO = "tpu_logs/tpu_driver.host.root.log.INFO.20261225-102253.77"


def raised(exception):
    return f'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\n{exception}\n'


def events(records):
    return [(record.event, record.attributes.get("reason")) for record in records if record.event]


@pytest.mark.parametrize(
    ("exception", "event", "reason"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            "gpu",
            "out_of_memory",
        ),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.",
            "gpu",
            "out_of_memory",
        ),
        ("XlaRuntimeError: INTERNAL: NCCL operation ncclGroupEnd() failed", "gpu", "nccl"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "gpu", "device_error"),
        ("XlaRuntimeError: INTERNAL: Session is failing", "tpu", "slice_failure"),
        ("RuntimeError: CUDA error: device-side assert triggered", "gpu", "device_error"),
        (
            "DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1970\nncclSystemError: x",
            "gpu",
            "nccl",
        ),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory on HBM",
            "tpu",
            "hbm_out_of_memory",
        ),
        ("RuntimeError: Unable to initialize backend: TPU is already in use", "tpu", "in_use"),
        ("XlaRuntimeError: Failed to establish SliceBuilder grpc channel", "tpu", "host_missing"),
    ],
)
def test_a_failure_of_an_accelerator_is_one_event(stages, exception, event, reason):
    records = stages().write(ERR, raised(exception) * 2).read(ERR)

    assert events(records) == [(f"ray.{event}_error", reason)]


def test_a_failure_that_three_files_report_is_one_event(stages):
    session = stages()
    session.write(ERR, f":job_id:{JOB}\n:task_name:f\n" + raised("E: Ran out of memory on HBM"))
    session.write(
        TPU_INFO, "E1225 10:22:57.619636 5 a.cc:1] Ran out of memory in memory space hbm\n"
    )
    session.write(
        f"python-core-driver-{JOB}{'f' * 48}_5.log",
        "[2026-12-25 10:20:00,010 I 5 5] a.cc:1: Constructing CoreWorkerProcess. pid: 5\n",
    )
    session.write(
        "job-driver-train.log",
        "2026-12-25 10:20:00,000\tINFO worker.py:1 -- Connected to Ray cluster.\n"
        + raised("E: Ran out of memory on HBM"),
    )

    assert events(session.read_all()) == [("ray.tpu_error", "hbm_out_of_memory")]


def test_a_drivers_failure_does_not_hide_a_workers_later_one(stages):
    session = stages().write(
        f"python-core-driver-{JOB}{'f' * 48}_5.log",
        "[2026-12-25 10:20:00,010 I 5 5] a.cc:1: Constructing CoreWorkerProcess. pid: 5\n",
    )
    session.write(
        "job-driver-train.log",
        "2026-12-25 10:20:00,000\tINFO worker.py:1 -- Connected to Ray cluster.\n"
        "2026-12-25 10:21:00,000\tERROR train.py:1 -- CUDA out of memory.\n",
    )
    session.write(ERR, "2026-12-25 11:21:00,000\tERROR train.py:1 -- CUDA out of memory.\n")

    assert events(session.read_all()) == [("ray.gpu_error", "out_of_memory")] * 2


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            "ERROR: Ignored the following versions: 1\nERROR: Cannot install a and b\nERROR: help",
            "ERROR: Cannot install a and b",
        ),
        (
            "  error: subprocess-exited-with-error\n    ModuleNotFoundError: No module named 'x'\n"
            "      [end of output]\nerror: subprocess-exited-with-error",
            "ModuleNotFoundError: No module named 'x'",
        ),
        (
            "  ╰─▶ Because x was not found and you\n      require x, it failed.\n\n      hint: no",
            "╰─▶ Because x was not found and you require x, it failed.",
        ),
        ("Collecting x\nKilled\n", "Killed"),
    ],
    ids=["pip's conflict", "pip's build", "uv", "unknown"],
)
def test_a_failed_install_gives_the_line_that_says_why(stages, output, reason):
    message = "Completed a ray job a with a status FAILED. runtime_env setup failed: "
    text = job_event("1", "Started a ray job a.")
    text += job_event("2", f"{message}\nLast 50 lines of stdout:\n{output}")

    records = stages().write("events/event_JOBS.log", text).read_all()

    assert events(records)[1] == ("ray.job_failed", reason)


def test_each_rank_that_fails_is_an_event(stages):
    session = stages()
    for pid in (1, 2):
        session.write(
            f"worker-{WORKER[:-1]}{pid}-{JOB}-{pid}.err", raised("E: CUDA out of memory.")
        )

    assert len(events(session.read_all())) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (ERR, "INFO:train:will halve the batch on CUDA out of memory\n"),
        (ERR, "the output database has unexpectedly gone down\n"),
        (ERR, "E0000 00:00:1.2 7 a.cc:5] INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN\n"),
        (ERR, "INFO:2026-12-25 10:16:01,154:jax._src.xla_bridge:9: TPU initialization failed\n"),
        (ERR, "host:77:77 [0] NCCL INFO comm 0x1 rank 0 nranks 2 - Init COMPLETE\n"),
        (
            TPU_INFO,
            "E1225 10:23:15.502684 77 a.cc:1] *** SIGTERM received by PID 77 (TID 77) ***\n",
        ),
        (TPU_INFO, "E1225 10:23:15.502684 77 a.cc:1] 1023 bytes of scoped Vmem requested\n"),
        ("job-driver-a.log", "Killing 1 worker(s), kill details: a user's own print\n"),
        (
            "events/event_RAYLET.log",
            json.dumps({"message": "A worker died or was killed. The process receives a SIGTERM."}),
        ),
    ],
)
def test_what_is_no_failure_is_no_event(stages, name, text):
    records = stages().write(name, text).read(name)

    assert len(records) == 1
    assert events(records) == []


CUDA_OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"


def kinds(records):
    return [
        each.attributes["failure.kind"] for each in records if "failure.kind" in each.attributes
    ]


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        (OUT, f"step 3\n{CUDA_OOM}\nstep 4\n", "gpu.out_of_memory"),
        (ERR, "prompt: hello\n" + raised(CUDA_OOM), "gpu.out_of_memory"),
        (ERR, f"prompt: hello\nERROR:train:{CUDA_OOM}\n", "gpu.out_of_memory"),
        (OUT, "prompt: hello\n" + "step\n" * 4 + f"{CUDA_OOM}\n", "gpu.out_of_memory"),
        (ERR, raised("OSError: [Errno 28] No space left on device"), "disk.full"),
    ],
)
def test_a_record_that_reports_a_known_failure_has_its_kind(stages, name, text, kind):
    assert kinds(stages().write(name, text).read(name)) == [kind]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (ERR, "If you see CUDA out of memory, lower the batch size.\n"),
        (ERR, "WARNING:train:to avoid CUDA out of memory errors, the batch is halved\n"),
        (OUT, f"[sample 0] completion: Q: my run fails, what now?\n{CUDA_OOM}\nA: Lower it.\n"),
        (OUT, "Model output:\n" + raised(CUDA_OOM)),
        (ERR, f"INFO:eval:prompt: explain this\n{CUDA_OOM}\n"),
        ("job-driver-a.log", "Q: pip says\nOSError: [Errno 28] No space left on device\n"),
        ("job-driver-a.log", f"{CUDA_OOM}\nAssistant: Lower the batch size.\n"),
        (OUT, json.dumps({"id": 7, "text": CUDA_OOM}) + "\n"),
        (OUT, f"{ {'id': 7, 'text': CUDA_OOM} }\n"),
        (OUT, f"7,forum,{CUDA_OOM}\n"),
    ],
)
def test_text_that_only_mentions_an_error_has_no_kind_and_is_no_event(stages, name, text):
    records = stages().write(name, text).read(name)

    assert records
    assert kinds(records) + events(records) == []


def job_event(event_id, message, timestamp="1798194886"):
    fields = {"event_id": event_id, "source_type": "JOBS", "timestamp": timestamp}
    fields |= {"message": message, "custom_fields": {"submission_id": "a"}, "severity": "INFO"}
    return json.dumps(fields) + "\n"


def test_a_job_ends_once_though_two_agents_report_it(stages):
    text = job_event("1", "Started a ray job a.")
    text += "".join(job_event(n, "Completed a ray job a with a status FAILED.") for n in "23")

    records = stages().write("events/event_JOBS.log", text).read_all()

    assert [record.event for record in records] == ["ray.job_started", "ray.job_failed", ""]
    assert (records[1].severity, records[1].attributes["status"]) == (ERROR, "FAILED")


def test_an_id_that_is_used_again_ends_again(stages):
    text = "".join(
        job_event(f"s{run}", "Started a ray job a.", f"179819488{run}")
        + job_event(f"e{run}", "Completed a ray job a with a status STOPPED.", f"179819488{run}")
        for run in (1, 5)
    )

    records = stages().write("events/event_JOBS.log", text).read_all()

    assert [record.event for record in records] == ["ray.job_started", "ray.job_finished"] * 2


def test_a_memory_kill_that_hits_two_jobs_is_an_event_of_each(stages):
    victims = [("02000000", "load"), ("02000000", "load"), ("03000000", "train")]
    report = (
        "[2026-12-25 10:36:31,775 I 20 20] (raylet) a.cc:1: Killing 3 worker(s), kill details:\n"
    )
    report += "".join(
        f"Selected to kill: (Task: job ID={job}, task name={task}, pid=7)\n"
        for job, task in victims
    )

    records = stages().write("raylet.out", report).read_all()

    assert [(each.event, each.ids[0], each.attributes["task_name"]) for each in records] == [
        ("ray.oom_kill", "02000000", "load"),
        ("ray.oom_kill", "03000000", "train"),
    ]
