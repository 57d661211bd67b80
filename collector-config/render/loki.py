"""The alerts' queries in LogQL."""

import textwrap
from collections.abc import Sequence

from alerts import (
    HEARTBEAT_MISSING,
    NODE_ENDS,
    START_OUTCOMES,
    STILL_STARTING,
    Alert,
    EventAlert,
)

from raylog_otel.schema import DEFAULT_SERVICE, Attr, Event, Tag, loki_label
from render import label_list, matcher, matchers, no_query, threshold

MOST_ALERTS = 200

HEAD = f"""\
# Rules for Loki's ruler: put this file in <rules directory>/<tenant>/. With auth_enabled: false,
# the tenant is `fake`.
#
# Loki fails a query whose result has over 500 series, so each rule keeps at most {MOST_ALERTS}.
#
# Records from files are in streams whose {loki_label(Tag.INSTANCE)} is a node's id. Rules on the
# emitter's own records leave those streams out, so that a long window costs little.

groups:
  - name: ray
    interval: 1m
    rules:
"""
# A rule on an event that is missing here still works, but reads every stream.
_NOT_FROM_FILES = {
    Event.NODE_STARTING,
    Event.NODE_STARTED,
    Event.NODE_START_FAILED,
    Event.NODE_STOPPED,
    Event.HEARTBEAT,
    Event.DATA_LOST,
    Event.POD_EVENT,
    Event.CONTAINER_EXIT,
}


def query(alert: Alert) -> str:
    return _call(f"topk({MOST_ALERTS},", _all_alerts(alert))


def _all_alerts(alert: Alert) -> str:
    labels = label_list(alert.all_labels)

    def count(events: Sequence[str], window: str, *filters: str) -> str:
        return (
            _call(f"sum by ({labels}) (count_over_time(", f"{_logs(events, filters)} {window}")
            + ")"
        )

    if isinstance(alert, EventAlert):
        window, filters = f"[{alert.minutes}m]", matchers(alert.where)
        enough = f"{count([alert.event], window, *filters)} {threshold(alert)}"
        if not alert.details:
            return enough
        time = "| label_format at=`{{ __timestamp__ | unixEpochMillis }}` | unwrap at"
        times = _call("max_over_time(", f"{_logs([alert.event], filters)}\n{time} {window}")
        shown = label_list((*alert.all_labels, *alert.details))
        latest = _call(f"topk by ({labels}) (1,", f"{times} by ({shown})")
        return latest if alert.at_least == 1 else f"{latest}\nand on ({labels})\n{enough}"
    if alert is STILL_STARTING:
        starts = count([Event.NODE_STARTING], "[1h] offset 5m")
        return f"{starts}\nunless\n{count(START_OUTCOMES, '[65m]')} >= {starts}"
    if alert is HEARTBEAT_MISSING:
        known = count([Event.HEARTBEAT], "[30m]", f'{Tag.NODE_ID}!=""')
        alive = count([Event.HEARTBEAT], "[5m]")
        return f"{known}\nunless\n{alive}\nunless\n{count(NODE_ENDS, '[1d]')}"
    raise no_query(alert, "Loki")


def _logs(events: Sequence[str], filters: Sequence[str]) -> str:
    streams = [matcher(Tag.SERVICE, DEFAULT_SERVICE)]
    if _NOT_FROM_FILES.issuperset(events):
        streams.append(f'{loki_label(Tag.INSTANCE)}!~"[0-9a-f]{{56}}"')
    return " | ".join([f"{{{', '.join(streams)}}}", matcher(Attr.EVENT, *events), *filters])


def _call(opening: str, argument: str) -> str:
    return f"{opening}\n{textwrap.indent(argument, '  ')}\n)"
