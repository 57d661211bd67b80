"""What the stand-ins for the backends' query APIs share: a server, and a parser of conditions."""

import gzip
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


class Refusal(Exception):
    def __init__(self, text, status=400, headers=None):
        super().__init__(text)
        self.status, self.headers = status, headers or {}


class Request(NamedTuple):
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path


class SearchApi:
    """A subclass has `answer(request)`, which gives JSON or raises a `Refusal`."""

    def __init__(self, *, tls=None, mutual=False):
        self.requests = []
        self.failing = False
        self.script = []  # Raw replies, one for each of the next requests.
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
            context.load_cert_chain(tls.server, tls.server_key)
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.host, self.port = self._server.server_address
        self.url = f"{'https' if tls else 'http'}://{self.host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def error_text(self, refusal):
        return str(refusal)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server.api
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        api.requests.append(request := Request(self.path, self.headers, body))
        if api.script:
            return self.wfile.write(api.script.pop(0).encode())
        try:
            if api.failing:
                raise Refusal("too many outstanding requests", 503)
            return self._reply(200, json.dumps(api.answer(request)), {})
        except Refusal as refusal:
            return self._reply(refusal.status, api.error_text(refusal), refusal.headers)

    do_POST = do_GET

    def _reply(self, status, text, headers):
        data = text.encode()
        if "gzip" in (self.headers["Accept-Encoding"] or ""):
            data, headers = gzip.compress(data, 1), {**headers, "Content-Encoding": "gzip"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Parser:
    """Reads a query from left to right. A condition becomes a function of a record."""

    def __init__(self, text):
        self._text, self._at = text, 0

    def take(self, pattern):
        """The match of what comes next, after any spaces, or None."""
        found = re.compile(rf" *(?:{pattern})", re.S).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found

    def sees(self, pattern):
        return self.take(f"(?= *(?:{pattern}))")

    def expect(self, pattern):
        if found := self.take(pattern):
            return found
        raise Refusal(f"parse error at col {self._at}: {self._text[self._at :][:40]}")

    def chain(self, operand, operator, combine):
        """Operands with an operator between them. `combine` is `any` or `all`."""
        tests = [operand()]
        while self.take(operator):
            tests.append(operand())
        return tests[0] if len(tests) == 1 else lambda it: combine(test(it) for test in tests)

    def bracketed(self, inner):
        """What `inner` reads between brackets, or None if no bracket comes next."""
        if not self.take(r"\("):
            return None
        test = inner()
        self.expect(r"\)")
        return test


def negated(test):
    return lambda it: not test(it)


def as_strings(attributes):
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}
