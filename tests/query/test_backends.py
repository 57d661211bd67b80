"""Paging, following, escaping and errors, on a real VictoriaLogs and by the others' rules."""

import subprocess
import sys
import time
from base64 import b64encode

import pytest

from raylog_otel.query.backends import dialect
from raylog_otel.records import DAY, HOUR, SECOND
from tests.support.commands import COMMAND
from tests.support.loki import Loki
from tests.support.proxy import proxy_to
from tests.support.receiver import Certificates, Receiver
from tests.support.stores import following, row
from tests.support.waiting import until

ODD_NAMES = ['a" OR *', "a\\", "a|b} | line_format `x`", "*", "a.*", "é\u2028\t(", "-a", "a b"]


def numbered(times):
    return [row(each, f"n{n}", log__file__record_offset=n) for n, each in enumerate(times)]


def test_pages_skip_and_repeat_nothing_whatever_the_ties_and_gaps(any_backend, cli, monkeypatch):
    for paging in (dialect.PagedByTime, dialect.PagedByCursor):
        monkeypatch.setattr(paging, "page_size", 7)
    now = time.time_ns()
    ties = [now - HOUR + at for at, count in enumerate((1, 6, 7, 8, 30, 1)) for _ in range(count)]
    rows = numbered([now - 20 * DAY, *ties, *range(now - 60 * SECOND, now, SECOND)])
    any_backend.add(rows + rows[::3])  # Delivery is at least once.
    printed = cli("logs", "--json", *any_backend.flags)
    assert sorted(printed.bodies) == sorted(body for _, body, _ in rows)
    times = [record["time"] for record in printed.records]
    assert times == sorted(times)
    for count in (0, 1, 7, 61, 1000):
        tail = cli("logs", "--json", "--tail", count, *any_backend.flags).bodies
        assert tail == printed.bodies[max(len(rows) - count, 0) :]
    recent = cli(
        "logs", "--json", "--since", "10m", "--grep", "[0-4]$", "-n", 20, *any_backend.flags
    )
    assert recent.bodies == [body for body in printed.bodies if body[-1] < "5"][-20:]


def test_more_records_of_one_time_than_loki_gives_at_once_all_arrive(loki, cli):
    loki.add(numbered([time.time_ns()] * 5100))
    assert len(set(cli("logs", "--json", *loki.flags).bodies)) == 5100


def test_following_prints_each_record_once_however_late_it_comes(backend):
    now = time.time_ns()
    backend.add([row(now - 2 * HOUR, "old"), row(now, "first")])
    with following(*backend.flags) as follower:
        follower.wait_for("first")
        edge = (now - HOUR) // (5 * SECOND) * 5 * SECOND
        late = {"tie": now, "behind": now - SECOND, "hours": now - 2 * HOUR, "edge": edge}
        backend.add([row(now, "first"), *(row(when, word) for word, when in late.items())])
        for word in late:
            follower.wait_for(word)
        backend.add([row(time.time_ns(), "last")])
        follower.wait_for("last")
    assert sorted(follower.last_words) == sorted(["old", "first", *late, "last"])


def test_following_a_tail_leaves_out_the_rest_but_not_what_arrives_late(backend):
    now = time.time_ns()
    backend.add([row(now - 2 * SECOND, "skipped"), row(now, "tail")])
    with following("--tail", "1", *backend.flags) as follower:
        follower.wait_for("tail")
        backend.add([row(now - 2 * SECOND, "late")])
        follower.wait_for("late")
    assert follower.last_words == ["tail", "late"]


def test_following_outlasts_an_outage(loki):
    loki.add([row(time.time_ns(), "before")])
    with following(*loki.flags) as follower:
        follower.wait_for("before")
        loki.failing = True
        loki.add([row(time.time_ns(), "during")])
        until(lambda: follower.notices)
        loki.failing = False
        follower.wait_for("during")
    assert follower.last_words == ["before", "during"]
    assert "503" in follower.notices[0]


