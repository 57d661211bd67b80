"""An HTTP proxy on loopback."""

import select
import socket
import threading
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def proxy_to(backend, *, refusal=None):
    """A proxy that leads to `backend` whatever it is asked for. Yields its port and what it saw."""
    seen = []

    class Handler(BaseRequestHandler):
        def handle(self):
            head = b""
            while b"\r\n\r\n" not in head and (piece := self.request.recv(65536)):
                head += piece
            seen.append(head.partition(b"\r\n\r\n")[0].decode())
            if refusal:
                self.request.sendall(f"HTTP/1.1 {refusal} No\r\nContent-Length: 0\r\n\r\n".encode())
                return
            with socket.create_connection((backend.host, backend.port)) as far:
                if head.startswith(b"CONNECT"):
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    far.sendall(head)
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1], seen
        server.shutdown()
