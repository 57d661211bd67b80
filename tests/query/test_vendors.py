"""Datadog and Cloud Logging: credentials, quotas, and what their searches do to text and time."""

import json
import sys
import time

import pytest

from raylog_otel.cli import backend_source
from raylog_otel.config import SettingError
from raylog_otel.query.backends import datadog as datadogs
from raylog_otel.query.backends import google_login
from raylog_otel.records import HOUR, MILLISECOND, MINUTE, SECOND
from raylog_otel.schema import DATADOG_ARRIVAL, DATADOG_STATUS, Attr, Tag, names
from tests.support.cloud_logging import PROJECT, TOKEN
from tests.support.datadog import API_KEY, APP_KEY, Datadog
from tests.support.stores import row, shipped_rows

NCCL = "torch.distributed.DistBackendError: Watchdog caught collective operation timeout"


def test_text_is_found_as_it_is_typed_and_only_so(vendor, cli):
    bodies = [
        "Loss=0.5 at ray.init(x)",
        "loss 0 5 at ray init x",
        "日本語 ✓",
        "a AND b",
        "cafe\u0301",
    ]
    vendor.add(row(time.time_ns() + n, body) for n, body in enumerate(bodies))
    for text in ("Loss", "oss=", "init", "y", " at r", "本", "✓", " AND ", "=", "cafe"):
        found = cli("logs", "--json", "--grep", text, *vendor.flags).bodies
        assert found == [body for body in bodies if text in body]


def test_ids_that_differ_in_case_are_told_apart(vendor, cli):
    vendor.add(row(time.time_ns(), name, task_name=name) for name in ("Load", "load"))
    assert cli("logs", "--json", "--task", "Load", *vendor.flags).bodies == ["Load"]


def test_lines_of_one_millisecond_keep_their_order_across_pages(datadog, cli):
    began = (time.time_ns() - HOUR) // MILLISECOND * MILLISECOND
    datadog.add(row(began + n * 700, str(n)) for n in range(2500))
    assert cli("logs", "--json", *datadog.flags).bodies == list(map(str, range(2500)))
    assert cli("logs", "--json", "-n", 2, *datadog.flags).bodies == ["2498", "2499"]


def test_datadogs_own_attributes_are_not_taken_for_ours(datadog, cli):
    ours = {"host.name": "pod-1", "status": "FAILED", "log.file.name": "a.log", "fields.a.b": "c"}
    datadog.add([row(time.time_ns(), "plain", **ours, alert_why="why")])
    (record,) = cli("logs", "--json", "--node", "pod-1", *datadog.flags).records
    assert "severity_text" not in record
    assert record["attributes"] == row(0, "", **ours)[2]


def test_no_name_of_ours_is_both_a_value_and_an_object_in_datadog():
    ours = {*names(Tag), *names(Attr), DATADOG_STATUS, DATADOG_ARRIVAL}
    assert [name for name in ours if any(each.startswith(name + ".") for each in ours)] == []


def test_a_reply_that_datadog_calls_partial_is_a_gap(datadog, cli):
    datadog.warnings = [{"code": "unknown_index", "detail": "indexes: ray"}]
    missing = cli("jobs", "--json", *datadog.flags).json["missing"]
    assert missing == ["Datadog may have left records out (indexes: ray)"]


def test_empty_pages_with_a_token_are_read_past(cloud_logging, cli):
    cloud_logging.empty_pages = 7
    cloud_logging.add([row(time.time_ns() - 100 * HOUR, "days ago")])
    assert cli("logs", "--json", *cloud_logging.flags).bodies == ["days ago"]
    assert cli("logs", "--json", "-n", 1, *cloud_logging.flags).bodies == ["days ago"]


