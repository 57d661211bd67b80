"""One filter finds all of a job, on a live cluster whose nodes share neither files nor loopback."""

from collections import Counter

import pytest

from tests.support.cluster import Cluster
from tests.support.receiver import Receiver

TASKS = """
    import ctypes, logging, os, time, ray

    @ray.remote(resources={"worker": 1})
    def greet():
        import tinypkg
        print("hello from a task")
        logging.getLogger("loader").error("shard 7 is unreadable")
        folder, now = os.environ["TPU_LOG_DIR"], time.strftime("%Y%m%d-%H%M%S")
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/tpu_driver.h.u.log.INFO.{now}.{os.getpid()}", "w") as file:
            file.write(time.strftime("I%m%d %H:%M:%S.000001 7 a.cc:1] compiled for the TPU\\n"))

    @ray.remote(resources={"worker": 1})
    class Trainer:
        def step(self):
            print("step done")

    @ray.remote(resources={"worker": 1}, max_retries=0)
    def read_null():
        ctypes.string_at(0)

    ray.init()
    ray.get(greet.remote())
    trainer = Trainer.remote()
    ray.get(trainer.step.remote())
    print("driver says goodbye")
    ray.get(read_null.remote())
"""

SHARER = """
    import ray

    @ray.remote(resources={"head": 1})
    def use():
        print("a second job in the same env")

    ray.init()
    ray.get(use.remote())
"""


@pytest.fixture(scope="module")
def cluster(ray, tmp_path_factory):
    env = {"RUNTIME_ENV_RETRY_TIMES": "2", "RUNTIME_ENV_RETRY_INTERVAL_MS": "1"}
    folder = tmp_path_factory.mktemp("attribution")
    with Receiver() as receiver, Cluster(ray, folder, receiver, env) as cluster:
        cluster.add_wheel("tinypkg")
        cluster.start_head()
        cluster.start_worker(env={"TPU_WORKER_ID": "0"})
        yield cluster


@pytest.fixture(scope="module")
def jobs(cluster):
    """Runs the jobs. The same env fails on both nodes at once, and beside it another."""
    for name, node, package in (
        ("bad-on-worker", "worker", "does-not-exist"),
        ("bad-on-head", "head", "does-not-exist"),
        ("twin", "worker", "missing-beta"),
    ):
        cluster.submit("", on=node, submission_id=name, runtime_env={"pip": [package]})
    jobs = [cluster.wait(name) for name in ("bad-on-worker", "bad-on-head", "twin")]
    env = {"pip": ["tinypkg"], "env_vars": {"KEY": "made-up-secret"}}
    jobs.append(cluster.run(TASKS, submission_id="tasks", runtime_env=env))
    jobs.append(cluster.run(SHARER, submission_id="sharer", runtime_env=env, on="worker"))
    ended = ("ray.job_finished", "ray.job_failed")
    cluster.receiver.wait_for(lambda record: record.event in ended, count=len(jobs))
    for node in cluster.nodes.values():
        assert node.container.run("raylog-otel", "flush").returncode == 0
    return {job.submission_id: job for job in jobs}


def ids(record):
    return record.resource.get("job_id"), record.resource.get("submission_id")


def where(cluster, record):
    names = {node.node_id: name for name, node in cluster.nodes.items()}
    return names[record.resource["node_id"]]


@pytest.mark.parametrize(
    ("text", "source", "node", "submission_id", "attributes"),
    [
        ("hello from a task", "worker", "worker", "tasks", {"task_name": "greet"}),
        ("shard 7 is unreadable", "worker", "worker", "tasks", {"log.iostream": "stderr"}),
        ("step done", "worker", "worker", "tasks", {"actor_name": "Trainer"}),
        ("compiled for the TPU", "tpu", "worker", "tasks", {}),
        ("driver says goodbye", "driver", "head", "tasks", {}),
        ("Fatal Python error", "worker", "worker", "tasks", {"task_name": "read_null"}),
        ("a second job in the same env", "worker", "head", "sharer", {}),
        ("Job sharer entrypoint command exited", "driver", "worker", "sharer", {}),
    ],
)
def test_a_line_arrives_once_with_both_ids(
    cluster, jobs, text, source, node, submission_id, attributes
):
    (record,) = cluster.receiver.find(lambda record: text in record.body)

    assert ids(record) == (jobs[submission_id].job_id, submission_id)
    assert where(cluster, record) == node
    assert {"log_source": source, **attributes}.items() <= record.attributes.items()


