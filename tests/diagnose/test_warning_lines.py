import pytest

from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.diagnose.warning_lines import distinct
from raylog_otel.records import ERROR, INFO, WARN, Entry


def warnings(*bodies, severity=WARN, **fields):
    entries = [Entry(0, body, severity, fields) for body in bodies]
    return list(distinct(Job(Scope("", ""), "nightly-b"), entries).values())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("step 7 took 1.5e-3 s", "step 1200 took -41.07 ms"),
        ("loss is nan at step 3", "loss is 0.5 at step 4."),
        ("1 file is slow, 900 MiB left", "12 files is slow, 1.2GiB left"),
        ("cannot cache /tmp/tmpxkcd/a.arrow", "cannot cache s3://bucket/run-b/b.arrow"),
        ("node 10.0.0.7:6379 (id=deadbeef) is slow", "node 10.1.2.3:80 (id=0a1b2c3d) is slow"),
        ("run 123e4567-abcd-42d3-a456-426614174000 lags", "run raysubmit_tqCmgrGTDybwQBMq lags"),
        ("stale since Mon Dec 28 23:59:01 2026", "stale since Fri Jan  1 00:00:09 2027"),
        ("no checkpoint of nightly-b.", "no checkpoint of 02000000."),
        ("shape [3, 4] was cast", "shape [3, 4, 5, 6] was cast"),
        ("UserWarning: a\n  warn(x)", "UserWarning: a\n  warnings.warn("),
    ],
)
def test_warnings_that_differ_in_variable_parts_are_one(one, other):
    (found,) = warnings(one, other)

    assert (found.first.body, found.count) == (one, 2)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("argument 'strict' is deprecated", "argument 'eager' is deprecated"),
        ("retry: reason=timeout", "retry: reason=refused"),
        ("UserWarning: slow", "FutureWarning: slow"),
        ("磁盘 已满", "内存 不足"),
    ],
)
def test_warnings_that_differ_in_a_word_are_two(one, other):
    assert len(warnings(one, other)) == 2


def test_only_warnings_count_and_of_rays_only_those_to_the_driver():
    assert not warnings("slow", severity=INFO) and not warnings("slow", severity=ERROR)
    assert not warnings("slow", log_origin="ray", log_source="worker")
    assert warnings("slow", log_origin="ray", log_source="driver")
