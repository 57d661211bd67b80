"""What Ray says: the texts that the stages and `why` look for, and the facts that they hold.

A message with several wordings lists them all, for the releases from OLDEST_RAY to NEWEST_RAY.
"""

import re
import signal
from typing import NamedTuple

from raylog_otel.knowledge.timestamps import ASCTIME, UTC_OFFSET
from raylog_otel.records import Attributes, Value
from raylog_otel.schema import Attr


def _compile(pattern: str, flags: int = 0) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), flags)


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def _pid(pattern: str, text: str) -> Attributes:
    return {Attr.PID: int(pid)} if (pid := _find(pattern, text)) else {}


# The releases whose wordings are here. Before raising the newest, look for each of these texts in
# its wheel, and add its report of a kill for memory to tests/fixtures/memory_kills/.
OLDEST_RAY, NEWEST_RAY = (2, 44), (2, 61)

_VERSION = r"(\d{1,4}\.\d{1,4}[\w.+-]{0,40})"
INSTALLED_VERSION = _compile(rf"""^version = ["']{_VERSION}["']""", re.M)  # In ray/_version.py.
LOGGED_VERSION = _compile(rf'Ray cluster metadata[" ,]+ray_version[":=]+{_VERSION}')  # By the GCS.


def untested(version: str) -> tuple[str, str] | None:
    """The risk in a Ray outside those releases, and what to do. 2.62.0rc1 counts as 2.62."""
    found = re.match(r"(\d+)\.(\d+)", version)
    if found is None or OLDEST_RAY <= (release := (int(found[1]), int(found[2]))) <= NEWEST_RAY:
        return None
    oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_RAY, NEWEST_RAY))
    risk = (
        "Lines are still shipped, but if Ray words a message differently, its event (such as an "
        "out-of-memory kill) can be missed or lose its job"
    )
    if release < OLDEST_RAY:
        fix = f"upgrade Ray to a release from {oldest} to {newest}"
        return f"Ray {version} is older than {oldest}, the oldest that was tested. {risk}", fix
    fix = f"upgrade raylog-otel from a wheel, clone or git URL, or keep Ray at {newest} or earlier"
    return f"Ray {version} is newer than {newest}, the newest that was tested. {risk}", fix


# The prefixes of Ray's own lines, for searching a whole file.
_PYTHON = rf"^{ASCTIME}\s[A-Z]+ (?P<file>[^\s:]{{1,512}}):(?P<line>\d{{1,9}}) -- "
_CPP = rf"^\[{ASCTIME} [^\]\n]{{1,40}}\] (?:\(\w+\) )?\S+ "
PYTHON_LINE = _compile(_PYTHON, re.M)
ANY_LINE = _compile(rf"^\W?\[?{ASCTIME}", re.M)
ANY_STAMP = _compile(ASCTIME)

# Lines that give one moment twice, as a local stamp and since the epoch. They show a node's zone.
# Each row has the files, the pattern, and the seconds by which the stamp is the later of the two.
TWICE_DATED = [
    (files, _compile(rf"{ASCTIME}.{{0,2000}}?{words}(?P<epoch>\d{{10}})"), gap_s)
    for files, words, gap_s in (
        ("dashboard_agent*.log", "Monitor events logs modified after ", 1800),
        ("jobs/supervisor-*.log", " timestamp_ns=", 0),
    )
]

# Nodes.

