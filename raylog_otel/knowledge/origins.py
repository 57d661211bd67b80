"""Which actors and which lines are Ray's own, though they write into a job's files."""

import re

from raylog_otel.knowledge.timestamps import ASCTIME

# By their class. Actors that run a user's code, such as Train's controller, are not here.
RAYS_ACTORS = frozenset(
    {
        "JobSupervisor",
        # Serve
        "ServeController",
        "ServeControllerAvatar",
        "ProxyActor",
        "HAProxyManager",
        # Train
        "TrainStateActor",
        "SynchronizationActor",
        "PlacementGroupCleaner",
        "PreemptionWatcher",
        # Data
        "_StatsActor",
        "DatasetManager",
        "_AutoscalingCoordinatorActor",
        "AutoscalingRequester",
        "ActorLocationTracker",
    }
)

# The modules that log as a process connects. Those of Ray's libraries speak to the user.
_CORE_MODULES = (
    "worker.py",
    "node.py",
    "services.py",
    "packaging.py",
    "job_manager.py",
    "job_supervisor.py",
    "authentication_token_setup.py",
)
_CORE_MODULE = "|".join(map(re.escape, _CORE_MODULES))
_STAMP = re.sub(r"P<\w+>", ":", ASCTIME)  # A pattern may name a group only once.
_COLOUR = r"(?:\x1b\[[\d;]{1,8}m){0,4}"

# How such a line begins in the file, and the literal text that it holds.
_RAYS_LINES = (
    # Under a LoggingConfig a user's worker.py has this format too, but ends in the worker's ids.
    (
        rf"{_STAMP}\s[A-Z]+ (?:{_CORE_MODULE}):\d+ -- (?!.{{0,4000}} worker_id=)",
        [f" {module}:" for module in _CORE_MODULES],
    ),
    (r'\{.{0,4000}?"name": "ray\._private\.', ['"ray._private.']),
    (rf"\[{_STAMP} [DIWEFC] \d+ \d+\] \S{{1,200}}: ", [".cc:", ".h:"]),
    (
        r"\((?:raylet|autoscaler|gcs_server)[^)]{0,64}\)",
        ["(raylet", "(autoscaler", "(gcs_server"],
    ),
    (r"Running entrypoint for job ", ["Running entrypoint for job "]),
)
RAYS_LINE = re.compile(f"{_COLOUR}(?:{'|'.join(each for each, _ in _RAYS_LINES)})".encode())
RAYS_LINE_LITERALS = [literal.encode() for _, literals in _RAYS_LINES for literal in literals]
