"""What alerts say, with the real vmalert and Datadog's real gateway. It needs no Ray."""

import re
import subprocess
import time
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from raylog_otel.emitter.telemetry import own_records
from raylog_otel.export import encode, settings
from raylog_otel.export.connection import Connection
from raylog_otel.node.identity import Node
from raylog_otel.schema import ABRUPT_END
from tests.e2e.backends import library
from tests.e2e.backends.stand_ins import Datadog
from tests.support.components import CONFIGS, VictoriaLogs, evaluate_rules

SESSION = "session_2026-12-25_10-33-49_576419_30"
IDS = [
    "train-7",
    "raysubmit_tqCmgrGTDybwQBMq",
    "my job",
    "it's; touch pwned #",
    '$(touch pwned) `touch pwned` "a" \\',
    "a\ntouch pwned",
    "a\n",
    "--json",
    "<!channel> @here *é*",
]
TEXT = "KeyError: `@all` <!channel> <b>\n# [a](b) {{ $value }} me@example.com, numpy<2, a @ b"
FAILED = {
    "event.name": "ray.job_failed",
    "ray.session": SESSION,
    "failure.cause": "exception",
    "failure.kind": "python.exception",
    "failure.summary": "KeyError: 'label'",
    "failure.fingerprint": "0123456789ab",
}


def arguments(command, folder):
    """What bash passes to `raylog-otel` if the command is pasted."""
    script = f"raylog-otel() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    passed = subprocess.check_output(["bash", "-c", script], cwd=folder, text=True)
    assert not (folder / "pwned").exists()
    return passed.split("\0")[:-1]


def assert_only_text(message, spans):
    """Log text is in code spans, and even there it holds no tag and no mention."""
    assert message.count("`") == 2 * spans
    assert not re.search(r"<[A-Za-z!]|@\w", message)
    outside = re.sub("`[^`\n]*`", "", message)
    assert re.fullmatch(r"[\w\s:()]*", outside), outside


def assert_explains(words, submission_id):
    assert words[:1] == ["why"]
    assert words[words.index("--cluster") + 1] == SESSION
    assert submission_id == (words[-1] if "--" in words else words[1])
    assert "--" in words or not submission_id.startswith("-")


@pytest.fixture
def fire(tmp_path):
    """The alerts for some events, by rule. The last event is the latest."""

    def run(*events):
        start = datetime.now(timezone.utc) - timedelta(minutes=2)
        with VictoriaLogs(tmp_path) as store:
            store.insert(
                {
                    "_msg": "text",
                    "_time": (start + timedelta(milliseconds=number)).isoformat(),
                    "service.name": "ray",
                    **event,
                }
                for number, event in enumerate(events)
            )
            return evaluate_rules(tmp_path, CONFIGS / "victorialogs/alerts.yaml", store)

    return run


def test_an_owners_failures_with_one_fingerprint_are_one_alert_that_names_the_latest(fire):
    sweep = [
        {**FAILED, "submission_id": f"run-{n}", "job_name": f"lr-{n}", "ray.cluster.name": f"c{n}"}
        for n in range(600)
    ]
    others = [
        {**sweep[0], "job_owner": "speech"},
        {**sweep[1], "job_owner": "vision", "failure.fingerprint": "ba9876543210"},
    ]

    alerts = fire(*({**each, "job_owner": "vision"} for each in sweep), *others)["RayJobFailed"]

    assert sorted(alert["annotations"]["summary"] for alert in alerts) == [
        "Job `lr-0` of `speech` failed: `KeyError: 'label'`",
        "Job `lr-1` of `vision` failed: `KeyError: 'label'`",
        "Job `lr-599` of `vision` failed: `KeyError: 'label'`",
    ]
    # So the next job with this failure changes no label, and makes no new alert.
    assert {name for alert in alerts for name in alert["labels"]} == {
        *("alertgroup", "alertname", "severity", "stats_result", "job_owner"),
        *("failure_fingerprint", "failure_cause", "failure_kind"),
    }