NODE_ID = _compile(r'Setting node ID[" ,]+node_id[":=]+([0-9a-f]+)')
NODE_ADDRESS = _compile(r"node_manager address: \[?(\S{1,64}?)\]?:\d+ .{0,200}hostname: ([\w.-]+)")
RAYLET_STARTED, RAYLET_DRAIN = "Raylet of id", "Drain raylet RPC has received"
RAYLET_SHUTDOWN = "Raylet graceful shutdown triggered"
NODE_JOINED = _compile(RAYLET_STARTED)
# The same line goes on to list every other node of the cluster.
NODE_RESOURCES = _compile(r"Local resources:(.*?)(?:Cluster res|$)", re.M)
NODE_LABEL = _compile(r'"(ray\.io/[\w-]+)":"([^"]*)"')
HEAD_RESOURCE = b"node:__internal_head__"
# These begin a message of the raylet, as text or as JSON. Further on in one, a job may have a say.
_RAYLET_SAYS = r'^(?:\W?\[[^\]\n]{1,80}\] \(raylet\) \S{1,80} |\{"asctime":.{1,80}?"message": ?")'
RAYLET_SHUTTING_DOWN = _compile(rf"{_RAYLET_SAYS}{RAYLET_SHUTDOWN}", re.M)
RAYLET_ASKED_TO_DRAIN = _compile(rf"{_RAYLET_SAYS}{RAYLET_DRAIN}", re.M)
NODE_REGISTERED_WORDS = ("Registering node", "Registering new node")
NODE_REGISTERED = _compile(r"Registering (?:new )?node\b.{0,500}?\bnode_id=([0-9a-f]+)")
NODE_DEAD = _compile(r"The node with node id: .{0,1000}? marked dead")
TPU_ZONE = _compile(rf"\(currently UTC ({UTC_OFFSET})\)")


def dead_node(text: str) -> Attributes:
    """Ray's name for a node is its address, unless `ray start` was given one."""
    return {
        Attr.DEAD_NODE_ID: _find(r"node id: ([0-9a-f]+)", text),
        Attr.DEAD_NODE_HOST: _find(r"node name: (.{1,255}?) has been marked", text),
    }


NODE_LEFT = ", death reason = "  # The GCS logs this however a node goes.
IDLE_NODE, PREEMPTED_NODE = "AUTOSCALER_DRAIN_IDLE", "AUTOSCALER_DRAIN_PREEMPTED"
STOPPED_NODE = "EXPECTED_TERMINATION"
# A later Ray drains a node on SIGTERM, and calls that a preemption whoever sent the signal.
SIGTERM_DRAIN = "Node received SIGTERM"
GCS_STOPPED = "GCS server received SIGTERM"
KILLED_FOR_MEMORY = "exit_type = NODE_OUT_OF_MEMORY"
AGENT_DIED = re.compile(
    r"\b((?:dashboard|runtime_env)_agent)\S{0,20} failed|agent_name ?= ?(\w{1,40})"
)
SOME_AGENT_DIED = "Ray agent failed"
RAYLET_ENDED = "Raylet is terminated"  # An agent's report, which quotes old lines.
# What an agent says once its raylet has gone, which is no cause of that.
AFTER_RAYLET = (RAYLET_ENDED, "Error publishing node physical stats")
ACTOR_PLACED = "Submitting actor creation task"
GCS_LOST = "Failed to connect to GCS within"


class NodeDeath(NamedTuple):
    node_id: str
    address: str
    reason: str
    message: str


def node_death(text: str) -> NodeDeath:
    """From the GCS's line on a node, or from the raylet's on its own shutdown."""
    return NodeDeath(
        _find(r"node_id=([0-9a-f]+)", text),
        _find(r"node[_ ]name ?= ?([^\s,]+)", text),
        _find(r"reason(?: =|:) ([A-Z_]+)", text),
        _find(
            r'(?:death|reason)[ _]message(?: = |: ")(.{0,500}?)(?: ?node_(?:id|name)=|"?$)', text
        ),
    )


def raylet_signal(text: str) -> str:
    """From what `ray start --block` says as it gives up, in a later Ray."""
    number = _find(r"exited unexpectedly:[^$]{0,2000}?\braylet \[exit code=-(\d{1,2})", text)
    return next((each.name for each in signal.Signals if str(each.value) == number), "")


def drain_reason(text: str) -> str:
    return _find(r"Drain reason message: (.{1,500})", text)


# Workers and drivers.

