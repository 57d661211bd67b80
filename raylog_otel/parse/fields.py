"""Adds an attribute to a record's fields, so that lines which shared theirs still do."""

from dataclasses import replace
from functools import lru_cache

from raylog_otel.records import RecordFields


def adding(fields: RecordFields, key: str, value: str) -> RecordFields:
    """For a short value that recurs. Fields of its own would treble the cost of a line."""
    return _shared(fields, key, value) if fields.shared else fields.adding({key: value})


@lru_cache(maxsize=2048)
def _shared(fields: RecordFields, key: str, value: str) -> RecordFields:
    return replace(fields, attributes={**fields.attributes, key: value})
