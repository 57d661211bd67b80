"""`why` covers the Serve applications that the job deployed, and no others."""

import pytest

from tests.support.scenes import HEAD_ID, traceback

REPLICA = "Replica(id='{0}1', deployment='Ranker', app='{0}')"
SLOW = (
    "Deployment 'Ranker' in application 'search' has 1 replicas that have taken more than 30s to "
    "be scheduled. This may be due to waiting for the cluster to auto-scale or for a runtime "
    'environment to be installed. Resources required for each replica: {"CPU": 0.1, "A100": 1}, '
    "total resources available: {}. Use `ray status` for more details."
)


def deploy(scene, job, app, at):
    said = f"Deploying new version of Deployment(name='Ranker', app='{app}') (replicas: 1)."
    scene.controller(at, said, level="INFO")
    scene.controller(at + 0.1, f"Starting {REPLICA.format(app)}.", level="INFO")
    ready = f"Application '{app}' is ready at http://127.0.0.1:8000/{app}."
    job.driver(at + 2, f"INFO {scene.head.stamp(at + 2)} serve 50 -- {ready}")


def fail_request(scene, app, at, exception):
    line = f"ERROR {scene.head.stamp(at)} {app}_Ranker {app}1 -- Request failed."
    text = f"{line}\n{traceback(exception, '__call__')}"
    scene.head.write(at, f"serve/replica_{app}_Ranker_{app}1.log", text)


@pytest.fixture
def two_applications(scene, job):
    deploy(scene, job, "search", 10)
    deploy(scene, scene.submit("other", at=20), "ads", 30)


@pytest.mark.usefixtures("two_applications")
class TestRequests:
    @pytest.mark.parametrize(
        "ending",
        [
            "urllib.error.HTTPError: HTTP Error 500: Internal Server Error",
            "AssertionError: smoke test got 500",
        ],
    )
    def test_a_status_of_500_leads_to_its_own_replica(self, scene, job, why, ending):
        fail_request(scene, "search", 100, "KeyError: 'sku'")
        fail_request(scene, "ads", 101, "OSError: busy")
        job.die_of(102, ending)
        assert why()["summary"] == f"KeyError: 'sku'; which led to {ending}"

    @pytest.mark.parametrize(
        ("app", "ending"),
        [
            ("ads", "urllib.error.HTTPError: HTTP Error 500: Internal Server Error"),
            ("search", "HTTPError: 500 Server Error for url: https://api.example.com/v1"),
            ("search", "ValueError: only 2 of 500 rows have a label"),
        ],
        ids=["another job's application", "another service", "another number"],
    )
    def test_an_unrelated_replicas_error_is_no_cause(self, scene, job, why, app, ending):
        fail_request(scene, app, 100, "KeyError: 'sku'")
        job.die_of(102, ending)
        assert why()["summary"] == ending

    def test_an_application_that_outlives_its_job_gets_a_note(self, scene, job, why):
        job.exit(40, 0)
        fail_request(scene, "search", 900, "KeyError: 'sku'")
        (note,) = why()["notes"]
        assert "its replica search/Ranker last raised" in note and note.endswith("KeyError: 'sku'")
        assert "sku" not in str(why("other"))

    def test_a_replica_that_cannot_be_placed_is_its_deployers_wait(self, scene, why):
        scene.controller(100, SLOW, level="WARNING")
        assert why()["summary"] == (
            "it waits for a node for replica search/Ranker, which needs {A100: 1, CPU: 0.1}"
        )
        assert "A100" not in str(why("other"))
        started = f"{REPLICA.format('search')} started successfully on node '{HEAD_ID}' (PID: 7)."
        scene.controller(120, started, level="INFO")
        assert "A100" not in str(why())