MARKER = _compile(r"^:(job_id(?=:[0-9a-f]{8}\r?$)|task_name|actor_name):([^\r\n]{0,500})", re.M)
CONNECTED = "Connected to Ray cluster"
CORE_STARTS = "Constructing CoreWorkerProcess"
CORE_STARTS_OR_ENDS = "structing CoreWorkerProcess"
WORKER_NODE = _compile(r"Initializing worker at address.{0,300}?node_id=([0-9a-f]+)")
RAYLET_ACTION = _compile(
    _CPP + r"(?:Started worker process with pid (?P<pid>\d{1,9})"
    r"|(?:(?P<eager>\[Eagerly\] Start install) runtime environment"
    r"|(?:Create|Failed to create) runtime env) for job (?P<job>[0-9a-f]{8})"
    r"|Job (?P<ended>[0-9a-f]{8}) already started in worker pool"
    r"|Disconnecting .{0,200}?worker_id=(?P<worker>[0-9a-f]+))",
    re.M,
)
RAYLET_LITERALS = (b"Started worker", b"runtime env", b"already started", b"Disconnecting ")
# Ray 2.44 also reports so an actor that it ended together with its job.
WORKER_CRASH = _compile(r"A worker died or was killed(?!.*receives a SIGTERM)", re.DOTALL)
WORKER_EXIT_CODE = re.compile(r"Worker exits with an exit code (\d{1,3})")
UNEXPLAINED_EXIT = "unexpectedly exits with a connection error"
TASK_RETRY = re.compile(r"\(raylet[^)]*\) Task (\S{1,500}) failed.{0,200}? will be retried")

# The ids that a system line names, and those that Ray's logging adds to a line. A search is faster
# if its pattern begins with a few fixed letters, so these look behind for what precedes them.
NAMED_JOB = _compile(
    r"job(?:(?<=\bjob)_id=|(?<=for job) |(?<=tasks of job) )([0-9a-f]{8})(?![\w-])"
)
NAMED_GROUPS_JOB = _compile(
    r"lacement group(?: id = | of an id, | .{0,500}?, id: )[0-9a-f]{28}([0-9a-f]{8})(?![\w-])"
)
NAMED_WORKER = _compile(r"orker(?:(?<=\bworker)_id=|(?<=Worker) ID: )([0-9a-f]{56})")
NAMED_SUBMISSION = _compile(
    r"b(?:(?<=sub)mission_id: |(?<=for job) |(?<=^Job) )([^\s,]{1,500}?)[.:,]?(?:\s|$)"
)
NAMED_DATASET = _compile(r"dataset_(?<=\bdataset_)\w{1,200}")
NAMING_LITERALS = (
    b"job_id",
    b"for job ",
    b"of job ",
    b"submission_id: ",
    b"Job ",
    b"worker_id=",
    b"Worker ID",
    b"dataset_",
    b"Killing ",
    b"lacement group",
    b"be scheduled",
    b"node types",
    b"start within",
)
CONTEXT_ID = _compile(r'(job_id|worker_id|node_id)(?:=|": ?")([0-9a-f]{8,56})\b')
CONTEXT_WORKER = _compile(r" job_id=[0-9a-f]{8} worker_id=([0-9a-f]{56}) node_id=")

DATASET_STARTS = _compile(r"Starting execution of Dataset (\w{1,200})\.")
SERVE_LINE = _compile(rf"^[A-Z]+ {ASCTIME} (?!serve )\S+ (?P<instance>\S+) ", re.M)


def worker_crash(text: str) -> Attributes:
    return {
        Attr.WORKER_ID: _find(r"Worker ID: ([0-9a-f]{56})", text),
        **_pid(r"Worker PID: (\d{1,9})", text),
        Attr.REASON: _find(r"Worker exit detail: (.*)", text),
    }


# What Ray adds to a driver's output.

