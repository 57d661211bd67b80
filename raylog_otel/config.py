"""The emitter's settings: one row each, read from a flag or its `RAYLOG_OTEL_*` variable.

The hook checks settings too, so this module imports only the standard library.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raylog_otel.records import SEVERITIES, UNSET
from raylog_otel.schema import FILE_SOURCES

PREFIX = "RAYLOG_OTEL_"
FULL, LEAN = "full", "lean"


class SettingError(Exception):
    """A setting cannot be used. The message names it and says what would do."""


@dataclass(frozen=True, slots=True)
class Settings:
    session_dir: Path | None = None
    tpu_log_dir: Path | None = None
    state_dir: Path | None = None
    node_id: str | None = None
    tpu_worker_id: str | None = None
    once: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    drop_source: tuple[str, ...] = ()
    drop_pattern: tuple[re.Pattern[str], ...] = ()
    profile: str = FULL
    min_level: int = UNSET
    max_lines_per_second: int | None = None
    keep_copies: bool = False
    keep_state_dumps: bool = False
    mask: bool = True
    mask_pattern: tuple[re.Pattern[str], ...] = ()
    rules: Path | None = None
    delete_after: int | None = None  # Seconds.
    job_name_key: tuple[str, ...] = ("job_name", "name")
    job_owner_key: tuple[str, ...] = ("owner", "user")
    is_copy: bool = False  # Not an option: no raylet of this machine writes to `session_dir`.


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    read: Callable[[str], object]
    metavar: str | None  # None for a switch.
    help: str
    separator: str | None = None  # For a list: the regular expression between its items.

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return PREFIX + self.name.upper()


def clean(text: str) -> str:
    """A value without the BOM and line end that a secret or an env file leaves on it."""
    return text.lstrip("\ufeff").strip()


def switch(text: str) -> bool:
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise ValueError("use true or false")


def _path(text: str) -> Path:
    return Path(_absolute(text))


def _absolute(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def _source(text: str) -> str:
    if text.lower() not in FILE_SOURCES:
        raise ValueError(f"use one of {', '.join(FILE_SOURCES)}")
    return text.lower()


def _profile(text: str) -> str:
    if text.lower() not in (FULL, LEAN):
        raise ValueError(f"use {FULL} or {LEAN}")
    return text.lower()


def level(text: str) -> int:
    if text.upper() not in SEVERITIES:
        raise ValueError("use debug, info, warning, error or fatal")
    return SEVERITIES[text.upper()]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ValueError("use a whole number above 0")
    return int(text)


def _duration(text: str) -> int | None:
    """A bare number is refused, since files would go at a time that its writer did not mean."""
    if text.lower() == "off":
        return None
    if not (found := re.fullmatch(r"0*([1-9][0-9]{0,8})([smhd])", text.lower())):
        raise ValueError("use a whole number above 0 and a unit, as in 90s, 30m, 12h or 7d; or off")
    return int(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"use a Python regular expression ({error})") from None


_COMMAS, _LINES = r"[,\n]", r"\n"

# fmt: off
OPTIONS = (
    Option("session_dir", _path, "DIR",
           "the Ray session folder, which holds logs/ (default: follow the live session)"),
    Option("tpu_log_dir", _path, "DIR", "libtpu's folder (default: TPU_LOG_DIR or /tmp/tpu_logs)"),
    Option("state_dir", _path, "DIR", "where offsets are saved (default: in the session folder)"),
    Option("node_id", str, "ID", "the node_id tag (default: the raylet's)"),
    Option("tpu_worker_id", str, "ID",
           "the tpu_worker_id tag (default: the raylet's label or TPU_WORKER_ID)"),
    Option("once", switch, None, "ship what is there, and exit 0 if all of it was acknowledged"),
    Option("include", _absolute, "GLOB", "also ship these files of your own", _COMMAS),
    Option("exclude", str, "GLOB", "leave out files whose name or path matches", _COMMAS),
    Option("profile", _profile, "NAME", "lean leaves out Ray's routine lines (default: full)"),
    Option("drop_source", _source, "SOURCE", "drop the lines of a log_source", _COMMAS),
    Option("drop_pattern", _pattern, "REGEX", "drop records whose body matches", _LINES),
    Option("min_level", level, "LEVEL", "drop records that state a lower level"),
    Option("max_lines_per_second", _count, "N", "drop what one file writes beyond this rate"),
    Option("keep_copies", switch, None, "also ship lines that Ray repeats in a second file"),
    Option("keep_state_dumps", switch, None, "also ship Ray's periodic state dumps"),
    Option("mask", switch, None, "mask passwords, tokens and keys (default: on)"),
    Option("mask_pattern", _pattern, "REGEX", "also mask what matches", _LINES),
    Option("rules", _path, "FILE", "a YAML file of your own failures, ahead of the built-in ones"),
    Option("delete_after", _duration, "TIME",
           "delete a dead worker's files this long after they were shipped, as in 12h"),
    Option("job_name_key", str, "KEY",
           "the metadata key that holds a job's name (default: job_name or name)", _COMMAS),
    Option("job_owner_key", str, "KEY",
           "the metadata key that holds a job's owner (default: owner or user)", _COMMAS),
)
# fmt: on


def load(environ: Mapping[str, str], flags: Mapping[str, Sequence[str]] | None = None) -> Settings:
    """Reads the settings. `flags` holds what was typed for each option, and beats `environ`."""
    values: dict[str, Any] = {}
    for option in OPTIONS:
        typed = (flags or {}).get(option.name)
        origin = option.flag if typed else option.variable
        texts = typed or [environ.get(option.variable, "")]
        if option.separator:
            texts = [item for text in texts for item in re.split(option.separator, text)]
        items = [_read(option, text, origin) for text in map(clean, texts) if text]
        if items:
            values[option.name] = tuple(items) if option.separator else items[-1]
    return Settings(**values)


def _read(option: Option, text: str, origin: str) -> object:
    try:
        return option.read(text)
    except ValueError as error:
        raise SettingError(f"{origin} is {text!r}: {error}") from None
