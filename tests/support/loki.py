"""A stand-in for Loki's query API, which keeps its documented rules and default limits.

It reads as much of LogQL as the commands write, and refuses the rest as Loki would a mistake.
"""

import json
import re
import ssl
import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import itemgetter
from urllib.parse import parse_qsl, urlsplit

SECOND = 10**9
MOST_ENTRIES, MOST_SERIES, MOST_POINTS, LONGEST_RANGE = 5000, 500, 11_000, 721 * 3600 * SECOND

_STRING = r'"(?:[^"\\\n]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_TEST = rf"([a-zA-Z_]\w*)(?:(=~|!~|=)({_STRING})|>=(\d+))"
_STAGE = re.compile(rf" \|= (?P<line>{_STRING})| \| (?P<tests>{_TEST}(?: or {_TEST})*)")
_SELECTOR = re.compile(rf"\{{service_name=({_STRING})\}}")
_METRIC = re.compile(r"sum(?: by \(([\w, ]+)\) )?\(count_over_time\((.*) \[(\d+)s\]\)\)", re.S)


class Refusal(Exception):
    pass


class Loki:
    def __init__(self, tenant="team", *, tls=None, mutual=False):
        self.tenant, self.requests = tenant, []
        self.failing = False
        self.script = []  # Raw replies, one for each of the next requests.
        self._rows = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.loki = self
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
            context.load_cert_chain(tls.server, tls.server_key)
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.host, self.port = self._server.server_address
        self.url = f"{'https' if tls else 'http'}://{self.host}:{self.port}"
        self.flags = ["--from", self.url, "--header", f"X-Scope-OrgID: {tenant}"]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, rows):
        """Each row is a time, a line, and attributes under their OTLP names."""
        added = [
            (when, line, {re.sub(r"\W", "_", key): value for key, value in fields.items()})
            for when, line, fields in rows
        ]
        self._rows = sorted(self._rows + added, key=itemgetter(0))

    def query_range(self, query, start=None, end=None, limit="100", direction="backward", step=0):
        end = int(end or time.time_ns())
        start = int(start or end - 3600 * SECOND)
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
        return {"resultType": "streams", "result": result}

    def query(self, query, time):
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
        if (end - start) // step > MOST_POINTS:
            raise Refusal("exceeded maximum resolution of 11,000 points per time series")
        span = int(metric[3]) * SECOND
        times = [row[0] for row in self._select(metric[2], start - span + 1, end + 1)]
        values = [
            [point // SECOND, str(count)]
            for point in range(start, end + 1, step)
            if (count := bisect_left(times, point + 1) - bisect_left(times, point - span + 1))
        ]
        return {"resultType": "matrix", "result": [{"metric": {}, "values": values}] * bool(values)}

    def _select(self, query, start, end):
        if end - start > LONGEST_RANGE:
            raise Refusal("the query time range exceeds the limit")
        if not (selector := _SELECTOR.match(query)):
            raise Refusal("parse error: queries require at least one matcher")
        rows, key = self._rows, itemgetter(0)
        rows = rows[bisect_left(rows, start, key=key) : bisect_left(rows, end, key=key)]
        service, at = json.loads(selector[1]), selector.end()
        rows = [row for row in rows if row[2].get("service_name") == service]
        while at < len(query):
            if not (stage := _STAGE.match(query, at)):
                raise Refusal(f"parse error at col {at}")
            if stage["line"]:
                text = json.loads(stage["line"])
                rows = [row for row in rows if text in row[1]]
            else:
                tests = [_test(*parts) for parts in re.findall(_TEST, stage["tests"])]
                rows = [row for row in rows if any(test(row[2]) for test in tests)]
            at = stage.end()
        return rows


def _test(name, operator, quoted, least):
    if least:
        return lambda labels: name in labels and float(labels[name]) >= int(least)
    value = json.loads(quoted)
    if operator == "=":
        return lambda labels: labels.get(name, "") == value
    pattern = re.compile(value)
    return lambda labels: bool(pattern.fullmatch(labels.get(name, ""))) == (operator == "=~")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        loki, url = self.server.loki, urlsplit(self.path)
        loki.requests.append((self.path, self.headers))
        if loki.script:
            return self.wfile.write(loki.script.pop(0).encode())
        apis = {"/loki/api/v1/query_range": loki.query_range, "/loki/api/v1/query": loki.query}
        if url.path not in apis:
            return self._reply(404, "404 page not found")
        if loki.failing:
            return self._reply(503, "too many outstanding requests")
        if self.headers["X-Scope-OrgID"] != loki.tenant:
            return self._reply(401, "no org id")
        try:
            data = apis[url.path](**dict(parse_qsl(url.query)))
        except Refusal as refusal:
            return self._reply(400, str(refusal))
        return self._reply(200, json.dumps({"status": "success", "data": data}))

    def _reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