# Only in Ray's own colours: vLLM prefixes the lines of its subprocesses in the same shape.
ECHO = _compile(
    r"(?:\x1b\[2m)?\x1b\[(?:3[256]|9[045])m\((?:[^\x1b]{0,2000} )?pid=\d*(?:, ip=\S+?)?\)\x1b\[0m"
    r"|\((?:[^\n]{0,2000}? )?pid=(?:\d*, ip=\S{1,64}?)?\) "
)
ECHO_PARTS = _compile(
    r"\((?:(?P<name>.{0,2000}?) )?pid=(?P<pid>\d{1,9})(?:, ip=(?P<ip>\S{1,64}?))?\) (?P<text>.*)"
)
ECHO_COUNT = b" [repeated "
UNCOLOURED_ECHO = _compile(r"\(.{0,2000}?\bpid=(\d{1,9})\) ")
NOTICE = _compile(r"\((?:raylet|autoscaler)[^)]{0,64}\) |\(pid=(?:, ip=[^)]{1,64})?\) ")
# The raylet sends these to one driver. All its other notices go to every driver that runs.
NOTICE_TO_OWNER = _compile(
    r"Task .{0,500} will be retried|A worker died or was killed|The actor or task with ID"
)
# Ray tells every driver of a demand that it cannot meet, and `ray job logs` shows that.
NOTICE_OF_DEMAND = _compile(
    r"(?:Error: |Warning: )?(?:No available node types can fulfill|The following resource request)"
    r"|There are tasks with infeasible resource requests"
)
NOT_THE_DRIVERS = re.compile(
    r"\((?:raylet|autoscaler|[^)]{0,200}pid=)|Runtime env is setting up|Running entrypoint for job"
    r"|Using address |Connect(?:ing to existing|ed to) Ray cluster|Unhandled error \(suppress"
)

# Submissions.

SUPERVISOR_ACTOR = "JobSupervisor"
SUPERVISED = _compile(r" actor_name=_ray_internal_job_actor_(.{1,500}?) timestamp_ns=")
JOB_STARTED = _compile(r"Started a ray job ")
JOB_ENDED = _compile(r"Completed a ray job ")
JOB_FAILED = _compile(r"Completed a ray job .*? with a status FAILED")
SETUP_FAILED = "runtime_env setup failed"
DRIVER_LOG_STARTS = _compile(rf"{ASCTIME}\sINFO job_manager\.py:\d+ -- Runtime env is setting up")
SETUP_HOOK_FILE = "runtime_env/setup_hook.py"
RUNNING_ENTRYPOINT = "Running entrypoint for job"  # Then "S: COMMAND". Not in Ray 2.44.
ENTRYPOINT_STARTS = "Submitting job with RAY_ADDRESS"
ENTRYPOINT_EXITED = "entrypoint command exited with code"
EXIT_CODE = re.compile(rf"Job .* {ENTRYPOINT_EXITED} (-?\d{{1,9}})")


START_TIMEOUT_WORDS = "Job supervisor actor failed to start within"
START_TIMEOUT = re.compile(rf"{START_TIMEOUT_WORDS} (\d{{1,9}})")
FAILED_APPLICATION = re.compile(
    r"Deploying application \S{1,200} failed|\bUNHEALTHY\b|DEPLOY_FAILED"
)
APPLICATION = re.compile(r"(?:app=|pplication )'([^']{1,200})'")
FAILED_HEALTH_CHECK = "Health check for "


def job_outcome(text: str) -> tuple[str, str]:
    """The status in the event of a job's end, and the message after it."""
    status, _, message = text.partition(" with a status ")[2].partition(".")
    return status, message


def job_end(text: str) -> Attributes:
    status, message = job_outcome(text)
    if SETUP_FAILED not in message:
        return {Attr.STATUS: status, Attr.REASON: message.strip().partition("\n")[0]}
    report = message.encode()
    return {
        Attr.STATUS: status,
        Attr.REASON: install_failure(report),
        Attr.ENV_HASH: env_hash(report),
    }


# How programs label the text that goes into a model or comes out of it, which may quote any error.
MODEL_TEXT = _compile(
    r"(?i)\b(?:completion|prompt|generation|generated|answer|question|assistant|transcript"
    r"|(?:model|llm)[ _](?:output|response|reply))s?\b[^:\n]{0,20}:"
    r"|^\W{0,4}(?:Q|A|user|human|response|sample ?\d*)\W{0,2}:|<\|im_start\|>|\[/?INST\]"
)


# Waits.

