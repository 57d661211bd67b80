"""One bug has one fingerprint, in any run."""

import pytest

from tests.support.scenes import traceback

CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU {} is full"
CRASHED = "ray.exceptions.WorkerCrashedError: The worker died unexpectedly"
LABEL = traceback("KeyError: 'label'")


@pytest.fixture
def are_one_bug(scene, cli):
    """Takes two functions, each of which is given a job and a time to end it at."""

    def compare(*endings):
        for number, end in enumerate(endings):
            end(scene.submit(f"run-{number}", at=1 + 500 * number), 10 + 500 * number)
        one, other = (
            each["fingerprint"] for each in cli("jobs", "--json", *scene.flags).json["jobs"]
        )
        assert one and other
        return one == other

    return compare


def printing(output):
    def end(job, at):
        job.driver(at, output)
        job.exit(at + 1, 1)

    return end


def killed(pid, task):
    return lambda job, at: job.die_of(at + 1, job.kill_for_memory(at, pid, name=task))


def crashed(pid, signal):
    def end(job, at):
        job.task(at, pid, f"*** {signal} received at time={at} on cpu {pid} ***")
        job.crash(at, pid)
        job.die_of(at + 1, CRASHED)

    return end


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ValueError: row 17 has 3 columns", "ValueError: row 90210 has 12 columns"),
        ("ValueError: score is nan at step 5", "ValueError: score is inf at step 800"),
        ("ValueError: shape [3, 4]", "ValueError: shape [16, 3, 224]"),
        ("OSError: 10.0.0.1:80 on ray-worker-x7k2p", "OSError: 10.8.3.77:81 on ray-worker-9qzzb"),
        ("OSError: bad /tmp/ray/abc/a.pt", "OSError: bad /tmp/ray/xyz/a.pt"),
        ("KeyError: 'raysubmit_AbCdEf'", "KeyError: 'raysubmit_XyZ123'"),
        ("TypeError: <Net object at 0x7f31c2a4>", "TypeError: <Net object at 0x55aa01ff>"),
        (CUDA_OOM.format("2.00 GiB", 0), CUDA_OOM.format("512.00 MiB", 7)),
    ],
)
def test_numbers_ids_and_nodes_in_a_message_do_not_count(are_one_bug, one, other):
    assert are_one_bug(printing(traceback(one)), printing(traceback(other)))


@pytest.mark.parametrize(
    ("other", "is_the_same"),
    [
        (LABEL.replace("line 9", "line 40"), True),
        (LABEL.replace("/srv/app", "/tmp/ray/working_dir_files/_ray_pkg_5e1f"), True),
        (LABEL.replace("label", "image"), False),
        (LABEL.replace("KeyError", "ValueError"), False),
        (LABEL.replace("train.py", "score.py"), False),
        (LABEL.replace("<module>", "load"), False),
    ],
    ids=["line", "folder", "message", "type", "file", "function"],
)
def test_the_type_words_and_function_tell_bugs_apart(are_one_bug, other, is_the_same):
    assert are_one_bug(printing(LABEL), printing(other)) == is_the_same


@pytest.mark.parametrize(
    ("one", "other", "is_the_same"),
    [
        (killed(11, "load"), killed(12, "load"), True),
        (killed(11, "load"), killed(12, "score"), False),
        (crashed(11, "SIGSEGV"), crashed(12, "SIGSEGV"), True),
        (crashed(11, "SIGSEGV"), crashed(12, "SIGABRT"), False),
        (printing("3 checks failed"), printing("14 checks failed"), True),
        (printing("3 checks failed"), printing("no such bucket"), False),
    ],
)
def test_a_death_goes_by_its_task_signal_or_last_words(are_one_bug, one, other, is_the_same):
    assert are_one_bug(one, other) == is_the_same


def test_a_fault_of_the_node_is_one_failure_whichever_code_meets_it(are_one_bug):
    full = "OSError: [Errno 28] No space left on device: '/mnt/{}'"
    one, other = traceback(full.format("model.pt")), traceback(full.format("cache"), "load")
    assert are_one_bug(printing(one), printing(other))
