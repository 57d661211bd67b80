"""Fixtures for Datadog and Cloud Logging, whose variables point the commands at the stand-ins."""

import time
from contextlib import contextmanager

import pytest

from raylog_otel.query.backends import client, following
from raylog_otel.records import SECOND
from tests.support.cloud_logging import CloudLogging
from tests.support.datadog import Datadog


@contextmanager
def pointed_at(api):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in getattr(api, "environ", {}).items():
            patch.setenv(name, value)
        yield api


@pytest.fixture
def datadog():
    with Datadog() as api, pointed_at(api):
        yield api


@pytest.fixture
def cloud_logging(tmp_path):
    with CloudLogging(tmp_path) as api, pointed_at(api):
        yield api


@pytest.fixture(params=["datadog", "cloud_logging"])
def vendor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["victoria", "loki", "datadog", "cloud_logging"])
def any_backend(request):
    return request.getfixturevalue(request.param)


class Clock:
    """In place of the module `time`. A sleep takes none, and calls `on_sleep`."""

    def __init__(self):
        self.slept_s, self.on_sleep = [], lambda: None

    def sleep(self, seconds):
        self.slept_s.append(seconds)
        self.on_sleep()

    def time_ns(self):
        return time.time_ns() + int(sum(self.slept_s) * SECOND)

    def monotonic(self):
        return time.monotonic() + sum(self.slept_s)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (client, following):
        monkeypatch.setattr(module, "time", clock)
    return clock