# From Ray 2.50 the id ends in that of the worker that asks. Before, it ends in the job's.
LEASE_WAITS = _compile(
    r"The (?:lease|actor or task) with ID (?P<id>[0-9a-f]{48,64}) cannot be scheduled right now\. "
    r"It requires (?P<resources>\{[^}]{0,2000}\})"
)
NO_NODE_TYPE = _compile(
    r"No available node types can fulfill (?:resource requests? |cluster constraint: )"
    r"(?:defaultdict\(<class 'float'>, )?(?P<resources>\{[^}]{0,2000}\})"
)
# Autoscaler v2 lists all such demands in one line, each with its count.
LISTED_DEMAND = _compile(r"\{[^{}]{0,2000}\}\*\d{1,12}")
LISTS_DEMANDS = b"No available node types can fulfill resource requests "
NO_NODE_TYPE_FOR_GROUP = _compile(
    r"No available node types can fulfill placement group requests \(.{0,500}?\): "
    r"(?P<resources>\{.{0,2000}?)\. Add "
)
CLUSTER_IS_FULL = _compile(
    r"resource request cannot be scheduled right now: (?P<resources>\{[^}]{0,2000}\})"
)
LAUNCH_FAILED = _compile(
    r"Failed to launch \d+ node(?:s|\(s\)) of type (?P<resources>[\w-]{1,200})"
)
# In the autoscaler's status.
PENDING_GROUP = _compile(r"^ (?P<resources>\{.{0,2000}\)): \d+\+ pending placement groups", re.M)
PENDING_GROUP_WORDS = b"pending placement groups"
WAIT_LITERALS = (b"be scheduled", b"node types", b"Failed to launch", PENDING_GROUP_WORDS)

GROUP_WORDS = "lacement group"
GROUP_ASKED = _compile(
    r"Registering placement group, placement group id = (?P<id>[0-9a-f]{36}), "
    r".{0,500}?strategy = (?P<strategy>\w+)"
)
GROUP_SETTLED = _compile(
    r"(?:(?P<created>Successfully created) placement group .{0,500}?, id: "
    r"|Placement group of an id, )(?P<id>[0-9a-f]{36})"
)
STRATEGIES = {b"0": "PACK", b"1": "SPREAD", b"2": "STRICT_PACK", b"3": "STRICT_SPREAD"}
ACTOR_LEASE = _compile(
    r"(?:Leasing worker for actor|Start leasing worker from node).{0,300}?job[_ ]id ?= ?"
    r"(?P<job>[0-9a-f]{8})"
)
JOB_REGISTERED = _compile(
    r"(?:(?P<starts>Registering job\.|Adding job,)"
    r"|Marking job as finished\.|Finished marking job state,) job[_ ]id ?= ?(?P<job>[0-9a-f]{8})"
)
GCS_LITERALS = (
    b"Leasing worker f",
    b"t leasing worker f",
    b"lacement group",
    b"ing job",
    NODE_LEFT.encode(),
)


def resources(text: bytes) -> str:
    """The raylet's `{GPU: 1, CPU: 1}` and the autoscaler's `{'CPU': 1.0, 'GPU': 1.0}` alike."""

    def sorted_pairs(found: re.Match[str]) -> str:
        return "{" + ", ".join(sorted(pair.strip() for pair in found[1].split(","))) + "}"

    plain = re.sub(r"'|\.0+\b", "", text.decode(errors="replace"))
    return re.sub(r"\{([^{}]*)\}", sorted_pairs, plain)


# Runtime environments.

AGENT_ACTION = _compile(
    _PYTHON + r"(?:Listening to address (?P<address>[^\s,]+)"
    r"|[Rr]untime[_ ]env creation failed (?:for )?(?P<attempts>\d{1,9}) times"
    r"|(?:(?P<begins>Creating)|(?P<ready>Successfully created)|Failed to create"
    r"|(?P<in_use>Runtime env already created))"
    r"(?: runtime env:?| successfully\. Env:) (?P<env>\{.*))",
    re.M,
)
ENV_READY = _compile(r"Successfully created runtime env")
ENV_FAILED = _compile(r"[Rr]untime[_ ]env creation failed")
ENV_REUSED_WORDS = "is already installed"
ENV_REUSED = _compile(_PYTHON + rf"Runtime env \S+ \w+://(?P<hash>\w+) {ENV_REUSED_WORDS}", re.M)
ENV_HASH = _compile(r"/(?:(?:pip|uv|conda)/|(?:(?<=pip:/)|(?<=uv:/)|(?<=conda:/))/)([0-9a-f]{40})")
COMMAND = _compile(r"(Run|Output of|No output for) cmd\[(\d{1,9})\]")
COMMAND_OUTPUT_PREFIX = b"Output of cmd["
COMMAND_FAILED = _compile(r"Run cmd\[(\d+)\] failed")
FAILED_NODE = _compile(r"\[Node (\S{1,64})\] ")
BEFORE_INSTALLER_OUTPUT = " lines of stdout:"

