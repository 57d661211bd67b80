import json
import os
import subprocess
import sys

import pytest

from raylog_otel.evidence.driver_process import submission_of_driver
from raylog_otel.knowledge import files
from raylog_otel.node import state

CORE = "python-core-driver-02000000" + "f" * 48 + "_{}.log"
DRIVER = """
import os, sys
log = open(sys.argv[1].format(os.getpid()), "w")
os.write(int(sys.argv[2]), b"!")
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("output", "core", "claim", "expected"),
    [
        ("job-driver-mine.log", CORE, "mine", "mine"),
        ("job-driver-mine.log", CORE, "other", "mine"),
        ("job-driver-mine.log", CORE, "exec-1", "mine"),
        ("job-driver-mine.log", "not-a-driver-{}", "mine", ""),
        ("../job-driver-mine.log", CORE, "mine", ""),
        ("../out.txt", CORE, "exec-1", "exec-1"),
    ],
)
def test_a_driver_is_of_the_job_whose_log_it_writes(tmp_path, output, core, claim, expected):
    logs, (ready, tell) = tmp_path / "logs", os.pipe()
    logs.mkdir()
    state.save_exec_job(tmp_path, "exec-1", "", {})
    env = {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"metadata": {"job_submission_id": claim}})}
    command = [sys.executable, "-S", "-c", DRIVER, logs / core, str(tell)]
    options = {"env": env, "stdin": subprocess.PIPE, "pass_fds": [tell]}

    with open(logs / output, "w") as out, subprocess.Popen(command, stderr=out, **options) as child:
        os.close(tell)
        with open(ready, "rb") as pipe:
            assert pipe.read(1)
        assert submission_of_driver(files.describe(CORE.format(child.pid))) == expected
