"""First causes, echoes and errors that a job outlived."""

import pytest

from raylog_otel.diagnose import reports
from tests.support.scenes import WORKER_ID, Scene, traceback
from tests.support.stores import row, shipped_rows

CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
NCCL = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout"
HBM = "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory on HBM"
ACTOR_DIED = (
    "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
)
CRASHED = "ray.exceptions.WorkerCrashedError: The worker died unexpectedly"
NODE_DIED = (
    f"ray.exceptions.NodeDiedError: the node is dead. Node IP: 10.0.0.1, node ID: {WORKER_ID}"
)


def test_the_rank_that_ran_out_of_memory_is_named_and_not_those_that_timed_out(job, why):
    job.task(100, 11, traceback(CUDA_OOM))
    for pid in (10, 12, 13):
        job.task(700, pid, traceback(NCCL))
    job.die_of(701, NCCL)
    answer = why()
    assert answer["cause"] == "gpu"
    assert answer["summary"].startswith("the GPU ran out of memory in task train (pid 11) on ray-w")


def test_ranks_that_a_watchdog_ended_lead_back_to_the_kill(job, why):
    job.kill_for_memory(100, 11)
    job.task(700, 12, traceback(NCCL))
    job.crash(700, 12)
    job.die_of(701, f"{ACTOR_DIED} Worker ID: {job.worker_id(12)}")
    assert (why()["cause"], why()["details"]["process.pid"]) == ("oom", 11)


def test_a_plain_timeout_leads_back_to_a_kill(job, why):
    job.kill_for_memory(100, 11)
    job.die_of(130, "ray.exceptions.GetTimeoutError: Get timed out")
    assert why()["cause"] == "oom"


def test_a_rank_that_raised_comes_before_those_that_lost_it(job, why):
    job.task(100, 11, traceback("ValueError: batch has no labels"))
    job.task(101, 12, traceback("RuntimeError: Connection closed by peer [10.0.0.1]"))
    job.die_of(102, "RuntimeError: Connection closed by peer [10.0.0.1]")
    assert why()["cause"] == "exception"
    assert (
        why()["summary"]
        == "ValueError: batch has no labels (in task train (pid 11) on ray-worker/bbbbbb)"
    )


def test_the_tpu_host_that_failed_comes_before_the_slice_that_hung(job, why):
    job.task(100, 11, traceback(HBM))
    job.die_of(400, "RuntimeError: Megascale hang detected")
    assert (why()["cause"], why()["details"]["reason"]) == ("tpu", "hbm_out_of_memory")


def test_a_crash_that_follows_a_device_error_is_that_error(job, why):
    job.task(100, 11, "RuntimeError: CUDA error: an illegal memory access was encountered")
    job.crash(100, 11)
    job.die_of(101, CRASHED)
    assert why()["cause"] == "gpu"


def test_the_drivers_echo_is_shown_without_rays_wrapper(job, why):
    job.task(100, 11, traceback(CUDA_OOM))
    wrapper = 'ray.exceptions.RayTaskError(E): ray::f() (pid=1, ip=1)\n  File "f.py", line 1, in f'
    job.die_of(101, f"{wrapper}\n{NCCL}")
    assert [each["text"].split("\n")[0] for each in why()["evidence"]] == [CUDA_OOM, NCCL]


def test_an_unavailable_actor_leads_to_a_node_that_is_only_later_found_dead(scene, job, why):
    job.task(50, 11, "working")
    job.die_of(100, "ray.exceptions.ActorUnavailableError: The actor is unavailable")
    scene.lose_worker_node(115)
    assert (why()["cause"], why()["details"]["node_id"]) == ("node_dead", WORKER_ID)


def test_a_dead_node_on_which_the_job_never_ran_is_no_cause(scene, job, why):
    job.die_of(100, "TimeoutError: no answer")
    scene.lose_worker_node(90)
    assert why()["cause"] == "exception"


def test_a_kill_that_was_survived_is_only_a_note(job, why):
    job.kill_for_memory(100, 11)
    job.die_of(105, "KeyError: 'label'")
    assert (why()["cause"], why()["summary"]) == ("exception", "KeyError: 'label'")
    assert why()["notes"] == ["Also in its logs: 1 out-of-memory kill."]