_LONGEST_INSTALL_FAILURE = 4000
# The first that is found in an installer's output says most.
_INSTALL_FAILURES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^ *(?P<why>ERROR: No matching.*)",
        r"^ *(?P<why>cause:.*)",
        r"(?P<why>fatal error: .*)",  # A compiler's.
        r"^( *)(?P<why>╰─▶.*(?:\n\1 {4}\S.*){0,5})",  # uv wraps its sentence.
        r"^(?P<why>.*)\n *\[end of output\]",  # The last words of a build under pip.
        r"^ *(?P<why>ERROR: (?!Ignored the following).*)",
        r"^ *(?P<why>error:.*)",
    )
]


def env_hash(text: bytes) -> str:
    found = ENV_HASH.search(text)
    return found[1].decode() if found else ""


def install_failure(text: bytes) -> str:
    """The line of a failed set-up that says why."""
    output = text.decode(errors="replace").rpartition(BEFORE_INSTALLER_OUTPUT)[2]
    found = next(filter(None, (each.search(output) for each in _INSTALL_FAILURES)), None)
    reason = found["why"] if found else output.strip().rpartition("\n")[2]
    return " ".join(reason.split())[:_LONGEST_INSTALL_FAILURE]


# Kills for memory.

MEMORY_KILL = _compile(r"Killing (?:worker with task|\d+ worker\(s\), kill details)")
LOW_ON_MEMORY = "running low on memory"
MEMORY_USAGE = "Memory on the node"
MEMORY_REPORT = _compile(
    rf"ray\.exceptions\.OutOfMemoryError|.{{0,200}}due to the node {LOW_ON_MEMORY}"
)
MEMORY_REPORT_END = b"disable worker killing"
GIB = 1 << 30
_NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_BEFORE_MEMORY_USERS = "memory users:"

# How a report gives the workers that were killed:
#   2.44 to 2.49  where the task (task ID: T, name=…), or (actor ID: A, …). Both end in the job's.
#   2.50 to 2.54  where the lease (lease ID: L, name=…). Only the raylet's first line has the job.
#   2.55          killing policy: [(Task: job ID=J, …)], in one line.
#   2.56          Considered workers: [; Selected to kill: (Task: …); (Task: …)], in one line.
#                 A worker that is listed but not selected was spared.
#   2.57 to 2.61  The same, with a line for each worker.
_ONLY_VICTIM = re.compile(r"where the (?:task|lease) \(")
_LIST_OF_VICTIMS = "killing policy: ["
_LISTED_WORKER = re.compile(
    r"(Selected to kill: )\(|\((?=(?:Task|Actor\(\w{1,64}\)|Worker with no lease granted): )"
)
_VICTIMS_JOB = r"(?:job ID=|^(?:task|actor) ID: (?:[0-9a-f]{40}|[0-9a-f]{24}))([0-9a-f]{8})\b"
_VICTIMS_ID = r"worker (?:ID=|\(ID: )([0-9a-f]{56})"
_VICTIMS_MEMORY = rf"used={_NUMBER}GB"
# A row ends with its line, or else at a comma in Ray 2.55 and at a semicolon in 2.56.
_MEMORY_USER = re.compile(
    rf"(?:^|[,;] )(\d{{1,9}})\t{_NUMBER}\t(.{{0,1000}}?)"
    r"(?=$|[,;] (?:\d{1,9}\t|suggestions: |Refer to the documentation))",
    re.MULTILINE,
)