def test_why_on_32_workers_of_which_one_fell_silent_fits_a_minutes_quota(
    scene, vendor, cli, tmp_path
):
    """Some of Datadog's organisations have 12 requests a minute, and Cloud Logging has 60."""
    job, stamp = scene.submit("train"), scene.worker.stamp
    for pid in range(100, 132):
        steps = range(20 if pid == 117 else 120)
        lines = [f"{stamp(10 + n + pid / 1000)}\tINFO a.py:1 -- step {n}" for n in steps]
        job.task(10 + len(steps), pid, "\n".join(lines))
        if pid != 117:
            job.task(700, pid, f"{stamp(700)}\tERROR a.py:1 -- {NCCL}")
    job.die_of(701, NCCL)
    vendor.add(shipped_rows([scene.head.folder, scene.worker.folder], tmp_path))
    answer = cli("why", "train", "--json", *vendor.flags).json
    assert answer["summary"].endswith("fell silent after: step 19") and answer["missing"] == []
    assert len(vendor.requests) <= (12 if isinstance(vendor, Datadog) else 20)


def test_a_used_up_quota_is_waited_for_with_a_notice(vendor, cli, clock, caplog):
    vendor.add([row(time.time_ns(), "there")])
    vendor.quota, clock.on_sleep = 0, lambda: setattr(vendor, "quota", 1)
    assert cli("logs", "--json", *vendor.flags).bodies == ["there"]
    assert clock.slept_s == [8 if isinstance(vendor, Datadog) else 15] * 2
    (notice,) = caplog.messages
    assert f"the rate limit of {vendor.url} is used up; waiting" in notice


def test_a_quota_that_does_not_return_ends_the_command(vendor, cli, clock):
    vendor.quota = 0
    refused = cli("jobs", *vendor.flags)
    assert refused.code == 3 and "try again later" in refused.err and sum(clock.slept_s) <= 300


def follow(cli, clock, vendor, steps, *flags):
    """Runs each step before the poll of its number, and interrupts after 5 minutes."""

    def on_sleep():
        if sum(clock.slept_s) > 300:
            raise KeyboardInterrupt
        steps.get(len(clock.slept_s), lambda: None)()

    clock.on_sleep = on_sleep
    return cli("logs", "--json", "--follow", *flags, *vendor.flags).bodies


@pytest.mark.parametrize("indexing_s", [0, 12, 100])
def test_following_prints_each_record_once_however_late_it_arrives_or_is_indexed(
    vendor, cli, clock, indexing_s
):
    now, vendor.clock, vendor.empty_pages = time.time_ns(), clock.time_ns, 0
    vendor.add([row(now, "first")])
    vendor.indexing = indexing_s * SECOND
    late = [row(now, "first"), row(now - 5 * HOUR, "hours"), row(now + MINUTE, "ahead")]
    assert follow(cli, clock, vendor, {2: lambda: vendor.add(late)}) == ["first", "hours", "ahead"]
    assert len(vendor.requests) <= 1.5 * len(clock.slept_s)  # A poll is one search.


def test_following_a_tail_gets_what_was_not_yet_indexed_but_not_what_it_left_out(
    vendor, cli, clock
):
    now, vendor.clock = time.time_ns(), clock.time_ns
    vendor.add([row(now - 2, "skipped"), row(now - 1, "tail")])
    vendor.indexing = 15 * SECOND
    vendor.add([row(now, "on its way")])
    assert follow(cli, clock, vendor, {}, "--tail", 1) == ["tail", "on its way"]


def test_following_a_vendor_outlasts_an_outage(vendor, cli, clock, caplog):
    vendor.clock = clock.time_ns

    def fail():
        vendor.failing = True
        vendor.add([row(clock.time_ns(), "during")])

    steps = {2: fail, 30: lambda: setattr(vendor, "failing", False)}
    assert follow(cli, clock, vendor, steps) == ["during"]
    assert ["503" in notice for notice in caplog.messages] == [True]


def test_following_datadog_goes_by_a_records_own_time_without_our_gateway(datadog, cli, clock):
    datadog.clock = clock.time_ns
    steps = {2: lambda: datadog.add([row(clock.time_ns() - SECOND, "direct")], stamped=False)}
    assert follow(cli, clock, datadog, steps) == ["direct"]


