"""The read commands give the same answers from folders and from all four backends.

The real emitter ships one cluster's files through the real Collector with each of our configs, to
a real VictoriaLogs and to the stand-ins for the other three.
"""

import json
from contextlib import ExitStack
from operator import itemgetter

import pytest

from raylog_otel.records import SECOND, rfc3339
from tests.e2e.backends.stand_ins import STAND_INS
from tests.support.cloud_logging import CloudLogging
from tests.support.components import Collector
from tests.support.datadog import Datadog
from tests.support.loki import Loki
from tests.support.scenes import Scene, traceback
from tests.support.stores import Victoria, following, ship
from tests.support.vendors import pointed_at

NCCL = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout"
JOBS = {
    "raised": "exception",
    "killed": "oom",
    "hung": "gpu",
    "exited": "exit",
    "well": "none",
    "running": "none",
}
FILTERS = [
    [],
    ["--source", "driver,event"],
    ["--origin", "user"],
    ["--node", "bbbb"],
    ["--node", "ray-head"],
    ["--task", "Load"],
    ["--pid", "12"],
    ["--level", "warn"],
    ["--grep", "ep 1"],
    ["--grep", "日本"],
    ["--grep", "loss"],
    ["--grep", r"^step \d$"],
    ["--tail", "7", "--task", "train"],
    ["--tail", "2", "--grep", "[13]$", "--source", "worker"],
    ["--since", "55m"],
]
# With no GCS to ask, a worker's emitter knows only the job id, while the folders include the
# head's. And in Datadog the reserved `service` may take the place of `service.*`.
UNEQUAL = {"submission_id", "service.instance.id"}


class Route:
    """A gateway with its backend. `api` is what the commands read from."""

    def __init__(self, stack, name, folder):
        folder.mkdir()
        self._name, self._taken = name, 0
        if name == "victorialogs":
            self.api, self._intake = stack.enter_context(Victoria(folder)), None
            env = {"VICTORIALOGS_URL": self.api.url}
            gateway = Collector(folder, "victorialogs/collector.yaml", env=env)
        else:
            api = {"loki": Loki, "datadog": Datadog}.get(name, lambda: CloudLogging(folder))()
            self.api, self._intake = stack.enter_context(api), STAND_INS[name]()
            gateway = self._intake.gateway(folder)
        self._gateway, self._state = stack.enter_context(gateway), folder

    def ship(self, *nodes):
        ship([node.folder for node in nodes], self._state, self._gateway.environ())
        if self._intake is None:
            return self.api.flush()
        records, self._taken = self._intake.records[self._taken :], len(self._intake.records)
        return self.api.ingest(records)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    scene = Scene(tmp_path_factory.mktemp("cluster"))
    jobs = {name: scene.submit(name, at) for at, name in enumerate(JOBS, start=1)}
    jobs["raised"].die_of(10, "KeyError: 'label'")
    jobs["killed"].die_of(21, jobs["killed"].kill_for_memory(20, 11))
    jobs["hung"].task(30, 12, "\n".join(f"step {n}" for n in range(40)))
    jobs["hung"].task(600, 13, traceback(NCCL))
    jobs["hung"].die_of(601, NCCL)
    jobs["exited"].driver(40, "3 checks failed")
    jobs["exited"].exit(41, 2)
    slow = {"message": "日本語 is slow", "levelname": "WARNING", "shard": 3, "ok": True, "s": 0.5}
    jobs["well"].task(50, 14, f"Step 1\n{json.dumps(slow)}", name="Load")
    jobs["well"].task(51, 15, "loaded", name="load")
    metrics = json.dumps({"loss": 0.123456789, "status": "ok", "service": "another"})
    jobs["well"].task(51.5, 17, f"{metrics}\njson={metrics}\n{{}}\n{{'a': 1}}", name="report")
    jobs["well"].exit(52, 0)
    jobs["running"].task(3590, 16, "waiting for data", name="wait")
    return scene, jobs


@pytest.fixture(scope="module")
def routes(cluster, tmp_path_factory):
    scene, _ = cluster
    folder = tmp_path_factory.mktemp("routes")
    with ExitStack() as stack:
        made = {name: Route(stack, name, folder / name) for name in STAND_INS}
        for route in made.values():
            route.ship(scene.head, scene.worker)
        yield made


@pytest.fixture
def ask(cluster, routes, cli):
    """Gives what `read` makes of the folders' answer, if it makes the same of each backend's."""

    def asked(read, *words):
        expected = read(cli(*words, "--json", *cluster[0].flags))
        for name, route in routes.items():
            with pointed_at(route.api):
                assert (name, read(cli(*words, "--json", *route.api.flags))) == (name, expected)
        return expected

    return asked


def test_jobs(ask):
    jobs = ask(lambda result: result.json, "jobs")["jobs"]
    assert {job["submission_id"]: job["cause"] for job in jobs} == JOBS


@pytest.mark.parametrize("job", [*JOBS][:-1])
def test_why(ask, job):
    assert ask(lambda result: result.json, "why", job)["cause"] == JOBS[job]


def test_failures(ask, cluster):
    since = rfc3339((cluster[0].began + 15) * SECOND)
    answer = ask(lambda result: result.json, "failures", "--since", since)
    marks = {each["example"]["submission_id"]: each["new"] for each in answer["groups"]}
    assert marks == {"killed": True, "hung": True, "exited": True}


def test_why_node(ask):
    def read(result):
        return result.json["node_id"], result.json["state"], result.json["other_jobs"]

    _, _, jobs = ask(read, "why", "--node", "ray-worker")
    assert {each["submission_id"] for each in jobs} >= {"hung", "killed", "well", "running"}


@pytest.mark.parametrize("filters", FILTERS, ids=" ".join)
def test_logs(ask, filters):
    def lines(result):
        """Lines of different files that have the same time may come in any order."""
        found = [each for each in result.records if "log.file.name" in each["attributes"]]
        assert [each["time"] for each in found] == sorted(each["time"] for each in found)
        for each in found:
            each["attributes"] = {k: v for k, v in each["attributes"].items() if k not in UNEQUAL}
        file = itemgetter("host.name", "log.file.name")
        return sorted(found, key=lambda each: (each["time"], file(each["attributes"])))

    assert ask(lines, "logs", *filters)


def test_logs_of_a_job(ask):
    bodies = ask(lambda result: result.bodies, "logs", "hung", "--source", "worker")
    assert bodies == [*(f"step {n}" for n in range(40)), traceback(NCCL)]


def test_follow(cluster, routes):
    """The last test, since it adds a line."""
    scene, jobs = cluster
    flags = ("running", "--task", "wait", "--tail", "5")
    with ExitStack() as stack:
        followers = [stack.enter_context(following(*flags, *scene.flags))]
        for route in routes.values():
            with pointed_at(route.api):
                followers.append(stack.enter_context(following(*flags, *route.api.flags)))
        for follower in followers:
            follower.wait_for("data")
        jobs["running"].task(3595, 16, "got it", name="wait")
        for route in routes.values():
            route.ship(scene.worker)
        for follower in followers:
            follower.wait_for("it")
    assert [follower.last_words for follower in followers] == [["data", "it"]] * 5
