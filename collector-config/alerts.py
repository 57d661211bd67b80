"""The alerts, for every backend. To add one, add an `EventAlert` to ALERTS and run `make alerts`.

The modules in render/ turn the rows into each backend's files.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from raylog_otel.schema import ABRUPT_END, Attr, Cause, Event, Tag

# In a summary or a command, <NAME> stands for an attribute, and <job> for a job's name and owner.
PLACEHOLDER = re.compile(r"<([\w.]+)>")
JOB = "job"
# The command that explains the job. Each backend makes its id safe for a shell in its own way.
WHY = "why"

# A job that was not submitted has only the second id, and one that never started only the first.
JOB_IDS = (Tag.SUBMISSION_ID, Tag.JOB_ID)
OF_A_JOB = (*JOB_IDS, Tag.JOB_NAME, Tag.JOB_OWNER)

START_OUTCOMES = (Event.NODE_STARTED, Event.NODE_START_FAILED)
NODE_ENDS = (Event.NODE_STOPPED, Event.NODE_START_FAILED)


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["warning", "critical"]
    labels: tuple[str, ...]  # One alert fires for each set of their values.
    summary: str
    command: str  # What to run next, after `raylog-otel`.
    title: str  # For Cloud Logging, which names a condition with fixed text.
    quote: str = ""  # The attribute that gives the cause in words. It ends the summary.
    per_cluster: bool = True
    # By these two, alertmanager.yaml finds the alerts that one failure has fired.
    cause: str = ""  # That of RayJobFailed, if this ends the job.
    host: str = ""  # The attribute that names the node that is lost, if that is not `host.name`.
    comment: str = ""  # Above the rule, in the formats that have comments.

    @property
    def all_labels(self) -> tuple[str, ...]:
        return (Tag.CLUSTER, *self.labels) if self.per_cluster else self.labels

    @property
    def text(self) -> str:
        """The summary with its quote."""
        return f"{self.summary}: <{self.quote}>" if self.quote else self.summary

    @property
    def details(self) -> tuple[str, ...]:
        """The attributes that are shown, but tell no alert from another."""
        shown = PLACEHOLDER.findall(self.text + self.command)
        if JOB in shown or self.command == WHY:
            shown = [*OF_A_JOB, Tag.SESSION, *shown]
        return tuple(name for name in dict.fromkeys(shown) if name not in (JOB, *self.all_labels))


@dataclass(frozen=True, kw_only=True)
class EventAlert(Alert):
    """Fires when an event has occurred `at_least` times in the last `minutes`."""

    event: str
    where: Mapping[str, str] = field(default_factory=dict)  # Values that the event must have.
    at_least: int = 1
    minutes: int = 10
    # Datadog groups by these in place of the labels: the owner, and one or two that every such
    # event has. It takes at most four, and the more there are, the fewer values of each it keeps.
    datadog_by: tuple[str, ...]


def why_node(node: str) -> str:
    return f"why --node <{node}>"


# These two count no single event. Each module in render/ has their queries.
STILL_STARTING = Alert(
    name="RayNodeStillStarting",
    severity="warning",
    labels=(Tag.HOST,),
    summary=f"Ray is still starting on <{Tag.HOST}> after 5 minutes",
    command=why_node(Tag.HOST),
    title="Ray is still starting after 5 minutes",
    comment="More starts, 5 minutes old or older, than outcomes. Such a node has no id yet.",
)
HEARTBEAT_MISSING = Alert(
    name="RayHeartbeatMissing",
    severity="critical",
    labels=(Tag.HOST, Tag.NODE_ID),
    summary=f"Node <{Tag.HOST}> has been silent for over 5 minutes, and did not stop in good order",
    command=why_node(Tag.HOST),
    title="A node has been silent for over 5 minutes, and did not stop in good order",
    comment=f"A node that is scaled down sends {Event.NODE_STOPPED}, and so is not missed.",
)

ALERTS = (
    EventAlert(
        name="RayJobFailed",
        severity="warning",
        event=Event.JOB_FAILED,
        labels=(Tag.JOB_OWNER, Attr.FAILURE_FINGERPRINT, Attr.FAILURE_CAUSE, Attr.FAILURE_KIND),
        per_cluster=False,
        datadog_by=(Tag.JOB_OWNER, Attr.FAILURE_FINGERPRINT),
        summary="Job <job> failed",
        quote=Attr.FAILURE_SUMMARY,
        command=WHY,
        title="A job failed",
        comment="An owner's failures with one fingerprint make one alert, which names the latest."
        " That holds across clusters, since each RayJob has a cluster of its own.",
    ),
    EventAlert(
        name="RayJobWaitingTooLong",
        severity="warning",
        event=Event.JOB_STILL_WAITING,
        minutes=3,
        labels=OF_A_JOB,
        datadog_by=(Tag.JOB_OWNER, Tag.SESSION),
        summary=f"Job <job> has waited over 10 minutes for <{Attr.RESOURCES}>",
        quote=Attr.REASON,
        command=WHY,
        title="A job has waited over 10 minutes for resources",
        comment="The event comes each minute while a long wait lasts.",
    ),
    EventAlert(
        name="RayEnvironmentFailed",
        severity="warning",
        event=Event.ENV_FAILED,
        labels=OF_A_JOB,
        datadog_by=(Tag.NODE_ID, Tag.JOB_OWNER),
        summary=f"The runtime environment of job <job> failed to install on <{Tag.HOST}>",
        quote=Attr.REASON,
        command=WHY,
        cause=Cause.INSTALL,
        title="A runtime environment failed to install",
    ),
    EventAlert(
        name="RayOutOfMemoryKill",
        severity="warning",
        event=Event.OOM_KILL,
        labels=(Tag.NODE_ID, *OF_A_JOB),
        datadog_by=(Tag.NODE_ID, Tag.JOB_OWNER),
        summary=f"Ray killed a worker of job <job> for lack of memory on <{Tag.HOST}>",
        quote=Attr.TASK,
        command=WHY,
        cause=Cause.OOM,
        title="Ray killed a worker for lack of memory",
    ),
    EventAlert(
        name="RayContainerOOMKilled",
        severity="critical",
        event=Event.CONTAINER_EXIT,
        where={Attr.REASON: "OOMKilled"},
        minutes=35,  # It outlasts RayNodeDead, which it inhibits.
        labels=(Tag.POD,),
        datadog_by=(Tag.POD,),
        summary=f"Kubernetes killed the Ray container of <{Tag.POD}> for lack of memory",
        command=why_node(Tag.POD),
        host=Tag.POD,
        title="Kubernetes killed a Ray container for lack of memory",
        comment="Needs kubernetes-events.yaml. No other Kubernetes record alerts: a worker that has"
        " no Serve replica fails its readiness probe by design.",
    ),
    EventAlert(
        name="RayWorkerCrashLoop",
        severity="warning",
        event=Event.WORKER_CRASH,
        at_least=3,
        labels=OF_A_JOB,
        datadog_by=(Tag.SESSION, Tag.JOB_ID, Tag.JOB_OWNER),
        summary="Workers of job <job> crashed 3 times or more in 10 minutes",
        quote=Attr.REASON,
        command=WHY,
        cause=Cause.CRASH,
        title="A job's workers crashed 3 times or more in 10 minutes",
    ),
    EventAlert(
        name="RayNodeDead",
        severity="critical",
        event=Event.NODE_DEAD,
        minutes=30,  # It lasts as long as RayHeartbeatMissing, which it inhibits.
        labels=(Attr.DEAD_NODE_ID,),
        datadog_by=(Attr.DEAD_NODE_ID,),
        summary=f"Ray marked node <{Attr.DEAD_NODE_HOST}> dead",
        command=why_node(Attr.DEAD_NODE_ID),
        host=Attr.DEAD_NODE_HOST,
        title="Ray marked a node dead",
    ),
    EventAlert(
        name="RayRayletDied",
        severity="critical",
        event=Event.NODE_STOPPED,
        where={Attr.REASON: ABRUPT_END},
        labels=(Tag.HOST, Tag.NODE_ID),
        datadog_by=(Tag.NODE_ID,),
        summary=f"The raylet on <{Tag.HOST}> was killed or crashed",
        command=why_node(Tag.HOST),
        title="A raylet was killed or crashed",
        comment="A head takes the GCS along, and then nothing is left to mark it dead.",
    ),
    EventAlert(
        name="RayNodeStartFailed",
        severity="critical",
        event=Event.NODE_START_FAILED,
        labels=(Tag.HOST,),
        datadog_by=(Tag.HOST,),
        summary=f"Ray failed to start on <{Tag.HOST}>",
        quote=Attr.REASON,
        command=why_node(Tag.HOST),
        title="Ray failed to start",
    ),
    STILL_STARTING,
    EventAlert(
        name="RayTpuError",
        severity="critical",
        event=Event.TPU_ERROR,
        labels=(Tag.TPU_SLICE, Tag.TPU_WORKER_ID, Tag.NODE_ID, Tag.JOB_OWNER),
        datadog_by=(Tag.NODE_ID, Tag.JOB_OWNER),
        summary=f"TPU worker <{Tag.TPU_WORKER_ID}> of slice <{Tag.TPU_SLICE}> failed on"
        f" <{Tag.HOST}> under job <job>",
        quote=Attr.REASON,
        command=WHY,
        cause=Cause.TPU,
        title="A TPU failed",
    ),
    EventAlert(
        name="RayGpuError",
        severity="warning",
        event=Event.GPU_ERROR,
        labels=(Tag.NODE_ID, *OF_A_JOB),
        datadog_by=(Tag.NODE_ID, Tag.JOB_OWNER),
        summary=f"Job <job> met a GPU error on <{Tag.HOST}>",
        quote=Attr.REASON,
        command=WHY,
        cause=Cause.GPU,
        title="A job met a GPU error",
    ),
    EventAlert(
        name="RayLogsLost",
        severity="warning",
        event=Event.DATA_LOST,
        labels=(Tag.HOST,),
        datadog_by=(Tag.HOST,),
        summary=f"Logs of <{Tag.HOST}> were lost",
        quote=Attr.REASON,
        command=f"logs --node <{Tag.HOST}> --source raylog_otel --level error",
        title="Logs were lost",
    ),
    HEARTBEAT_MISSING,
)
