"""What one process printed, and which of its errors it did not outlive."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import attrgetter

from raylog_otel.diagnose import errors
from raylog_otel.diagnose.errors import Error
from raylog_otel.diagnose.table import FailureTable
from raylog_otel.diagnose.tracebacks import Traceback, frames_in, own_frame, read_tracebacks
from raylog_otel.knowledge import messages
from raylog_otel.knowledge.failures.row import Role
from raylog_otel.knowledge.libraries import TRAIN_PRINTS
from raylog_otel.records import INFO, Entry
from raylog_otel.schema import Attr, Origin, Tag

_LINES_TO_GO_ON = 3
# Advice on retrying is no retry.
_WENT_ON = re.compile(
    r"(?i)(?!wandb:|to |if |use |set ).{0,200}?\b(?:retrying|will retry|trying again"
    r"|recover(?:ed|ing)|continuing|carrying on|falling back|resuming|proceeding"
    r"|starting (?:fresh|over|from scratch)|using (?:the )?defaults?)\b"
)
_SKIPPED = re.compile(r"(?i)\b(?:skipping|skipped|ignoring)\b")
_UNCLAIMED = "Unhandled error (suppress"  # Ray's word of a task whose result nobody asked for.
_IGNORED = ("Exception ignored", "--- Logging error ---")
_OF_THE_COMPILER = ("SyntaxError", "IndentationError", "TabError")  # They have no traceback.
_WORDS_OF_A_SENTENCE = 6
# What libraries and launchers print as a program fails, which says nothing of why.
_BOILERPLATE = re.compile(
    r"Set the environment variable |Pass --help|Try '.{1,100}' for help|For (?:more|further) "
    r"|CUDA kernel errors might |For debugging consider |Compile with `TORCH_|Search for `cuda"
    r"|wandb: (?!ERROR)|note: run with `RUST_BACKTRACE|Error executing job with overrides"
    r"|failed \(exitcode: |Sending process \d+ closing signal|\[launch\.py:\d+:sigkill_handler"
)
_OF_A_CRASH = re.compile(
    r"\*\*\* SIG|PC: @|\s+@ |Fatal Python error: |Extension modules:|Stack \(most recent"
    r"|\*\*\* Check failure stack trace|(?:Current t|T)hread 0x|Exception raised from |frame #\d"
)
# What a shell adds: its trace of commands, and its word on a child that a signal has ended.
_OF_A_SHELL = re.compile(r"\++ \S|(?:Killed|Aborted|Segmentation fault)(?: \(core dumped\))?$")
_SIGNAL = re.compile(r"\*\*\* (SIG[A-Z]+) received|^Fatal Python error: (.{1,40})$", re.M)
_SIGNAL_NAMES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


@dataclass(frozen=True, slots=True)
class Printed:
    """An error, and what its writer printed next."""

    error: Error
    stream: list[Entry]
    end: int  # The index in `stream` of the first record after it.
    traceback: Traceback | None = None

    @property
    def lines_after(self) -> int:
        return len(self.stream) - self.end

    @property
    def following(self) -> list[Entry]:
        """The next few of the program's own lines."""
        lines = self.stream[self.end : self.end + 4 * _LINES_TO_GO_ON]
        return list(filter(_is_own_line, lines))[: 2 * _LINES_TO_GO_ON]

    @property
    def says_it_went_on(self) -> bool:
        """An exit handler may skip things too, so that counts only where something caught it."""
        said = [each.body for each in self.following[:_LINES_TO_GO_ON]]
        if not self.traceback:
            return any(map(_WENT_ON.match, [self.error.line, *said]))
        was_caught = not self.traceback.is_from_the_top
        if was_caught or self.following:  # Or else the line above may be of an earlier attempt.
            said.append(self.traceback.heading)
        return any(_WENT_ON.match(each) or (was_caught and _SKIPPED.search(each)) for each in said)

    @property
    def is_quoted(self) -> bool:
        """Whether the program only printed it as text, such as a model's answer.

        Python prints an exception's line below a traceback. One that stands alone is the program's
        own report only if the program has next to nothing to say after it.
        """
        if self.traceback:
            has_label = messages.MODEL_TEXT.search(self.traceback.heading.encode(), 0, 200)
            is_text = bool(has_label) and not _is_logged(self.error.entry)
        else:
            is_text = errors.names_exception(self.error) and not _is_logged(self.error.entry)
        if not is_text or self.error.line.startswith(_OF_THE_COMPILER):
            return False
        prints = [each.body for each in self.following if _is_print(each)]
        has_sentence = any(len(each.split()) >= _WORDS_OF_A_SENTENCE for each in prints)
        return has_sentence or len(prints) >= _LINES_TO_GO_ON

    @property
    def is_unclaimed(self) -> bool:
        return self.error.entry.body.startswith(_UNCLAIMED) or bool(
            self.traceback and self.traceback.heading.startswith(_UNCLAIMED)
        )

    @property
    def is_in_thread(self) -> bool:
        return bool(self.traceback and self.traceback.heading.startswith("Exception in thread"))


