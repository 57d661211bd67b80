"""Each job's name, owner, entrypoint and metadata, and the tagging of its records with them.

No log holds a job's metadata, so what the GCS says is also kept in the state folder. A restarted
emitter and the read commands find it there.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from raylog_otel.attribute.attribution import OWNER_WAIT_S
from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import RAY_ITSELF, OwnerIndex
from raylog_otel.attribute.owners import Owner
from raylog_otel.config import Settings
from raylog_otel.knowledge import files, messages
from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.node import state
from raylog_otel.node.identity import Node
from raylog_otel.node.state import SavedInfo, SavedJob, StateFolder
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import SECOND, Batch, Chunk, Record
from raylog_otel.schema import Attr, Tag
from raylog_otel.tail import disk
from raylog_otel.transform.job_info import CUT, JobInfo, describe, size
from raylog_otel.transform.masking import MASK, Masker

MAX_BYTES = 2 * 1024 * 1024
_ENTRY_BYTES = 300  # Beside its texts.
_MOST_USES = 4  # Of one submission id, which is free again once its job is deleted.
_DRIVER_LOG_HEAD_BYTES = 16 * 1024
_LOGGED_WITHIN = 5 * SECOND  # From a submission's event to the first line of its driver's log.
_NOTHING = JobInfo()


class InfoQuestion(NamedTuple):
    """What the GCS knows of a submission, or of a driver. `submitted` tells an id's uses apart."""

    submission_id: str
    job_id: str
    submitted: int = 0


class _Entry(NamedTuple):
    """One submission id's or job id's. It has no `uses` if the GCS had nothing to say."""

    uses: tuple[tuple[int, JobInfo], ...] = ()  # Each from its time on, oldest first.
    checked: int = 0  # An id that is submitted after this time is another job's.
    submission_id: str | None = None  # Of a driver, where it is certain. See `Jobs.state`.

    @property
    def size(self) -> int:
        return _ENTRY_BYTES + sum(size(i.tags) + size(i.attributes) for _, i in self.uses)


