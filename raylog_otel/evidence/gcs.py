"""Asks the GCS what no file on this node says. A thread waits for it, and a failure costs a tag."""

import logging
import os
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import closing

from raylog_otel.attribute.bounded import Recent
from raylog_otel.attribute.index import RAY_ITSELF, OwnerIndex
from raylog_otel.attribute.owners import About, Question
from raylog_otel.evidence.gcs_lookup import Answer, Request, look_up
from raylog_otel.evidence.job_table import InfoQuestion, JobTable
from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.records import MILLISECOND

ASK_EVERY_S = 1.0
# A driver registers its job after it has begun its core log: 0.1 to 3.4 s later was seen.
REGISTERS_WITHIN_S = 30.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 300.0

_log = logging.getLogger(__name__)


class Gcs:
    """Collects questions, has them looked up, and enters the answers in index and table."""

    def __init__(self, index: OwnerIndex, table: JobTable) -> None:
        self._index, self._table = index, table
        self._answered: Recent[Question, None] = Recent()
        self._wanted: set[Question | InfoQuestion] = set()
        self._asked: set[Question | InfoQuestion] = set()
        # The thread reads these two, so they change only between look-ups.
        self._known_jobs: Recent[str, None] = Recent()
        self._known_submissions: Recent[str, int] = Recent()
        self._first_missed: Recent[str, float] = Recent(1000)  # By job id.
        self._answer: Future[Answer] | None = None
        self._next_at = float("-inf")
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
        if not self._answer:
            if self._wanted and now >= self._next_at:
                self._start(nodes, now)
        elif self._answer.done():
            if error := self._answer.exception():
                self._back_off(f"{nodes.own.gcs_address}: {error}", now)
            else:
                self._enter(self._answer.result(), now)
            self._answer = None
            self._asked.clear()

    def _start(self, nodes: SessionNodes, now: float) -> None:
        self._asked, self._wanted = self._wanted, set()
        self._next_at, self._asked_ns = now + ASK_EVERY_S, time.time_ns()
        self._answer = Future()
        arguments = nodes.own, self._as_request(nodes), self._asked_ns, self._answer
        try:
            # Not an executor, whose threads the process would wait for at its exit.
            threading.Thread(target=_look_up, args=arguments, name="gcs", daemon=True).start()
        except RuntimeError as error:  # A busy container can be out of pids.
            self._answer.set_exception(error)

    def _as_request(self, nodes: SessionNodes) -> Request:
        subjects: dict[About, set[str]] = defaultdict(set)
        described = set()
        for question in self._asked:
            if isinstance(question, Question):
                subjects[question.about].add(question.subject)
            elif question.job_id:
                subjects[About.JOB].add(question.job_id)
            else:
                described.add(question.submission_id)
        return Request(
            jobs=subjects[About.JOB],
            submissions=described,
            drivers_of=subjects[About.SUBMISSION],
            supervisors_on=[node.node_id for node in nodes.all if subjects[About.INSTALL]],
            dead_nodes=bool(subjects[About.NODE]),
            deploys=bool(subjects[About.APPLICATION]),
            known_jobs=self._known_jobs,
            known_submissions=self._known_submissions,
        )

    def _back_off(self, cause: str, now: float) -> None:
        if not self._pause_s:
            _log.warning("the GCS cannot be asked, so some lines lack their job's tags: %s", cause)
        self._pause_s = min(self._pause_s * 2 or FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._next_at = now + self._pause_s

    def _enter(self, answer: Answer, now: float) -> None:
        found = {driver.job_id for driver in answer.drivers}
        self._asked = {each for each in self._asked if not self._may_register(each, found, now)}
        self._enter_jobs(answer)
        for supervisor in answer.supervisors:
            self._index.installs.supervisors[supervisor.submission_id] = supervisor
        for deploy in answer.deploys:
            answers = self._index.applications.named(deploy.application).answers
            answers[deploy.time_ms * MILLISECOND] = deploy.job_id, self._asked_ns
        self._index.node_hosts.update(answer.dead_nodes)
        for question in self._asked:
            if isinstance(question, Question):
                self._answered[question] = None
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

    def _enter_jobs(self, answer: Answer) -> None:
        questions = [each for each in self._asked if isinstance(each, InfoQuestion)]
        checked = max([self._asked_ns, *(each.submitted for each in questions)])
        for job_id, is_internal, name, entrypoint, metadata in answer.drivers:
            self._table.learn_driver(
                job_id, RAY_ITSELF if is_internal else name, entrypoint, metadata
            )
            self._known_jobs[job_id] = None
        for each in answer.submissions:
            submitted = each.start_ms * MILLISECOND
            self._table.learn_submission(
                each.name, submitted, each.entrypoint, each.metadata, checked
            )
        self._known_submissions.update(answer.known_submissions)
        for question in (*questions, *(InfoQuestion(name, "") for name in answer.not_submitted)):
            self._table.close_question(question, checked)
        self._table.save()


def _look_up(node: Node, request: Request, asked_ns: int, answer: Future[Answer]) -> None:
    try:
        # Only here, since most reads of a folder have no GCS to ask.
        from raylog_otel.evidence.gcs_client import GcsClient

        with closing(GcsClient(node.gcs_address, {**os.environ, **node.ray_environ})) as client:
            answer.set_result(look_up(client, request, asked_ns))
    except Exception as error:
        answer.set_exception(error)
