"""The alerts, for every backend. To add one, add an `EventAlert` to ALERTS and run `make alerts`.

render_alerts.py turns the rows into each backend's files.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from raylog_otel.schema import Attr, Event, Tag

PLACEHOLDER = re.compile(r"<([\w.]+)>")


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["warning", "critical"]
    labels: tuple[str, ...]  # One alert fires for each set of their values, in each cluster.
    summary: str  # <LABEL> stands for that label's value.
    title: str  # For Cloud Logging, which names a condition with fixed text.
    comment: str = ""  # Above the rule, in the formats that have comments.

    def __post_init__(self) -> None:
        for label in PLACEHOLDER.findall(self.summary):
            if label not in self.all_labels:
                raise ValueError(f"{self.name}'s summary uses <{label}>; add it to its labels")

    @property
    def all_labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((Tag.CLUSTER, *self.labels)))


@dataclass(frozen=True, kw_only=True)
class EventAlert(Alert):
    """Fires when an event has occurred `at_least` times in the last 10 minutes."""

    event: str
    where: Mapping[str, str] = field(default_factory=dict)  # Values that the event must have.
    at_least: int = 1
    # Datadog groups by these in place of the labels: one or two that every such event has. It
    # takes at most four, and the more there are, the fewer values of each it keeps.
    datadog_by: tuple[str, ...]


# These two count no single event. Their queries are in render_alerts.py.
STILL_STARTING = Alert(
    name="RayNodeStillStarting",
    severity="warning",
    labels=(Tag.HOST,),
    summary=f"Ray is still starting on <{Tag.HOST}> after 5 minutes",
    title="Ray is still starting after 5 minutes",
    comment="More starts, 5 minutes old or older, than outcomes. Such a node has no id yet.",
)
HEARTBEAT_MISSING = Alert(
    name="RayHeartbeatMissing",
    severity="critical",
    labels=(Tag.HOST, Tag.NODE_ID),
    summary=f"Node <{Tag.NODE_ID}> on <{Tag.HOST}> has been silent for 5 minutes,"
    " and did not stop in good order",
    title="A node has been silent for 5 minutes, and did not stop in good order",
    comment=f"A node that is scaled down sends {Event.NODE_STOPPED}, and so is not missed.",
)

# A job that was not submitted has only the second id, and one that never started only the first.
JOB_IDS = (Tag.SUBMISSION_ID, Tag.JOB_ID)
JOB = f"<{Tag.SUBMISSION_ID}> <{Tag.JOB_ID}>"

ALERTS = (
    EventAlert(
        name="RayEnvironmentFailed",
        severity="warning",
        event=Event.ENV_FAILED,
        labels=JOB_IDS,
        datadog_by=(Tag.NODE_ID,),
        summary=f"A runtime environment failed to install for job {JOB}",
        title="A runtime environment failed to install",
    ),
    EventAlert(
        name="RayOutOfMemoryKill",
        severity="warning",
        event=Event.OOM_KILL,
        labels=(Tag.NODE_ID, *JOB_IDS),
        datadog_by=(Tag.NODE_ID,),
        summary=f"Ray killed a worker of job {JOB} for lack of memory",
        title="Ray killed a worker for lack of memory",
    ),
    EventAlert(
        name="RayContainerOOMKilled",
        severity="critical",
        event=Event.CONTAINER_EXIT,
        where={Attr.REASON: "OOMKilled"},
        labels=(Tag.POD,),
        datadog_by=(Tag.POD,),
        summary=f"Kubernetes killed the Ray container of <{Tag.POD}> for lack of memory",
        title="Kubernetes killed a Ray container for lack of memory",
        comment="Needs kubernetes-events.yaml. No other Kubernetes record alerts: a worker that has"
        " no Serve replica fails its readiness probe by design.",
    ),
    EventAlert(
        name="RayWorkerCrashLoop",
        severity="warning",
        event=Event.WORKER_CRASH,
        at_least=3,
        labels=JOB_IDS,
        datadog_by=(Tag.SESSION, Tag.JOB_ID),
        summary=f"Workers of job {JOB} crashed 3 times or more in 10 minutes",
        title="A job's workers crashed 3 times or more in 10 minutes",
    ),
    EventAlert(
        name="RayNodeDead",
        severity="critical",
        event=Event.NODE_DEAD,
        labels=(Attr.DEAD_NODE_ID,),
        datadog_by=(Attr.DEAD_NODE_ID,),
        summary=f"Ray marked node <{Attr.DEAD_NODE_ID}> dead",
        title="Ray marked a node dead",
    ),
    EventAlert(
        name="RayNodeStartFailed",
        severity="critical",
        event=Event.NODE_START_FAILED,
        labels=(Tag.HOST,),
        datadog_by=(Tag.HOST,),
        summary=f"Ray failed to start on <{Tag.HOST}>",
        title="Ray failed to start",
    ),
    STILL_STARTING,
    EventAlert(
        name="RayTpuError",
        severity="critical",
        event=Event.TPU_ERROR,
        labels=(Tag.TPU_SLICE, Tag.TPU_WORKER_ID, Tag.NODE_ID),
        datadog_by=(Tag.NODE_ID,),
        summary=f"TPU worker <{Tag.TPU_WORKER_ID}> of slice <{Tag.TPU_SLICE}> failed",
        title="A TPU failed",
    ),
    EventAlert(
        name="RayGpuError",
        severity="warning",
        event=Event.GPU_ERROR,
        labels=(Tag.NODE_ID, *JOB_IDS),
        datadog_by=(Tag.NODE_ID,),
        summary=f"Job {JOB} met a GPU error on node <{Tag.NODE_ID}>",
        title="A job met a GPU error",
    ),
    EventAlert(
        name="RayLogsLost",
        severity="warning",
        event=Event.DATA_LOST,
        labels=(Tag.HOST,),
        datadog_by=(Tag.HOST,),
        summary=f"Logs of <{Tag.HOST}> were lost; `raylog-otel status` there says why",
        title="Logs were lost, and `raylog-otel status` on the node says why",
    ),
    HEARTBEAT_MISSING,
)
