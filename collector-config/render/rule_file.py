"""Prometheus's rule files and Go templates, which Loki's ruler and vmalert both read."""

import textwrap
from collections.abc import Callable, Sequence

from alerts import JOB, PLACEHOLDER, WHY, Alert

from raylog_otel.schema import Attr, Tag, loki_label
from render import NODE_ID_DIGITS, NODE_IDS, PLAIN_WORD, quoted

_NOTICE = """\
# Generated from collector-config/alerts.py by `make alerts`.
#
# A label that a rule sets to "" is left off the alert. The annotations can still show it, and a
# new value of it makes no new alert.
#
"""
# Log text goes in a code span. It can neither end that span, nor hold a tag or a mention, which
# chat programs find even there.
_DEFINE_TEXT = (
    '{{ define "text" }}`{{ . | reReplaceAll "[[:cntrl:]`]" " "'
    ' | reReplaceAll "<([A-Za-z!@#/?])" "\u2039$1"'
    ' | reReplaceAll "@([^ ])" "\uff20$1" }}`{{ end }}'
)


def rule_file(head: str, alerts: Sequence[Alert], query: Callable[[Alert], str]) -> str:
    rules = (textwrap.indent(_rule(alert, query(alert)), " " * 6) for alert in alerts)
    return _NOTICE + head + "\n".join(rules)


def _rule(alert: Alert, query: str) -> str:
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(alert.comment, 90))
    labels = "".join(f"    {name}: {quoted(value)}\n" for name, value in _labels(alert).items())
    return f"""{comment}\
- alert: {alert.name}
  expr: |
{textwrap.indent(query, "    ")}
  labels:
{labels}\
  annotations:
    summary: >-
      {_DEFINE_TEXT}{_summary(alert)}
    command: >-
      raylog-otel {_why() if alert.command == WHY else _command(alert.command)}
"""


def _labels(alert: Alert) -> dict[str, str]:
    labels = {"severity": alert.severity, **dict.fromkeys(map(loki_label, alert.details), "")}
    if alert.cause:
        labels[loki_label(Attr.FAILURE_CAUSE)] = alert.cause
    if alert.host:
        labels[loki_label(Tag.HOST)] = f"{{{{ {_label(alert.host)} }}}}"
    return labels


def _label(name: str) -> str:
    return f"$labels.{loki_label(name)}"


def _text(value: str, before: str = "", otherwise: str = "") -> str:
    fallback = "{{ else }}" + otherwise if otherwise else ""
    return "{{ with " + value + " }}" + before + '{{ template "text" . }}' + fallback + "{{ end }}"


def _summary(alert: Alert) -> str:
    def shown(name: str) -> str:
        if name != JOB:
            return _text(_label(name), otherwise="(unknown)")
        names = " ".join(map(_label, (Tag.JOB_NAME, Tag.SUBMISSION_ID, Tag.JOB_ID)))
        return _text(f"or {names}", otherwise="(unknown)") + _text(_label(Tag.JOB_OWNER), " of ")

    quote = _text(_label(alert.quote), ": ") if alert.quote else ""
    return PLACEHOLDER.sub(lambda found: shown(found[1]), alert.summary) + quote


def _word(value: str) -> str:
    """For the name of a host or a session, which loses nothing by this."""
    return "{{ " + value + ' | reReplaceAll "[^A-Za-z0-9_.-]" "" }}'


def _command(command: str) -> str:
    def shown(name: str) -> str:
        if name in NODE_IDS:
            return _word(f'printf "%.{NODE_ID_DIGITS}s" {_label(name)}')
        return _word(_label(name))

    return PLACEHOLDER.sub(lambda found: shown(found[1]), command)


def _why() -> str:
    """An id that is no plain word is spelt in hex, which stays safe if a receiver loses a quote."""
    job_id = f"or {_label(Tag.SUBMISSION_ID)} {_label(Tag.JOB_ID)}"
    cluster = "{{ with " + _label(Tag.SESSION) + " }} --cluster " + _word(".") + "{{ end }}"
    in_hex = r'{{ printf "%x" $id | reReplaceAll "(..)" "\\x$1" }}'
    branches = (
        ("if not $id", f"jobs{cluster}"),
        (f'else if match "^{PLAIN_WORD}$" $id', "why {{ $id }}" + cluster),
        ("else", f"why{cluster} -- $'{in_hex}'"),
        ("end", ""),
    )
    return "".join(
        "{{ " + test + " }}" + text for test, text in [(f"$id := {job_id}", ""), *branches]
    )