def test_a_crash_that_was_retried_does_not_explain_a_later_timeout(job, why):
    job.task(100, 11, "*** SIGSEGV received at time=1 on cpu 1 ***", name="load")
    job.crash(100, 11)
    job.driver(
        100, "(raylet) Task load failed. There are 2 retries left, so the task will be retried."
    )
    job.die_of(110, "TimeoutError: the queue is empty")
    assert why()["cause"] == "exception"


def test_a_web_services_timeout_is_no_echo(job, why):
    job.kill_for_memory(100, 11)
    job.die_of(110, "requests.exceptions.ReadTimeout: Read timed out.")
    assert why()["cause"] == "exception"


def test_of_two_kills_the_one_that_the_driver_got_is_named_with_the_real_hog(job, why):
    fatal = job.kill_for_memory(100, 11, top="/usr/bin/python -u /srv/leak.py --fast", top_pid=99)
    job.kill_for_memory(101, 12, name="other")
    job.die_of(102, fatal)
    assert why()["summary"].endswith("killed train (pid 11); python leak.py (pid 99) used 8.50 GB")


@pytest.mark.parametrize(
    ("output", "code", "cause"),
    [
        ([traceback("OSError: busy", "fetch"), "3 checks failed"], 1, "exit"),
        ([traceback("OSError: busy"), "retrying", "3 checks failed"], 1, "exit"),
        ([traceback("OSError: busy")], 3, "exit"),
        ([traceback(CRASHED), "trying the rest", "done"], 2, "exit"),
        ([traceback("OSError: busy", "main")], 1, "exception"),
        ([traceback("ValueError: two"), "lines", "wandb: Synced 4 files"], 1, "exception"),
        (['  File "a.py", line 1', "    def", "SyntaxError: invalid syntax"], 1, "exception"),
        ([traceback("MemoryError")], 1, "oom"),
        ([traceback(HBM)], 1, "tpu"),
        ([traceback(NCCL)], 1, "gpu"),
        ([traceback(NODE_DIED)], 1, "node_dead"),
        ([traceback(f"{ACTOR_DIED} It was killed by `ray.kill`.")], 1, "exception"),
        ([traceback("KeyError: 1").replace("step()", "f(NodeDiedError)")], 1, "exception"),
        (["/bin/sh: 1: pyhton: not found"], 127, "exit"),
        ([], -11, "crash"),
        ([], 137, "crash"),
        ([traceback(CUDA_OOM), "continuing with a smaller batch"], 0, "none"),
    ],
)  # fmt: skip
def test_a_driver_is_judged_by_its_last_words(job, why, output, code, cause):
    for text in output:
        job.driver(10, text)
    job.exit(11, code)
    assert why()["cause"] == cause


@pytest.mark.parametrize(
    ("status", "reason", "cause"),
    [
        ("STOPPED", "", "none"),
        ("FAILED", "Job supervisor actor died: its node has died.", "node_dead"),
        ("FAILED", "Job supervisor actor could not be scheduled: no such resource", "unknown"),
        ("FAILED", "runtime_env setup failed: Failed to download gcs://_ray_pkg_1.zip", "install"),
    ],
)  # fmt: skip
def test_the_heads_reason_counts_where_the_driver_left_none(job, why, status, reason, cause):
    job.end(10, status, reason)
    assert why()["cause"] == cause


def test_a_job_that_still_runs_has_not_failed(job, why):
    job.kill_for_memory(100, 11)
    assert (why()["state"], why()["cause"]) == ("RUNNING", "none")


@pytest.mark.parametrize(
    ("pod", "reason", "at", "cause"),
    [
        ("ray-worker", "OOMKilled", 99, "oom"),
        ("ray-worker", "Error", 99, "node_dead"),
        ("ray-worker", "OOMKilled", 900, "node_dead"),
        ("other-worker", "OOMKilled", 99, "node_dead"),
    ],
)
def test_kubernetes_knows_why_a_node_died(
    scene, job, victoria, cli, tmp_path, pod, reason, at, cause
):
    job.task(50, 11, "working")
    job.die_of(100, NODE_DIED)
    scene.lose_worker_node(115)
    victoria.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))
    fields = {"event.name": "k8s.container_exit", "k8s.pod.name": pod, "reason": reason}
    victoria.add([row((scene.began + at) * 10**9, "Container ended", node_id="", **fields)])
    assert cli("why", "train", "--json", *victoria.flags).json["cause"] == cause


