"""The names by which Ray's logs are known among whatever else people copy and pack."""

import re


def _names(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.DOTALL)


_ROTATION = r"(?:[.-]\d[\d-]*)?"

# A folder with one of these is a node's logs/, whatever it is called.
RAY_LOG = _names(
    rf"(?:raylet|gcs_server|dashboard_agent|runtime_env_agent)[.\d]*\.(?:out|log){_ROTATION}(?:\.gz)?",
    r"job-driver-.+\.log.*",
    r"worker-[0-9a-f]{8,}-.+",
    r"python-core-(?:worker|driver)-.+",
)
ANY_LOG = _names(
    rf".+\.(?:out|err|log){_ROTATION}(?:\.gz)?", r".+\.log\.[A-Z]+\.\d[\d.-]+(?:\.gz)?"
)
ARCHIVE = _names(r".+\.(?:tar\.gz|tgz|tar|zip)")
COMPRESSED = _names(r".+\.(?:gz|tgz|tar|zip|bz2|tbz2?|xz|txz|zst|lz4|7z|rar)")
# What macOS adds to archives and to foreign file systems.
MAC_METADATA = _names(r"__MACOSX", r"\._.*", r"\.DS_Store")
# Folders in and near a session that hold no log, and can be huge.
BULK = _names("runtime_resources", "ray_spilled_objects.*", "sockets", "site-packages", r"\.git")
# What else of a session folder is read.
BESIDE_LOGS = re.compile(r"artifacts|runtime_env_agent_port_.*|raylog-otel-exec-.*\.json")
# The folders that Ray and its libraries make in logs/.
INSIDE_LOGS = re.compile(r"old|jobs|(?:export_)?events|serve|train|ray-data|tpu_logs")
# The links that Ray makes to its own machine's paths. In a copy they lead nowhere.
RAYS_LINK = _names("session_latest", "tpu_logs", r"prom_metrics_service_discovery\.json")