def test_memory_does_not_grow_with_the_number_of_records(victoria):
    def peak_kib(count):
        measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        flags = ("logs", "--source", "worker", "--task", str(count), *victoria.flags)
        *lines, peak = subprocess.check_output(
            [sys.executable, "-c", measure, *COMMAND, *flags]
        ).splitlines()
        assert len(lines) == count
        return int(peak)

    now = time.time_ns()
    for count in (5000, 50_000):
        fields = {"log_source": "worker", "task_name": count}
        victoria.add(row(now - n * 1000, f"{n:200}", **fields) for n in range(count))
    assert peak_kib(50_000) < peak_kib(5000) + 10 * 1024


def test_ids_and_patterns_stay_text(any_backend, cli):
    now = time.time_ns()
    started = {"event.name": "ray.job_started"}
    any_backend.add(
        row(now + n, f"<{name}>", submission_id=name, task_name=name, node_id=name + "0", **started)
        for n, name in enumerate([*ODD_NAMES, "ab"])
    )
    for name in ODD_NAMES:
        for words in (["--", name], [f"--task={name}"], [f"--node={name}"]):
            assert cli("logs", "--json", *any_backend.flags, *words).bodies == [f"<{name}>"]
    assert cli("logs", "--json", "--grep", 'a" OR ', *any_backend.flags).bodies == ['<a" OR *>']


def test_the_tpu_worker_0_and_a_request_can_be_picked(any_backend, cli):
    now = time.time_ns()
    any_backend.add([row(now, "zero", tpu_worker_id=0), row(now + 1, "ten", tpu_worker_id=10)])
    any_backend.add(
        [row(now + 2, "served", request_id="r-1"), row(now + 3, "other", request_id="r")]
    )
    assert cli("logs", "--json", "--tpu-worker", 0, *any_backend.flags).bodies == ["zero"]
    assert cli("logs", "--json", "--request-id", "r-1", *any_backend.flags).bodies == ["served"]


def test_600_jobs_of_one_environment_pass_the_limit_of_series_and_sum_up_shortly(any_backend, cli):
    began, rows = time.time_ns() - HOUR, []
    env = {"runtime_env.hash": "e" * 40}
    done = {"status": "SUCCEEDED", **env}
    for n in range(600):
        at, ids = (
            began + n * SECOND,
            {"submission_id": f"s{n}", "job_id": n.to_bytes(4, "little").hex()},
        )
        ready = {"cache_hit": str(n > 0).lower(), "duration_s": 0 if n else 0.5, **env}
        rows += [
            row(at, "started", event__name="ray.job_started", **ids),
            row(at + SECOND, "ready", event__name="ray.runtime_env_ready", **ids, **ready),
            row(at + SECOND, "works", log_source="worker", node_id="bb", **ids),
            row(at + 2 * SECOND, "done", event__name="ray.job_finished", **ids, **done),
        ]
    any_backend.add(rows)
    assert {
        tuple(job["nodes"]) for job in cli("jobs", "--json", *any_backend.flags).json["jobs"]
    } == {("bb",)}
    lines = cli("jobs", *any_backend.flags).out.splitlines()
    assert len(lines) == 607 and max(map(len, lines)) < 100
    assert "599 of 600 jobs with packages found them installed" in lines[-4]
    assert lines[-1].split() == ["e" * 12, "600", "1", "0", "0.5", "s"]


def test_clusters_are_told_apart_by_name(any_backend, cli):
    now = time.time_ns()
    for cluster, status in (("east", "SUCCEEDED"), ("west", "STOPPED")):
        ids = {"submission_id": "s", "job_id": "02000000", "ray.cluster.name": cluster}
        any_backend.add([row(now, cluster, event__name="ray.job_finished", status=status, **ids)])
    refused = cli("logs", "02000000", *any_backend.flags)
    assert refused.code == 1 and "--cluster east" in refused.err and "--cluster west" in refused.err
    assert cli("logs", "s", "--cluster", "west", "--json", *any_backend.flags).bodies == ["west"]


