"""Finds the run to compare a job with, and reads what the comparison needs of the two."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from raylog_otel.diagnose import packages, runtime_envs, warning_lines
from raylog_otel.diagnose.changes import Run
from raylog_otel.diagnose.job import Job
from raylog_otel.diagnose.same_job import job_key
from raylog_otel.diagnose.warning_lines import WarningLine
from raylog_otel.knowledge import files, messages, versions
from raylog_otel.query.catalog import Catalog, NoSuchJob, queries_of, tagged, within
from raylog_otel.query.store import Match, Query, Store
from raylog_otel.records import DAY, SECOND, WARN, Entry
from raylog_otel.schema import Attr, Event, JobState, Source, Tag

MOST_WARNINGS = 2000  # Of each run, with its errors.

_MOST_OUTPUTS, _MOST_CONDA_LINES, _MOST_SETUPS = 1000, 4000, 200
_MOST_LOOKED_UP, _LINES_OF_EACH = 20, 20
_OF_A_SESSION = (files.GCS_LOG, versions.RAY_WORDS), (versions.MONITOR_LOG, versions.MONITOR_WORDS)
_SETUP_FILES = Match(Attr.FILE, ("runtime_env_setup-",), prefix=True)
_OUTPUT_FILES = Match(
    Attr.FILE, ("job-driver-", "worker-", "ray-train-app-", "replica_"), prefix=True
)


class NoSuchRun(NoSuchJob):
    """The name of the run to compare with fits no other job, or several."""

    flag = "--against-cluster"


def of(job: Job, catalog: Catalog) -> Run:
    """With nothing read yet."""
    unknown = Entry(0, "", 0, {})
    return Run(job, {each: catalog.nodes.get(each, unknown) for each in job.node_ids})


def last_good(store: Store, job: Job, since: int) -> Run | None:
    """The same job's last success before this run ended, on any cluster."""
    if (key := job_key(job)) is None:
        return None
    # Two, since the job's own end may be one.
    successes = Query(since=since, until=_just_after(job), last=2, needs_diagnoses=False)
    successes = successes.where(Attr.EVENT, Event.JOB_FINISHED)
    successes = successes.where(Attr.STATUS, JobState.SUCCEEDED)
    queries = [successes.where(*key)]
    if job.given_name and job.entrypoint:  # It may have got its name only since.
        queries.append(successes.where(Attr.ENTRYPOINT, job.entrypoint).where(Tag.JOB_NAME, ""))
    ends = [each for each in store.read(queries) if not _is_end_of(job, each)]
    if not ends:
        return None
    end = max(ends, key=lambda each: (each.get(key.field) == key.value, each.time))
    catalog = Catalog(store, 0, end.get(Tag.SESSION) or end.get(Tag.CLUSTER), end.time + SECOND)
    found = _all_called(catalog, end.get(Tag.SUBMISSION_ID))
    return next((of(each, catalog) for each in found if _is_end_of(each, end)), None)


def named(store: Store, job: Job, name: str, cluster: str, since: int) -> Run:
    """Any run but `job` itself. Raises NoSuchRun."""
    catalog = Catalog(store, since, cluster)
    try:
        found = [catalog.find(name)]
    except NoSuchJob as error:
        if not error.ambiguous:
            raise NoSuchRun(f"--against: {error}", error.choices, ambiguous=False) from None
        found = error.choices
    others = [each for each in found if not _is_same_id(each, job)]
    if not others:
        raise NoSuchRun(f"--against: found no other job {name!r}", [], ambiguous=False)
    if len(others) > 1:
        message = f"{len(others)} other jobs are called {name!r}: pick one with {NoSuchRun.flag}"
        raise NoSuchRun(message, others, ambiguous=True)
    return of(others[0], catalog)


def read(store: Store, before: Run, after: Run) -> None:
    """Fills both in, in two rounds. The first says which installs and warnings to look for."""
    both = old, new = _RunReader(before, after.job), _RunReader(after, before.job)
    for reader, entries in zip(both, _read_each(store, old.first(), new.first()), strict=True):
        reader.learn(entries)
    unseen = [each for key, each in after.warnings.items() if key not in before.warnings]
    *installs, earlier = _read_each(store, old.installs(), new.installs(), old.look_up(unseen))
    for reader, entries in zip(both, installs, strict=True):
        reader.run.packages = packages.read(reader.run.job, reader.env_hashes, entries)
    before.warnings |= warning_lines.distinct(before.job, earlier)


