"""Parses the prints that Ray Train has wrapped in JSON lines, as it would be done on stdout."""

from dataclasses import replace

from raylog_otel.parse import blocks
from raylog_otel.parse.json_lines import REDRAW
from raylog_otel.parse.readers import Dialect
from raylog_otel.parse.timestamps import Clock
from raylog_otel.records import ERROR, INFO, Record


def parse_prints(records: list[Record], dialect: Dialect, clock: Clock, max_fields: int) -> None:
    """Each keeps Train's time, which is exact."""
    for record in records:
        fields, body = record.fields, record.body
        if fields.severity != INFO or not body:
            continue
        if dialect.openers[body[0]] and blocks.HEADER.match(body):
            record.fields = replace(fields, severity=ERROR, shared=False)
        elif dialect.readers[body[0]] and b"\n" not in body and (own := dialect.read(body, clock)):
            attributes = {**fields.attributes, **own.fields.attributes}
            if own.fields is REDRAW:
                record.fields = REDRAW
            elif len(attributes) <= max_fields:
                severity = own.fields.severity or INFO
                record.body = own.body
                record.fields = replace(
                    own.fields, severity=severity, attributes=attributes, shared=False
                )