@pytest.mark.parametrize("path", ["/", "/otlp/v1/logs", "/loki/api/v1/push", "/select/vmui/\n"])
def test_the_address_may_be_given_as_it_is_copied(backend, cli, path):
    backend.add([row(time.time_ns(), "there")])
    assert cli("logs", "--json", *backend.flags, "--from", backend.url + path).bodies == ["there"]


def test_a_missing_tenant_is_named_and_no_key_is_printed(loki, cli):
    refused = cli("jobs", "--from", loki.url.replace("//", "//me:hunter22@"))
    assert refused.code == 3 and "X-Scope-OrgID" in refused.err and "hunter22" not in refused.err
    assert loki.requests[0][1]["Authorization"] == "Basic bWU6aHVudGVyMjI="


def test_the_emitters_keys_go_only_to_the_emitters_server(loki, cli, monkeypatch):
    monkeypatch.setenv("RAYLOG_OTEL_FROM", loki.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "X-Scope-OrgID=team")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{loki.url}/otlp")
    assert cli("jobs").code == 0
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid:4318")
    assert cli("jobs").code == 3
    monkeypatch.setenv("RAYLOG_OTEL_FROM_HEADERS", "X-Scope-OrgID=team\r\n")
    assert cli("jobs").code == 0


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def far(monkeypatch):
    """Has loopback pass for another machine."""
    monkeypatch.setattr("raylog_otel.export.settings._LOOPBACK", [])


@pytest.mark.parametrize(
    ("variable", "rules", "host", "is_proxied"),
    [
        ("no_proxy", "127.0.0.0/8", "127.0.0.1", False),
        ("NO_PROXY", ".svc, 127.0.0.0/24", "127.0.0.1", False),
        ("no_proxy", "127.0.1.0/24", "127.0.0.1", True),
        ("NO_PROXY", "*.LOCALHOST", "localhost", False),
        ("no_proxy", "host", "localhost", True),
    ],
)
def test_no_proxy_is_read_as_the_emitter_reads_it(
    loki, cli, far, monkeypatch, variable, rules, host, is_proxied
):
    with proxy_to(loki) as (port, seen):
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{port}")
        monkeypatch.setenv(variable, rules)
        assert cli("jobs", *loki.flags, "--from", f"http://{host}:{loki.port}").code == 0
    assert bool(seen) == is_proxied


def test_loopback_is_never_proxied(loki, cli, monkeypatch):
    with proxy_to(loki) as (port, seen):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        assert (cli("jobs", *loki.flags).code, seen) == (0, [])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_gets_its_login_and_a_refusal_names_it(cli, far, monkeypatch, tls, scheme):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tls.ca))
    with Loki(tls=tls if scheme == "https" else None) as loki:
        loki.add([row(time.time_ns(), "there")])
        with proxy_to(loki) as (port, seen):
            monkeypatch.setenv(f"{scheme}_proxy", f"http://me:hunter%2422@127.0.0.1:{port}")
            assert cli("logs", "--json", *loki.flags).bodies == ["there"]
        assert b64encode(b"me:hunter$22").decode() in seen[0]
        assert ("team" in seen[0]) == (scheme == "http")
        with proxy_to(loki, refusal=407) as (port, _):
            monkeypatch.setenv(f"{scheme}_proxy", f"http://me:hunter%2422@127.0.0.1:{port}")
            refused = cli("jobs", *loki.flags)
    assert refused.code == 3 and f"the proxy http://127.0.0.1:{port}" in refused.err
    assert "user:password@" in refused.err and "hunter" not in refused.err


