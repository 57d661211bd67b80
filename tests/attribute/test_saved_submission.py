"""The submission that a log's state has saved holds only for the job that it was saved with."""

import pytest

from raylog_otel.attribute import owners
from raylog_otel.attribute.index import OwnerIndex
from raylog_otel.knowledge import files
from raylog_otel.parse.state import ParserState

WORKER, STARTER, DEPLOYER = "7f" * 28, "02000000", "04000000"
CORE_LOG = files.describe(f"python-core-worker-{WORKER}_227.log")


def as_replica(index):
    worker = index.worker(WORKER)
    worker.name, worker.serve_instance = "ServeReplica:beta:Model", "ancaddhv"
    index.applications.saw_replica("ancaddhv", 20).application = "beta"
    index.applications.named("beta").answers[10] = DEPLOYER, 30
    return index


@pytest.mark.parametrize(("known", "submission_id"), [(False, ""), (True, "second")])
def test_a_replica_loses_the_submission_of_the_job_that_started_serve(known, submission_id):
    index, state = OwnerIndex(None), ParserState()
    index.worker(WORKER).job_id = STARTER
    index.jobs.state(STARTER, "first")
    assert owners.of_log(CORE_LOG, state, index, 0)[:2] == (STARTER, "first")
    if known:
        index.jobs.state(DEPLOYER, "second")

    assert owners.of_log(CORE_LOG, state, as_replica(index), 0)[:2] == (DEPLOYER, submission_id)


def test_a_replica_keeps_its_deployers_submission_across_a_restart():
    index, state = as_replica(OwnerIndex(None)), ParserState()
    index.jobs.state(DEPLOYER, "second")
    owners.of_log(CORE_LOG, state, index, 0)

    restarted = as_replica(OwnerIndex(None))

    assert owners.of_log(CORE_LOG, state, restarted, 0)[:2] == (DEPLOYER, "second")
