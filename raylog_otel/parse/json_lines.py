"""Reads JSON lines: Ray's own logging and event files, structlog, loguru and the like."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson

from raylog_otel.knowledge.formats import LEVELS
from raylog_otel.parse.terminal import without_escapes
from raylog_otel.parse.timestamps import MILLISECONDS, Clock
from raylog_otel.records import MAX_ATTRIBUTE_BYTES, UNSET, Record, RecordFields, Value
from raylog_otel.schema import FIELD_PREFIX, Attr

MAX_FIELD_BYTES = MAX_ATTRIBUTE_BYTES - 12 * 1024  # Less room for the resource's and the file's.
MAX_KEY_BYTES = 49  # Datadog's limit.

REDRAW = RecordFields()
"""Marks a state of Ray's distributed progress bar that is not its last."""

_MESSAGE_KEYS = ("message", "msg", "event")
_LEVEL_KEYS = ("levelname", "level", "severity", "log_level")
_LOG_LINE_KEYS = frozenset([*_LEVEL_KEYS, "asctime", "source_type"])
_TIME_KEYS = ("timestamp_ns", "timestamp", "asctime", "time", "ts", "@timestamp")
_TRACEBACK_KEYS = ("exc_text", "exception", "exc_info")
_TRACE_KEYS = ("trace_id", "otelTraceID")
_SPAN_KEYS = ("span_id", "otelSpanID")

# Keys whose meaning is the same for everyone, and the type that shows they have it.
_KNOWN: dict[str, tuple[str, type]] = {
    "request_id": (Attr.REQUEST_ID, str),
    "rank": (Attr.RANK, int),
    "world_rank": (Attr.RANK, int),
}
# Keys that mean this only on a line of Python's logging.
_LOGGING: dict[str, tuple[str, type]] = {
    **_KNOWN,
    "filename": (Attr.CODE_FILE, str),
    "lineno": (Attr.CODE_LINE, int),
    "process": (Attr.PID, int),
}
# Keys that mean this only where Ray has added its context.
_WORKER = {**_LOGGING, "task_name": (Attr.TASK, str), "actor_name": (Attr.ACTOR, str)}
_RAY = {**_WORKER, "worker_id": (Attr.WORKER_ID, str)}

_HEX = re.compile(r"[0-9a-fA-F]*")
# How orjson writes what was an integer beyond 64 bits. Most of Ray's ids hold such text too.
_ROUNDED = re.compile(rb"e(?<=\de)\+?\d{2,3}[,\]}]")
_MAX_SHARED_BYTES = 2048

# How Ray's formatter begins a line whose message has no escapes, and how newer releases end it.
_RAYS_START = re.compile(
    rb'\{"asctime": "(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(,\d{3})", '
    rb'("levelname": "[A-Z]{1,16}"), "message": "([ !#-\[\]-\xff]+)"'
)
_RAYS_END = re.compile(rb', "timestamp_ns": ([1-6]\d{18})\}')
_RAYS_END_BYTES = 38
_OF_TIME_OR_BODY = frozenset(["message", "record", *_TIME_KEYS, *_TRACEBACK_KEYS])


def json_reader(
    max_fields: int, in_worker: bool = False
) -> Callable[[bytes, int, Clock], Record | None]:
    """Reads lines that are one JSON object. Past `max_fields`, a line is its own body.

    In a worker's file, the ids that Ray adds to each line only repeat the file's own.
    """

    @lru_cache(maxsize=1024)
    def shared_fields(text: bytes) -> tuple[RecordFields | None, bool]:
        if _ROUNDED.search(text):
            return None, False
        fields, whole = _record_fields(orjson.loads(text), max_fields, in_worker)
        return replace(fields, shared=True), whole

    @lru_cache(maxsize=1024)
    def rays_fields(text: bytes) -> RecordFields | None:
        try:
            pairs = orjson.loads(b"{" + text)
            if not _OF_TIME_OR_BODY.isdisjoint(pairs):
                return None
            if in_worker:
                _drop_ray_context(pairs)
            fields, whole = shared_fields(orjson.dumps(pairs))
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return None
        return fields if whole else None

    def read_rays(line: bytes, offset: int, clock: Clock) -> Record | None:
        """Ray's lines recur but for their time and message. Cutting those out halves the cost."""
        if len(line) <= _MAX_SHARED_BYTES and (start := _RAYS_START.match(line)):
            stamp, fraction, level, body = start.groups()
            if end := _RAYS_END.fullmatch(line, len(line) - _RAYS_END_BYTES):
                time, rest = int(end[1]), line[start.end() : end.start()] + b"}"
            else:
                second, rest = clock[stamp], line[start.end() :]
                time = second and second + MILLISECONDS[fraction]
            if time and (fields := rays_fields(level + rest)):
                return Record(offset, time, fields, body)
        return read_quickly(line, offset, clock)

    def read_quickly(line: bytes, offset: int, clock: Clock) -> Record | None:
        """orjson takes a quarter of the time, but refuses NaN, lone surrogates and deep nesting."""
        if len(line) <= _MAX_SHARED_BYTES and not line.startswith(b'{"__magic_token__"'):
            try:
                time, body, pairs = _take_apart(orjson.loads(line), clock, in_worker)
                # Unlike a tuple of the values, their JSON tells 1 from 1.0 and from true.
                fields, whole = shared_fields(orjson.dumps(pairs))
            except (orjson.JSONDecodeError, orjson.JSONEncodeError):
                fields = None
            if fields:
                return Record(offset, time, fields, body if whole and body else line)
        return read(line, offset, clock)

    def read(line: bytes, offset: int, clock: Clock) -> Record | None:
        try:
            pairs = json.loads(line)
        except (ValueError, RecursionError):
            return None
        if "__magic_token__" in pairs and not pairs.get("closed"):
            return Record(offset, 0, REDRAW, line)
        time, body, pairs = _take_apart(pairs, clock, in_worker)
        fields, whole = _record_fields(pairs, max_fields, in_worker)
        return Record(offset, time, fields, body if whole and body else line)

    return read_rays


