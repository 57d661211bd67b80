"""Masks secrets in bodies and attributes. It comes last, so no tag or event depends on it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from raylog_otel.knowledge.secrets import KEY_LINE, MASK, OPEN_KEY, SECRETS, TELLING_KEYS
from raylog_otel.parse.search import LiteralSearch
from raylog_otel.records import Attributes, Record
from raylog_otel.schema import FIELD_PREFIX, IDENTIFIERS

_SEARCH = LiteralSearch(literal.encode() for secret in SECRETS for literal in secret.literals)


class Masker:
    def __init__(self, built_in: bool, patterns: Sequence[re.Pattern[str]]) -> None:
        self._secrets = SECRETS if built_in else ()
        self._patterns = patterns

    def mask(
        self, data: bytes, records: list[Record], in_key: bool, has_events: bool = False
    ) -> bool:
        """Masks the records of a chunk, and says whether they end inside a printed private key.

        `data` is searched for those worth a look. An event always is: it may quote other lines.
        """
        if self._patterns:
            suspects: Sequence[int] = range(len(records))
        else:
            suspects = _SEARCH.indexes(data, records) if self._secrets else ()
        if has_events:
            suspects = sorted(
                {*suspects, *(at for at, each in enumerate(records) if each.fields.event)}
            )
        in_key = in_key and _mask_key_lines(records, 0)
        for index in suspects:
            text = self.mask_record(records[index])
            if self._secrets and OPEN_KEY.search(text, max(text.rfind("-----BEGIN"), 0)):
                in_key = _mask_key_lines(records, index + 1)
        return in_key

    def mask_record(self, record: Record) -> str:
        """Returns the masked body."""
        text = self._text(record.body.decode())
        record.body = text.encode()
        masked = self.attributes(record.fields.attributes)
        if masked != record.fields.attributes:
            record.fields = replace(record.fields, attributes=masked)
        return text

    def attributes(self, attributes: Attributes) -> Attributes:
        return {
            key: self._value(key, value)
            if isinstance(value, str) and key not in IDENTIFIERS
            else value
            for key, value in attributes.items()
        }

    def _value(self, key: str, value: str) -> str:
        # A JSON line's field has lost the key that gives some secrets away.
        if key.startswith(FIELD_PREFIX) and key.lower().endswith(TELLING_KEYS):
            return self._text(f"{key}: {value}").removeprefix(f"{key}: ")
        return self._text(value)

    def _text(self, text: str) -> str:
        for secret in self._secrets:
            for literal in secret.literals:
                if literal in text:
                    text = secret.pattern.sub(secret.mask, text)
                    break
        for pattern in self._patterns:
            text = pattern.sub(lambda found: MASK if found[0] else "", text)
        return text


def _mask_key_lines(records: list[Record], start: int) -> bool:
    """A printed key is a record for each line. Says whether the records ran out inside it."""
    for index in range(start, len(records)):
        if not KEY_LINE.fullmatch(records[index].body):
            return False
        records[index].body = MASK.encode()
    return True
