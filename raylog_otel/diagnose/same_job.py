"""Which runs are runs of the same job."""

from typing import NamedTuple

from raylog_otel.diagnose.job import Job
from raylog_otel.schema import Attr, Tag


class JobKey(NamedTuple):
    """What all runs of one job have in common: a field of their events, and its value."""

    field: str
    value: str


def job_key(job: Job) -> JobKey | None:
    """Its name, or else its entrypoint. With neither, no other run is known to be the same."""
    if job.given_name:
        return JobKey(Tag.JOB_NAME, job.given_name)
    return JobKey(Attr.ENTRYPOINT, job.entrypoint) if job.entrypoint else None
