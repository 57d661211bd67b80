"""The manual's tables name exactly what the product has, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

from raylog_otel import config, schema
from raylog_otel.diagnose.table import DEVICE_EVENTS
from raylog_otel.knowledge.failures import FAILURES
from raylog_otel.schema import Attr, Cause, DropReason, Event, JobState, Metric, Source, Tag, names

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def sections(page):
    _, *parts = re.split(r"(?m)^#+ (.*)$", prose(page))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def column(page, heading, title):
    """The cells under `title` in the table of one section."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", sections(ROOT / "docs" / page)[heading]):
        titles, _, *rows = (re.split(r" *(?<!\\)\| *", line) for line in table.splitlines())
        if title in titles:
            return [row[titles.index(title)] for row in rows]
    raise AssertionError(f"{page} has no column {title!r} under {heading!r}")


def quoted(*cells):
    return [name for cell in cells for name in re.findall(r"`([^`]+)`", cell)]


@pytest.mark.parametrize(
    ("group", "place"),
    [
        (Tag, ("records.md", "Resource attributes", "Name")),
        (Source, ("records.md", "Sources", "`log_source`")),
        (Event, ("records.md", "Events", "Name")),
        (DropReason, ("records.md", "What is left out", "Reason")),
        (Metric, ("troubleshooting.md", "status", "Metric")),
        (Cause, ("why.md", "why", "`cause`")),
        (schema.NodeState, ("why.md", "why --node", "Node state")),
        (JobState, ("commands.md", "jobs", "Job state")),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_table_lists_each_name_of_its_group_once(group, place):
    assert sorted(quoted(*column(*place))) == sorted(names(group))


def test_the_tables_of_attributes_list_each_attribute_once():
    listed = quoted(
        *column("records.md", "Record fields", "Name"),
        *column("records.md", "Event attributes", "Name"),
    )

    assert sorted(listed) == sorted([*names(Attr), schema.FIELD_PREFIX + "KEY"])


def test_events_have_only_known_attributes_and_each_event_attribute_has_an_event():
    of_events = set(quoted(*column("records.md", "Events", "Attributes")))

    assert of_events <= set(names(Attr))
    assert set(quoted(*column("records.md", "Event attributes", "Name"))) <= of_events


def test_the_table_of_device_errors_lists_each_reason():
    events = quoted(*column("records.md", "Device errors", "Event"))
    reasons = column("records.md", "Device errors", "Values of `reason`")

    listed = {
        (event, each) for event, cell in zip(events, reasons, strict=True) for each in quoted(cell)
    }

    assert listed == {(DEVICE_EVENTS[row.cause], row.reason) for row in FAILURES if row.reason}


def test_the_table_of_flags_lists_each_option_and_marks_those_that_repeat():
    def as_listed(option):
        is_on = getattr(config.Settings(), option.name) is True
        flag = option.flag.replace("--", "--no-") if is_on else option.flag
        usage = f"{flag} {option.metavar}" if option.metavar else flag
        return f"`{usage}` +" if option.separator else f"`{usage}`"

    listed = column("configuration.md", "What to send", "Flag")

    assert sorted(listed) == sorted(map(as_listed, config.OPTIONS))


def test_the_table_of_alerts_lists_each_alert():
    alerts = runpy.run_path(str(ROOT / "collector-config/alerts.py"))["ALERTS"]

    listed = quoted(*column("alerts.md", "Rules", "Rule"))

    assert sorted(listed) == sorted(alert.name for alert in alerts)


@pages
def test_a_pages_relative_links_and_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    def anchors(target):
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in sections(target)}

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))

    assert [link for link in links if not resolves(link)] == []


@pages
def test_the_source_and_test_files_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/])(?:raylog_otel|tests|collector-config)/[\w/.-]*\w", prose(page))

    assert [path for path in paths if not (ROOT / path).exists()] == []
