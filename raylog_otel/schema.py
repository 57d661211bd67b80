"""Every name that leaves the product. Users' queries depend on them: add names, never change one.

The emitter, the read commands and the alert rules take their names from here, and a test holds the
manual's tables to them. They are plain strings, not enums, since the stages use them for each line.
"""

from typing import Final

DEFAULT_SERVICE: Final = "ray"
INSTRUMENTATION_SCOPE: Final = "raylog_otel"


class Tag:
    """Resource attributes: which cluster, node and job a record is from."""

    NODE_ID: Final = "node_id"
    JOB_ID: Final = "job_id"
    SUBMISSION_ID: Final = "submission_id"
    JOB_NAME: Final = "job_name"
    JOB_OWNER: Final = "job_owner"
    TPU_WORKER_ID: Final = "tpu_worker_id"
    TPU_SLICE: Final = "tpu.slice"
    TPU_TOPOLOGY: Final = "tpu.topology"
    TPU_TYPE: Final = "tpu.accelerator_type"
    SERVICE: Final = "service.name"
    INSTANCE: Final = "service.instance.id"
    CLUSTER: Final = "ray.cluster.name"
    SESSION: Final = "ray.session"
    ROLE: Final = "ray.node.role"
    NODE_GROUP: Final = "ray.node.group"
    HOST: Final = "host.name"
    NAMESPACE: Final = "k8s.namespace.name"
    POD: Final = "k8s.pod.name"


class Attr:
    """Attributes of a record."""

    SOURCE: Final = "log_source"
    ORIGIN: Final = "log_origin"
    FILE: Final = "log.file.name"
    OFFSET: Final = "log.file.record_offset"
    STREAM: Final = "log.iostream"
    STATED_TIME: Final = "log.stated_time"
    PART: Final = "part"
    PID: Final = "process.pid"
    PROCESS_TITLE: Final = "process.title"
    WORKER_ID: Final = "worker_id"
    ACTOR: Final = "actor_name"
    TASK: Final = "task_name"
    RANK: Final = "rank"
    LOCAL_RANK: Final = "local_rank"
    TRAIN_RUN: Final = "train.run"
    TRIAL: Final = "tune.trial"
    DATASET: Final = "data.dataset"
    OPERATOR: Final = "data.operator"
    APPLICATION: Final = "serve.application"
    DEPLOYMENT: Final = "serve.deployment"
    REPLICA: Final = "serve.replica"
    REQUEST_ID: Final = "request_id"
    SERVE_COMPONENT: Final = "serve.component"
    SERVE_INSTANCE: Final = "serve.instance"
    CODE_FILE: Final = "code.file.path"
    CODE_LINE: Final = "code.line.number"
    CODE_FUNCTION: Final = "code.function.name"
    LOGGER: Final = "logger.name"
    EXCEPTION_TYPE: Final = "exception.type"
    ENV_HASH: Final = "runtime_env.hash"
    EVENT: Final = "event.name"
    FAILURE_KIND: Final = "failure.kind"
    RESOURCES: Final = "resources"

    # Only on events.
    REASON: Final = "reason"
    STATUS: Final = "status"
    ENTRYPOINT: Final = "job.entrypoint"
    OMITTED_METADATA: Final = "job.omitted_metadata"
    FAILURE_CAUSE: Final = "failure.cause"
    FAILURE_SUMMARY: Final = "failure.summary"
    FAILURE_FINGERPRINT: Final = "failure.fingerprint"
    DURATION_S: Final = "duration_s"
    CACHE_HIT: Final = "cache_hit"
    WORKER_MEMORY: Final = "memory.worker_bytes"
    USED_MEMORY: Final = "memory.used_bytes"
    TOTAL_MEMORY: Final = "memory.total_bytes"
    MEMORY_THRESHOLD: Final = "memory.threshold"
    KILLS: Final = "kills"
    FREE_DISK: Final = "disk.free_bytes"
    TOTAL_DISK: Final = "disk.total_bytes"
    FREE_SHM: Final = "shm.free_bytes"
    TOTAL_SHM: Final = "shm.total_bytes"
    DEAD_NODE_ID: Final = "dead_node_id"
    DEAD_NODE_HOST: Final = "dead_node_host"
    HEAD_ADDRESS: Final = "head_address"
    EXIT_CODE: Final = "process.exit.code"
    BACKLOG_BYTES: Final = "backlog_bytes"
    FILES: Final = "files"
    SENT_RECORDS: Final = "sent_records"
    DROPPED_RECORDS: Final = "dropped_records"
    REJECTED_RECORDS: Final = "rejected_records"
    LOST_BYTES: Final = "lost_bytes"
    LOSS_FILE: Final = "file"
    LOSS_BYTES: Final = "bytes"
    LOSS_RECORDS: Final = "records"


FIELD_PREFIX: Final = "fields."  # Before any other key of a JSON line.
METADATA_PREFIX: Final = "job.metadata."  # Before each key of a job's metadata.
DATADOG_STATUS: Final = "ray.status"  # The gateway's name for `status`, which Datadog reserves.
DATADOG_ARRIVAL: Final = "ray.arrived_ms"  # When the gateway got a record, for `logs --follow`.
ABRUPT_END: Final = "its raylet was killed or crashed"  # The `reason` of `ray.node_stopped`.

# Ids and fixed words, which hold no text of a user's. Masking one would only break a query.
IDENTIFIERS: Final = frozenset(
    {
        Attr.WORKER_ID,
        Attr.ENV_HASH,
        Attr.DEAD_NODE_ID,
        Attr.STATUS,
        Attr.STATED_TIME,
        Attr.FAILURE_KIND,
        Attr.FAILURE_CAUSE,
        Attr.FAILURE_FINGERPRINT,
    }
)


