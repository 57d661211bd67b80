"""Real Ray, the real Collector, real VictoriaLogs and real vmalert."""

import itertools
import os
import re
import shlex
import subprocess
from datetime import datetime, timedelta, timezone

import pytest

from tests.e2e.backends import failed_install, failed_jobs, library
from tests.support.commands import COMMAND
from tests.support.components import CONFIGS, evaluate_rules

SUBJECTS = "submission_id job_id k8s_pod_name dead_node_id node_id host_name failure_cause"
_accounts = itertools.count(1)


@pytest.fixture
def recipe(incident):
    """Runs one of the queries under a heading of the cookbook."""

    def run(heading, index=0, **words):
        query = library.cookbook("victorialogs")[heading][index]
        for placeholder, value in words.items():
            query = query.replace(placeholder, value)
        return incident.store.query(query)

    return run


@pytest.fixture
def alerts(incident, tmp_path):
    """What fires for some rows: (rule, name of the job or node, or else the cause)."""

    def fire(rows):
        firing = evaluate(incident, rows, tmp_path)
        names = {node.node_id: name for name, node in incident.nodes.items() if name != "stillborn"}
        names |= {job_id: name for name, job_id in incident.job_ids.items()}
        subjects = set()
        for rule, found in firing.items():
            for labels in (alert["labels"] for alert in found):
                subject = next(labels[key] for key in SUBJECTS.split() if labels.get(key))
                subjects.add((rule, names.get(subject, subject)))
        return subjects

    return fire


@pytest.fixture(scope="module")
def fired(incident, tmp_path_factory):
    """The alerts of the whole incident, by rule."""
    return evaluate(incident, aged(incident.rows, 2), tmp_path_factory.mktemp("vmalert"))


def evaluate(incident, rows, folder):
    """Each call has a tenant of its own."""
    account = next(_accounts)
    incident.store.insert(rows, account)
    return evaluate_rules(folder, CONFIGS / "victorialogs/alerts.yaml", incident.store, account)


def aged(rows, minutes):
    """The rows as if written that long ago. vmalert looks up to 90 s behind the clock."""
    time = (datetime.now(timezone.utc) - timedelta(minutes=minutes)).isoformat()
    return [{**{k: v for k, v in row.items() if "_stream" not in k}, "_time": time} for row in rows]


def events(rows, name):
    return [row for row in rows if row.get("event.name") == name]


def values(rows, name):
    return {row.get(name) for row in rows}


def text(rows):
    return "\n".join(row["_msg"] for row in rows)


@pytest.mark.parametrize("name", ["scaled-down", "direct"], ids=["gateway", "no gateway"])
def test_one_query_finds_a_failed_install_after_its_node_is_gone(incident, recipe, name):
    node = incident.nodes[name]
    assert not node.pod.volume.exists()
    rows = recipe("All of one job", SUBMISSION_ID=f"bad-{name}")
    of_the_node = [row for row in rows if row["node_id"] == node.node_id]
    assert failed_install.pips_complaint(node) in text(of_the_node)
    assert text(rows).count(failed_install.PACKAGE) == text(rows).count(f"-for-{name}")


def test_a_stream_is_a_node_and_never_a_job_or_a_worker(incident):
    fields = {name for row in incident.rows for name in re.findall(r'([\w.]+)="', row["_stream"])}
    assert fields == {"service.name", "node_id"}


def test_the_cookbook_opens_on_a_jobs_own_lines_and_its_failure(recipe):
    rows = recipe("A job's own output", SUBMISSION_ID="sweep-1")

    assert sorted(row["_msg"].split()[0] for row in rows) == ["Completed", "Traceback", "loading"]
    assert any(row.get("failure.summary", "").startswith("ValueError: batch 0") for row in rows)


