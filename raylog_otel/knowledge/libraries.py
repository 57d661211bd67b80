"""Where Ray Train, Tune, Data and Serve show which rank, trial, dataset or replica writes."""

import re

from raylog_otel.knowledge.files import Kind, LogInfo
from raylog_otel.records import INFO, UNSET, Record

# Train.

_TRAIN_ROLES = {"RayTrainWorker": "worker", "TrainController": "controller"}
TRAIN_WORKER = "RayTrainWorker"
TRAIN_PRINTS = "train/ray-train-app-worker-"  # Its prints are lines at INFO here.
TRAIN_TIME = re.compile(rb'"timestamp_ns": (\d{1,20})')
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


# Tune.

ARTIFACTS = "artifacts"  # Beside logs/.
TRIAL_FOLDER = re.compile(
    rf".*/(?P<session>[^/]+)/{ARTIFACTS}/(?P<folder>[^/]+/[^/]+/working_dirs/[^/]+?)"
    r"(?:/|$| \(deleted\))"
)
EXPERIMENT_STATE = "*/*/driver_artifacts/experiment_state-*.json"
NO_REUSE = b'"_reuse_actors": false'
_ADDRESS = rb"(?P<address>[0-9a-f.:]{2,64})"
RESULT_PROCESS = re.compile(
    rb'"pid": (?P<pid>\d{1,9}), "hostname": "[^"]{0,255}", "node_ip": "%b"' % _ADDRESS
)
# Of an exception, or of an actor that died.
ERROR_PROCESS = re.compile(
    rb"(?:\(pid=|\tpid: )(?P<pid>\d{1,9})(?:, ip=|\n(?:\t.{0,500}\n){0,3}?\tip: )%b" % _ADDRESS
)
# The folder's name goes on with the trial's number, its parameters and the date.
_TRIAL_NAME = re.compile(r".{1,200}?_(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8})(?=_\d)")
# In Tune's whole words, since a program's own loop may print "Trial 3 completed" too.
NAMED_TRIAL = re.compile(
    rb"Trial (?P<failed>task failed for trial )?(?P<name>\S{1,300})(?(failed)\n| (?:"
    rb"started with(?:out custom)? configuration|finished iteration \d{1,20} at "
    rb"|(?:completed|errored) after \d{1,20} iterations at |completed\. Last result: ))"
)


def trial_of_folder(path: str) -> tuple[str, str]:
    """The experiment and the trial. A folder that the user has named gives the trial its name."""
    experiment, _, name = path.split("/")[-3:]
    return experiment, found[0] if (found := _TRIAL_NAME.match(name)) else name


# Data. Ray 2.44 gives datasets no names in its logs.

_OPERATOR = (
    r"(?:(?:Read|From)[A-Z]\w{1,60}|ListFiles|MapBatches|Map|FlatMap|Filter|Project|Write|Download"
    r"|SplitBlocks|StreamingRepartition)"
)
# A task is named for its operator, which may be several that are fused. An actor's repr holds it.
OPERATOR = re.compile(rf"MapWorker\((?P<of_actor>.+)\)|{_OPERATOR}(?:(?:\(|\[|->).*)?")
DATASET_LOG = re.compile(r"ray-data/ray-data-(?P<dataset>.+)\.log")
_DATASET = rb"(?P<dataset>\S{1,300}_\d{1,9})\b"
NAMED_DATASET = re.compile(rb"\b[Dd]ataset:? %b" % _DATASET)
PLAN = re.compile(rb"Execution plan of Dataset %b: (?P<plan>.*)" % _DATASET)
PLANNED_OPERATOR = re.compile(rb"Operator\[(.{1,500}?)\](?= -> |, |$)")
DATASET_ENDS = re.compile(rb"Dataset %b execution (?:finished|failed)" % _DATASET)
PROGRESS_MODULE = "logging_progress.py"
NAMED_OPERATOR = re.compile(
    rb'An exception was raised from a task of operator "(?P<failed>[^\n]{1,500}?)"\.'
    rb"|(?!Total Progress)(?P<running>\S[^\n]{0,500}?): [\d.]{1,20}\w?/(?:\?|[\d.]{1,20}\w?)$"
)
NAMING_LITERALS = (b"Trial ", b"ataset", PROGRESS_MODULE.encode(), b"task of operator")


# Serve. All its actors run under the id of the job that started the controller.

SERVE_ACTORS = ("ServeController", "ProxyActor", "ServeReplica:")
REPLICA_ACTOR = re.compile(r"ServeReplica:(?P<application>[^:]*):(?P<deployment>.*)")
REPLICA_LOG, CONTROLLER_LOG = "serve/replica_", "serve/controller_"
_NAME = rb"[^'\n]{1,300}"
_REPLICA = rb"Replica\(id='(?P<replica>\w{1,64})', "
# The controller's lines.
DEPLOYING = re.compile(
    rb"Deploying new version of Deployment\(name='%b', app='(?P<application>%b)'" % (_NAME, _NAME)
)
OUTDATED = re.compile(rb"app='(?P<application>%b)'\) with outdated versions" % _NAME)
BUILDING = re.compile(
    rb"(?:Importing and building|Deploying new) app '(?P<application>%b)'" % _NAME
)
REPLICA_START_WORDS = "Starting Replica"
REPLICA_STARTS = re.compile(
    rb"Starting %bdeployment='(?P<deployment>%b)', app='(?P<application>%b)'"
    % (_REPLICA, _NAME, _NAME)
)
REPLICA_RUNS = re.compile(
    rb"%b.{0,700}? started successfully on node '(?P<node>[0-9a-f]{56})'"
    rb".{0,40}?PID: (?P<pid>\d{1,9})" % _REPLICA
)
CONTROLLER_LITERALS = (
    b"Deploying new",
    b"building app",
    b"with outdated",
    REPLICA_START_WORDS.encode(),
    b"successfully on",
)
# What `serve.run` writes in the driver's log as it returns, or as it raises.
DEPLOYED = re.compile(
    rb"Application '(?P<ready>%b)' is ready"
    rb"|RuntimeError: Deploying application (?P<failed>\S{1,300}) failed" % _NAME
)
DEPLOYED_LITERALS = (b"' is ready", b"Deploying application ")
# What the controller's and the proxies' lines are about.
SUBJECT = re.compile(
    rb"(?:%bdeployment='(?P<deployment>%b)', )?\b(?:app=|app |[Aa]pplication )'(?P<application>%b)'"
    rb"|ServeReplica:(?P<of_actor>[^:\s]{1,300}):" % (_REPLICA, _NAME, _NAME)
)
NEW_ROUTES, NEW_REPLICAS = b"Got updated endpoints", b"Got updated replicas"
ROUTE = re.compile(rb"app='(%b)'\): EndpointInfo\(route='(%b)'" % (_NAME, _NAME))
REQUEST = re.compile(rb"[A-Z]{3,9} (?!/-/)(/\S{0,2000}) \d{3} ")


def letters(name: str) -> str:
    """Serve replaces some characters of a name when it makes a file's name of it."""
    return re.sub(r"[^A-Za-z0-9]", "", name)


def replica_of_file(name: str) -> tuple[str, str]:
    """The letters of the application's and deployment's names, and the replica's id."""
    names, _, replica_id = name.removeprefix("replica_").removesuffix(".log").rpartition("_")
    return letters(names), replica_id