class Source:
    """Values of `log_source`."""

    RUNTIME_ENV: Final = "runtime_env"
    WORKER: Final = "worker"
    DRIVER: Final = "driver"
    TPU: Final = "tpu"
    SERVE: Final = "serve"
    SYSTEM: Final = "system"
    EVENT: Final = "event"
    CUSTOM: Final = "custom"
    EMITTER: Final = "raylog_otel"
    KUBERNETES: Final = "kubernetes"  # From the gateway.


class Origin:
    """Values of `log_origin`."""

    USER: Final = "user"
    RAY: Final = "ray"
    DEVICE: Final = "device"


class Event:
    """Values of `event.name`."""

    ENV_READY: Final = "ray.runtime_env_ready"
    ENV_FAILED: Final = "ray.runtime_env_failed"
    JOB_STARTED: Final = "ray.job_started"
    JOB_FINISHED: Final = "ray.job_finished"
    JOB_FAILED: Final = "ray.job_failed"
    JOB_WAITING: Final = "ray.job_waiting"
    JOB_STILL_WAITING: Final = "ray.job_still_waiting"
    OOM_KILL: Final = "ray.oom_kill"
    KERNEL_OOM_KILL: Final = "ray.kernel_oom_kill"
    WORKER_CRASH: Final = "ray.worker_crash"
    NODE_DEAD: Final = "ray.node_dead"
    TPU_ERROR: Final = "ray.tpu_error"
    GPU_ERROR: Final = "ray.gpu_error"
    NODE_STARTING: Final = "ray.node_starting"
    NODE_STARTED: Final = "ray.node_started"
    NODE_START_FAILED: Final = "ray.node_start_failed"
    NODE_STOPPED: Final = "ray.node_stopped"
    HEARTBEAT: Final = "raylog_otel.heartbeat"
    DATA_LOST: Final = "raylog_otel.data_lost"
    # From the gateway.
    POD_EVENT: Final = "k8s.pod_event"
    CONTAINER_EXIT: Final = "k8s.container_exit"


class Metric:
    """The emitter's own metrics."""

    BACKLOG: Final = "raylog_otel.backlog"
    FILES: Final = "raylog_otel.files"
    STUCK: Final = "raylog_otel.stuck"
    LAST_SUCCESS: Final = "raylog_otel.last_success"
    SENT: Final = "raylog_otel.records.sent"
    DROPPED: Final = "raylog_otel.records.dropped"
    REJECTED: Final = "raylog_otel.records.rejected"
    LOST: Final = "raylog_otel.lost"
    REQUESTS: Final = "raylog_otel.requests"
    EVENTS: Final = "raylog_otel.events"


class DropReason:
    """Why a record was left out on purpose, in `status` and on the metric of dropped records."""

    COPY: Final = "copy"
    STATE_DUMP: Final = "state_dump"
    HEADER: Final = "header"
    REDRAW: Final = "redraw"
    ROUTINE: Final = "routine"
    SOURCE: Final = "source"
    LEVEL: Final = "level"
    PATTERN: Final = "pattern"
    RATE: Final = "rate"
    OUTAGE: Final = "own_records_in_outage"


class Cause:
    """Values of `cause` in `why` and `jobs`. This list is closed."""

    NONE: Final = "none"
    INSTALL: Final = "install"
    OOM: Final = "oom"
    CRASH: Final = "crash"
    NODE_DEAD: Final = "node_dead"
    TPU: Final = "tpu"
    GPU: Final = "gpu"
    EXCEPTION: Final = "exception"
    EXIT: Final = "exit"
    UNKNOWN: Final = "unknown"


class JobState:
    """Values of `state` in `why` and `jobs`. The first three are also those of `status`."""

    SUCCEEDED: Final = "SUCCEEDED"
    FAILED: Final = "FAILED"
    STOPPED: Final = "STOPPED"
    PENDING: Final = "PENDING"  # Submitted, and its entrypoint has not started.
    RUNNING: Final = "RUNNING"
    ENDED: Final = "ENDED"  # A driver that was not submitted: no log has its exit code.
    UNKNOWN: Final = "UNKNOWN"  # Only its workers' records were found.


class Topic:
    """Values of `topic` in the differences that `why` finds between two runs."""

    PACKAGES: Final = "packages"
    VERSIONS: Final = "versions"
    ENTRYPOINT: Final = "entrypoint"
    METADATA: Final = "metadata"
    RUNTIME_ENV: Final = "runtime_env"
    NODES: Final = "nodes"


class NodeState:
    """Values of `state` in `why --node`."""

    RUNNING: Final = "RUNNING"
    SILENT: Final = "SILENT"
    STOPPED: Final = "STOPPED"
    DRAINED: Final = "DRAINED"
    PREEMPTED: Final = "PREEMPTED"
    DIED: Final = "DIED"
    ENDED: Final = "ENDED"  # No record shows how.
    STARTING: Final = "STARTING"
    START_FAILED: Final = "START_FAILED"
    UNKNOWN: Final = "UNKNOWN"  # Only the GCS's word of its start was found.


def names(group: type) -> tuple[str, ...]:
    """The names in one of the groups above, in their order."""
    return tuple(value for key, value in vars(group).items() if key.isupper())


def loki_label(name: str) -> str:
    return name.replace(".", "_")


FILE_SOURCES: Final = tuple(
    source for source in names(Source) if source not in (Source.EMITTER, Source.KUBERNETES)
)
