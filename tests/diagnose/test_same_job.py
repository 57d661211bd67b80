import pytest

from raylog_otel.diagnose.job import Job, Scope
from raylog_otel.diagnose.same_job import job_key


@pytest.mark.parametrize(
    ("one", "other", "are_the_same"),
    [
        (("nightly", "python a.py"), ("nightly", "python b.py"), True),
        (("nightly", "python a.py"), ("weekly", "python a.py"), False),
        (("", "python a.py"), ("", "python a.py"), True),
        (("", "python a.py"), ("", "python a.py --big"), False),
        (("a.py", ""), ("", "a.py"), False),
    ],
)
def test_runs_go_by_their_name_or_else_their_entrypoint(one, other, are_the_same):
    first = Job(Scope("", "monday"), "s1", given_name=one[0], entrypoint=one[1])
    second = Job(Scope("", "tuesday"), "s2", given_name=other[0], entrypoint=other[1])

    assert (job_key(first) == job_key(second)) is are_the_same


def test_a_job_with_neither_has_no_other_runs():
    assert job_key(Job(Scope("", ""), "s1")) is None
