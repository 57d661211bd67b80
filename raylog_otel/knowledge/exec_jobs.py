"""How a job of `raylog-otel exec` appears in a folder of logs.

Its output is in a driver's log, like a submitted job's. Its events have the format and the words of
Ray's, but a file of their own, since Ray's dashboard reads all that is in events/.
"""

import os
import re

ID_PREFIX = "exec_"
ID = rf"{ID_PREFIX}[0-9a-f]{{12}}"
EVENTS_LOG = rf"job-events-(?P<submission_id>{ID})\.log"

STARTED = "Started a ray job {}."
ENDED = "Completed a ray job {} with a status {}."
CONTINUED = "Job {} continues in this session."
DRIVER = "Job {} has started the driver {}."
DRIVER_KEY, EXIT_CODE_KEY = "driver", "exit_code"  # Among an event's `custom_fields`.

_ID = re.compile(ID)


def new_id() -> str:
    """Unique across clusters, so it names one job even if that has used several sessions."""
    return ID_PREFIX + os.urandom(6).hex()


def is_id(submission_id: str) -> bool:
    return bool(_ID.fullmatch(submission_id))


def events_log(submission_id: str) -> str:
    return f"job-events-{submission_id}.log"