def test_the_cookbook_lists_failed_jobs_and_counts_them_by_failure(recipe):
    rows = {row["submission_id"]: row for row in recipe("Failed jobs")}

    assert (rows["sweep-2"]["job_name"], rows["sweep-2"]["job_owner"]) == ("lr-sweep", "vision")
    assert rows["sweep-2"]["failure.summary"].startswith("ValueError: batch 1 has no label")
    assert recipe("Failed jobs", 1)[0]["jobs"] == "3"


def test_the_cookbook_finds_jobs_by_owner_and_by_name(recipe):
    heading = "The output of an owner's jobs, or of jobs with one name"

    assert values(recipe(heading, OWNER="vision"), "submission_id") == {"sweep-1", "sweep-2"}
    assert values(recipe(heading, 1, NAME="lr-sweep"), "submission_id") == set(failed_jobs.SWEEP)


def test_the_cookbook_finds_one_rank_trial_or_application(incident):
    names = ("rank", "tune.trial", "serve.application")
    line = {"service.name": "ray", "submission_id": "SUBMISSION_ID", "log_origin": "user"}
    wanted = dict(zip(names, ("0", "TRIAL", "APPLICATION"), strict=True))
    rows = [{**line, "_msg": f"{n}={v}", n: v} for n in names for v in (wanted[n], "10")]
    incident.store.insert(aged(rows, 1), account := next(_accounts))

    queries = library.cookbook("victorialogs")["One rank, trial or application"]

    found = [text(incident.store.query(query, account)) for query in queries]
    assert found == [f"{name}={value}" for name, value in wanted.items()]


def test_the_cookbook_says_why_an_environment_failed(incident, recipe):
    heading = "Why its environment failed"
    (event,) = recipe(heading, SUBMISSION_ID="bad-direct")
    assert failed_install.PACKAGE in event["reason"]
    output = recipe(heading, 1, ENV_HASH=event["runtime_env.hash"])
    assert failed_install.pips_complaint(incident.nodes["direct"]) in text(output)


def test_the_cookbook_finds_out_of_memory_kills(incident, recipe):
    assert values(recipe("Out-of-memory kills"), "job_id") == {incident.job_ids["oom"]}
    (row,) = recipe("Out-of-memory kills", 1)
    assert "work" in row["task_name"]
    assert int(row["kills"]) >= 1


def test_the_cookbook_finds_one_tpu_worker(incident, recipe):
    rows = recipe("One TPU worker")
    assert values(rows, "node_id") - {None} == {incident.nodes["killed"].node_id}
    assert "tpu" in values(rows, "log_source")


def test_the_cookbook_finds_a_dead_nodes_last_minutes(incident, recipe):
    (death,) = recipe("A dead node's last minutes")
    assert death["dead_node_id"] == incident.nodes["killed"].node_id
    rows = recipe("A dead node's last minutes", 1, NODE_ID=death["dead_node_id"])
    assert "ray.oom_kill" in values(rows, "event.name")


def test_the_cookbook_finds_the_slowest_set_up_and_the_cache_hit_rate(incident, recipe):
    assert recipe("The slowest environment set-ups")[0]["submission_id"] == "healthy"
    (row,) = recipe("The cache-hit rate")
    assert float(row["rate"]) == 0.5  # Of two healthy jobs, the second found the first's install.


def test_healthy_jobs_fire_no_rule(incident, alerts):
    assert "ray.job_finished" in values(incident.healthy_rows, "event.name")
    assert alerts(aged(incident.healthy_rows, 2)) == set()


def test_each_failure_fires_its_rule_and_nothing_else_does(incident, alerts):
    assert alerts(aged(incident.rows, 2)) == {
        *(("RayJobFailed", cause) for cause in ("install", "oom", "crash", "exception")),
        ("RayJobWaitingTooLong", failed_jobs.WAITING_JOB),
        ("RayEnvironmentFailed", "bad-scaled-down"),
        ("RayEnvironmentFailed", "bad-direct"),
        ("RayOutOfMemoryKill", "oom"),
        ("RayContainerOOMKilled", "full-worker-bbbbb"),
        ("RayWorkerCrashLoop", "crash-loop"),
        ("RayNodeDead", "killed"),
        ("RayNodeStartFailed", "stillborn"),
        ("RayTpuError", "killed"),
        ("RayGpuError", "gpu"),
        ("RayLogsLost", "lossy"),
    }


