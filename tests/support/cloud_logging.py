"""A stand-in for Cloud Logging's `entries.list` and for Google's login, by their docs."""

import functools
import json
import operator
import random
import re
import time
import unicodedata
from datetime import datetime
from urllib.parse import parse_qs

import trustme

from raylog_otel.records import DAY, SECOND, rfc3339
from tests.support.search_api import Parser, Refusal, SearchApi, as_strings, negated

PROJECT, TOKEN = "my-project", "ya29.a-token-that-is-never-to-be-printed"
_LEVELS = ["DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL", "ALERT"]
_SEVERITIES = ((21, "CRITICAL"), (17, "ERROR"), (13, "WARNING"), (9, "INFO"), (1, "DEBUG"))
_LOCATION = {"file": "code.file.path", "line": "code.line.number", "function": "code.function.name"}
_QUOTED = r'"((?:[^"\\\n]|\\["\\t])*)"'
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@functools.cache
def _private_key():
    return trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()


def write_key(path, token_uri):
    """Without a key file, Google's libraries would look for a metadata server."""
    key = {"type": "service_account", "client_email": f"someone@{PROJECT}.test"}
    path.write_text(json.dumps({**key, "private_key": _private_key(), "token_uri": token_uri}))
    return str(path)


class GoogleLogin(SearchApi):
    lifetime_s = 3600

    def answer(self, request):
        if "assertion" not in parse_qs(request.body.decode()):
            raise Refusal('{"error": "invalid_grant"}')
        return {"access_token": TOKEN, "token_type": "Bearer", "expires_in": self.lifetime_s}


class CloudLogging(SearchApi):
    flags = ("--from", "cloud-logging")

    def __init__(self, folder):
        super().__init__()
        self.login = GoogleLogin()
        self.environ = {
            "RAYLOG_OTEL_FROM_API": self.url,
            "GOOGLE_APPLICATION_CREDENTIALS": write_key(folder / "reader.json", self.login.url),
            "GOOGLE_CLOUD_PROJECT": PROJECT,
        }
        self.clock, self.indexing = time.time_ns, 0
        self.quota = None  # The requests that are left in this minute.
        self.empty_pages = 1  # Before the first entry of each search.
        self._entries, self._random = [], random.Random(0)

    def __enter__(self):
        self.login.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.login.__exit__()
        super().__exit__()

    def add(self, rows):
        """Takes rows as the stand-in for Loki does."""
        for when, body, fields in rows:
            labels = {name: value for name, value in fields.items() if name != "severity_number"}
            self._store(when, body, int(fields.get("severity_number", 0)), labels)

    def ingest(self, records):
        """Takes OTLP records. Only a record's own attributes can be searched."""
        for each in records:
            self._store(each.time, each.body, each.severity, each.attributes)

    def _store(self, when, body, severity, attributes):
        labels = as_strings(attributes)
        labels |= {name: f"{v:g}" for name, v in attributes.items() if isinstance(v, float)}
        level = next((name for least, name in _SEVERITIES if severity >= least), "DEFAULT")
        entry = {"timestamp": when, "receiveTimestamp": self.clock(), "severity": level}
        entry |= {"insertId": self._random.randbytes(8).hex(), "textPayload": body}
        if location := {k: labels.pop(name) for k, name in _LOCATION.items() if name in labels}:
            entry["sourceLocation"] = location
        self._entries.append((self.clock() + self.indexing, {**entry, "labels": labels}))

    def error_text(self, refusal):
        return json.dumps({"error": {"code": refusal.status, "message": str(refusal)}}, indent=2)

    def answer(self, request):
        if request.path != "/v2/entries:list" or not request.body:
            raise Refusal("Not found", 404)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            raise Refusal("Request had invalid authentication credentials.", 401)
        if self.quota == 0:
            raise Refusal("Quota exceeded for quota metric 'Read requests'", 429)
        self.quota = self.quota and self.quota - 1
        return self._list(**json.loads(request.body))

    def _list(self, resourceNames, filter, orderBy="timestamp asc", pageSize=50, pageToken=""):
        if resourceNames != [f"projects/{PROJECT}"]:
            raise Refusal(f"Permission denied for all log views, with {TOKEN}", 403)
        if len(filter) > 20_000 or pageSize > 1000:
            raise Refusal("the filter or the page is too large")
        asked = [filter, orderBy, pageSize]
        at, earlier = json.loads(pageToken) if pageToken else (-self.empty_pages, asked)
        if earlier != asked:
            raise Refusal("page_token doesn't match arguments from the request")
        now, test = self.clock(), _Language(filter).query()
        oldest = 0 if re.search(r"\btimestamp[<>]", filter) else now - DAY  # As its clients do.
        if at < 0:
            return {"nextPageToken": json.dumps([at + 1, asked])}
        found = sorted(
            (
                e
                for ready, e in self._entries
                if ready <= now and e["timestamp"] > oldest and test(e)
            ),
            key=operator.itemgetter("timestamp", "insertId"),
            reverse={"timestamp asc": False, "timestamp desc": True}[orderBy],
        )
        reply = {"entries": list(map(_shown, found[at : at + pageSize]))} if found[at:] else {}
        if found[at + pageSize :]:
            reply["nextPageToken"] = json.dumps([at + pageSize, asked])
        return reply


def _shown(entry):
    """As JSON for protobuf has it: no default values, and 0, 3, 6 or 9 digits of a second."""
    times = {
        name: re.sub(r"(?:\.0{9}|(?:000){0,2})Z", "Z", rfc3339(entry[name]))
        for name in ("timestamp", "receiveTimestamp")
    }
    return {name: value for name, value in {**entry, **times}.items() if value != "DEFAULT"}


class _Language(Parser):
    """NOT binds first, then OR, and then AND."""

    def query(self):
        test = self._both(self._comparison)
        self.expect(r"\Z")
        return test

    def _both(self, operand):
        def one():
            if self.take(r"NOT\b"):
                return negated(one())
            return self.bracketed(lambda: self._both(operand)) or operand()

        return self.chain(lambda: self.chain(one, r"OR\b", any), r"AND\b", all)

    def _comparison(self):
        if order := self.take(r'(timestamp|receiveTimestamp)([<>]=?)"(.{19})\.(\d{9})Z"'):
            name, holds = order[1], _ORDERS[order[2]]
            seconds = int(datetime.fromisoformat(order[3] + "+00:00").timestamp())
            when = seconds * SECOND + int(order[4])
            return lambda entry: holds(entry[name], when)
        if order := self.take(rf"severity([<>]=?)({'|'.join(_LEVELS)})\b"):
            holds, rank = _ORDERS[order[1]], _LEVELS.index(order[2])
            return lambda entry: holds(_LEVELS.index(entry["severity"]), rank)
        field = self.expect(rf"(?:textPayload|labels\.(?:(\w+)|{_QUOTED}))(:\*|=~|=|:)")
        label, sign = field[1] or field[2], field[3]

        def operand():
            return self._value(sign)

        fits = bool if sign == ":*" else self.bracketed(lambda: self._both(operand)) or operand()

        def test(entry):
            value = entry["labels"].get(label) if label else entry["textPayload"]
            return value is not None and fits(value)

        return test

    def _value(self, sign):
        text = json.loads(self.expect(_QUOTED)[0], strict=False)
        if sign == "=~":
            return re.compile(text).search
        compare, text = operator.eq if sign == "=" else operator.contains, _normalised(text)
        return lambda value: compare(_normalised(value), text)


@functools.lru_cache(maxsize=4096)
def _normalised(text):
    return unicodedata.normalize("NFKC", text).casefold()