def test_a_workers_core_log_has_both_ids_from_its_first_line(cluster, jobs):
    (printed,) = cluster.receiver.find(lambda record: record.body == "step done")

    lines = cluster.receiver.find(
        lambda record: record.attributes.get("worker_id") == printed.attributes["worker_id"]
    )

    assert any("Constructing CoreWorkerProcess" in record.body for record in lines)
    assert {ids(record) for record in lines} == {ids(printed)}


@pytest.mark.parametrize(
    ("submission_id", "node", "package"),
    [
        ("bad-on-worker", "worker", "does-not-exist"),
        ("bad-on-head", "head", "does-not-exist"),
        ("twin", "worker", "missing-beta"),
    ],
)
def test_a_failed_install_is_its_submissions(cluster, jobs, submission_id, node, package):
    found = cluster.receiver.find(lambda record: ids(record) == (None, submission_id))

    set_up = [record for record in found if record.attributes["log_source"] == "runtime_env"]
    (event,) = (record for record in set_up if record.event)
    assert event.event == "ray.runtime_env_failed"
    assert event.attributes["reason"] == f"ERROR: No matching distribution found for {package}"
    assert any(each.body.startswith("Output of cmd") and package in each.body for each in set_up)
    assert {where(cluster, record) for record in set_up} == {node}
    assert {each.attributes["runtime_env.hash"] for each in set_up} == {
        each.attributes["runtime_env.hash"] for each in found if each.event == "ray.job_failed"
    }


def test_a_shared_env_is_installed_once_on_each_node_for_the_first_job(cluster, jobs):
    installs = cluster.receiver.find(lambda record: "Successfully installed tinypkg" in record.body)
    (finished,) = cluster.receiver.events("ray.job_finished")

    assert sorted((where(cluster, each), ids(each)[1]) for each in installs) == [
        ("head", "tasks"),
        ("worker", "tasks"),
    ]
    assert ids(finished) == (jobs["sharer"].job_id, "sharer")
    assert {each.attributes["runtime_env.hash"] for each in installs} == {
        finished.attributes["runtime_env.hash"]
    }


def test_a_crash_is_one_event_of_its_job(cluster, jobs):
    events = Counter(record.event for record in cluster.receiver.records)

    (crash,) = cluster.receiver.events("ray.worker_crash")

    assert ids(crash) == (jobs["tasks"].job_id, "tasks")
    assert (events["ray.job_started"], events["ray.job_failed"]) == (5, 4)
    assert events["ray.oom_kill"] == events["ray.node_dead"] == 0


def test_the_head_puts_each_failed_jobs_cause_on_its_event(cluster, jobs):
    failed = {ids(each)[1]: each.attributes for each in cluster.receiver.events("ray.job_failed")}

    assert {name: each["failure.cause"] for name, each in failed.items()} == {
        **dict.fromkeys(("bad-on-worker", "bad-on-head", "twin"), "install"),
        "tasks": "crash",
    }
    assert failed["twin"]["failure.summary"].startswith("missing-beta could not be installed")
    codes = {name: each["failure.fingerprint"] for name, each in failed.items()}
    assert codes["bad-on-worker"] == codes["bad-on-head"] != codes["twin"]


def test_no_record_has_a_wrong_tag_or_a_secret_and_ray_has_no_new_job(cluster, jobs):
    pairs = {ids(record) for record in cluster.receiver.records}

    assert {job for job, _ in pairs} == {None, jobs["tasks"].job_id, jobs["sharer"].job_id}
    assert all(job in (None, jobs[submission].job_id) for job, submission in pairs if submission)
    assert "made-up-secret" not in str(cluster.receiver.records)
    # Ray's own driver took the first id, and no look-up took one.
    assert (jobs["tasks"].job_id, jobs["sharer"].job_id) == ("02000000", "03000000")
    assert len(cluster.api("/api/jobs/")) == len(jobs)


def test_the_emitter_asks_the_gcs_without_a_child_process(cluster, jobs):
    assert [each for node in cluster.nodes.values() for each in node.emitters[0].children()] == []