def test_vmalerts_command_passes_any_id_to_why_and_runs_nothing_else(fire, tmp_path):
    events = [
        {**FAILED, "submission_id": each, "failure.fingerprint": str(number)}
        for number, each in enumerate(IDS)
    ]

    alerts = fire(*events)["RayJobFailed"]

    assert len(alerts) == len(IDS)
    for alert in alerts:
        words = arguments(alert["annotations"]["command"], tmp_path)
        assert_explains(words, IDS[int(alert["labels"]["failure_fingerprint"])])


def hostile_events():
    """One for each rule on an event, with TEXT in all that a job can set."""
    texts = ("job_name", "job_owner", "failure.summary", "reason", "resources", "task_name")
    nodes = {"host.name": "h", "k8s.pod.name": "h", "dead_node_host": "h", "tpu.slice": "s"}
    ids = {"node_id": "ab" * 28, "dead_node_id": "cd" * 28, "tpu_worker_id": "0"}
    common = {**FAILED, **dict.fromkeys(texts, TEXT), **nodes, **ids, "submission_id": IDS[4]}
    for rule, query in library.rules("datadog").items():
        if event := re.search(r"@event\.name:([\w.]+)", query):
            reason = next((each for each in ("OOMKilled", ABRUPT_END) if each in query), TEXT)
            yield rule, {**common, "event.name": event[1], "reason": reason}


