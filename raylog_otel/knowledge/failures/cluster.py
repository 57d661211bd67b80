"""Failures of installs, processes, nodes and scheduling, which `why` refers to by name.

Rows with no patterns are found by events, exit codes and the order of things.
"""

from raylog_otel.knowledge.failures.row import Failure, Role
from raylog_otel.schema import Cause

_OUTLIVE_A_NODE = (
    "To outlive a node, save checkpoints, and set max_retries or max_restarts in @ray.remote, or "
    "max_failures in Train's FailureConfig."
)
_FEWER_RESOURCES = (
    "Ask for fewer resources (num_cpus, num_gpus, resources), or add a node type or worker group "
    "that has them."
)
_RAY_STATUS = "`ray status -v` shows each demand, and what each node has."

NONE = Failure(kind="none", cause=Cause.NONE)
UNKNOWN = Failure(kind="unknown", cause=Cause.UNKNOWN)
EXCEPTION = Failure(kind="exception", cause=Cause.EXCEPTION)
EXIT = Failure(kind="exit", cause=Cause.EXIT)
COMMAND_NOT_FOUND = Failure(
    kind="exit.command_not_found",
    cause=Cause.EXIT,
    advice=("The shell did not find the command: check the entrypoint and the image.",),
)

INSTALL = Failure(
    kind="install.failed",
    cause=Cause.INSTALL,
    patterns=("RuntimeEnvSetupError", "runtime_env setup failed"),
    unless=("Package size (", "must be an existing directory"),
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
    patterns=("Failed to install runtime_env within the timeout", "setup_timeout_seconds"),
    advice=(
        'Raise "config": {"setup_timeout_seconds": …} in runtime_env, or build it into the image.',
    ),
    example="ray.exceptions.RuntimeEnvSetupError: Failed to install runtime_env within the "
    "timeout of 600 seconds. Consider increasing the timeout in the runtime_env config.",
)
INSTALL_BUILD = Failure(
    kind="install.build_failed",
    cause=Cause.INSTALL,
    patterns=(
        "subprocess-exited-with-error",
        "Failed building wheel for",
        "metadata-generation-failed",
        "The build backend returned an error",
    ),
    advice=(
        "It has no wheel for this Python, and its build failed: pin a version that has a wheel, or "
        "build it into the image with the compiler and headers that it needs.",
    ),
    example="ray.exceptions.RuntimeEnvSetupError: Failed to set up runtime environment.\n"
    "Last 50 lines of stdout:\nERROR: Failed building wheel for flash-attn",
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
KERNEL_KILL = Failure(
    kind="oom.killed_by_kernel",
    cause=Cause.OOM,
    advice=(
        "Hold less at once, run fewer tasks side by side, or raise the node's memory limit.",
        "Ray kills and retries a task first if RAY_memory_usage_threshold leaves it enough room.",
    ),
)

WORKER_DIED = Failure(
    kind="crash.worker",
    cause=Cause.CRASH,
    role=Role.WRAPPER,
    patterns=(
        "WorkerCrashedError",
        "ActorDiedError",
        "RayActorError",
        "The actor died unexpectedly",
        "A worker health check failed",
    ),
    advice=("The worker's own log has the rest: give `why` its node's folder, or use --from.",),
    example="ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this "
    "task.",
)
SIGNAL = Failure(
    kind="crash.signal",
    cause=Cause.CRASH,
    advice=(
        "The fault is in native code: check that its libraries match this Python and one another.",
        "If it strikes at random, max_retries or max_restarts in @ray.remote rides it out.",
    ),
)
BUS_ERROR = Failure(
    kind="crash.bus_error",
    cause=Cause.CRASH,
    advice=(
        "SIGBUS mostly means that /dev/shm is full: enlarge it (--shm-size, or an emptyDir with "
        "medium: Memory).",
        "Otherwise a memory-mapped file was cut short, or its disk is full.",
    ),
)
ILLEGAL_INSTRUCTION = Failure(
    kind="crash.illegal_instruction",
    cause=Cause.CRASH,
    advice=("A library was built for CPU features that this node lacks: install a build for it.",),
)
SILENT_DEATH = Failure(
    kind="crash.killed",
    cause=Cause.CRASH,
    advice=(
        "No log shows a signal, which points to SIGKILL: look for the kernel's OOM killer in the "
        "node's dmesg, or for os._exit in the code.",
    ),
)
WORKER_EXITED = Failure(
    kind="crash.exited",
    cause=Cause.CRASH,
    advice=("Raise an exception in place of sys.exit, so that the caller is told why.",),
)
KILLED = Failure(
    kind="crash.sigkill",
    cause=Cause.CRASH,
    advice=(
        "SIGKILL mostly comes from the kernel's OOM killer: check the node's dmesg and its memory "
        "limit.",
    ),
)
CHILD_KILLED = Failure(
    kind="crash.subprocess",
    cause=Cause.CRASH,
    patterns=(
        "Root Cause (first observed failure)",
        "terminated with signal SIG",
        "died with <Signals.",
    ),
    needs=(
        r"first observed failure\):(?:\n.*){0,5}\n *exitcode *: -(?!15|2\b)"
        r"|(?:with signal |Signals\.)SIG(?!TERM|INT)",
    ),
    summary="a process that it had started was killed by a signal",
    quote=r"(?s)first observed failure\):.{0,300}?"
    r"(?P<words>rank +: .{0,300}?exitcode +: -\d+.{0,200}?(?:SIG[A-Z]+|$))",
    advice=(
        "SIGKILL (9) mostly comes from the kernel's OOM killer: check dmesg. For another signal, "
        "PYTHONFAULTHANDLER=1 prints the Python frame.",
    ),
    example="torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal "
    "SIGSEGV",
)
SUPERVISOR_DIED = Failure(
    kind="crash.supervisor",
    cause=Cause.CRASH,
    role=Role.WRAPPER,
    patterns=("supervisor actor died",),
    advice=(
        "The driver ends with its supervisor. Look on that node for the kernel's OOM killer "
        "(dmesg), or for a script that kills Ray's processes, and submit the job again.",
    ),
    example="Job supervisor actor died: The actor died unexpectedly before finishing this task.",
)
GCS_LOST = Failure(
    kind="cluster.gcs_lost",
    cause=Cause.CRASH,
    patterns=("Failed to connect to GCS within",),
    summary="the head's GCS stopped answering, so the job's processes ended themselves",
    quote=r"Failed to connect to GCS within \d+ seconds",
    advice=(
        "Read the end of gcs_server.out, and check whether the head was restarted, evicted or out "
        "of memory.",
        "With GCS fault tolerance, a cluster outlives a restart of its head.",
    ),
    example="Failed to connect to GCS within 60 seconds. GCS may have been killed.",
)

NODE_DEAD = Failure(
    kind="node.dead",
    cause=Cause.NODE_DEAD,
    patterns=(
        "NodeDiedError",
        "LocalRayletDiedError",
        "its node has died",
        "owner's node died",
        "node was terminated",
    ),
    advice=(
        "Look for a preemption, an eviction or an out-of-memory kill of the machine or pod.",
        _OUTLIVE_A_NODE,
    ),
    example="ray.exceptions.LocalRayletDiedError: The task's local raylet died.",
)
AGENT_DIED = Failure(
    kind="node.agent_died",
    cause=Cause.NODE_DEAD,
    advice=(
        "A raylet ends with its agents. Read the end of dashboard_agent.log and "
        "runtime_env_agent.log on that node, and look in dmesg for a kill of the agent.",
    ),
)
PREEMPTED = Failure(
    kind="node.preempted",
    cause=Cause.NODE_DEAD,
    patterns=("node was preempted", "AUTOSCALER_DRAIN_PREEMPTED"),
    unless=("This can happen if",),  # For any dead node, Ray lists a preemption as one guess.
    advice=(_OUTLIVE_A_NODE, "Or run this work on on-demand nodes."),
    example="ray.exceptions.ActorDiedError: The actor died because its node has died.\n"
    "\tthe actor's node was preempted: instance interruption notice",
)

START_TIMEOUT = Failure(
    kind="waiting.start_timeout",
    cause=Cause.UNKNOWN,
    patterns=("supervisor actor failed to start within",),
    summary="its entrypoint never started: Ray gave up waiting for it after {seconds} s",
    quote=r"failed to start within (?P<seconds>\d+)",
    advice=(
        "Check that some node has the entrypoint's resources (--entrypoint-num-cpus, "
        "--entrypoint-num-gpus and the like) free.",
        "If nodes or the environment are just slow to come, raise RAY_JOB_START_TIMEOUT_SECONDS "
        "on the head.",
    ),
    example="Job supervisor actor failed to start within 900.0 seconds.",
)
INFEASIBLE = Failure(
    kind="waiting.infeasible", cause=Cause.NONE, advice=(_FEWER_RESOURCES, _RAY_STATUS)
)
UNAVAILABLE = Failure(
    kind="waiting.resources",
    cause=Cause.NONE,
    advice=(
        "Ask for fewer resources, end the actors that hold them, or let the autoscaler add nodes.",
        _RAY_STATUS,
    ),
)
PLACEMENT_GROUP = Failure(
    kind="waiting.placement_group",
    cause=Cause.NONE,
    advice=(
        "All bundles must fit at once: ask for fewer or smaller ones, relax the strategy, or add "
        "nodes.",
        _RAY_STATUS,
    ),
)
NO_CAPACITY = Failure(
    kind="waiting.no_capacity",
    cause=Cause.NONE,
    advice=(
        "Try another zone or instance type, or on-demand in place of spot, and check the "
        "account's quota.",
        _RAY_STATUS,
    ),
)
NODE_AWAITED = Failure(
    kind="waiting.node_start",
    cause=Cause.NONE,
    advice=(
        "If the node takes longer than usual, see why its pod or instance does not start: `kubectl "
        "describe pod`, or the cloud's console.",
        _RAY_STATUS,
    ),
)
NOT_STARTED = Failure(
    kind="waiting.not_started",
    cause=Cause.NONE,
    advice=(
        "Ray has not placed its entrypoint, or is still installing its runtime_env.",
        _RAY_STATUS,
    ),
)
SILENT = Failure(
    kind="running.silent",
    cause=Cause.NONE,
    advice=("`py-spy dump --pid PID` or `ray stack` on a worker's node shows where it waits.",),
)

TIMEOUT = Failure(
    kind="exception.timeout",
    cause=Cause.EXCEPTION,
    role=Role.ECHO,
    patterns=(
        "TimeoutError",
        "TimeoutException",
        "timed out",
        "Timed out",
        "DEADLINE_EXCEEDED",
        "Connection reset by peer",
    ),
    # A web service that does not answer is no rank of the job.
    unless=("requests.exceptions.", "urllib", "botocore.", "httpx.", "aiohttp.", "google."),
    advice=("If it waited for another process of the job, read that one's last lines.",),
    example="ray.exceptions.GetTimeoutError: Get timed out: some object(s) not ready.",
)
TPU_CRASH = Failure(
    kind="tpu.crash",
    cause=Cause.TPU,
    summary="libtpu crashed",
    advice=("Try another version of libtpu.",),
    reason="crash",
)
CHILD_FAILED = Failure(
    kind="wrapper.subprocess",
    cause=Cause.EXCEPTION,
    role=Role.WRAPPER,
    patterns=("CalledProcessError",),
    example="subprocess.CalledProcessError: Command '['./prepare']' returned non-zero exit status "
    "1.",
)
LAUNCHER_FAILED = Failure(
    kind="wrapper.torch_launcher",
    cause=Cause.EXCEPTION,
    role=Role.WRAPPER,
    patterns=("ChildFailedError", "ProcessRaisedException", "ProcessExitedException"),
    quote=r"(?s)first observed failure\):.{0,300}?(?P<words>rank +: .{0,300}?exitcode +: -?\d+)",
    example="torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with "
    "exit code 1",
)

ROWS = (
    NONE,
    UNKNOWN,
    EXCEPTION,
    EXIT,
    COMMAND_NOT_FOUND,
    INSTALL_TIMEOUT,
    INSTALL_BUILD,
    INSTALL,
    RAYS_KILL,
    CONTAINER_KILL,
    KERNEL_KILL,
    SIGNAL,
    BUS_ERROR,
    ILLEGAL_INSTRUCTION,
    SILENT_DEATH,
    WORKER_EXITED,
    KILLED,
    CHILD_KILLED,
    SUPERVISOR_DIED,
    GCS_LOST,
    AGENT_DIED,
    PREEMPTED,
    NODE_DEAD,
    START_TIMEOUT,
    INFEASIBLE,
    UNAVAILABLE,
    PLACEMENT_GROUP,
    NO_CAPACITY,
    NODE_AWAITED,
    NOT_STARTED,
    SILENT,
    TPU_CRASH,
)
# Their words are also in the messages of more exact rows.
LAST_ROWS = (WORKER_DIED, CHILD_FAILED, LAUNCHER_FAILED, TIMEOUT)
