"""The failures that we know: what each looks like, and what to do about it.

The emitter makes events of the devices' rows, and `why` uses all of them. To add a failure, add a
row to FAILURES. A test runs its example through the emitter and through `why`.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from raylog_otel.schema import Cause, Event


class Role(Enum):
    ROOT = auto()
    WRAPPER = auto()  # It holds another error, or says that one is in another process's log.
    ECHO = auto()  # What the others report when one process of a job has failed.


Pattern = str | re.Pattern[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    kind: str
    cause: str
    role: Role = Role.ROOT
    patterns: tuple[Pattern, ...] = ()  # For a device only literal text, which is quick to find.
    unless: tuple[Pattern, ...] = ()
    summary: str = ""  # Where it is empty, the error's own line says it best.
    advice: tuple[str, ...] = ()
    example: str = ""

    @property
    def event(self) -> str:
        return DEVICE_EVENTS.get(self.cause, "")

    @property
    def reason(self) -> str:
        """A device's event has the end of the kind as its `reason`."""
        return self.kind.partition(".")[2]

    @property
    def is_echo(self) -> bool:
        return self.role is Role.ECHO

    def fits(self, text: str) -> bool:
        return _holds(text, self.patterns) and not _holds(text, self.unless)


def _holds(text: str, patterns: tuple[Pattern, ...]) -> bool:
    return any(each in text if isinstance(each, str) else each.search(text) for each in patterns)


DEVICE_EVENTS = {Cause.TPU: Event.TPU_ERROR, Cause.GPU: Event.GPU_ERROR}

# Any program may print these, so they count only from C++, or beside XLA's names and status codes.
EVERYDAY_WORDS = ("Session is failing", "has unexpectedly gone down", "at the bottom of memory")
ABOUT_TPU = re.compile(
    r"TPU|XLA|Xla|Jax|\b(?:ICI|(?:lib)?tpu|jax)"
    r"|(?:RESOURCE_EXHAUSTED|INTERNAL|FAILED_PRECONDITION|UNAVAILABLE|ABORTED|UNKNOWN): "
)
FATAL_SIGNAL = re.compile(r"\*\*\* SIG(?:SEGV|ABRT|BUS|ILL|FPE) ")

_SMALLER = "Lower the batch size or sequence length, or shard the model over more devices."
_FIND_THE_FIRST = "No record shows which host failed first: compare their last lines."
_READ_THE_OTHER = "If it waited for another process of the job, read that one's last lines."

# `why` refers to these rows by name. Those with no patterns are found by events and exit codes.

INSTALL = Failure(
    kind="install.failed",
    cause=Cause.INSTALL,
    patterns=("RuntimeEnvSetupError", "runtime_env setup failed"),
    advice=(
        "Check the name and version in runtime_env, and that the node can reach an index that has "
        "it.",
        "Ray remembers a failed environment for ten minutes: change it, or wait, to install again.",
    ),
    example="ray.exceptions.RuntimeEnvSetupError: Failed to set up runtime environment.",
)
INSTALL_TIMEOUT = Failure(
    kind="install.timeout",
    cause=Cause.INSTALL,
    patterns=("setup_timeout_seconds",),
    advice=(
        'Raise "config": {"setup_timeout_seconds": …} in runtime_env, or build it into the image.',
    ),
    example="ray.exceptions.RuntimeEnvSetupError: Failed to install runtime_env within the "
    "timeout of 600 seconds. Consider increasing the timeout in the runtime_env config. For "
    'example: runtime_env={"config": {"setup_timeout_seconds": 1800}, ...}',
)
RAYS_KILL = Failure(
    kind="oom.killed_by_ray",
    cause=Cause.OOM,
    patterns=("ray.exceptions.OutOfMemoryError", "running low on memory"),
    summary="out of memory",
    advice=(
        "Hold less at once, or run fewer side by side: raise num_cpus or memory in @ray.remote.",
        "Or give the node more memory. Ray kills at RAY_memory_usage_threshold, by default 0.95.",
    ),
    example="ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on "
    "memory.",
)
CONTAINER_KILL = Failure(
    kind="oom.container",
    cause=Cause.OOM,
    advice=(
        "Raise the container's memory limit; it must also hold Ray's object store.",
        "Or lower RAY_memory_usage_threshold, so that Ray kills a task before the pod is killed.",
    ),
)
NODE_DEAD = Failure(
    kind="node.dead",
    cause=Cause.NODE_DEAD,
    patterns=(
        "NodeDiedError",
        "LocalRayletDiedError",
        re.compile(r"\b(?:its|actor's|owner's) node (?:has )?died"),
        re.compile(r"node (?:was|has been) (?:terminated|preempted|marked dead)"),
    ),
    advice=(
        "Look for a preemption, an eviction or an out-of-memory kill of the machine or pod.",
        "To outlive a node, set max_retries or max_restarts in @ray.remote, and save checkpoints.",
    ),
    example="ray.exceptions.LocalRayletDiedError: The task's local raylet died.",
)
CRASH = Failure(
    kind="crash.worker",
    cause=Cause.CRASH,
    role=Role.WRAPPER,
    patterns=(
        "WorkerCrashedError",
        "ActorDiedError",
        "RayActorError",
        "The actor died unexpectedly",
        "supervisor actor died",
    ),
    advice=(
        "The fault is in native code: check that its libraries match this Python and one another.",
        "If it strikes at random, max_retries or max_restarts in @ray.remote rides it out.",
    ),
    example="ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this "
    "task.",
)
SILENT_DEATH = Failure(
    kind="crash.killed",
    cause=Cause.CRASH,
    advice=(
        "No log shows a signal, which points to SIGKILL: look for the kernel's OOM killer in the "
        "node's dmesg, or for os._exit in the code.",
    ),
)
TPU_CRASH = Failure(
    kind="tpu.crash",
    cause=Cause.TPU,
    summary="libtpu crashed",
    advice=("Try another version of libtpu.",),
)
TIMEOUT = Failure(
    kind="exception.timeout",
    cause=Cause.EXCEPTION,
    role=Role.ECHO,
    patterns=(
        re.compile(
            r"(?i)Timeout(?:Error|Exception)|timed out|DEADLINE_EXCEEDED|Connection reset by peer"
        ),
    ),
    # A web service that does not answer is no rank of the job.
    unless=(re.compile(r"(?m)^(?:requests|urllib3?|botocore|httpx|aiohttp|google)\.[\w.]+:"),),
    advice=(_READ_THE_OTHER,),
    example="ray.exceptions.GetTimeoutError: Get timed out: some object(s) not ready.",
)
COMMAND_NOT_FOUND = Failure(
    kind="exit.command_not_found",
    cause=Cause.EXIT,
    advice=("The shell did not find the command: check the entrypoint and the image.",),
)
NONE = Failure(kind="none", cause=Cause.NONE)
EXCEPTION = Failure(kind="exception", cause=Cause.EXCEPTION)
EXIT = Failure(kind="exit", cause=Cause.EXIT)
UNKNOWN = Failure(kind="unknown", cause=Cause.UNKNOWN)