class JobTable:
    """Keeps the jobs that were last used. Only an emitter that follows a `live` node saves it."""

    def __init__(
        self,
        session_dir: Path,
        settings: Settings,
        node: Node,
        index: OwnerIndex,
        masker: Masker,
        *,
        live: bool,
    ) -> None:
        self._session_dir, self._settings = session_dir, settings
        self._index, self._masker, self._live = index, masker, live
        self._entries: OrderedDict[tuple[str, str], _Entry] = OrderedDict()  # By tag and id.
        self._bytes, self._has_changed = 0, False
        self._first_asked: Recent[InfoQuestion, float] = Recent(1000)
        self._looked_for: Recent[tuple[str, int], None] = Recent(1000)
        self._logged: Recent[tuple[str, int], JobInfo] = Recent(200)
        folder = StateFolder(session_dir, settings.state_dir)
        self._own_folder = folder.node(node.node_id) if live and not settings.once else None
        # A copy that is shipped with a state of its own still has that of its node's emitter.
        found = (e for each in {folder, StateFolder(session_dir)} for e in state.saved_jobs(each))
        for saved in sorted(found, key=lambda each: each.checked):
            self._load(saved)

    def must_wait(
        self, owner: Owner, chunk: Chunk, ask: Callable[[InfoQuestion], bool], now: float
    ) -> bool:
        """Whether an owner's records should wait for the GCS. `ask` says if it will answer."""
        question = self._question(owner) if self._live else None
        if question is None or not ask(question):
            return False
        return not chunk.final and now - self._first_asked.setdefault(question, now) < OWNER_WAIT_S

    def tag(self, log: LogInfo, batches: list[Batch], *, has_events: bool) -> list[Batch]:
        """Goes by the ids that the batches have. It looks at each record only among events."""
        tagged = []
        for whole in batches:
            for info, records in self._by_info(log, whole):
                resource = {**whole.resource, **info.tags} if info.tags else whole.resource
                batch = Batch(resource, whole.attributes, records)
                events = [each for each in records if each.fields.event] if has_events else []
                for record in events or _start_of_plain_driver(log, batch):
                    self._add_attributes(log, batch, record, info)
                tagged.append(batch)
        return tagged

    def ids_with(self, field: str, value: str) -> Iterator[str]:
        """Of the submitted jobs whose events may have this name, owner or entrypoint."""
        for (_, name), entry in self._entries.items():
            if any(value == {**e.tags, **e.attributes}.get(field) for _, e in entry.uses):
                yield name
        as_logged = max(value.removesuffix(CUT).split(MASK), key=len).encode()
        for name in self._index.submissions if field == Attr.ENTRYPOINT else ():
            if as_logged in self._head_of_driver_log(name):
                yield name

    def learn_submission(
        self, name: str, submitted: int, entrypoint: str, metadata: Mapping[str, str], checked: int
    ) -> None:
        info = describe(entrypoint, metadata, self._settings, self._masker)
        since = submitted // SECOND * SECOND  # Events have whole seconds.
        self._add_uses((Tag.SUBMISSION_ID, name), [(since, info)], checked)

    def learn_driver(
        self, job_id: str, submission_id: str | None, entrypoint: str, metadata: Mapping[str, str]
    ) -> None:
        """The texts are given only for a driver that has no submission in the GCS."""
        info = describe(entrypoint, metadata, self._settings, self._masker)
        self._put((Tag.JOB_ID, job_id), _Entry(((0, info),) if info else (), 0, submission_id))
        self._link(job_id, submission_id)

    def close_question(self, question: InfoQuestion, checked: int) -> None:
        """What the GCS has not said in its answer, it will not say if it is asked again."""
        self._first_asked.pop(question, None)
        if question.submission_id:
            key = Tag.SUBMISSION_ID, question.submission_id
            is_gone = key in self._entries and question.submitted > self._entries[key].checked
            uses = [(question.submitted, _NOTHING)] if is_gone else []
            self._add_uses(key, uses, max(checked, question.submitted))
        if question.job_id and (Tag.JOB_ID, question.job_id) not in self._entries:
            self._put((Tag.JOB_ID, question.job_id), _Entry())

    def save(self) -> None:
        if self._own_folder and self._has_changed:
            state.save_jobs(self._own_folder, list(self._as_saved()))
        self._has_changed = False

    def _question(self, owner: Owner) -> InfoQuestion | None:
        name, job_id = owner.submission_id, owner.job_id
        if name:
            entry, submitted = self._submission(name), self._submitted(name)
            if entry is None or submitted > entry.checked:
                return InfoQuestion(name, "", submitted)
            if entry.uses:
                return None
        is_new = job_id and (Tag.JOB_ID, job_id) not in self._entries
        return InfoQuestion("", job_id) if is_new else None

    def _by_info(self, log: LogInfo, batch: Batch) -> Iterator[tuple[JobInfo, list[Record]]]:
        name, job_id = (str(batch.resource.get(tag, "")) for tag in (Tag.SUBMISSION_ID, Tag.JOB_ID))
        entry = self._submission(name) if name else None
        uses = entry.uses if entry else ()
        if entry and uses and (submitted := self._submitted(name)) > entry.checked:
            uses = (*uses, (submitted, _NOTHING))
        if not uses and (entry := self._get((Tag.JOB_ID, job_id))):
            uses = entry.uses
        # Other files' times may be estimates, and so may lie before their job's.
        is_exact = log.key == files.JOB_EVENTS
        earliest = uses[0][1] if uses and not is_exact else _NOTHING
        if len(uses) < 2 and not is_exact:
            yield earliest, batch.records
            return

        def info_of(record: Record) -> JobInfo:
            return next((info for since, info in uses[::-1] if since <= record.time), earliest)

        yield from ((info, list(some)) for info, some in groupby(batch.records, info_of))

    def _add_attributes(self, log: LogInfo, batch: Batch, record: Record, info: JobInfo) -> None:
        if not info and log.key == files.JOB_EVENTS:
            info = self._logged_info(str(batch.resource.get(Tag.SUBMISSION_ID, "")), record)
        if info.attributes:
            present = {**batch.resource, **batch.attributes, **record.fields.attributes}
            record.fields = record.fields.adding(info.fitting(present))

    def _logged_info(self, name: str, event: Record) -> JobInfo:
        """What is found for one of a job's events serves the others too."""
        if (submitted := self._submitted(name)) > event.time:
            return _NOTHING
        if not self._logged.get((name, submitted)):
            entrypoint = self._logged_entrypoint(name, submitted, event)
            self._logged[name, submitted] = describe(entrypoint, {}, self._settings, self._masker)
        return self._logged[name, submitted]

    def _logged_entrypoint(self, name: str, submitted: int, event: Record) -> str:
        """Newer releases of Ray begin a driver's output with it, below any earlier job's."""
        head = self._head_of_driver_log(name)
        stamp = messages.ANY_LINE.match(head)
        begun = Clock(self._index.zone, event.time).of_match(stamp) if stamp else 0
        if abs(begun - submitted) >= _LOGGED_WITHIN:
            return ""
        before = f"\n{messages.RUNNING_ENTRYPOINT} {name}: "
        return head.decode(errors="replace").partition(before)[2].partition("\n")[0]

    def _head_of_driver_log(self, name: str) -> bytes:
        with suppress(OSError, ValueError):
            descriptor = disk.open_file(f"{self._session_dir}/logs/{files.driver_log(name)}")
            try:
                return disk.pread(descriptor, _DRIVER_LOG_HEAD_BYTES, 0)
            finally:
                disk.close(descriptor)
        return b""

    def _submission(self, name: str) -> _Entry | None:
        """Looks for the file of `exec` once for each use of an id."""
        entry, submitted = self._get((Tag.SUBMISSION_ID, name)), self._submitted(name)
        is_known = entry and entry.uses and submitted <= entry.checked
        if is_known or (name, submitted) in self._looked_for:
            return entry
        if found := state.exec_job(self._session_dir, name):
            checked = max(time.time_ns(), submitted)
            self.learn_submission(name, submitted if entry and entry.uses else 0, *found, checked)
            return self._get((Tag.SUBMISSION_ID, name))
        self._looked_for[name, submitted] = None
        return entry

    def _submitted(self, name: str) -> int:
        known = self._index.submissions.get(name)
        return known.submitted if known else 0

    def _link(self, job_id: str, submission_id: str | None) -> None:
        """The driver's own process knows its submission best, and the files may know it too."""
        jobs = self._index.jobs
        if submission_id is None:
            jobs.saw_user_work(job_id)
        elif not (jobs.is_certain(job_id) and jobs.submission_of(job_id)):
            jobs.state(job_id, submission_id)

    def _get(self, key: tuple[str, str]) -> _Entry | None:
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return entry

    def _add_uses(
        self, key: tuple[str, str], uses: Sequence[tuple[int, JobInfo]], checked: int
    ) -> None:
        known = self._entries.get(key, _Entry())
        by_time = sorted({**dict(known.uses), **dict(uses)}.items())
        self._put(key, _Entry(tuple(by_time[-_MOST_USES:]), max(checked, known.checked)))

    def _put(self, key: tuple[str, str], entry: _Entry) -> None:
        before = self._entries.pop(key, None)
        self._entries[key] = entry
        self._bytes += entry.size - (before.size if before else 0)
        self._has_changed |= entry != before
        while self._bytes > MAX_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1].size

    def _load(self, saved: SavedJob) -> None:
        """Masks again, since this process may have been given more patterns."""
        mask = self._masker.attributes
        uses = [(e.since, JobInfo(mask(e.tags), mask(e.attributes))) for e in saved.uses]
        if not saved.job_id:
            self._add_uses((Tag.SUBMISSION_ID, saved.submission_id or ""), uses, saved.checked)
            return
        submission_id = RAY_ITSELF if saved.is_internal else saved.submission_id
        self._put((Tag.JOB_ID, saved.job_id), _Entry(tuple(uses), 0, submission_id))
        self._link(saved.job_id, submission_id)

    def _as_saved(self) -> Iterator[SavedJob]:
        for (tag, name), entry in self._entries.items():
            uses = [SavedInfo(since, info.tags, info.attributes) for since, info in entry.uses]
            if tag == Tag.SUBMISSION_ID:
                yield SavedJob("", name, False, entry.checked, uses)
            elif entry.submission_id == RAY_ITSELF:
                yield SavedJob(name, None, True, 0, uses)
            elif uses or entry.submission_id is not None:
                yield SavedJob(name, entry.submission_id, False, 0, uses)


def _start_of_plain_driver(log: LogInfo, batch: Batch) -> list[Record]:
    """A driver that was not submitted has no event for its start, so its first line stands in."""
    is_plain = log.kind is Kind.CORE and log.job_id and Tag.SUBMISSION_ID not in batch.resource
    first = batch.records[:1] if is_plain else []
    return [each for each in first if each.body.startswith(messages.CORE_STARTS.encode())]
