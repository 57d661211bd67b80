"""Asks the GCS what no file on this node says, through a child in Ray's interpreter.

One child serves all questions until they stop coming, and a failure costs only the tag.
"""

import json
import logging
import os
import subprocess
import time
from collections import defaultdict
from importlib import resources
from typing import Any

from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import RAY_ITSELF, OwnerIndex
from raylog_otel.attribute.installs import Supervisor, read_env
from raylog_otel.attribute.owners import About, Question
from raylog_otel.evidence.job_table import InfoQuestion, JobTable
from raylog_otel.node.identity import SessionNodes
from raylog_otel.records import MILLISECOND

ASK_EVERY_S = 1.0
LINGER_S = 5.0  # A new child takes 0.6 s of CPU, an answer from a waiting one a few milliseconds.
TIMEOUT_S = 30.0
# A driver registers its job after it has begun its core log: 0.1 to 3.4 s later was seen.
REGISTERS_WITHIN_S = 30.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 300.0

_log = logging.getLogger(__name__)


class Gcs:
    """Collects questions, puts them to the child, and enters its answers in index and table."""

    def __init__(self, index: OwnerIndex, table: JobTable) -> None:
        self._index, self._table = index, table
        self._answered: Recent[Question, None] = Recent()
        self._wanted: set[Question | InfoQuestion] = set()
        self._asked: set[Question | InfoQuestion] = set()
        # What the child has read, and need not read again unless it is asked for.
        self._known_jobs: Recent[str, None] = Recent()
        self._known_submissions: Recent[str, None] = Recent()
        self._first_missed: Recent[str, float] = Recent(1000)  # By job id.
        self._child: subprocess.Popen[bytes] | None = None
        self._request, self._reply = bytearray(), bytearray()
        self._asked_at = self._next_at = float("-inf")
        self._asked_ns = 0
        self._pause_s = 0.0

    def ask(self, question: Question | InfoQuestion) -> bool:
        """Whether an answer is still to come soon."""
        if question in self._answered:
            return False
        if question not in self._asked and len(self._wanted) < 1000:
            self._wanted.add(question)
        return not self._pause_s

    def poll(self, nodes: SessionNodes, now: float) -> None:
        """Does what can be done without blocking."""
        try:
            if self._asked:
                self._receive(now)
            elif self._wanted and now >= self._next_at:
                self._send(nodes, now)
            elif self._child and not self._wanted and now > self._asked_at + LINGER_S:
                self.close()
        except (OSError, ValueError) as error:
            if not self._pause_s:
                _log.warning(
                    "the GCS cannot be asked, so some lines lack their job's tags: %s", error
                )
            self._pause_s = min(self._pause_s * 2 or FIRST_PAUSE_S, LONGEST_PAUSE_S)
            self._next_at = now + self._pause_s
            self._asked.clear()
            self.close()

    def close(self) -> None:
        if self._child:
            with self._child:
                self._child.kill()
            self._child = None
            self._reply.clear()

    def _send(self, nodes: SessionNodes, now: float) -> None:
        self._asked, self._wanted = self._wanted, set()
        self._asked_at, self._next_at = now, now + ASK_EVERY_S
        self._asked_ns = time.time_ns()
        self._child = self._child or _spawn(nodes)
        self._request = bytearray(json.dumps(self._as_request(nodes)).encode() + b"\n")
        self._write()

    def _as_request(self, nodes: SessionNodes) -> dict[str, object]:
        subjects: dict[About, set[str]] = defaultdict(set)
        described = set()
        for question in self._asked:
            if isinstance(question, Question):
                subjects[question.about].add(question.subject)
            elif question.job_id:
                subjects[About.JOB].add(question.job_id)
            else:
                described.add(question.submission_id)
        listed = subjects[About.JOB] | subjects[About.SUBMISSION]
        installs = bool(subjects[About.INSTALL])
        # One that was passed over shows a backlog, for which those that follow it are read again.
        is_behind = any(name in self._known_submissions for name in described)
        return {
            "lists_jobs": bool(listed) or installs,
            "only": min(listed) if len(listed) == 1 and not installs else None,
            "jobs": sorted(subjects[About.JOB]),
            "submissions": sorted(described | subjects[About.SUBMISSION]),
            "known_jobs": list(self._known_jobs),
            "known_submissions": [] if is_behind else list(self._known_submissions),
            "node_ids": [node.node_id for node in nodes.all if installs],
            "dead_nodes": bool(subjects[About.NODE]),
            "deploys": bool(subjects[About.APPLICATION]),
        }

    def _write(self) -> None:
        """A request can be larger than the pipe, which the child reads only once it has started."""
        assert self._child and self._child.stdin
        while self._request and (count := self._child.stdin.write(self._request)):
            del self._request[:count]

    def _receive(self, now: float) -> None:
        assert self._child and self._child.stdout
        self._write()
        while piece := self._child.stdout.read(1 << 16):
            self._reply += piece
        if not self._reply.endswith(b"\n"):
            if piece == b"":
                raise ChildProcessError("Ray's interpreter ended without an answer")
            if now > self._asked_at + TIMEOUT_S:
                raise TimeoutError(f"no answer in {TIMEOUT_S:.0f} s")
            return
        answer = json.loads(self._reply)
        self._reply.clear()
        if "error" in answer:
            raise ChildProcessError(answer["error"])
        found = {row[0] for row in answer["drivers"]}
        self._asked = {each for each in self._asked if not self._may_register(each, found, now)}
        self._enter_jobs(answer)
        for submission_id, node_id, env, submitted_ms, until_ms in answer["supervisors"]:
            times = submitted_ms * MILLISECOND, until_ms * MILLISECOND, self._asked_ns
            supervisor = Supervisor(submission_id, node_id, read_env(env).signature, *times)
            self._index.installs.supervisors[submission_id] = supervisor
        for name, job_id, deployed_ms in answer["deploys"]:
            answers = self._index.applications.named(name).answers
            answers[deployed_ms * MILLISECOND] = job_id, self._asked_ns
        for node_id, host in answer["dead_nodes"]:
            self._index.node_hosts[node_id] = host
        for question in self._asked:
            if isinstance(question, Question):
                self._answered[question] = None
        self._asked.clear()
        self._pause_s = 0.0

    def _may_register(self, question: Question | InfoQuestion, found: set[str], now: float) -> bool:
        """Whether it is about a job that the GCS does not have yet, and so is still open."""
        if isinstance(question, InfoQuestion):
            job_id = question.job_id
        else:
            job_id = question.subject if question.about is About.JOB else ""
        if not job_id or job_id in found:
            return False
        return now - self._first_missed.setdefault(job_id, now) < REGISTERS_WITHIN_S

    def _enter_jobs(self, answer: dict[str, Any]) -> None:
        questions = [each for each in self._asked if isinstance(each, InfoQuestion)]
        checked = max([self._asked_ns, *(each.submitted for each in questions)])
        for job_id, is_internal, name, *texts in answer["drivers"]:
            self._table.learn_driver(job_id, RAY_ITSELF if is_internal else name, *texts)
            self._known_jobs[job_id] = None
        for name, submitted_ms, entrypoint, metadata in answer["submissions"]:
            submitted = submitted_ms * MILLISECOND
            self._table.learn_submission(name, submitted, entrypoint, metadata, checked)
        for name in answer["known_submissions"]:
            self._known_submissions[name] = None
        for question in (*questions, *(InfoQuestion(name, "") for name in answer["not_submitted"])):
            self._table.close_question(question, checked)
        self._table.save()


def _spawn(nodes: SessionNodes) -> "subprocess.Popen[bytes]":
    node = nodes.own
    program = resources.files(__package__).joinpath("gcs_probe.py").read_text()
    # Ray 2.61 aborts on some OTEL_* variables, and its import on a folder that shadows a module.
    environ = {**os.environ, **node.ray_environ}
    child = subprocess.Popen(
        [node.ray_python, "-c", program, node.gcs_address],
        env={name: value for name, value in environ.items() if not name.startswith("OTEL_")},
        cwd="/",
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert child.stdin and child.stdout
    os.set_blocking(child.stdin.fileno(), False)
    os.set_blocking(child.stdout.fileno(), False)
    return child
