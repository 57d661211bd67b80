"""Reads who deployed each of Serve's applications from its checkpoint, and runs none of it."""

import pickle
import re
from contextlib import suppress
from typing import IO, Any, NamedTuple

_SKIP_BYTES = 64 * 1024


class Deploy(NamedTuple):
    application: str
    job_id: str  # Empty for a deploy from a config.
    time_ms: int


def read_deploys(checkpoint: IO[bytes]) -> list[Deploy]:
    """Each application's last deploy."""
    deploys = []
    with suppress(Exception):  # A format that is not known costs only this answer.
        for name, target in _InertUnpickler(_WithoutPayloads(checkpoint)).load().items():
            infos = [info.state for info in (target.state["deployment_infos"] or {}).values()]
            if infos and re.fullmatch("[0-9a-f]{8}", job_id := infos[0]["deployer_job_id"]):
                is_config = target.state["api_type"].arguments == ("declarative",)
                time_ms = int(infos[0]["start_time_ms"])
                deploys.append(Deploy(str(name), "" if is_config else job_id, time_ms))
    return deploys


class _Inert:
    """Stands for every class and function that a pickle names, so that none of them is run."""

    def __new__(cls, *arguments: Any, **_: Any) -> "_Inert":
        made = super().__new__(cls)
        made.__dict__.update(arguments=arguments, state={})
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def ignore(self, *_: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


class _WithoutPayloads:
    """A checkpoint holds each deployment's code and arguments, which can be a model's weights.

    The unpickler calls `readinto` only to fill a `bytes`. Left unfilled, a large one takes no
    resident memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.readline = file.read, file.readline

    def readinto(self, payload: memoryview) -> int:
        size = len(payload)
        return sum(len(self.read(min(_SKIP_BYTES, left))) for left in range(size, 0, -_SKIP_BYTES))