def test_a_job_id_of_two_clusters_lists_the_choices(scene, job, cli, tmp_path):
    other = Scene(tmp_path / "other", "session_2026-02-02_03-04-05_000006_7")
    other.submit("serve").exit(10, 4)
    job.exit(10, 0)
    flags = [*scene.flags, *other.flags]
    refused = cli("why", job.id, *flags)
    choices = [line.split()[1:3] for line in refused.err.splitlines()[1:]]
    assert (refused.code, refused.out, len(choices)) == (1, "", 2)
    causes = [cli("why", job.id, "--json", *choice, *flags).json["cause"] for choice in choices]
    assert sorted(causes) == ["exit", "none"]


def test_a_driver_whose_logs_are_in_two_folders_of_one_host_is_one_job(scene, job, cli):
    job.exit(10, 0)
    (core,) = scene.head.folder.glob("logs/python-core-driver-*")
    core.rename(scene.worker.folder / "logs" / core.name)

    def ids():
        listed = cli("jobs", "--json", *scene.flags).json["jobs"]
        return [(each["submission_id"], each["job_id"]) for each in listed]

    assert ids() == [("train", None), (None, job.id)]
    raylet = scene.worker.folder / "logs" / "raylet.out"
    raylet.write_text(raylet.read_text().replace("ray-worker", "ray-head"))
    assert ids() == [("train", job.id)]


def test_an_unknown_job_gets_near_matches(scene, job, cli):
    refused = cli("why", "trian", *scene.flags)
    assert refused.code == 1 and "did you mean train?" in refused.err
    assert cli("logs", "TRA", "--json", *scene.flags).json["choices"][0]["submission_id"] == "train"


def test_an_id_that_is_used_again_means_its_latest_run(scene, job, why):
    job.die_of(10, "KeyError: 1")
    scene.submit("train", at=100).exit(110, 0)
    assert why()["cause"] == "none"


@pytest.mark.parametrize(
    ("output", "package"),
    [
        ("ERROR: No matching distribution found for torch==9.9", "torch==9.9"),
        ("  ERROR: Failed building wheel for flash-attn", "flash-attn"),
        ("ERROR: Cannot install a==1 and b because these package versions clash", "a==1 and b"),
        ("Collecting a\nCollecting psycopg2\n error: subprocess-exited-with-error", "psycopg2"),
        ("cause: Because nope was not found in the package registry", "nope"),
        ("Because there is no version of numpy==99 and you require it", "numpy==99"),
        ("Failed to build `pyyaml==5.4`", "pyyaml==5.4"),
        ("ResolvePackageNotFound:\n  - cudatoolkit=99", "cudatoolkit=99"),
        ("ERROR: Could not install packages: No space left on device", ""),
    ],
)
def test_the_package_is_taken_from_the_installers_words(output, package):
    assert reports.package(output) == package


@pytest.mark.parametrize(("victims_job", "cause"), [("02000000", "oom"), ("07000000", "gpu")])
def test_a_kill_that_only_the_gcs_logged_counts_for_its_job(scene, job, why, victims_job, cause):
    victim = job.worker_id(11)
    scene.head.gcs(
        100,
        f"Reporting worker exit, worker id = {victim}, node id = {WORKER_ID}, exit_type = "
        "NODE_OUT_OF_MEMORY, exit_detail = Memory on the node was 9.60GB used / 10.00GB limit\n"
        f"Selected to kill: (Task: job ID={victims_job}, task name=train, required resources={{}},"
        f" pid=11, actual memory used=8.10GB, worker ID={victim})",
    )
    job.die_of(700, NCCL)
    assert why()["cause"] == cause


def test_a_driver_that_was_killed_with_its_raylet_leads_to_the_node(scene, job, why):
    said = "(raylet) worker_pool.cc:1466:  Check failed: job_id.IsNil()"
    scene.head.write(100, "raylet.out", f"[{scene.head.stamp(100)} C 9 9] {said}")
    job.exit(101, -9)
    assert why()["summary"].endswith("died; after Check failed: job_id.IsNil()")


def test_the_heading_and_the_json_give_the_jobs_name_and_owner(scene, job, victoria, cli, tmp_path):
    job.die_of(10, "KeyError: 1")
    rows = shipped_rows([scene.head.folder], tmp_path)
    victoria.add([(*each[:2], each[2] | {"job_name": "bert", "job_owner": "ana"}) for each in rows])
    answer = cli("why", "train", "--json", *victoria.flags).json
    assert (answer["job_name"], answer["job_owner"]) == ("bert", "ana")
    assert cli("why", "train", *victoria.flags).out.startswith("train (bert, by ana) failed")