class Output:
    """The records of a driver or a worker, and of its ranks and subprocesses in the same files."""

    def __init__(self, entries: Iterable[Entry], table: FailureTable) -> None:
        self.entries, self._table = list(entries), table
        streams: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in self.entries:
            streams[_writer(entry)].append(entry)
        found = (each for stream in streams.values() for each in _errors(stream, table))
        order = {id(entry): index for index, entry in enumerate(self.entries)}
        printed = sorted(found, key=lambda each: order[id(each.error.entry)])
        self.unclaimed = [each for each in printed if each.is_unclaimed]
        self.errors = [each for each in printed if not (each.is_unclaimed or each.is_quoted)]
        self._in_tracebacks = {
            id(entry)
            for each in self.errors
            if each.traceback
            for entry in each.stream[each.traceback.start : each.end]
        }

    @property
    def tracebacks(self) -> list[Printed]:
        return [each for each in self.errors if each.traceback]

    def last_lines(self, count: int) -> list[Entry]:
        """The program's own, less tracebacks, harmless warnings and the report of a crash."""
        own = (
            each
            for each in reversed(self.entries)
            if id(each) not in self._in_tracebacks
            and _is_own_line(each)
            and not self._table.is_harmless(each.body)
        )
        return list(islice(own, count))[::-1]

    def before(self, raised: Error) -> "Output":
        """What was printed above that error."""
        return Output(takewhile(lambda each: each is not raised.entry, self.entries), self._table)

    def crash(self) -> Error | None:
        """The signal that ended it, as `words`, with its Python frame. SIGTERM is no crash."""
        reports = [each for each in self.entries if _OF_A_CRASH.match(each.body)]
        found = (each for entry in reports for each in _SIGNAL.findall(entry.body))
        names = {signal or _SIGNAL_NAMES.get(words, "") for signal, words in found}
        if not (name := next((each for each in _SIGNAL_NAMES.values() if each in names), "")):
            return None
        stacks = [each for each in reports if each.body.startswith("Fatal Python error")]
        entry = (stacks or reports)[-1]
        frame = own_frame(frames_in(entry.body))
        return errors.of_signal(entry, name, frame)


def first_line(entry: Entry) -> str:
    return entry.body.lstrip().partition("\n")[0].strip("│ ")


def in_file_order(entries: Iterable[Entry]) -> list[Entry]:
    """For a driver's log, which is never rotated. The head may have a short one of that name."""
    by_time = sorted(entries, key=attrgetter("time"))
    last_seen = {each.get(Tag.NODE_ID): each.time for each in by_time}
    return sorted(by_time, key=lambda each: (last_seen[each.get(Tag.NODE_ID)], each.offset or 0))


def _writer(entry: Entry) -> tuple[str, ...]:
    # The pid in a line of Ray's C++ is the file's own.
    pid = "" if entry.get(Attr.CODE_FILE).endswith(".cc") else entry.get(Attr.PID)
    in_driver_log = not entry.get(Attr.WORKER_ID)
    rank = entry.get(Attr.RANK) or entry.get(Attr.LOCAL_RANK)
    return entry.get(Attr.FILE), rank, pid if in_driver_log else entry.get(Attr.PID)


def _errors(stream: list[Entry], table: FailureTable) -> Iterator[Printed]:
    start = 0
    for traceback in [*read_tracebacks(stream), None]:
        for index in range(start, traceback.start if traceback else len(stream)):
            error = errors.of_line(stream[index], table) if _is_own_line(stream[index]) else None
            if error and error.failure.role is not Role.HARMLESS:
                yield Printed(error, stream, index + 1)
        if traceback:
            start = traceback.end
            openings = traceback.heading, traceback.entry.body
            if not any(each.startswith(_IGNORED) for each in openings):
                yield Printed(errors.of_traceback(traceback, table), stream, start, traceback)


def _is_logged(entry: Entry) -> bool:
    """A print has no level, unless the emitter has made an event of it."""
    has_header = entry.get(Attr.LOGGER) or entry.get(Attr.CODE_FILE)
    is_traceback = entry.body.startswith("Traceback")
    if _is_print(entry) or (entry.event and _is_trains(entry)):
        return False
    return bool(has_header or (entry.severity and not (entry.event or is_traceback)))


def _is_print(entry: Entry) -> bool:
    return not entry.severity or (_is_trains(entry) and entry.severity == INFO)


def _is_trains(entry: Entry) -> bool:
    """Train logs its workers' prints, at INFO."""
    return f"train/{entry.get(Attr.FILE)}".startswith(TRAIN_PRINTS)


def _is_own_line(entry: Entry) -> bool:
    body = entry.body
    if entry.severity == INFO and entry.get(Attr.ORIGIN) == Origin.RAY:
        return False
    is_foreign = messages.NOT_THE_DRIVERS.match(body) or body.startswith(_IGNORED)
    return any(map(str.isalnum, body)) and not (
        is_foreign or _OF_A_CRASH.match(body) or _OF_A_SHELL.match(body) or _BOILERPLATE.match(body)
    )
