"""vLLM's processes share the files of the one that starts them. The wordings are its own."""

import pytest

from tests.support.scenes import traceback

CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
NOT_STARTED = (
    "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"
)
WORKERS_NOT_STARTED = (
    "Exception: WorkerProc initialization failed due to an exception in a background process. "
    "See stack trace for root cause."
)
DEAD = (
    "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. See stack trace "
    "(above) for the root cause."
)
PASSED_ON = (
    "RuntimeError: Worker failed with error 'too many images', please check the stack trace above "
    "for the root cause"
)
KILLED = "Worker proc VllmWorker-1 died unexpectedly (exit code: -9), shutting down executor."
DUMPS = [("EngineCore", 20, f"Dumping scheduler output, part {n}", "") for n in range(3)]
SHUTDOWN = [("Worker_TP0", 21, "Parent process exited, terminating worker", None)]


def engine_died(of):
    return [*DUMPS, ("EngineCore", 20, "EngineCore encountered a fatal error.", of), *SHUTDOWN]


# Each process's message and exception, the error of the process that started them, and the cause.
FAILURES = {
    "out of memory while loading": (
        [
            ("Worker_TP1", 22, "WorkerProc failed to start.", CUDA_OOM),
            ("EngineCore", 20, "EngineCore failed to start.", WORKERS_NOT_STARTED),
        ],
        NOT_STARTED,
        "CUDA out of memory",
    ),
    "an error with no row while loading": (
        [
            ("Worker_TP1", 22, "WorkerProc failed to start.", "KeyError: 'lm_head.weight'"),
            ("EngineCore", 20, "EngineCore failed to start.", WORKERS_NOT_STARTED),
        ],
        NOT_STARTED,
        "KeyError: 'lm_head.weight'",
    ),
    "a worker raised": (
        [
            ("Worker_TP1", 22, "WorkerProc hit an exception.", "ValueError: too many images"),
            *engine_died(PASSED_ON),
        ],
        DEAD,
        "ValueError: too many images",
    ),
    "a worker was killed": (
        [("EngineCore", 20, KILLED, ""), *engine_died("RuntimeError: cancelled")],
        DEAD,
        "VllmWorker-1 died unexpectedly (exit code: -9)",
    ),
    "a worker hung": (
        engine_died("TimeoutError: RPC call to execute_model timed out."),
        DEAD,
        "RPC call to execute_model timed out",
    ),
}
failures = pytest.mark.parametrize(("said", "pointer", "cause"), FAILURES.values(), ids=FAILURES)


def logged(node, at, said):
    """vLLM's formatter repeats the header on each line of a message."""
    lines = []
    for name, pid, message, exception in said:
        level = "INFO" if exception is None else "ERROR"
        header = f"({name} pid={pid}) {level} {node.stamp(at)[5:19]} [core.py:1808] "
        text = f"{message}\n{traceback(exception, 'run')}" if exception else message
        lines.append(header + text.replace("\n", f"\r\n{header}"))
    return "\n".join(lines)


@failures
def test_an_engine_in_an_actor_gives_the_first_error(scene, job, why, said, pointer, cause):
    job.task(10, 11, logged(scene.worker, 10, said), stream="out")
    call = "ray.exceptions.RayTaskError(E): ray::Judge.run() (pid=11, ip=10.0.0.1)"
    job.die_of(11, f'{call}\n  File "/srv/app/judge.py", line 4, in run\n{pointer}')
    assert cause in why()["summary"] and "(pid 11) on ray-worker" in why()["summary"]


@failures
def test_an_engine_in_the_driver_gives_the_first_error(scene, job, why, said, pointer, cause):
    job.driver(10, logged(scene.head, 10, said))
    job.die_of(11, pointer)
    assert cause in why()["summary"]


@pytest.mark.parametrize(("said", "pointer", "cause"), list(FAILURES.values())[:2])
def test_an_engine_in_a_replica_gives_the_first_error(scene, job, why, said, pointer, cause):
    job.task(10, 11, logged(scene.worker, 10, said), stream="out")
    call = "ray.exceptions.RayTaskError(E): ray::ServeReplica:chat:Llm.init() (pid=11, ip=10.0.0.1)"
    inner = f'{call}\n  File "/srv/app/chat.py", line 4, in __init__\n{pointer}'
    scene.controller(11, "Exception in Replica(id='a1', deployment='Llm', app='chat')", inner)
    job.die_of(12, "RuntimeError: Deploying application chat failed: Failed to update.")
    assert cause in why()["summary"]
