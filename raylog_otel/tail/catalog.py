"""Which paths belong to which log, and which logs no longer look as they did."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from stat import S_ISREG

from raylog_otel.records import Part
from raylog_otel.tail import disk
from raylog_otel.tail.checkpoints import how_far
from raylog_otel.tail.discovery import Changes, Discovery, Root
from raylog_otel.tail.files import File, Log
from raylog_otel.tail.matching import Match, Place, is_at, match
from raylog_otel.tail.packed import PackedLogs, key_of
from raylog_otel.tail.reading import Descriptors
from raylog_otel.tail.tracker import Tracker

# A file that moves while it is looked at is a lesser fault than one that the disk refuses.
_MOVED, _REFUSED, _STUCK = 1, 20, 60

_SCANS_A_ROUND = 4
_SCAN_PAUSE_S = 20e-6  # For each entry listed, which keeps full scans to about 10% of a core.
_RETRY_S, _RETRIES_PER_S = 1.0, 100


@dataclass(slots=True)
class _ReadError:
    """A log's failures since it was last read."""

    weight: int = 0
    in_reading: bool = False
    path: str = ""
    cause: str = ""


class ReadErrors:
    """Adds up each log's failures, until the log counts as stuck and nothing waits for it."""

    def __init__(self) -> None:
        self._errors: dict[Log, _ReadError] = {}

    def note(self, log: Log, error: OSError, *, in_reading: bool) -> None:
        known = self._errors.setdefault(log, _ReadError())
        known.weight += _MOVED if isinstance(error, FileNotFoundError) else _REFUSED
        known.in_reading |= in_reading
        known.path = error.filename or log.name
        known.cause = error.strerror or "it keeps changing"

    def clear(self, log: Log, *, has_read: bool) -> None:
        if log in self._errors and (has_read or not self._errors[log].in_reading):
            del self._errors[log]

    def is_stuck(self, log: Log) -> bool:
        return log in self._errors and self._errors[log].weight >= _STUCK

    def stuck(self) -> list[Log]:
        return [log for log in self._errors if self.is_stuck(log)]

    def by_path(self) -> dict[str, str]:
        stuck = [self._errors[log] for log in self.stuck()]
        return {known.path: f"cannot be read: {known.cause}" for known in stuck}


class NumberedFiles:
    """Tells the rotations of `X` from files `X.N` that are logs of their own, as one for each rank.

    `X.N` is a rotation if `X` exists or is known to have. But a file stays with the log that it
    was first given to, also when its number is raised, so that none is ever read twice.
    """

    def __init__(
        self,
        saved: dict[str, Log],
        inherited: dict[str, Log],
        descriptors: Descriptors,
        tracker: Tracker,
    ) -> None:
        self._saved, self._inherited = saved, inherited
        self._descriptors, self._tracker = descriptors, tracker
        self._own_logs: dict[str, dict[str, int]] = defaultdict(dict)  # By X: names, and their N.
        for name in inherited:
            self.note_saved(name)

    def note_saved(self, name: str) -> None:
        stem, _, number = name.rpartition(".")
        if number.isdecimal() and os.path.isabs(name):
            self._own_logs[stem][name] = int(number)

    def assign(self, stem: str, places: dict[str, Place]) -> Iterator[tuple[str, Place]]:
        """The log and the age of each of the files `stem.N`, which come by their given paths."""
        is_rotated = self._has_existed(stem, places.values())
        if not is_rotated:
            self._split(stem, {place.age: given for given, place in places.items()})
        own_logs = self._own_logs[stem]
        known = {
            file.inode: file for name in own_logs for log in self._named(name) for file in log.files
        }
        for given, place in places.items():
            file = known.get(_inode(place.path))
            if file and self._is_now_at(file, at := _aged(place, own_logs[file.log.name])):
                yield file.log.name, at
            elif is_rotated:
                yield stem, place
            else:
                own_logs[given] = place.age
                yield given, _aged(place, place.age)

    def _named(self, name: str) -> list[Log]:
        return [logs[name] for logs in (self._inherited, self._saved) if name in logs]

    def _has_existed(self, stem: str, places: Iterable[Place]) -> bool:
        logs = self._named(stem)
        if _inode(stem) or any(not log.assumed for log in logs):
            return True
        files = {file.inode: file for log in logs for file in log.files}
        found = ((files.get(_inode(place.path)), place) for place in places if files)
        return any(file and at.age > file.age and self._is_now_at(file, at) for file, at in found)

    def _is_now_at(self, file: File, place: Place) -> bool:
        """An empty file has no fingerprint, so only where it was is its inode believed."""
        may_be = place.age == file.age or (place.age > file.age and file.size > 0)
        return may_be and is_at(file, place, self._descriptors)

    def _split(self, stem: str, names: dict[int, str]) -> None:
        """Gives each file of an assumed log to a log of its own, with its offset."""
        for logs in (self._saved, self._inherited):
            if not (whole := logs.get(stem)):
                continue
            by_age = defaultdict(list)
            for file in sorted(whole.files, key=lambda file: file.inode != 0):  # Deleted first.
                by_age[file.age].append(file)
            whole.files = []
            self._tracker.unsaved.add(whole)
            for age, files in by_age.items():
                name = names.get(age, f"{stem}.{age}")
                log = logs.get(name) or Log(name, assumed=True)
                is_followed = any(file.path for each in self._named(name) for file in each.files)
                if is_followed or not log.assumed:
                    continue  # It was split before, and has come further since.
                for file in files:
                    file.log, file.age, file.ended = log, 0, file is not files[-1]
                log.files, log.assumed = log.files + files, False
                logs[name], self._own_logs[stem][name] = log, age
                self._tracker.unsaved.add(log)


