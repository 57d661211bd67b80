"""The least that a shipper can do: read, compress and post the bytes. Usage: floor.py LOGS PORT

It compresses as the emitter does, in pieces of the emitter's largest request. It prints the
CPU seconds that this took, which leaves out the interpreter's start-up.
"""

import http.client
import os
import signal
import sys
import time

from isal import isal_zlib

GZIP_LEVEL, GZIP_FORMAT = 1, 31
REQUEST_BYTES = 1024 * 1024


def ship(logs: str, port: int) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(data: bytes) -> None:
        body = isal_zlib.compress(data, GZIP_LEVEL, GZIP_FORMAT)
        connection.request("POST", "/v1/logs", body, {"content-encoding": "gzip"})
        connection.getresponse().read()

    waiting = b""
    for folder, _, names in os.walk(logs):
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                while piece := file.read(REQUEST_BYTES - len(waiting)):
                    waiting += piece
                    if len(waiting) == REQUEST_BYTES:
                        post(waiting + file.readline())
                        waiting = b""
    post(waiting)


if __name__ == "__main__":
    began = time.process_time()
    ship(sys.argv[1], int(sys.argv[2]))
    print(time.process_time() - began, flush=True)
    signal.pause()  # It stays, as the others do, to be measured in the same way.
