"""What every command prints alike of a diagnosis: its verdict, and the records behind it."""

from collections.abc import Iterable, Iterator

from raylog_otel.cli import terminal
from raylog_otel.cli.terminal import CYAN, DIM, Terminal
from raylog_otel.diagnose.explanation import Diagnosis, Evidence
from raylog_otel.diagnose.job import host_of
from raylog_otel.records import rfc3339
from raylog_otel.schema import Attr, Tag

_LONGEST_LINE = 300


def verdict_as_json(found: Diagnosis) -> dict[str, object]:
    return {
        "cause": found.cause,
        "kind": found.failure.kind,
        "summary": found.summary,
        "fingerprint": found.fingerprint or None,
    }


def lines(evidence: Iterable[Evidence], screen: Terminal) -> Iterator[str]:
    for entry, said in evidence:
        when, where = screen.paint(terminal.clock(entry.time), DIM), screen.paint(entry.place, CYAN)
        yield f"  {when}  {where}  {screen.paint(entry.get(Attr.FILE), DIM)}".rstrip()
        yield from (f"    {screen.paint(terminal.shortened(e, _LONGEST_LINE))}" for e in said)


def as_json(evidence: Iterable[Evidence]) -> list[dict[str, object]]:
    return [
        {
            "time": rfc3339(entry.time),
            "node_id": entry.get(Tag.NODE_ID) or None,
            "host": host_of(entry) or None,
            "file": entry.get(Attr.FILE) or None,
            "text": "\n".join(said),
        }
        for entry, said in evidence
    ]
