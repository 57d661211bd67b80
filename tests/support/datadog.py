"""A stand-in for Datadog's log search, by its docs, its API client and its mapping of OTLP.

Its client's recorded replies have a cursor on the last page too. Where the sources leave something
open, it does what is harder for us: it keeps no exact time or severity of its own, and shuffles the
records of a millisecond.
"""

import json
import random
import re
import time
from contextlib import suppress
from typing import NamedTuple

from raylog_otel.records import MILLISECOND, MINUTE, rfc3339
from tests.support.search_api import Parser, Refusal, SearchApi, negated

API_KEY, APP_KEY = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210fedcba98"
_STATUSES = ((21, "emergency"), (17, "error"), (13, "warn"), (9, "info"), (1, "debug"), (0, "info"))
_QUOTED = r'"((?:[^"\\\n]|\\["\\])*)"'
_BARE = r'(?!(?:AND|OR|NOT)\b)((?:[^\s=\-!&|><(){}\[\]":\\#@^~+]|\\.)+)'
_WORD = re.compile(r"\w+(?:\.\w+)*")


class Log(NamedTuple):
    ms: int
    message: str
    reserved: dict
    attributes: dict
    indexed: int


class Datadog(SearchApi):
    flags = ("--from", "datadog")

    def __init__(self):
        super().__init__()
        self.environ = {"RAYLOG_OTEL_FROM_API": self.url, "DD_API_KEY": API_KEY}
        self.environ["DD_APP_KEY"] = APP_KEY
        self.clock, self.indexing = time.time_ns, 0
        self.quota, self.reset_s = None, 7  # The requests that are left in this period.
        self.warnings = []
        self._logs, self._random = [], random.Random(0)

    def add(self, rows, *, stamped=True):
        """Takes rows as the stand-in for Loki does, and treats them as the gateway would."""
        for when, body, fields in rows:
            names = {"status": "ray.status", "severity_number": "otel.severity_number"}
            attributes = {names.get(name, name): value for name, value in fields.items()}
            attributes["otel.timestamp"] = str(when)
            if stamped:
                attributes["ray.arrived_ms"] = str(self.clock() // MILLISECOND)
            self._store(when, body, int(fields.get("severity_number", 0)), attributes)

    def ingest(self, records):
        """Takes OTLP records. Only a record's own attributes can be searched."""
        for each in records:
            self._store(each.time, each.body, each.severity, each.attributes)

    def _store(self, when, body, severity, attributes):
        with suppress(ValueError):  # It takes a message that is a JSON object apart.
            if isinstance(keys := json.loads(body), dict):
                body, attributes = str(keys.pop("message", "")), {**attributes, **keys}
        reserved = {
            "service": attributes.get("service.name"),
            "host": attributes.get("host.name"),
            "status": next(name for least, name in _STATUSES if severity >= least),
        }
        # A reserved attribute takes the place of the object of its name.
        kept = {k: v for k, v in attributes.items() if k.partition(".")[0] not in reserved}
        log = Log(when // MILLISECOND, body, reserved, kept, self.clock() + self.indexing)
        self._logs.insert(self._random.randrange(len(self._logs) + 1), log)

    def error_text(self, refusal):
        return json.dumps({"errors": [str(refusal)]})

    def answer(self, request):
        if request.path != "/api/v2/logs/events/search" or not request.body:
            raise Refusal("Not found", 404)
        keys = request.headers["DD-API-KEY"], request.headers["DD-APPLICATION-KEY"]
        if keys != (API_KEY, APP_KEY):
            raise Refusal(f"Forbidden: {keys}", 403)
        if self.quota == 0:
            limits = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": self.reset_s}
            raise Refusal("Too many requests", 429, limits)
        self.quota = self.quota and self.quota - 1
        if request.headers["Content-Type"] != "application/json":
            raise Refusal("Unsupported Media Type", 415)
        return self._search(**json.loads(request.body))

    def _search(self, filter, sort, page):
        limit, asked = page.get("limit", 10), [filter, sort]
        if limit > 1000 or sort not in ("timestamp", "-timestamp"):
            raise Refusal("input_validation_error")
        if not all(isinstance(value, str) for value in filter.values()):
            raise Refusal("input_validation_error")
        at, earlier = json.loads(page["cursor"]) if "cursor" in page else (0, asked)
        if earlier != asked:
            raise Refusal("the cursor is that of another search")
        now, test = self.clock(), _Syntax(filter["query"]).query()
        start = int(filter.get("from", (now - 15 * MINUTE) // MILLISECOND))
        end = int(filter.get("to", now // MILLISECOND))
        logs = [e for e in self._logs if start < e.ms < end and e.indexed <= now and test(e)]
        logs = sorted(logs, key=lambda log: log.ms, reverse=sort[0] == "-")[at : at + limit]
        meta = {"status": "done", **({"warnings": self.warnings} if self.warnings else {})}
        if logs:
            meta["page"] = {"after": json.dumps([at + len(logs), asked])}
        return {"data": [{"type": "log", "attributes": _shown(log)} for log in logs], "meta": meta}


def _shown(log):
    nested = {"service": log.reserved["service"], "status": log.reserved["status"]}
    for name, value in log.attributes.items():
        *parents, last = name.split(".")
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    timestamp = re.sub(r"\.?0*Z", "Z", rfc3339(log.ms * MILLISECOND))
    shown = {**log.reserved, "message": log.message, "timestamp": timestamp, "attributes": nested}
    return {name: value for name, value in shown.items() if value}


class _Syntax(Parser):
    """It refuses AND and OR side by side, since the docs do not say which binds first."""

    def query(self):
        test = self._terms(self._term)
        self.expect(r"\Z")
        return test

    def _terms(self, operand):
        def one():
            if self.take("-"):
                return negated(one())
            return self.bracketed(lambda: self._terms(operand)) or operand()

        first = one()
        if self.take(r"OR\b"):
            others = self.chain(one, r"OR\b", any)
            return lambda it: first(it) or others(it)
        if self.take(both := r"AND\b|(?![ )]|\Z|OR\b)"):
            others = self.chain(one, both, all)
            return lambda it: first(it) and others(it)
        return first

    def _term(self):
        if not (field := self.take(r"(@?)((?:[\w.]|\\.)+):")):
            return self._free_text()
        name = re.sub(r"\\(.)", r"\1", field[2])
        fits = self.bracketed(lambda: self._terms(self._value)) or self._value()

        def test(log):
            value = (log.attributes if field[1] else log.reserved).get(name)
            return value is not None and fits(
                value if isinstance(value, str) else json.dumps(value)
            )

        return test

    def _value(self):
        """Attributes are compared whole, and by case."""
        if quoted := self.take(_QUOTED):
            text = re.sub(r"\\(.)", r"\1", quoted[1])
            return lambda value: value == text
        return _wildcards(self.expect(_BARE)[1]).fullmatch

    def _free_text(self):
        """A message is compared by whole words, whatever their case."""
        if quoted := self.take(_QUOTED):
            phrase = f" {' '.join(_WORD.findall(quoted[1].lower()))} "
            return lambda log: phrase in f" {' '.join(_WORD.findall(log.message.lower()))} "
        fits = _wildcards(self.expect(_BARE)[1].lower()).fullmatch
        return lambda log: any(map(fits, _WORD.findall(log.message.lower())))


def _wildcards(text):
    meanings = {"*": ".*", "?": r"\W"}
    parts = (meanings.get(each) or re.escape(each[-1]) for each in re.findall(r"\\.|.", text))
    return re.compile("".join(parts), re.S)
