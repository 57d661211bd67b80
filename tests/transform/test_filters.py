import pytest

from raylog_otel.parse import readers
from tests.support.stages import ERR, OUT, Stages

LINES = "DEBUG:a:fine\nINFO:a:heartbeat ok\nWARNING:a:slow\nbare\n"
DUMPS = {
    "raylet.out": "[2026-12-25 10:34:01,072 I 2 2] (raylet) a.cc:4: [state-dump] Node:\n"
    "[state-dump] x\n",
    "gcs_server.out": "[2026-12-25 10:34:01,072 I 2 2] (gcs_server) a.cc:4: Gcs Debug state:\n"
    "\n- x\n",
    "python-core-worker-abcdef12_7.log": "[2026-12-25 10:34:01,072 I 7 7] a.cc:4: "
    "Event stats:\n\tx\n",
    "monitor.log": "2026-12-25 10:36:56,370\tINFO a.py:4 -- \n"
    "======== Autoscaler status: 1 ====\nx\n",
    "dashboard_agent.log": "2026-12-25 10:36:56,370\tINFO web_log.py:4 -- 10.0.0.1 "
    '[25/Dec/2026:10:36:33 +0000] "GET /api/local_raylet_healthz HTTP/1.1" 200 7\n',
}


def bodies(records):
    return [record.body for record in records]


@pytest.mark.parametrize(
    ("settings", "kept", "dropped"),
    [
        ({}, ["fine", "heartbeat ok", "slow", "bare"], {}),
        ({"min_level": "Warning"}, ["slow", "bare"], {"level": 2}),
        ({"drop_pattern": "^heart\nfin[e]"}, ["slow", "bare"], {"pattern": 2}),
        ({"drop_source": "tpu, WORKER"}, [], {"source": 4}),
        ({"max_lines_per_second": "3"}, ["fine", "heartbeat ok", "slow"], {"rate": 1}),
    ],
)
def test_what_a_setting_drops_is_counted(stages, settings, kept, dropped):
    session = stages(**settings).write(ERR, LINES)

    assert bodies(session.read(ERR)) == kept
    assert session.dropped == dropped


def test_the_cap_on_a_files_rate_starts_afresh_each_second(stages):
    session = stages(max_lines_per_second="1")
    first = session.write(ERR, "one\n").read(ERR) + session.write(ERR, "two\n").read(ERR)
    session.written += 10**9

    assert bodies(first + session.write(ERR, "three\n").read(ERR)) == ["one", "three"]


def test_no_setting_drops_an_event(stages):
    session = stages(drop_source="worker").write(ERR, "bare\nRuntimeError: CUDA out of memory.\n")

    assert [record.event for record in session.read(ERR)] == ["ray.gpu_error"]


@pytest.mark.parametrize("name", DUMPS)
def test_a_state_dump_is_left_out_unless_it_is_asked_for(stages, name):
    default = stages().write(name, DUMPS[name])

    assert (default.read(name), default.dropped) == ([], {"state_dump": 1})
    assert len(stages(keep_state_dumps="1").write(name, DUMPS[name]).read(name)) == 1
    assert stages().write(OUT, DUMPS[name]).read(OUT)  # A user's print of the same stays.


def test_a_stray_error_is_not_left_out_with_the_health_probe_above_it(stages):
    name = "dashboard_agent.log"

    (record,) = stages().write(name, DUMPS[name] + "OSError: disk full\n").read(name)

    assert record.body.endswith("OSError: disk full")


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("logs/raylet.out.2", ("raylet.out", 2)),
        ("logs/raylet.1.out", ("raylet.1.out", 0)),
        (f"logs/old/{OUT}", (OUT, 0)),
        ("logs/serve/proxy_10.0.0.2.log", ("serve/proxy_10.0.0.2.log", 0)),
        (
            "tpu_logs/d.h.u.log.INFO.20261225-102253.19",
            ("tpu_logs/d.h.u.log.INFO.20261225-102253.19", 0),
        ),
        ("logs/debug_state.txt", None),
        ("logs/debug_state_gcs.txt", None),
        ("logs/memray/812_memory_profiling.html", None),
        ("logs/nsight/worker_process_812.sqlite", None),
        ("logs/rocprof_sys/wall_clock-812.txt", None),
        ("logs/profiles/gputrace_10.0.0.2_812.json", None),
        ("logs/speedscope_812_cpu_profiling.txt", None),
        ("logs/monitor.log", None),
        ("logs/monitor.log.1", None),
        ("app/train.log.1", ("{}/app/train.log", 1)),
        ("app/train.txt", None),
        ("app/deeper/train.log", None),
        ("runs/a/b/any.txt", ("{}/runs/a/b/any.txt", 0)),
    ],
)
def test_which_files_are_logs(tmp_path, path, part):
    folder = tmp_path.resolve()
    (folder / "runs").mkdir()
    session = Stages(folder, include=f"{folder}/app/*.log,{folder}/runs/", exclude="monitor.*")

    found = session.pipeline.identify(str(folder / path))

    assert found == (part and (part[0].format(folder), part[1]))
    assert session.pipeline.folders[2:] == [folder / "app", folder / "runs"]


@pytest.mark.usefixtures("uncached_parsers")
def test_a_fault_in_a_parser_costs_one_line_its_parsing(tmp_path, monkeypatch, caplog):
    def faulty(line, offset, clock):
        raise ZeroDivisionError

    monkeypatch.setattr(readers, "_read_marker", faulty)
    session = Stages(tmp_path).write(ERR, LINES + ":a https://u:secret@h\n" + LINES)

    records = session.read(ERR)

    parsed = ["fine", "heartbeat ok", "slow", "bare"]
    assert bodies(records) == [*parsed, ":a https://u:<redacted>@h", *parsed]
    assert records[4].ids == records[0].ids
    assert "shipped as it is" in caplog.text
