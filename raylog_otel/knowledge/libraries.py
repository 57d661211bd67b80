"""Where Ray Train, Tune, Data and Serve show which rank, trial, dataset or replica writes."""

import re

from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.records import INFO, UNSET, Record

# Train.

_TRAIN_ROLES = {"RayTrainWorker": "worker", "TrainController": "controller"}
TRAIN_WORKER = "RayTrainWorker"
TRAIN_PRINTS = "train/ray-train-app-worker-"  # Its prints are lines at INFO here.
_TRAIN_SYS = "train/ray-train-sys-"
# Train's first version has no log of its own. Its trainer lists the workers, and rank 0 says so.
LISTED_RANK = re.compile(
    rb"- \(node_id=(?P<node>[0-9a-f]{56}), ip=\S{1,64}, pid=(?P<pid>\d{1,9})\) "
    rb"world_rank=(?P<rank>\d{1,9}),"
)
OWN_RANK = re.compile(rb"^Setting up process group for: \S{1,200} \[rank=(\d{1,9}),", re.M)


def train_app_log(log: LogInfo, actor: str) -> str:
    """The log that has this one's lines too, or ""."""
    if log.key.startswith(_TRAIN_SYS):
        return log.key.replace("-sys-", "-app-", 1)
    role = _TRAIN_ROLES.get(actor) if log.kind is Kind.WORKER else None
    return f"train/ray-train-app-{role}-{log.worker_id}.log" if role else ""


def stated_level(log: LogInfo, record: Record) -> int:
    """A print states none, though Train logs it at INFO."""
    severity = record.fields.severity
    return UNSET if severity == INFO and log.key.startswith(TRAIN_PRINTS) else severity