@pytest.mark.parametrize(
    ("host", "site", "address"),
    [
        ("", "", "https://api.datadoghq.com"),
        ("", "us5.datadoghq.com\n", "https://api.us5.datadoghq.com"),
        ("", "https://app.datadoghq.eu/", "https://api.datadoghq.eu"),
        ("", "ddog-gov.com", "https://api.ddog-gov.com"),
        ("acme.ap1.datadoghq.com", "datadoghq.eu", "https://api.ap1.datadoghq.com"),
        ("acme.datadoghq.com", "", "https://api.datadoghq.com"),
    ],
)
def test_the_site_is_that_of_the_url_or_of_dd_site(host, site, address):
    assert datadogs.address(host, {"DD_SITE": site}) == address


@pytest.mark.parametrize("site", ["example.test", "datadoghq.com.example.test", "mydatadoghq.com"])
def test_a_site_that_is_not_datadogs_is_refused(site):
    with pytest.raises(SettingError, match="DD_SITE"):
        datadogs.address("", {"DD_SITE": site})


def test_keys_are_not_to_cross_a_network_in_clear(monkeypatch):
    monkeypatch.setenv("RAYLOG_OTEL_FROM_API", "http://example.test")
    with pytest.raises(SettingError, match="must begin with https://"):
        backend_source._vendor_settings("https://example.test", {})


def test_the_application_key_has_two_names(datadog, cli, monkeypatch):
    monkeypatch.delenv("DD_APP_KEY")
    pasted = cli("jobs", *datadog.flags)
    assert "set DD_APP_KEY" in pasted.err and pasted.out.startswith("service:ray ")
    assert datadog.requests == []
    monkeypatch.setenv("DD_APPLICATION_KEY", APP_KEY + "\n")
    assert cli("jobs", "--json", *datadog.flags).json["jobs"] == []


def test_datadogs_keys_may_be_given_as_headers(datadog, cli, monkeypatch):
    monkeypatch.delenv("DD_APP_KEY")
    monkeypatch.setenv("DD_API_KEY", "another")
    headers = "--header", f"DD-API-KEY: {API_KEY}", "--header", f"DD-APPLICATION-KEY: {APP_KEY}"
    assert cli("jobs", "--json", *headers, *datadog.flags).json["jobs"] == []


