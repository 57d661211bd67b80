"""All that `why` says of one job: its diagnosis, and what changed since another run."""

from dataclasses import dataclass

from raylog_otel.diagnose.changes import Changes, Run, compare
from raylog_otel.diagnose.diagnosis import diagnose
from raylog_otel.diagnose.explanation import Diagnosis
from raylog_otel.diagnose.job import Job, JobRecords
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.query import job_records, runs
from raylog_otel.query.catalog import Catalog
from raylog_otel.query.store import Store, StoreError


@dataclass(frozen=True, slots=True)
class Question:
    job: str
    since: int = 0
    cluster: str = ""
    against: str = ""  # The run to compare with, in place of the last good one.
    against_cluster: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    records: JobRecords
    diagnosis: Diagnosis
    changes: Changes | None  # None if there is no run to compare with.

    @property
    def job(self) -> Job:
        return self.records.job


def answer(store: Store, question: Question, table: FailureTable) -> Answer:
    """Raises NoSuchJob and StoreError."""
    catalog = Catalog(store, question.since, question.cluster)
    job = catalog.find(question.job)
    records = job_records.read(store, catalog, [job], table, with_notes=True)[job]
    diagnosis, changes = diagnose(records, table), None
    try:
        if other := _other_run(store, job, question):
            this = runs.of(job, catalog)
            runs.read(store, other, this)
            changes = compare(other, this, diagnosis, is_last_good_run=not question.against)
    except StoreError as error:
        if question.against:
            raise
        diagnosis.notes.append(f"It was not compared with its last good run, since {error}")
    return Answer(records, diagnosis, changes)


def _other_run(store: Store, job: Job, question: Question) -> Run | None:
    if question.against:
        return runs.named(store, job, question.against, question.against_cluster, question.since)
    return runs.last_good(store, job, question.since)
