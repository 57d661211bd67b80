"""Writes the files of a cluster as Ray would, for failures that the captures do not hold."""

import itertools
import json
import os
import time

HEAD_ID, WORKER_ID = "aa" * 28, "bb" * 28
SESSION = "session_2026-01-02_03-04-05_000006_7"


def traceback(exception, caught_in="<module>"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "/srv/app/train.py", line 9, in {caught_in}\n    step()\n{exception}'
    )


class Node:
    """Times are seconds since the scene began, an hour ago."""

    def __init__(self, folder, node_id, began, session):
        self.folder, self.id, self._began = folder / session, node_id, began
        self.raylet(0, f"Setting node ID node_id={node_id}")
        self.raylet(0, f"Raylet started. node_manager address: 10.0.0.1:1 hostname: {folder.name}")
        role = "node:__internal_head__" if node_id == HEAD_ID else "CPU"
        self.raylet(0, f"Local resources: {role}")

    def write(self, at, name, text):
        path = self.folder / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text + "\n")
        os.utime(path, (self._began + at,) * 2)

    def stamp(self, at):
        whole = time.strftime("%F %T", time.localtime(self._began + int(at)))
        return f"{whole},{round(at % 1 * 1000):03}"

    def python(self, at, name, text, level="INFO"):
        self.write(at, name, f"{self.stamp(at)}\t{level} file.py:1 -- {text}")

    def raylet(self, at, text):
        self.write(at, "raylet.out", f"[{self.stamp(at)} I 9 9] (raylet) main.cc:1: {text}")

    def gcs(self, at, text):
        self.write(at, "gcs_server.out", f"[{self.stamp(at)} I 8 8] (gcs_server) gcs.cc:1: {text}")

    def event(self, at, source, message, **fields):
        event = {"message": message, "timestamp": self._began + int(at), "custom_fields": fields}
        event |= {"source_type": source, "severity": "INFO", "event_id": os.urandom(8).hex()}
        self.write(at, f"events/event_{source}.log", json.dumps(event))


class Scene:
    def __init__(self, folder, session=SESSION):
        self.began = int(time.time()) - 3600
        self.head = Node(folder / "ray-head", HEAD_ID, self.began, session)
        self.head.write(0, "gcs_server.out", "started")
        self.worker = Node(folder / "ray-worker", WORKER_ID, self.began, session)
        self.flags = ["--session-dir", self.head.folder, "--session-dir", self.worker.folder]
        self._numbers = itertools.count(2)

    def submit(self, name, at=1):
        return Job(self, name, next(self._numbers).to_bytes(4, "little").hex(), at)

    def controller(self, at, message, exception="", level="ERROR"):
        """A line of Serve's controller."""
        line = f"{level} {self.head.stamp(at)} controller 950 -- {message}"
        text = f"{line}\n{traceback(exception, 'check')}" if exception else line
        self.head.write(at, "serve/controller_950.log", text)

    def lose_worker_node(self, at):
        self.head.event(at, "GCS", f"The node with node id: {WORKER_ID} has been marked dead")


class Job:
    def __init__(self, scene, name, job_id, at):
        self.name, self.id, self._head, self._worker = name, job_id, scene.head, scene.worker
        self._log = f"job-driver-{name}.log"
        self._head.event(at, "JOBS", f"Started a ray job {name}.", submission_id=name)
        self._head.python(at + 0.5, self._log, "Connected to Ray cluster.")
        core = f"python-core-driver-{job_id}{'f' * 48}_{50 + int(at)}.log"
        first = "core_worker_process.cc:1: Constructing CoreWorkerProcess. pid: 50"
        self._head.write(at + 0.51, core, f"[{self._head.stamp(at + 0.51)} I 50 50] {first}")

    def worker_id(self, pid):
        return f"{pid:056x}"

    def driver(self, at, text):
        self._head.write(at, self._log, text)

    def task(self, at, pid, text, name="train", stream="err"):
        file = f"worker-{self.worker_id(pid)}-{self.id}-{pid}.{stream}"
        self._worker.write(at, file, f":job_id:{self.id}\n:task_name:{name}\n{text}")

    def kill_for_memory(self, at, pid, name="train", top="ray::train", top_pid=None):
        """Returns Ray's report, which the driver's exception quotes."""
        report = (
            f"Memory on the node (IP: 10.0.0.1, ID: {WORKER_ID}) was 9.60GB used / 10.00GB limit\n"
            f"Selected to kill: (Task: job ID={self.id}, task name={name}, required resources={{}},"
            f" pid={pid}, actual memory used=0.10GB, worker ID={self.worker_id(pid)})\n"
            f"Top 10 memory users: PID\tMEM(GB)\tCOMMAND\n{top_pid or pid}\t8.50\t{top}\n"
            "To disable worker killing, set a variable."
        )
        self._worker.raylet(at, f"Killing 1 worker(s), kill details: {report}")
        return f"ray.exceptions.OutOfMemoryError: the node is running low on memory. {report}"

    def crash(self, at, pid):
        message = f"A worker died or was killed. Worker ID: {self.worker_id(pid)} Worker PID: {pid}"
        self._worker.event(at, "RAYLET", message, job_id=self.id)

    def exit(self, at, code):
        said = f"Job {self.name} entrypoint command exited with code {code}"
        self._head.python(at, f"jobs/supervisor-{self.name}.log", said)
        self.end(at, "FAILED" if code else "SUCCEEDED")

    def end(self, at, status, reason=""):
        message = f"Completed a ray job {self.name} with a status {status}. {reason}".strip()
        self._head.event(at + 1, "JOBS", message, submission_id=self.name)

    def die_of(self, at, exception):
        self.driver(at, traceback(exception))
        self.exit(at + 1, 1)