def test_log_text_stays_text_in_each_of_vmalerts_summaries(fire):
    events = dict(hostile_events())

    firing = fire(*list(events.values()) * 3)

    assert set(firing) == set(events)
    for (alert,) in firing.values():
        summary = alert["annotations"]["summary"]
        assert_only_text(summary, spans=summary.count("`") // 2)
        assert not re.search("[0-9a-f]{56}|unknown", " ".join(alert["annotations"].values()))
    (failed,) = firing["RayJobFailed"]
    assert_only_text(failed["annotations"]["summary"], spans=3)
    assert "{{ $value }} me\uff20example.com, numpy<2, a @ b`" in failed["annotations"]["summary"]
    assert failed["labels"]["job_owner"] == TEXT


def test_a_wait_that_names_no_job_leads_to_the_list_of_jobs(fire):
    wait = {"event.name": "ray.job_still_waiting", "resources": "{GPU: 8}", "ray.session": SESSION}

    (alert,) = fire(wait)["RayJobWaitingTooLong"]

    assert alert["annotations"] == {
        "summary": "Job (unknown) has waited over 10 minutes for `{GPU: 8}`",
        "command": f"raylog-otel jobs --cluster {SESSION}",
    }


def test_each_inhibition_joins_alerts_that_have_the_labels_it_compares(fire):
    owner = {"job_owner": "vision", "ray.cluster.name": "train"}
    events = [{**event, **owner} for _, event in hostile_events()] * 3
    for cause in ("install", "oom", "crash", "gpu", "tpu"):
        events.append({**FAILED, **owner, "failure.cause": cause, "failure.fingerprint": cause})
    last_beat = (datetime.now(timezone.utc) - timedelta(minutes=8)).isoformat()
    beat = {"event.name": "raylog_otel.heartbeat", "node_id": "cd" * 28, "host.name": "h"}
    firing = fire(*events, {**beat, **owner, "_time": last_beat})

    def compared(rule, names):
        return {tuple(alert["labels"][name] for name in names) for alert in firing[rule]}

    for each in library.load("alertmanager.yaml")["inhibit_rules"]:
        (source,) = re.findall(r"Ray\w+", each["source_matchers"][0])
        for target in re.findall(r"Ray\w+", each["target_matchers"][0]):
            assert compared(source, each["equal"]) & compared(target, each["equal"]), target


def datadog_messages(events, folder):
    """Each pair's monitor, filled in from what the gateway makes of its event."""
    monitors = {each["name"]: each for each in library.load("datadog/monitors.json")}
    batches = [
        own_records.event(Node(), event["event.name"], str(number), attributes=event)
        for number, (_, event) in enumerate(events)
    ]
    backend = Datadog()
    with (
        backend.gateway(folder) as gateway,
        closing(Connection(settings.load(gateway.environ()))) as connection,
    ):
        connection.post(lambda: encode.request([encode.encode(b, time.time_ns()) for b in batches]))
    assert "failed to execute" not in gateway.output
    for (rule, _), record in zip(events, backend.records, strict=True):
        values = backend.searchable(record)
        by = re.search(r'\.by\("(.*?)"\)', monitors[rule]["query"])[1]
        assert "alert_job_owner" not in by or "alert_job_owner" in values
        template = re.sub(r"\{\{\{log\.attributes\.(\w+)\}\}\}", r"{\1}", monitors[rule]["message"])
        yield template.format_map(values).split("\n\n")


def test_log_text_stays_text_in_each_of_datadogs_messages(tmp_path):
    messages = list(datadog_messages(list(hostile_events()), tmp_path))

    assert len(messages) > 10
    for summary, command in messages:
        assert_only_text(summary, spans=summary.count("`") // 2)
        assert_only_text(command, spans=1)
        assert not re.search("@|[{]{2}|[0-9a-f]{56}|unknown", summary + command)


def test_datadogs_command_passes_any_id_to_why_and_runs_nothing_else(tmp_path):
    events = [("RayJobFailed", {**FAILED, "submission_id": each}) for each in IDS]

    *messages, no_job = datadog_messages([*events, ("RayJobFailed", FAILED)], tmp_path)

    assert messages[0][0] == "Job `train-7` of `unknown` failed: `KeyError: 'label'`"
    for submission_id, (_, command) in zip(IDS, messages, strict=True):
        assert_explains(arguments(command.strip("`"), tmp_path), submission_id)
    assert no_job[1] == f"`raylog-otel jobs --from datadog --cluster {SESSION}`"


def cloud_labels(rule, event):
    """What a policy extracts. Python's `$` and lack of `[:cntrl:]` differ from RE2."""
    (policy,) = [p for p in library.load("cloud-logging/policies.json") if p["displayName"] == rule]
    condition = policy["conditions"][0].get("conditionMatchedLog")
    labels = {}
    for key, text in (condition or library.load("cloud-logging/metric.json"))[
        "labelExtractors"
    ].items():
        name, pattern = re.fullmatch(
            r'REGEXP_EXTRACT\(labels\."?([\w.]+)"?, "(.*)"\)', text
        ).groups()
        pattern = pattern.replace("[:cntrl:]", r"\x00-\x1f\x7f").replace("$", r"\Z")
        labels[key] = found[1] if (found := re.search(pattern, event.get(name, ""))) else ""
    content = policy["documentation"]["content"]
    return labels, re.sub(r"\$\{[\w.]+\.(\w+)\}", lambda found: labels[found[1]], content)


@pytest.mark.parametrize("text", [TEXT, "a <!channel>", "a\n# b"])
def test_log_text_stays_text_in_each_of_cloud_loggings_messages(text):
    for rule, event in hostile_events():
        event = {name: text if value == TEXT else value for name, value in event.items()}

        _, message = cloud_labels(rule, event)

        assert_only_text(message, spans=message.count("`") // 2)
        assert not re.search("pwned|[0-9a-f]{56}", message)


def test_cloud_logging_makes_one_incident_of_failures_that_differ_in_ids_and_numbers():
    def incident(submission_id, step):
        summary = f"ValueError: '<' fails for float16 at step {step}"
        event = {**FAILED, "job_name": "sweep", "job_owner": "vision", "failure.summary": summary}
        return cloud_labels("RayJobFailed", {**event, "submission_id": submission_id})

    assert incident("a", 7) == incident("b", 120)
    assert incident("a", 7)[1] == (
        "Job `sweep` of `vision` failed: `ValueError: '<' fails for float16 at step `\n\n"
        "`raylog-otel why 0123456789ab --from cloud-logging`"
    )
