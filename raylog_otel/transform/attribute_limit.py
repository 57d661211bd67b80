"""Keeps a record and its resource within the number of attributes that every backend takes."""

import json
from dataclasses import replace

from raylog_otel.records import MAX_ATTRIBUTES, Batch, RecordFields
from raylog_otel.schema import FIELD_PREFIX

_REST = FIELD_PREFIX + "_rest"


def keep_within_limit(data: bytes, batches: list[Batch]) -> None:
    """Only a JSON line can have too many. Its last fields go into one, as a JSON object."""
    for batch in batches if b"{" in data else ():
        room = MAX_ATTRIBUTES - len(batch.resource) - 1  # Less the offset.
        crowded, surely_fit = {}, room - len(batch.attributes) - 1
        for fields in {record.fields for record in batch.records}:
            if len(fields.attributes) > surely_fit:
                count = len({*batch.attributes, *fields.attributes}) + bool(fields.event)
                crowded[fields] = _packed(fields, count - room) if count > room else fields
        for record in batch.records if crowded else ():
            record.fields = crowded.get(record.fields, record.fields)


def _packed(fields: RecordFields, excess: int) -> RecordFields:
    attributes = dict(fields.attributes)
    keys = [key for key in attributes if key.startswith(FIELD_PREFIX)]
    keys.sort(key=_REST.__eq__)  # A line's own key of this name is packed too.
    if rest := {key.removeprefix(FIELD_PREFIX): attributes.pop(key) for key in keys[-excess - 1 :]}:
        attributes[_REST] = json.dumps(rest, ensure_ascii=False)
    return replace(fields, attributes=attributes, shared=False)