def _victims(text: str) -> list[str]:
    """What a report says of each worker that was killed, the largest first."""
    report = text.partition(_BEFORE_MEMORY_USERS)[0]
    _, *parts = _LISTED_WORKER.split(report)
    all_were_killed = _LIST_OF_VICTIMS in report
    listed = zip(parts[::2], parts[1::2], strict=True)
    victims = [worker for selected, worker in listed if selected or all_were_killed]
    victims = victims or _ONLY_VICTIM.split(report, maxsplit=1)[1:]
    return sorted(victims, key=lambda victim: -float(_find(_VICTIMS_MEMORY, victim) or 0))


def killed_jobs(text: str) -> set[str]:
    """The jobs that a report gives for its victims. An idle worker has none."""
    return {_find(_VICTIMS_JOB, victim) for victim in _victims(text)} - {""}


def killed_workers(text: str) -> set[str]:
    return {_find(_VICTIMS_ID, victim) for victim in _victims(text)} - {""}


def memory_users(text: str) -> list[tuple[int, float, str]]:
    """The pid, gigabytes and command of each of the node's largest processes."""
    rows = _MEMORY_USER.findall(text.partition(_BEFORE_MEMORY_USERS)[2])
    return [(int(pid), float(size), command.strip()) for pid, size, command in rows[:10]]


def victims_job(report: str, worker_id: str) -> str:
    named = (each for each in _victims(report) if _find(_VICTIMS_ID, each) == worker_id)
    return _find(_VICTIMS_JOB, next(named, ""))


def memory_kill(text: str, job_id: str, worker_id: str = "") -> Attributes:
    """The facts of a report and of one victim: that worker, or else the job's largest.

    Given a job, it is never another job's worker.
    """
    victims = _victims(text)
    fitting = (
        *(each for each in victims if worker_id and _find(_VICTIMS_ID, each) == worker_id),
        *(each for each in victims if not job_id or _find(_VICTIMS_JOB, each) == job_id),
        *(each for each in victims if not _find(_VICTIMS_JOB, each)),
    )
    victim = fitting[0] if fitting else ""
    facts: dict[str, Value] = {
        Attr.TASK: _find(r"name=(.{1,500}?), (?:pid|required)", victim),
        Attr.WORKER_ID: _find(_VICTIMS_ID, victim),
        **_pid(r"pid=(\d{1,9})", victim),
    }
    if used := _find(_VICTIMS_MEMORY, victim):
        facts[Attr.WORKER_MEMORY] = round(float(used) * GIB)
    if node := re.search(rf"was {_NUMBER}GB(?: used)? / {_NUMBER}GB", text):
        facts[Attr.USED_MEMORY] = round(float(node[1]) * GIB)
        facts[Attr.TOTAL_MEMORY] = round(float(node[2]) * GIB)
    if percent := _find(rf"threshold of \d+B \({_NUMBER}%", text):
        facts[Attr.MEMORY_THRESHOLD] = round(float(percent) / 100, 6)
    elif fraction := _find(rf"usage threshold of {_NUMBER}", text):
        facts[Attr.MEMORY_THRESHOLD] = float(fraction)
    return facts


# Lines that say nothing of any job.

STATE_DUMP_PREFIX = b"[state-dump]"
STATE_DUMP = _compile(
    r"\[state-dump\]|Plasma store debug dump|Gcs Debug state:|(?:[\w ]{1,64} )?Event stats:"
    r"|\n?======== Autoscaler status|The autoscaler took [\d.]+ seconds.*$"
    r"""|\S{1,64} (?:- - )?\[[^\]]{1,40}\] ["']GET /api/\w*healthz HTTP/1.1["'] 200 .*$"""
)
STATE_DUMP_LITERALS = (
    STATE_DUMP_PREFIX,
    b"debug dump",
    b"Debug state:",
    b"Event stats:",
    b"utoscaler ",
    b"healthz",
)
# What libtpu writes at the top of each file, and a link that a copy has turned into a file.
TPU_HEADER = _compile(
    r"Log file created at: |Running on machine: |Binary: Built |Running duration|Log line format: "
    r"|\S{1,500}\.log\.[A-Z]{4,7}\.\d{8}-\d{6}\.\d+$"
)