# Of the rows that fit a text, the first root counts, or else the first of any role.
FAILURES = (
    INSTALL_TIMEOUT,
    INSTALL,
    RAYS_KILL,
    CONTAINER_KILL,
    Failure(
        kind="tpu.hbm_out_of_memory",
        cause=Cause.TPU,
        patterns=(
            "Ran out of memory in memory space hbm",
            "Program hbm requirement",
            "Ran out of memory on HBM",
            "Error allocating device buffer",
            "at the bottom of memory",
        ),
        summary="the TPU ran out of memory (HBM)",
        advice=(_SMALLER,),
        example="jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. "
        "Ran out of memory in memory space hbm. Used 64.00G of 31.25G hbm.",
    ),
    Failure(
        kind="tpu.vmem_out_of_memory",
        cause=Cause.TPU,
        patterns=("CompileTimeScopedVmemOom", "Ran out of memory in memory space vmem"),
        summary="a kernel ran out of the TPU's vector memory (VMEM)",
        advice=(
            "Use smaller blocks, or raise --xla_tpu_scoped_vmem_limit_kib in LIBTPU_INIT_ARGS.",
        ),
        example="jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space "
        "vmem while allocating on stack",
    ),
    Failure(
        kind="tpu.in_use",
        cause=Cause.TPU,
        patterns=(
            "libtpu multi-process lockfile",
            "TPU is already in use",
            "Couldn't open iommu group",
        ),
        summary="another process holds the TPU",
        advice=(
            'Request resources={"TPU": …} for each task that uses it, and end the process that '
            "has it.",
        ),
        example="RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in "
        "use by process with pid 4021.",
    ),
    Failure(
        kind="tpu.host_missing",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=("Failed to establish SliceBuilder grpc channel",),
        summary="a host of the TPU slice did not join",
        advice=("Every host of a slice must run the program at the same time.",),
        example="RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to establish "
        "SliceBuilder grpc channel to 10.130.0.7:8471.",
    ),
    Failure(
        kind="tpu.start_failed",
        cause=Cause.TPU,
        patterns=("TPU initialization failed", "Failed to initialize TPU system"),
        summary="the TPU did not start",
        advice=("Check that libtpu's version suits the framework and the TPU's type.",),
        example="RuntimeError: Unable to initialize backend 'tpu': UNKNOWN: TPU initialization "
        "failed: No jellyfish device found.",
    ),
    Failure(
        kind="tpu.slice_failure",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=("Detected failure SLICE_FAILURE_", "Session is failing"),
        summary="the TPU slice failed",
        advice=(_FIND_THE_FIRST,),
        example="jax.errors.JaxRuntimeError: INTERNAL: Detected failure "
        "SLICE_FAILURE_WORKER_UNAVAILABLE",
    ),
    Failure(
        kind="tpu.chip_failure",
        cause=Cause.TPU,
        patterns=("Core halted unexpectedly", "has unexpectedly gone down"),
        summary="a TPU chip or link failed",
        advice=("If it recurs, replace the slice.",),
        example="jax.errors.JaxRuntimeError: INTERNAL: Core halted unexpectedly: Accelerator "
        "device "
        "halted prematurely",
    ),
    Failure(
        kind="tpu.hang",
        cause=Cause.TPU,
        role=Role.ECHO,
        patterns=("Megascale hang detected", "Megascale detects a hang", "HANG_DETECTED"),
        summary="the TPU slices hung",
        advice=(_FIND_THE_FIRST,),
        example="RuntimeError: Megascale hang detected: Timed out waiting for 4 graphs to complete",
    ),
    TPU_CRASH,
    Failure(
        kind="gpu.out_of_memory",
        cause=Cause.GPU,
        patterns=(
            "CUDA out of memory",
            "CUDA error: out of memory",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
        ),
        summary="the GPU ran out of memory",
        advice=(_SMALLER,),
        example="torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
    ),
    Failure(
        kind="gpu.nccl",
        cause=Cause.GPU,
        role=Role.ECHO,
        patterns=(
            "NCCL error",
            "NCCL operation nccl",
            "NCCL communicator was aborted",
            "Watchdog caught collective operation timeout",
            "ncclSystemError",
            "ncclInternalError",
            "ncclRemoteError",
            "ncclUnhandledCudaError",
        ),
        summary="NCCL failed",
        advice=(f"{_FIND_THE_FIRST} NCCL_DEBUG=INFO says more.",),
        example="torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.",
    ),
    Failure(
        kind="gpu.device_error",
        cause=Cause.GPU,
        patterns=(
            "CUDA error: ",
            "CUDA_ERROR_ILLEGAL_ADDRESS",
            "CUDA_ERROR_LAUNCH_FAILED",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "CUDNN_STATUS_EXECUTION_FAILED",
            "cuDNN error: ",
            "GPU has fallen off the bus",
        ),
        # TensorFlow says so on import wherever there is no GPU, and goes on with the CPU.
        unless=("ailed call to cuInit",),
        summary="the GPU reported an error",
        advice=(
            "CUDA_LAUNCH_BLOCKING=1 finds the call, and Xid lines in dmesg show a hardware fault.",
        ),
        example="RuntimeError: CUDA error: an illegal memory access was encountered",
    ),
    Failure(
        kind="oom.allocation",
        cause=Cause.OOM,
        patterns=(
            re.compile(r"(?m)^[\w.]*MemoryError\b"),
            "DefaultCPUAllocator: can't allocate memory",
        ),
        summary="out of memory",
        advice=("Allocate less at once, or give the node more memory.",),
        example="numpy._core._exceptions._ArrayMemoryError: Unable to allocate 745. GiB for an "
        "array",
    ),
    NODE_DEAD,
    # Ray reports with the class of a crash an actor that was ended on purpose, or that raised.
    Failure(
        kind="actor.ended",
        cause=Cause.EXCEPTION,
        patterns=(
            "killed by `ray.kill`",
            "all references to the actor were removed",
            "INTENDED_USER_EXIT",
        ),
        example="ray.exceptions.ActorDiedError: The actor is dead because it was killed by "
        "`ray.kill`.",
    ),
    Failure(
        kind="actor.creation",
        cause=Cause.EXCEPTION,
        role=Role.WRAPPER,
        patterns=("error raised in its creation task",),
        example="ray.exceptions.ActorDiedError: The actor died because of an error raised in its "
        "creation task",
    ),
    CRASH,
    SILENT_DEATH,
    Failure(
        kind="exception.peer_lost",
        cause=Cause.EXCEPTION,
        role=Role.ECHO,
        patterns=(
            re.compile(
                r"(?i)ActorUnavailableError|OwnerDiedError|ObjectLostError|BrokenBarrierError"
                r"|ObjectReconstructionFailed|Dist(?:Backend|Network|Store)Error|gloo/transport"
                r"|WorkerHealthCheckFailedError|coordination service"
                r"|Connection closed by (?:remote )?peer"
            ),
        ),
        advice=(_READ_THE_OTHER,),
        example="RuntimeError: Connection closed by peer [10.0.0.7]:41234",
    ),
    TIMEOUT,
    COMMAND_NOT_FOUND,
)

DEVICE_FAILURES = {(each.event, each.reason): each for each in FAILURES if each.event}


def recognise(text: str) -> Failure | None:
    """The failure that an error's text shows. Frames and their source lines show nothing."""
    said = "\n".join(line for line in text.splitlines() if not line.startswith("  "))
    fitting = [each for each in FAILURES if each.fits(said)]
    return next(
        (each for each in fitting if each.role is Role.ROOT), fitting[0] if fitting else None
    )


def of_device(event: str, reason: str) -> Failure:
    """A later release of the emitter may have sent a reason that this one does not know."""
    cause = next(cause for cause, name in DEVICE_EVENTS.items() if name == event)
    unknown = Failure(kind=f"{cause}.{reason}", cause=cause, summary="a device failed")
    return DEVICE_FAILURES.get((event, reason), unknown)
