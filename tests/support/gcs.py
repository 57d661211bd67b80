"""A stand-in for Ray's GCS on a real gRPC server. tests/e2e asks the real one."""

import io
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

from raylog_otel.evidence.protobuf import field, scan
from raylog_otel.node.identity import Node
from tests.support.stages import NODE

PREFIX = "_ray_internal_job_info_"


def submission(start_ms=1000, end_ms=None, entrypoint="python train.py", **metadata):
    times = {"start_time": start_ms, "end_time": end_ms}
    return {"entrypoint": entrypoint, "metadata": metadata or None, **times}


def driver(start_ms=5000, namespace="", **metadata):
    return {"start_time": start_ms, "namespace": namespace, "metadata": metadata}


def driver_of(name, submitted, start_ms=5000, **own):
    """With the metadata that Ray's supervisor and `ray.init` give it."""
    defaults = {"job_submission_id": name, "job_name": name}
    return driver(start_ms, **{**own, **defaults, **(submitted["metadata"] or {})})


class PretendGcs(grpc.GenericRpcHandler):
    """Notes each call's method in `calls`, and each submission that is read in `read`."""

    def __init__(self, credentials=None):
        self.submissions, self.drivers = {}, {}
        self.supervisors = []  # Each a submission id, a node id and an env.
        self.checkpoint = self.token = None
        self.calls, self.read = [], []
        self._server = grpc.server(ThreadPoolExecutor(1), [self])
        if credentials:
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.stop(None).wait()

    def node(self, **environ):
        environ = {"RAY_AUTH_TOKEN": "made-up", **environ}
        return Node(NODE, gcs_address=self.address, ray_environ=environ)

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(request, context):
            self.calls.append(method)
            given = dict(details.invocation_metadata).get("authorization")
            if self.token and given != f"Bearer {self.token}":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
            rows = getattr(self, method)(_texts(request))
            return field(1, b"") + b"".join(field(2, row) for row in rows)

        return grpc.unary_unary_rpc_method_handler(answer)

    def GetAllJobInfo(self, request):
        for job_id, job in self.drivers.items():
            if request[2] in ([], [job_id], [job["metadata"].get("job_submission_id")]):
                pairs = (field(6, field(1, k) + field(2, v)) for k, v in job["metadata"].items())
                config = field(6, field(5, job["namespace"]) + b"".join(pairs))
                started = field(7, job["start_time"]) + field(9, "python plain.py")
                yield field(1, bytes.fromhex(job_id)) + config + started

    def GetAllActorInfo(self, request):
        for name, node_id, env in self.supervisors:
            address = field(9, field(1, bytes.fromhex(node_id)))
            yield address + field(12, f"_ray_internal_job_actor_{name}") + field(22, env)

    def InternalKVKeys(self, request):
        if request[2] == ["job"]:
            return [PREFIX + name for name in self.submissions]
        return ["ray-serve-x-serve-application-state-checkpoint"] * bool(self.checkpoint)

    def InternalKVMultiGet(self, request):
        for key in request[1]:
            if (name := key.removeprefix(PREFIX)) in self.submissions:
                self.read.append(name)
                yield field(1, key) + field(2, json.dumps(self.submissions[name]))

    def InternalKVGet(self, request):
        return [self.checkpoint]


def _texts(request):
    """By field number."""
    texts, file = defaultdict(list), io.BytesIO(request)
    for number, size, is_size in scan(file):
        if is_size:
            texts[number].append(file.read(size).decode(errors="replace"))
    return texts