def _take_apart(
    pairs: dict[str, Any], clock: Clock, in_worker: bool
) -> tuple[int, bytes, dict[str, Any]]:
    """A line's time, its body, and the fields that it may have in common with other lines."""
    if "record" in pairs and "text" in pairs:
        pairs = _from_loguru(pairs)
    if in_worker:
        _drop_ray_context(pairs)
    return _take_time(pairs, clock), _take_body(pairs), pairs


def _drop_ray_context(pairs: dict[str, Any]) -> None:
    if "node_id" in pairs and _has_ray_context(pairs):
        del pairs["worker_id"], pairs["node_id"]
        pairs.pop("job_id", None)


def _has_ray_context(pairs: dict[str, Any]) -> bool:
    worker_id, node_id = pairs.get("worker_id"), pairs.get("node_id")
    if isinstance(worker_id, str) and isinstance(node_id, str):
        return len(worker_id) == len(node_id) == 56 and "levelname" in pairs
    return False


def _from_loguru(pairs: dict[str, Any]) -> dict[str, Any]:
    match pairs["record"]:
        case {
            "message": message,
            "level": {"name": level},
            "time": {"timestamp": time},
            "file": {"name": file},
            "line": line,
            "extra": dict(extra),
        }:
            if pairs["record"].get("exception"):
                message = pairs["text"]  # Only the text has the traceback.
            own = {"message": message, "levelname": level, "timestamp": time}
            return {**extra, **own, "filename": file, "lineno": line}
    return pairs


def _take_time(pairs: dict[str, Any], clock: Clock) -> int:
    for key in _TIME_KEYS:
        if key in pairs and (time := clock.of_field(pairs[key])):
            if "levelname" not in pairs and _is_data(pairs, time, clock):
                continue
            del pairs[key]
            if key == "timestamp_ns":
                pairs.pop("asctime", None)
            return time
    return 0


def _is_data(pairs: dict[str, Any], time: int, clock: Clock) -> bool:
    """A printed row keeps its date as a field, since backends drop a record that is years old."""
    return not clock.is_recent(time) and _LOG_LINE_KEYS.isdisjoint(pairs)


def _take_body(pairs: dict[str, Any]) -> bytes:
    for key in _MESSAGE_KEYS:
        if type(pairs.get(key)) is str:
            text: str = pairs.pop(key)
            break
    else:
        return b""
    for key in _TRACEBACK_KEYS:
        if key in pairs and isinstance(pairs[key], str) and "Traceback" in pairs[key]:
            text += "\n" + pairs.pop(key)
    if "custom_fields" in pairs and "source_type" in pairs:
        text = text.replace("\\n", "\n")  # Ray's event files escape line breaks twice.
    body = text.encode("utf-8", "replace")
    return without_escapes(body) if "\x1b" in text else body


def _record_fields(
    pairs: dict[str, Any], max_fields: int, in_worker: bool
) -> tuple[RecordFields, bool]:
    """What a line's remaining keys say, and whether all of them fitted."""
    known, job_id = _KNOWN, ""
    if _has_ray_context(pairs):
        known, job_id = _RAY, str(pairs.pop("job_id", ""))
        del pairs["node_id"]
    elif "levelname" in pairs:
        known = _WORKER if in_worker else _LOGGING
    if "source_type" in pairs and isinstance(pairs.get("custom_fields"), dict):
        pairs = {**pairs.pop("custom_fields"), **pairs}
    severity = _take_severity(pairs)
    trace_id, span_id = _take_id(pairs, _TRACE_KEYS, 32), _take_id(pairs, _SPAN_KEYS, 16)

    attributes: dict[str, Value] = {}
    room, whole = MAX_FIELD_BYTES, True
    for key, value in pairs.items():
        name, kind = known.get(key, ("", object))
        if type(value) is not kind or name in attributes:
            name = FIELD_PREFIX + key
        flat = _flat(value)
        name_size = len(name.encode(errors="replace"))
        size = name_size + len(str(flat).encode(errors="replace"))
        if (
            flat is None
            or name_size > MAX_KEY_BYTES
            or size > room
            or len(attributes) >= max_fields
        ):
            whole = False
        else:
            attributes[name] = flat
            room -= size
    return RecordFields(severity, attributes, "", trace_id, span_id, job_id), whole


def _take_severity(pairs: dict[str, Any]) -> int:
    for key in _LEVEL_KEYS:
        if isinstance(pairs.get(key), str) and pairs[key].upper() in LEVELS:
            return LEVELS[pairs.pop(key).upper()]
    return UNSET


def _take_id(pairs: dict[str, Any], keys: tuple[str, ...], digits: int) -> bytes:
    for key in keys:
        value = pairs.get(key)
        if isinstance(value, str) and len(value) == digits and _HEX.fullmatch(value):
            return bytes.fromhex(pairs.pop(key))
    return b""


def _flat(value: Any) -> Value | None:
    """A value that every backend can store, or None if it is nested too deep to write."""
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return None
