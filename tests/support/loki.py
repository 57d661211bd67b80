"""A stand-in for Loki's query API, with the rules and default limits of its docs and source.

It reads LogQL's selectors, line filters, label filters and counts, and refuses the rest.
"""

import json
import re
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from operator import itemgetter
from urllib.parse import parse_qsl, urlsplit

from tests.support.search_api import Parser, Refusal, SearchApi, as_strings

SECOND, HOUR = 10**9, 3600 * 10**9
MOST_ENTRIES, MOST_SERIES, MOST_POINTS, LONGEST_QUERY = 5000, 500, 11_000, 131_072
CACHED_AFTER = 600 * SECOND  # max_cache_freshness
LONGEST_URL = 8192  # That of the nginx in its Helm chart.

_STRING = r'"(?:[^"\\\n]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_METRIC = re.compile(r"sum(?: by \(([\w, ]+)\) )?\(count_over_time\((.*) \[(\d+)s\]\)\)", re.S)
# In a label filter, Loki takes a literal beside `.*` for "contains".
_SIMPLIFIED = re.compile(r"(?=.*\.\*)(?:\.\*)?((?:[^\\.+*?()|\[\]{}^$]|\\\W)+)(?:\.\*)?", re.S)


class Loki(SearchApi):
    def __init__(self, tenant="team", **tls):
        super().__init__(**tls)
        self.flags = ["--from", self.url, "--header", f"X-Scope-OrgID: {tenant}"]
        self.login = ("X-Scope-OrgID", tenant)
        self.longest_range, self.largest_reply = 721 * HOUR, 4 << 20
        self.ingesters_within = 3 * HOUR  # Or 0, for any time.
        self.queries, self.scanned = [], 0  # The sum of their ranges of time.
        self._rows, self._unflushed, self._cache = [], [], {}

    def add(self, rows, *, flushed=True):
        """Each row is a time, a line, and attributes under their OTLP names."""
        added = [
            (when, line, {re.sub(r"\W", "_", key): value for key, value in fields.items()})
            for when, line, fields in rows
        ]
        if flushed:
            self._rows = sorted(self._rows + added, key=itemgetter(0))
        else:
            self._unflushed += added

    def ingest(self, records):
        """Takes OTLP records. The resource's attributes and the record's all become labels."""
        for each in records:
            level = {"severity_number": each.severity, "severity_text": each.severity_text}
            own = {"observed_timestamp": each.observed, "scope_name": "raylog_otel"}
            fields = {**each.resource, **each.attributes, **own, **(level if each.severity else {})}
            self.add([(each.time, each.body, as_strings(fields))])

    def answer(self, request):
        apis = {"/loki/api/v1/query_range": self._query_range, "/loki/api/v1/query": self._query}
        if len(request.target) > LONGEST_URL:
            raise Refusal("<html>414 Request-URI Too Large</html>", 414)
        if request.path not in apis:
            raise Refusal("404 page not found", 404)
        if request.headers[self.login[0]] != self.login[1]:
            raise Refusal("no org id", 401)
        form = dict(parse_qsl(urlsplit(request.target).query) + parse_qsl(request.body.decode()))
        self.queries.append(form["query"])
        if len(form["query"].encode()) >= LONGEST_QUERY:
            raise Refusal("input size too long")
        return {"status": "success", "data": apis[request.path](**form)}

    def _query_range(self, query, start=None, end=None, limit="100", direction="backward", step=0):
        end = int(end or time.time_ns())
        start = int(start or end - HOUR)
        if end < start:
            raise Refusal("end timestamp must not be before or equal to start time")
        if metric := _METRIC.fullmatch(query):
            return self._matrix(metric, start, end, int(step) * SECOND)
        if int(limit) > MOST_ENTRIES:
            raise Refusal("max entries limit per query exceeded")
        rows = self._select(query, start, end)
        streams = defaultdict(list)
        for when, line, labels in (rows if direction == "forward" else rows[::-1])[: int(limit)]:
            streams[tuple(labels.items())].append([str(when), line])
        result = [
            {"stream": {**dict(labels), "detected_level": "unknown"}, "values": values}
            for labels, values in sorted(streams.items())
        ]
        if (size := len(json.dumps(result))) > self.largest_reply:
            raise Refusal(
                "rpc error: code = ResourceExhausted desc = grpc: received message larger than "
                f"max ({size} vs. {self.largest_reply})",
                500,
            )
        return {"resultType": "streams", "result": result}

    def _query(self, query, time):
        if not (metric := _METRIC.fullmatch(query)):
            raise Refusal("log queries are not supported as an instant query type")
        names, end = metric[1].split(", "), int(time) + 1
        rows = self._select(metric[2], end - int(metric[3]) * SECOND, end)
        counts = Counter(tuple((n, row[2][n]) for n in names if n in row[2]) for row in rows)
        if len(counts) > MOST_SERIES:
            raise Refusal(f"maximum number of series ({MOST_SERIES}) reached for a single query")
        result = [
            {"metric": dict(key), "value": [end / SECOND, str(n)]} for key, n in counts.items()
        ]
        return {"resultType": "vector", "result": result}

    def _matrix(self, metric, start, end, step):
        """Points that are not fresh come from the cache, whatever Cache-Control says."""
        if (end - start) // step > MOST_POINTS:
            raise Refusal("exceeded maximum resolution of 11,000 points per time series")
        span, cached = int(metric[3]) * SECOND, self._cache.setdefault((metric[0], step), {})
        times = [row[0] for row in self._select(metric[2], start - span + 1, end + 1)]
        values, settled = [], time.time_ns() - CACHED_AFTER
        for point in range(start, end + 1, step):
            count = bisect_left(times, point + 1) - bisect_left(times, point - span + 1)
            if count := cached.setdefault(point, count) if point < settled else count:
                values.append([point // SECOND, str(count)])
        return {"resultType": "matrix", "result": [{"metric": {}, "values": values}] * bool(values)}

    def _select(self, query, start, end):
        if end - start > self.longest_range:
            raise Refusal("the query time range exceeds the limit")
        self.scanned += end - start
        key, test = itemgetter(0), _LogQL(query).log_query()
        oldest = time.time_ns() - self.ingesters_within if self.ingesters_within else 0
        rows = sorted(self._rows + [row for row in self._unflushed if row[0] > oldest], key=key)
        rows = rows[bisect_left(rows, start, key=key) : bisect_left(rows, end, key=key)]
        return list(filter(test, rows))


class _LogQL(Parser):
    def log_query(self):
        self.expect(r"\{")
        if not self.sees(r'\w+="[^"]'):
            raise Refusal("queries require at least one matcher that does not match empty")
        stages = [self.chain(self._matcher, ",", all)]
        self.expect(r"\}")
        while not self.take(r"\Z"):
            if self.take(r"\|="):
                stages.append(self.chain(self._line_filter, r"or\b", any))
            else:
                self.expect(r"\|")
                stages.append(self._either())
        return lambda row: all(stage(row) for stage in stages)

    def _line_filter(self):
        text = json.loads(self.expect(_STRING)[0])
        return lambda row: text in row[1]

    def _either(self):
        return self.chain(lambda: self.chain(self._label_filter, r"and\b|,", all), r"or\b", any)

    def _label_filter(self):
        if number := self.take(r"([a-zA-Z_]\w*)>=(\d+)"):
            name, least = number[1], int(number[2])
            return lambda row: name in row[2] and float(row[2][name]) >= least
        return self.bracketed(self._either) or self._matcher()

    def _matcher(self):
        name, operator, quoted = self.expect(rf"([a-zA-Z_]\w*)(=~|!~|!=|=)({_STRING})").groups()
        value, is_wanted = json.loads(quoted), operator[0] == "="
        if "~" not in operator:
            return lambda row: (row[2].get(name, "") == value) == is_wanted
        simple = _SIMPLIFIED.fullmatch(value)
        fits = re.compile(simple[1]).search if simple else re.compile(value).fullmatch
        return lambda row: bool(fits(row[2].get(name, ""))) == is_wanted
