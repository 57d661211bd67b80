"""Makes attributes of a job's entrypoint and metadata: masked, and within the backends' limits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from raylog_otel.config import Settings
from raylog_otel.node.state import EXEC_NAME_KEY, EXEC_OWNER_KEY
from raylog_otel.parse.json_lines import MAX_KEY_BYTES
from raylog_otel.records import MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES, Attributes, Value
from raylog_otel.schema import METADATA_PREFIX, Attr, Tag, loki_label
from raylog_otel.transform.masking import Masker

MAX_TAG_BYTES, MAX_ENTRYPOINT_BYTES = 128, 2048
MAX_METADATA_KEYS, MAX_METADATA_BYTES = 20, 256
CUT = "…"

_MASKED_CHARACTERS = 8192  # Far more than is kept, since half a secret may not look like one.
_ADDED_BY_ENCODING: Attributes = {Attr.EVENT: "x" * 32, Attr.OFFSET: 2**63}
_NOT_IN_A_KEY = re.compile(r"[^A-Za-z0-9_./-]")
_NOT_IN_A_TAG = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@dataclass(frozen=True, slots=True)
class JobInfo:
    """`tags` go on all of a job's records, and `attributes` on its events."""

    tags: Attributes = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tags or self.attributes)

    def fitting(self, present: Attributes) -> Attributes:
        """The attributes for which a record has room beside those `present`."""
        used: Attributes = {**present, **_ADDED_BY_ENCODING, Attr.OMITTED_METADATA: 2**63}
        kept = dict(self.attributes)
        omitted = int(kept.pop(Attr.OMITTED_METADATA, 0))
        while kept and (
            len(used) + len(kept) > MAX_ATTRIBUTES or size(used) + size(kept) > MAX_ATTRIBUTE_BYTES
        ):
            omitted += kept.popitem()[0].startswith(METADATA_PREFIX)
        has_room = len(used) <= MAX_ATTRIBUTES
        return {**kept, Attr.OMITTED_METADATA: omitted} if omitted and has_room else kept


def describe(
    entrypoint: str, metadata: Mapping[str, str], settings: Settings, masker: Masker
) -> JobInfo:
    stated = {key: value for key, value in sorted(metadata.items()) if _one_line(value)}
    tags = {}
    for tag, keys in (
        (Tag.JOB_NAME, (EXEC_NAME_KEY, *settings.job_name_key)),
        (Tag.JOB_OWNER, (EXEC_OWNER_KEY, *settings.job_owner_key)),
    ):
        if (key := _first_key(keys, stated)) is not None:
            text = _masked(METADATA_PREFIX + key, stated[key], masker)
            tags[tag] = _cut(_one_line(text), MAX_TAG_BYTES)
    attributes: dict[str, Value] = {}
    if entrypoint.strip():
        text = _masked(Attr.ENTRYPOINT, entrypoint.strip(), masker)
        attributes[Attr.ENTRYPOINT] = _cut(text, MAX_ENTRYPOINT_BYTES)
    others = {k: value for k, value in stated.items() if k not in (EXEC_NAME_KEY, EXEC_OWNER_KEY)}
    return JobInfo(tags, attributes | _of_metadata(others, masker))


def size(attributes: Attributes) -> int:
    text = "".join(f"{key}{value}" for key, value in attributes.items())
    return len(text.encode(errors="replace"))


def _first_key(wanted: Sequence[str], metadata: Mapping[str, str]) -> str | None:
    """In any letter case, though the very spelling goes first."""
    folded = {key.strip().casefold(): key for key in reversed(list(metadata))}
    found = (key if key in metadata else folded.get(key.strip().casefold()) for key in wanted)
    return next((key for key in found if key is not None), None)


def _of_metadata(metadata: Mapping[str, str], masker: Masker) -> dict[str, Value]:
    attributes: dict[str, Value] = {}
    labels = set()
    for key, value in metadata.items():
        word = _NOT_IN_A_KEY.sub("_", _masked("", key.strip(), masker))
        name = METADATA_PREFIX + word
        label = loki_label(name).replace("-", "_").replace("/", "_")
        if word and len(name) <= MAX_KEY_BYTES and label not in labels:
            labels.add(label)
            # A secret's name may show only as it was written, or only as it is shipped.
            text = _masked(name, _masked(METADATA_PREFIX + key, value, masker), masker)
            attributes[name] = _cut(text, MAX_METADATA_BYTES)
        if len(attributes) == MAX_METADATA_KEYS:
            break
    if omitted := len(metadata) - len(attributes):
        attributes[Attr.OMITTED_METADATA] = omitted
    return attributes


def _masked(key: str, text: str, masker: Masker) -> str:
    key, start = (
        each[:_MASKED_CHARACTERS].encode(errors="replace").decode() for each in (key, text)
    )
    return str(masker.attributes({key: start})[key])


def _one_line(text: str) -> str:
    return _NOT_IN_A_TAG.sub(" ", text[:_MASKED_CHARACTERS]).strip()


def _cut(text: str, limit: int) -> str:
    data = text.encode()
    if len(data) <= limit:
        return text
    return data[: limit - len(CUT.encode())].decode(errors="ignore") + CUT