def _aged(place: Place, first_number: int) -> Place:
    return place._replace(age=place.age - first_number)


def _inode(path: str) -> int:
    """Of a regular file, or else 0."""
    try:
        status = disk.lstat(path)
    except disk.NotAnswering:
        raise
    except OSError:
        return 0
    return status.st_ino if S_ISREG(status.st_mode) else 0


def _has_changed(file: File) -> bool:
    return not (file.gone or file.is_unchanged())


class Catalog:
    """Sorts paths into logs, and has the tracker update a log once its changes are understood."""

    def __init__(
        self,
        packed: PackedLogs,
        inherited: dict[str, Log],
        identify: Callable[[str], Part | None],
        discovery: Discovery,
        descriptors: Descriptors,
        tracker: Tracker,
    ) -> None:
        self.logs: dict[str, Log] = {}  # All but those that are packed.
        self.unfinished = tracker.unfinished
        self.unsettled: set[Log] = set()  # Changed on disk in a way that is not yet understood.
        self.errors = ReadErrors()
        self._packed, self._inherited, self._identify = packed, inherited, identify
        self._discovery, self._descriptors, self._tracker = discovery, descriptors, tracker
        self._numbered = NumberedFiles(self.logs, inherited, descriptors, tracker)
        self._log_at: dict[str, Log] = {}
        # Paths that are no known file's: new ones, spare copies and those that cannot be read.
        self._unclaimed: dict[Log, tuple[Place, ...]] = {}
        self._unreadable: dict[Log, dict[str, str]] = {}
        self._next_scan = self._next_retry = -math.inf
        self._postponed: dict[str, Changes] = {}  # Numbered files, by the folder that hung.
        self._searched: set[Root] = set()  # For saved logs that are gone.

    def add_saved(self, log: Log) -> None:
        self.logs[log.name] = log
        self._numbered.note_saved(log.name)

    def is_inherited(self, name: str) -> bool:
        return name in self._inherited

    def knows(self, name: str) -> bool:
        return name in self.logs or name in self._inherited or key_of(name) in self._packed

    def pack(self, log: Log) -> None:
        """For a log that is packable, settled and finished."""
        [file] = log.files
        del self.logs[log.name]
        self._log_at.pop(file.path, None)
        self._discovery.release(file.path)
        self._tracker.release(file)
        self._packed.add(log)

    def unpack(self, keys: Iterable[int]) -> None:
        """Each becomes a saved log whose path has just been found, or is missing."""
        for log in filter(None, map(self._packed.pop, keys)):
            [file] = log.files
            path, file.path = file.path, ""
            self.logs[log.name] = log
            self.unsettled.add(log)
            if root := self._discovery.take_back(path):
                self._identify(root.as_given(path))  # Its owner may know too little of it by now.
                self._add(log.name, Place(path, 0, root.inode))

    def unreadable(self) -> dict[str, str]:
        new = {path: why for paths in self._unreadable.values() for path, why in paths.items()}
        return new | self.errors.by_path()

    def note(self, changes: Changes, now: float) -> set[Log]:
        """Returns the logs that gained or lost a path."""
        touched, finished = set(), []
        numbered: dict[str, dict[str, Place]] = defaultdict(dict)
        while self._postponed:
            changes = self._postponed.popitem()[1] | changes
        for path, root in changes.items():
            if log := self._log_at.pop(path, None):
                places = self._unclaimed.get(log, ())
                self._unclaimed[log] = tuple(place for place in places if place.path != path)
                touched.add(log)
            if root and (part := self._identify(given := root.as_given(path))):
                place = Place(path, part.age, root.inode)
                if part.log != given and os.path.isabs(part.log):
                    numbered[part.log][given] = place
                elif file := self._finished_at(part.log, place):
                    finished.append(file)
                else:
                    touched.add(self._add(part.log, place))
        self._tracker.resume(finished, now)
        for stem in sorted(numbered):  # `X.0` must be known as a log before `X.0.1` is judged.
            folder = os.path.dirname(stem)
            try:
                if folder in self._postponed:
                    raise disk.NotAnswering(folder)
                assigned = list(self._numbered.assign(stem, numbered[stem]))
            except disk.NotAnswering:
                paths = (place.path for place in numbered[stem].values())
                self._postponed.setdefault(folder, {}).update({at: changes[at] for at in paths})
            else:
                touched.update(self._add(*each) for each in assigned)
        self.unsettled |= touched
        return touched

    def note_missing(self) -> None:
        """Finds the saved logs that are gone, once for each folder, when it has been listed.

        Those merely not watched now keep their rows.
        """
        roots = set(self._discovery.roots.values()) - self._searched
        roots -= set(self._discovery.unanswered.values())
        roots -= {root for changes in self._postponed.values() for root in changes.values()}
        if not roots:
            return
        self._searched |= roots
        homes = {root.inode for root in roots}
        # The top folders of two mounts may have one inode, so a path must lie in the folder too.
        prefixes = tuple(os.path.join(root.given, "") for root in roots)
        ignored = {inode for path, inode in self._discovery.files() if path not in self._log_at}
        self.unsettled.update(
            log
            for log in self.logs.values()
            if log.files and not log.files[-1].path
            if log.files[-1].home in homes and log.files[-1].inode not in ignored
            if not os.path.isabs(log.name) or log.name.startswith(prefixes)
        )

    def poll(self, files: Iterable[File]) -> None:
        for file in disk.filter_paths(_has_changed, files, attrgetter("path")):
            if not self.errors.is_stuck(file.log):
                self.unsettled.add(file.log)

    def hurry(self) -> None:
        self._next_scan = self._next_retry = -math.inf

    def settle(self, now: float) -> list[Log]:
        """Growth and plain moves are believed at once. Anything else may be half of a rotation,
        and is believed when it looks the same before and after the folders are listed again.
        """
        if now >= self._next_retry:
            waiting = {*self._unclaimed, *self.errors.stuck()} - self.unsettled
            self._next_retry = now + max(_RETRY_S, len(waiting) / _RETRIES_PER_S)
            self.unsettled |= waiting
        if not self.unsettled:
            return []
        findings: dict[Log, set[object]] = {}
        settled = self._match_all(findings, now)
        if self.unsettled and now >= self._next_scan:
            self._next_scan = now + self._discovery.entries * _SCAN_PAUSE_S
            for _ in range(_SCANS_A_ROUND):
                for log in self.note(self._discovery.full_scan(now), now):
                    findings.pop(log, None)
                settled += self._match_all(findings, now)
                if not self.unsettled:
                    break
        return settled

    def fail(self, log: Log, error: OSError, *, in_reading: bool) -> None:
        self.errors.note(log, error, in_reading=in_reading)
        if self.errors.is_stuck(log):
            self.unsettled.discard(log)
        else:
            self.unsettled.add(log)
        if not isinstance(error, FileNotFoundError | disk.NotAnswering):
            for file in log.files:
                if not file.gone:
                    self._descriptors.close(file)  # On NFS a stale handle stays stale.

    def is_settled(self, log: Log) -> bool:
        """Whether each of its paths is a known file's, and each of its files has a path."""
        is_found = all(file.path or file.inode == 0 for file in log.files)
        return is_found and log not in self.unsettled and log not in self._unclaimed

    def forget_if_empty(self, log: Log) -> None:
        if not log.files and log not in self._unclaimed:
            del self.logs[log.name]

    def _finished_at(self, name: str, place: Place) -> File | None:
        """Gives a saved file its path, if it is finished and just as it was saved.

        Most files are so at a restart, and matching them would cost three times as much.
        """
        log = self.logs.get(name)
        if not log or len(log.files) != 1 or log.assumed or name in self._inherited:
            return None
        [file] = log.files
        is_in_place = (file.age, file.home) == (place.age, place.home)
        if file.path or file.gone or file.done < file.size or not is_in_place:
            return None
        with suppress(OSError):
            if file.looks_like(disk.lstat(place.path)):
                file.path, file.home, self._log_at[place.path] = place.path, place.home, log
                return file
        return None

    def _add(self, name: str, place: Place) -> Log:
        self.unpack([key_of(name)])
        log = self._log_at[place.path] = self._log_named(name)
        self._unclaimed[log] = (*self._unclaimed.get(log, ()), place)
        return log

    def _log_named(self, name: str) -> Log:
        log = self.logs.get(name) or Log(name)
        if name in self._inherited:
            log = max(log, self._inherited.pop(name), key=how_far)
        self.logs[log.name], log.assumed = log, False
        return log

    def _match_all(self, findings: dict[Log, set[object]], now: float) -> list[Log]:
        settled = []
        # Polling takes the file that it heard of last for the one that was written last.
        logs, self.unsettled = sorted(self.unsettled, key=self._last_written), set()
        for log in logs:
            try:
                found = match(log, self._places(log), self._descriptors)
                if self._is_unlisted(log) and found.findings:
                    raise disk.NotAnswering(os.path.dirname(log.name))
            except OSError as error:
                self.fail(log, error, in_reading=False)
                continue
            if log.files and found.findings and found.findings != findings.get(log):
                findings[log] = found.findings
                self.unsettled.add(log)
            else:
                self._accept(log, found, now)
                settled.append(log)
        # A dictionary that was once large stays slow to go through, until it is made anew.
        self._unclaimed = dict(self._unclaimed.items())
        return settled

    def _is_unlisted(self, log: Log) -> bool:
        """Whether a hang may have hidden a part of the log."""
        if not (self._postponed or self._discovery.unanswered):
            return False
        folder = os.path.dirname(log.name)
        return folder in self._discovery.unanswered or folder in self._postponed

    def _places(self, log: Log) -> list[Place]:
        known = [
            Place(file.path, file.age, file.home)
            for file in log.files
            if file.path and self._log_at.get(file.path, log) is log
        ]
        return list(
            {place.path: place for place in (*known, *self._unclaimed.get(log, ()))}.values()
        )

    def _last_written(self, log: Log) -> int:
        if log.files:
            return log.files[-1].mtime
        with suppress(OSError):
            return max(
                (disk.lstat(place.path).st_mtime_ns for place in self._places(log)), default=0
            )
        return 0

    def _accept(self, log: Log, found: Match, now: float) -> None:
        places = self._places(log)
        self._tracker.apply(log, found, now)
        self.errors.clear(log, has_read=not log.unread)
        self._unclaimed.pop(log, None)
        self._unreadable.pop(log, None)
        claimed = {file.path for file in log.files}
        if rest := [at for at in places if at.path not in claimed and at.path in self._log_at]:
            self._unclaimed[log] = tuple(rest)
        elif not log.files:
            self._tracker.unsaved.add(log)
        if found.unreadable:
            self._unreadable[log] = found.unreadable