def test_jobs_that_fail_of_one_bug_are_one_alert_for_each_owner(fired):
    of_the_bug = [a for a in fired["RayJobFailed"] if a["labels"]["failure_cause"] == "exception"]

    assert sorted(alert["labels"]["job_owner"] for alert in of_the_bug) == ["speech", "vision"]
    for alert in of_the_bug:
        job = f"Job `lr-sweep` of `{alert['labels']['job_owner']}`"
        assert alert["annotations"]["summary"].startswith(f"{job} failed: `ValueError: batch ")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("RayJobFailed", f"`{failed_install.PACKAGE}-for-direct could not be installed"),
        ("RayJobWaitingTooLong", "for `{CPU: 1, GPU: 8}`: `no_node_type`"),
        ("RayEnvironmentFailed", "on `direct`: `ERROR: No matching distribution found for does"),
        ("RayOutOfMemoryKill", "of job `oom` for lack of memory on `killed`: `work"),
        ("RayNodeDead", "Ray marked node `killed` dead"),
        ("RayNodeStartFailed", "on `stillborn`: `ValueError"),
        ("RayGpuError", "Job `gpu` met a GPU error on `head`: `out_of_memory`"),
    ],
)
def test_an_alert_gives_the_cause_in_words(fired, rule, words):
    assert words in "\n".join(alert["annotations"]["summary"] for alert in fired[rule])


@pytest.mark.parametrize(
    ("rule", "owner", "answer"),
    [
        ("RayJobFailed", "speech", "failed (exception): ValueError: batch 2"),
        ("RayNodeDead", None, "died: it stopped answering the GCS"),
    ],
)
def test_an_alerts_command_can_be_pasted(incident, fired, tmp_path, rule, owner, answer):
    (alert,) = [each for each in fired[rule] if each["labels"].get("job_owner") == owner]
    script = f'raylog-otel() {{ {shlex.join(COMMAND)} "$@"; }}\n{alert["annotations"]["command"]}'
    env = {**os.environ, "RAYLOG_OTEL_FROM": incident.store.url}

    assert answer in subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=env, text=True
    )
    assert not (tmp_path / "pwned").exists()


def test_a_wait_that_has_ended_fires_nothing(incident, alerts):
    began, lasted = (events(incident.rows, f"ray.job_{n}") for n in ("waiting", "still_waiting"))
    assert lasted
    assert alerts(aged(began, 20) + aged(began, 2) + aged(lasted, 6)) == set()


def test_two_crashes_are_no_loop(incident, alerts):
    assert alerts(aged(events(incident.rows, "ray.worker_crash")[:2], 2)) == set()


def test_later_only_the_node_that_did_not_stop_in_good_order_is_missed(incident, alerts):
    assert alerts(aged(incident.rows, 15)) == {
        ("RayHeartbeatMissing", "killed"),
        # These two still fire, so that they can inhibit it.
        ("RayNodeDead", "killed"),
        ("RayContainerOOMKilled", "full-worker-bbbbb"),
    }


def test_a_node_with_a_fresh_heartbeat_is_not_missed(incident, alerts):
    beats = events(incident.rows, "raylog_otel.heartbeat")
    assert alerts(aged(beats, 15) + aged(beats, 2)) == set()


def test_a_start_with_no_outcome_fires_only_after_five_minutes(incident, alerts):
    of_a_node = [row for row in incident.rows if row.get("host.name") == "direct"]
    start = events(of_a_node, "ray.node_starting")
    assert alerts(aged(start, 2)) == set()
    still_starting = {("RayNodeStillStarting", "direct")}
    assert alerts(aged(start, 8)) == still_starting
    assert alerts(aged(of_a_node, 20) + aged(start, 8)) == still_starting  # A restart.