@pytest.mark.parametrize(
    "right",
    ["OTEL_EXPORTER_OTLP_CERTIFICATE", "OTEL_EXPORTER_OTLP_LOGS_CERTIFICATE", "SSL_CERT_FILE"],
)
def test_the_emitters_ca_is_trusted_beside_the_others(cli, monkeypatch, tls, tmp_path, right):
    for variable in ("OTEL_EXPORTER_OTLP_CERTIFICATE", "SSL_CERT_FILE"):
        monkeypatch.setenv(variable, str(Certificates(tmp_path / variable).ca))
    with Loki(tls=tls) as loki:
        refused = cli("jobs", *loki.flags)
        assert refused.code == 3 and "for a private CA" in refused.err and not loki.requests
        monkeypatch.setenv(right, str(tls.ca))
        assert cli("jobs", *loki.flags).code == 0


def test_a_certificate_for_another_name_and_a_damaged_ca_are_named(cli, monkeypatch, tmp_path):
    other = Certificates(tmp_path, "other.test")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(other.ca))
    with Loki(tls=other) as loki:
        refused = cli("jobs", *loki.flags)
        assert "other.test" in refused.err and "https://;" in refused.err
        other.ca.write_text("-----BEGIN CERTIFICATE-----\n?\n-----END CERTIFICATE-----\n")
        assert f"cannot load {other.ca}" in cli("jobs", *loki.flags).err
    assert loki.requests == []


def test_the_client_certificate_goes_only_to_the_emitters_server(cli, monkeypatch, tls, loki):
    files = {"CERTIFICATE": tls.ca, "CLIENT_CERTIFICATE": tls.client, "CLIENT_KEY": tls.client_key}
    for name, file in files.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(file))
    with Loki(tls=tls, mutual=True) as guarded:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", loki.url)
        assert (cli("jobs", *guarded.flags).code, guarded.requests) == (3, [])
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", guarded.url)
        assert cli("jobs", *guarded.flags).code == 0


def test_a_redirect_is_not_followed(loki, cli):
    with Loki() as elsewhere:
        loki.script = [f"HTTP/1.0 307 Moved\r\nLocation: {elsewhere.url}/\r\n\r\n"]
        refused = cli("jobs", *loki.flags)
    assert refused.code == 3 and "a redirect" in refused.err and elsewhere.requests == []


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\n{",
        "HTTP/1.0 429 Busy\r\nRetry-After: 86400\r\n\r\n",
    ],
)
def test_a_passing_fault_is_retried(loki, cli, reply):
    loki.script = [reply]
    assert cli("jobs", *loki.flags).code == 0


def test_a_backend_that_is_down_costs_one_line_without_the_key():
    with Loki() as loki:
        command = [*COMMAND, "jobs", "--from", f"{loki.url}?token=hunter22"]
        loki.script = [""] * 3
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        3,
        f"raylog-otel: cannot read from {loki.url} (Remote end closed connection without "
        "response): check --from, and that the backend is up\n",
    )


def test_a_gateway_is_not_taken_for_a_backend(cli):
    with Receiver() as gateway:
        refused = cli("logs", "--from", gateway.endpoint)
    assert refused.code == 3 and "not as VictoriaLogs or Loki does" in refused.err


@pytest.mark.parametrize(
    ("words", "query"),
    [
        (
            ["why", 'a"b', "--from", "Datadog"],
            r'service:ray @submission_id:"a\"b" status:(error OR critical OR alert OR emergency)',
        ),
        (
            ["logs", "0A000000", "--grep", "a b", "--from", "https://app.datadoghq.eu"],
            'service:ray (@submission_id:"0A000000" OR @job_id:"0a000000") "a b"',
        ),
        (
            ["logs", "a\\", "--level", "warn", "--grep", r"x\d", "--from", "cloud-logging"],
            r'labels.submission_id="a\\" AND severity>=WARNING AND textPayload=~"x\\d"',
        ),
        (
            ["logs", "--since", "2026-01-02T03:04:05Z", "--from", "cloud-logging"],
            'labels.log_source:* AND timestamp>="2026-01-02T03:04:05.000000000Z"',
        ),
    ],
)
def test_datadog_and_cloud_logging_get_a_query_to_paste(cli, words, query):
    printed = cli(*words)
    assert (printed.code, printed.out) == (0, query + "\n")
    assert "paste this" in printed.err