def test_the_report_of_a_memory_kill_arrives_from_a_node_that_is_then_stopped(cluster, jobs):
    node = cluster.start_worker(name="small", env={"RAY_memory_usage_threshold": "0.001"})
    code = """
        import time, ray

        @ray.remote(resources={"small": 1}, max_retries=0)
        def hog():
            time.sleep(600)

        ray.get(hog.remote())
    """
    job = cluster.run(code, submission_id="hog")
    node.container.terminate()
    node.container.wait()

    kills = [each for each in cluster.receiver.events("ray.oom_kill") if ids(each)[0]]

    # Ray 2.44 may go on to kill one of the job's idle workers, which has no task.
    assert {ids(each)[0] for each in kills} == {job.job_id}
    assert list(filter(None, (each.attributes.get("task_name") for each in kills))) == ["hog"]
    assert where(cluster, kills[0]) == "small"
    assert "Top 10 memory users" in kills[0].body


def test_a_task_that_no_node_can_run_is_a_wait_of_its_job(cluster, jobs):
    code = "import ray; ray.get(ray.remote(lambda: 1).options(resources={'abacus': 1}).remote())"
    cluster.submit(code, submission_id="waiter")

    def is_its_wait(record):
        return record.event == "ray.job_waiting" and ids(record)[1] == "waiter"

    cluster.receiver.wait_for(is_its_wait)
    assert "abacus: 1" in cluster.receiver.find(is_its_wait)[0].attributes["resources"]

    def is_its_notice(record):
        return "(autoscaler" in record.body and "abacus" in record.body

    cluster.receiver.wait_for(is_its_notice)
    notice = cluster.receiver.find(is_its_notice)[0]
    assert (ids(notice)[1], notice.attributes["log_origin"]) == ("waiter", "ray")


# Tune and Serve are not installed, so these actors do to the node what theirs do.
LIKE_LIBRARIES = """
    import logging, os, pickle, time, types, ray
    from ray.experimental.internal_kv import _internal_kv_put

    session = ray.init().address_info["session_dir"]

    @ray.remote(resources={"worker": 1})
    class ImplicitFunc:
        def train(self, number):
            folder = f"{session}/artifacts/today/sweep/working_dirs/obj_a0a58_0000{number}_0"
            os.makedirs(folder)
            os.chdir(folder)
            time.sleep(0.05)  # Tune takes another call to get here, and file times are coarse.
            print("in trial", number)

    class Replica:
        def start(self):
            os.makedirs(f"{session}/logs/serve", exist_ok=True)
            self.log = open(f"{session}/logs/serve/replica_greet_Greeter_dm4dlu06.log", "w")
            time.sleep(1)  # Its stamp has whole seconds, and must follow the deploy.
            line = time.strftime("INFO %F %T,000 greet_Greeter dm4dlu06 -- Started initializing.")
            print(line, file=self.log, flush=True)
            print("in a replica")

    class Kind:
        def __reduce__(self):
            return str, ("imperative",)

    info = types.SimpleNamespace(deployer_job_id="02000000", start_time_ms=int(time.time() * 1000))
    target = types.SimpleNamespace(deployment_infos={"Greeter": info}, api_type=Kind())
    key = "ray-serve-serve-serve-application-state-checkpoint"
    _internal_kv_put(key, pickle.dumps({"greet": target}), namespace="serve")
    replica_class = ray.remote(type("ServeReplica:greet:Greeter", (Replica,), {}))
    replica, trial = replica_class.options(resources={"worker": 1}).remote(), ImplicitFunc.remote()
    ray.get(replica.start.remote())
    for number in range(2):
        ray.get(trial.train.remote(number))
        while not os.path.exists(f"{os.environ['SHIPPED']}/{number}"):
            time.sleep(0.05)
"""


def test_a_trial_comes_from_the_process_and_a_deployer_from_the_gcs(cluster, jobs):
    receiver, env = cluster.receiver, {"env_vars": {"SHIPPED": str(cluster.folder)}}
    cluster.submit(LIKE_LIBRARIES, submission_id="host", runtime_env=env)

    receiver.wait_for(lambda record: record.body == "in a replica")
    for number in range(2):
        receiver.wait_for(lambda record: record.body.startswith("in trial"), count=number + 1)
        (cluster.folder / str(number)).touch()

    trials = receiver.find(lambda record: record.body.startswith("in trial"))
    assert [each.attributes["tune.trial"] for each in trials] == [
        "obj_a0a58_00000",
        "obj_a0a58_00001",
    ]
    (printed,) = receiver.find(lambda record: record.body == "in a replica")
    assert ids(printed) == (jobs["tasks"].job_id, "tasks")
    assert printed.attributes["serve.replica"] == "dm4dlu06"
