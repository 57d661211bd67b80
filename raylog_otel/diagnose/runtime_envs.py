"""What a run's runtime environments asked for, from the JSON in the lines of Ray's agent."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from raylog_otel.diagnose.job import Job
from raylog_otel.diagnose.packages import canonical
from raylog_otel.records import Entry

REQUIREMENTS = "requirements"  # Of pip, uv and conda alike.

_KEYS = ("working_dir", "py_modules", "image_uri", "py_executable")  # Variables are masked.
_LISTS = ("pip", "uv", "conda", "packages", "dependencies")
_IN_A_FILE = ("-r", "--requirement", "-c", "--constraint")
_PIN = re.compile(r"(?:\S{1,200}::)?([\w.-]{1,200}) ?(?:\[[^\]]{0,200}\])? ?[=@]")


def read(job: Job, entries: Iterable[Entry]) -> dict[str, set[str]]:
    """Each key's values in all of its environments: its own, its tasks' and its actors'."""
    values: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        env = _first_object(entry.body)
        values[REQUIREMENTS].update(_texts(env))
        # A line with no owner is known only to have the job's requirements.
        for key in _KEYS if job.owns(entry) else ():
            values[key].update(_texts(env.get(key)))
    return {key: each for key, each in values.items() if each}


def leaves_open(requirements: set[str], package: str) -> bool:
    """Whether they are known, and name no one version of it."""
    if not requirements or any(each.startswith(_IN_A_FILE) for each in requirements):
        return False
    return package not in (canonical(pin[1]) for pin in map(_PIN.match, requirements) if pin)


def _first_object(body: str) -> dict[str, Any]:
    """Masking or the limit on a record's size may have broken it."""
    try:
        found: dict[str, Any] = json.JSONDecoder().raw_decode(body, body.index("{"))[0]
    except (ValueError, RecursionError):
        return {}
    return found


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [value.get(key) for key in _LISTS]
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value
