"""A fingerprint in place of a job's id, as Cloud Logging's alert on a failed job gives one."""

import json

from tests.support.commands import raylog_otel


def event(name, second, message):
    fields = {"event_id": f"{name}-{second}", "timestamp": str(1798200000 + second)}
    fields |= {"source_type": "JOBS", "severity": "INFO"}
    return json.dumps({**fields, "message": message, "custom_fields": {"submission_id": name}})


def test_why_explains_the_latest_job_that_failed_with_a_fingerprint(tmp_path):
    lines = []
    for number, (name, package) in enumerate([("a", "alpha"), ("b", "alpha"), ("c", "beta")]):
        cause = f"runtime_env setup failed: ERROR: No matching distribution found for {package}"
        lines += [
            event(name, 10 * number, f"Started a ray job {name}."),
            event(
                name, 10 * number + 1, f"Completed a ray job {name} with a status FAILED. {cause}"
            ),
        ]
    (tmp_path / "logs" / "events").mkdir(parents=True)
    (tmp_path / "logs" / "gcs_server.out").touch()
    (tmp_path / "logs" / "events" / "event_JOBS.log").write_text("\n".join(lines) + "\n")

    def why(name):
        return json.loads(raylog_otel("why", name, "--json", "--session-dir", tmp_path).stdout)

    assert why(why("a")["fingerprint"])["submission_id"] == "b"