class _RunReader:
    """The queries for one of the two runs."""

    def __init__(self, run: Run, other: Job) -> None:
        job = run.job
        self.run, self.env_hashes = run, job.env_hashes
        self._has_own_session = bool(job.scope.session) and job.scope != other.scope
        # Stamps read in the wrong zone are hours off. But only time tells an id's uses apart.
        slack = 0 if _is_same_id(job, other) else DAY
        since, until = max((job.started or 0) - slack, 0), _just_after(job)
        self._own = tagged(job, Query(since=since, until=until and until + slack))
        self._warnings = replace(self._own, min_severity=WARN).where_any(_OUTPUT_FILES)
        self._earlier = within(job.scope, Query(until=until))  # Of any job.

    def first(self) -> Iterator[Query]:
        yield replace(self._warnings, last=MOST_WARNINGS)
        setups = replace(self._own, last=_MOST_SETUPS).where(Attr.SOURCE, Source.RUNTIME_ENV)
        yield setups.where(Attr.EVENT, Event.ENV_READY)
        yield replace(setups, text=versions.IN_USE_WORDS)  # Ray logs no set-up for one in use.
        if self.run.job.failed_setups:
            failed = Query(text=versions.FAILED_WORDS, until=self._own.until, last=_MOST_SETUPS)
            yield from queries_of(self.run.job, failed.where(Attr.SOURCE, Source.RUNTIME_ENV))
        for file, text in _OF_A_SESSION if self._has_own_session else ():
            yield replace(self._earlier, text=text, last=1).where(Attr.FILE, file)

    def learn(self, entries: list[Entry]) -> None:
        printed = [each for each in entries if _OUTPUT_FILES.fits(each.fields)]
        self.run.warnings = warning_lines.distinct(self.run.job, printed)
        self.run.has_more_warnings = len(printed) >= MOST_WARNINGS
        setups = [each for each in entries if each.get(Attr.SOURCE) == Source.RUNTIME_ENV]
        self.run.runtime_env = runtime_envs.read(self.run.job, setups)
        self.env_hashes |= {each.get(Attr.ENV_HASH) for each in setups} - {""}
        for entry in (each for each in entries if each.get(Attr.SOURCE) == Source.SYSTEM):
            if ray := messages.LOGGED_VERSION.search(entry.body.encode()):
                self.run.ray_version = ray[1].decode()
            elif python := versions.PYTHON_OF_RAY.search(entry.body):
                self.run.python_version = python["version"]

    def installs(self) -> Iterator[Query]:
        """By hash and not by job, since an earlier job may have installed what this one used."""
        printed = self._own.where(Attr.FILE, files.driver_log(self.run.job.submission_id))
        for text in (versions.PIP_RESULT_WORDS, versions.PIP_FOUND_WORDS):
            yield replace(printed, text=text, last=_MOST_OUTPUTS)
        if not self.env_hashes:
            return
        setups = self._earlier.where(Attr.SOURCE, Source.RUNTIME_ENV).where_any(_SETUP_FILES)
        yield replace(setups, last=_MOST_CONDA_LINES).where(Attr.CODE_FILE, versions.CONDA_MODULE)
        setups = setups.where(Attr.ENV_HASH, *sorted(self.env_hashes))
        # A long output comes in parts, of which only the first has its opening words.
        for text in (versions.VIRTUALENV_WORDS, versions.OUTPUT_WORDS, versions.PIP_RESULT_WORDS):
            yield replace(setups, text=text, last=_MOST_OUTPUTS)

    def look_up(self, warnings: list[WarningLine]) -> Iterator[Query]:
        """Another run's may be among those of this run that were not read."""
        for warning in warnings[:_MOST_LOOKED_UP] if self.run.has_more_warnings else ():
            text = max(warning.constant_parts, key=len)
            yield replace(self._warnings, text=text, last=_LINES_OF_EACH)


def _just_after(job: Job) -> int:
    """Its end is known only to the second. 0 if it has none."""
    return job.ended + SECOND if job.ended else 0


def _is_same_id(one: Job, other: Job) -> bool:
    return (one.scope, one.name) == (other.scope, other.name)


def _is_end_of(job: Job, end: Entry) -> bool:
    is_there = end.get(Tag.SESSION) in (job.scope.session, "")
    return is_there and job.owns(end) and job.ended == end.time


def _all_called(catalog: Catalog, name: str) -> list[Job]:
    try:
        return [catalog.find(name)]
    except NoSuchJob as error:
        return error.choices


def _read_each(store: Store, *queries: Iterable[Query]) -> list[list[Entry]]:
    """One read for all groups. A record can be of two, as the install that two runs shared is."""
    groups = [[replace(each, needs_diagnoses=False) for each in group] for group in queries]
    entries = list(store.read([each for group in groups for each in group]))
    return [[each for each in entries if _fits(each, group)] for group in groups]


def _fits(entry: Entry, queries: Iterable[Query]) -> bool:
    return any(
        each.fits_fields(entry.severity, entry.fields) and each.fits_line(entry.time, entry.body)
        for each in queries
    )