@pytest.mark.parametrize(
    ("environ", "flags"),
    [
        ({"CLOUDSDK_AUTH_ACCESS_TOKEN": TOKEN + "\n"}, ()),
        ({"GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN}, ()),
        ({"GOOGLE_OAUTH_ACCESS_TOKEN": "expired"}, ("--header", f"Authorization: Bearer {TOKEN}")),
    ],
)
def test_an_access_token_needs_no_google_auth(cloud_logging, cli, monkeypatch, environ, flags):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    for name, value in {**environ, "CLOUDSDK_CORE_PROJECT": PROJECT}.items():
        monkeypatch.setenv(name, value)
    assert cli("jobs", "--json", *flags, *cloud_logging.flags).json["jobs"] == []


@pytest.mark.parametrize(
    ("reply", "slept_s"),
    [("429 Slow down\r\nRetry-After: 30\r\nX-RateLimit-Reset: 30", [31]), ("408 Timeout", [0])],
)
@pytest.mark.parametrize("name", ["loki", "datadog", "cloud_logging"])
def test_a_backend_is_asked_again_when_it_says_to(request, cli, clock, name, reply, slept_s):
    backend = request.getfixturevalue(name)
    backend.script = [f"HTTP/1.0 {reply}\r\n\r\n"]
    assert cli("jobs", "--json", *backend.flags).json["jobs"] == []
    assert clock.slept_s == slept_s


def test_a_refusal_names_the_fix_and_no_key(datadog, cloud_logging, cli, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "another")
    refused = cli("jobs", *cloud_logging.flags)
    assert refused.code == 3 and "roles/logging.viewer on the project another" in refused.err
    assert TOKEN not in refused.err
    monkeypatch.setenv("RAYLOG_OTEL_FROM_API", datadog.url)
    monkeypatch.setenv("DD_APP_KEY", "0a1b2c3d4e5f")
    refused = cli("jobs", *datadog.flags)
    assert refused.code == 3 and "logs_read_data" in refused.err
    assert API_KEY not in refused.err and "0a1b2c3d4e5f" not in refused.err


def test_keys_go_only_to_their_own_backend(vendor, loki, cli, monkeypatch):
    monkeypatch.setenv("RAYLOG_OTEL_FROM_HEADERS", "X-Loki-Key=secret")
    assert cli("jobs", *vendor.flags).code == cli("jobs", *loki.flags).code == 0
    assert not any(request.headers["X-Loki-Key"] for request in vendor.requests)
    assert not any(e.headers["DD-API-KEY"] or e.headers["Authorization"] for e in loki.requests)
    loki.requests.clear()
    vendor.script = [f"HTTP/1.0 307 Moved\r\nLocation: {loki.url}/\r\n\r\n"]
    assert (cli("jobs", *vendor.flags).code, loki.requests) == (3, [])


@pytest.mark.parametrize("reply", ["<html>Sign in</html>", "[]", '{"data": 1, "entries": 1}'])
def test_a_reply_of_another_service_is_named(vendor, cli, reply):
    vendor.script = [f"HTTP/1.0 200 OK\r\n\r\n{reply}"]
    refused = cli("jobs", *vendor.flags)
    assert refused.code == 3 and "answers, but not as" in refused.err


def test_paste_asks_nothing_though_there_are_credentials(vendor, cli):
    assert "submission_id" in cli("why", "train", "--paste", *vendor.flags).out
    assert vendor.requests == []


def test_a_token_is_kept_until_it_expires(cloud_logging, cli):
    assert cli("jobs", *cloud_logging.flags).code == 0
    assert len(cloud_logging.login.requests) == 1 < len(cloud_logging.requests)
    cloud_logging.login.lifetime_s = 1
    assert cli("jobs", *cloud_logging.flags).code == 0
    assert len(cloud_logging.login.requests) > 2


def test_a_refused_login_says_how_to_log_in(cloud_logging, cli):
    cloud_logging.login.script = ['HTTP/1.0 400 Bad\r\n\r\n{"error": "invalid_grant"}']
    refused = cli("jobs", *cloud_logging.flags)
    assert refused.code == 3 and "invalid_grant" in refused.err and "gcloud auth" in refused.err


def test_a_key_in_place_of_its_path_is_not_printed(cloud_logging, cli, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", json.dumps({"private_key": "hunter22"}))
    refused = cli("jobs", *cloud_logging.flags)
    assert refused.code == 2 and "must be the path" in refused.err and "hunter22" not in refused.err


def test_what_is_missing_is_named_beside_the_query_to_paste(cloud_logging, cli, monkeypatch):
    def advice():
        pasted = cli("jobs", *cloud_logging.flags)
        assert pasted.code == 0 and "ray.job_failed" in pasted.out
        return pasted.err

    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    assert "set GOOGLE_CLOUD_PROJECT" in advice()
    monkeypatch.setitem(sys.modules, "google.auth", None)
    assert "pip install 'raylog-otel[cloud-logging]'" in advice()
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    assert "gcloud auth application-default login" in advice()  # And google-auth was not needed.
    assert cloud_logging.requests == []


@pytest.mark.parametrize(
    ("machine", "environ", "may_have"),
    [
        ("Standard PC", {}, False),
        ("Google Compute Engine", {}, True),
        ("Google Compute Engine", {"NO_GCE_CHECK": "true"}, False),
        ("", {"K_SERVICE": "on-cloud-run"}, True),
    ],
)
def test_a_metadata_server_is_looked_for_only_on_googles_machines(
    tmp_path, monkeypatch, machine, environ, may_have
):
    (tmp_path / "product_name").write_text(machine)
    monkeypatch.setattr(google_login, "_MACHINE_NAME", tmp_path / "product_name")
    environ = {**environ, "CLOUDSDK_CONFIG": str(tmp_path)}
    assert google_login.may_have_credentials(environ) == may_have
    (tmp_path / "application_default_credentials.json").touch()
    assert google_login.may_have_credentials(environ)
