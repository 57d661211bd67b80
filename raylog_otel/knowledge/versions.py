"""How installers and Ray state versions. In each pattern, the group `version` has one."""

import re

_NAME = r"(?P<name>[A-Za-z0-9][\w.-]{0,200})"
_VERSION = r"(?P<version>\d[\w.+!]{0,100})"
_REPOSITORY = r"\S{1,400}/(?P<name>[\w.-]{1,200}?)(?:\.git)?"
_COMMIT = r"(?P<version>[0-9a-f]{7})[0-9a-f]{33}"

# A session's first lines.
RAY_WORDS = "Ray cluster metadata"  # In the GCS's log. `messages.LOGGED_VERSION` reads it.
MONITOR_LOG, MONITOR_WORDS = "monitor.log", "Starting monitor using ray installation"
PYTHON_OF_RAY = re.compile(rf"{MONITOR_WORDS}: .{{0,1000}}/python(?P<version>\d\.\d{{1,3}})/")

# Ray logs all that virtualenv, pip or uv has printed as one record, and each of conda's lines.
OUTPUT_WORDS = "Output of cmd["
CONDA_MODULE = "conda_utils.py"
VIRTUALENV_WORDS = "ing virtualenv "  # Ray clones its own, if it runs in one.
INSTALL_BEGINS = re.compile(rf"(?:Creat|Clon){VIRTUALENV_WORDS}|Creating conda environment ")
PYTHON_OF_ENV = re.compile(r"created virtual environment \D{1,20}(?P<version>\d+\.\d+\.\d+)")
# The agent's lines that hold an environment's JSON, beside the event of one that is ready.
IN_USE_WORDS, FAILED_WORDS = "Runtime env already created", "Failed to create runtime env"

PIP_RESULT_WORDS, PIP_FOUND_WORDS = "Successfully installed ", "Requirement already satisfied: "
PIP_RESULT = re.compile(rf"{PIP_RESULT_WORDS}(.*)")
PIP_PACKAGE = re.compile(rf"(?<!\S){_NAME}-{_VERSION}(?!\S)")  # In that line.
# A result has to follow. Ray drops the last of conda's lines, if conda ends before they are read.
PIP_BEGINS = re.compile(r"^(?:Collecting|Processing|Installing pip dependencies)\b", re.M)
# The package is in the image, or else an earlier command installed it.
PIP_FOUND = re.compile(rf"{PIP_FOUND_WORDS}{_NAME}.{{0,4000}} \({_VERSION}\)\s*$", re.M)
UV_PACKAGE = re.compile(rf"^ ?[+~] {_NAME}=={_VERSION}", re.M)
# In its plan, which older releases do not print for `conda env create`.
CONDA_PACKAGE = re.compile(
    rf"^\S{{1,200}} +\S{{1,400}}::{_NAME}-{_VERSION}-[\w.]{{1,100}} *$", re.M
)
# A branch moves while its package keeps its version.
COMMITS = (
    re.compile(rf"Resolved {_REPOSITORY} to commit {_COMMIT}"),
    re.compile(rf"^ ?[+~] \S{{1,300}} \(from git\+{_REPOSITORY}@{_COMMIT}", re.M),
)
# All that an install which failed says of the package that it could not build.
BUILDS = (
    re.compile(
        rf"(?:Downloading|Using cached|Processing) (?:\S{{0,2000}}/)?{_NAME}-{_VERSION}"
        r"\.(?:tar\.gz|zip)\b"
    ),
    re.compile(rf"Failed to (?:download and )?build `{_NAME}=={_VERSION}`"),
)
INSTALLERS = ("pip", "uv")  # Ray installs them first, if it has to.
