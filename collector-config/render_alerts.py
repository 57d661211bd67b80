"""Writes each backend's alert files from the table in alerts.py: `make alerts`."""

import json
from collections.abc import Sequence
from pathlib import Path

from alerts import ALERTS, Alert
from render import cloud_logging, datadog, loki, victorialogs
from render.rule_file import rule_file


def files(alerts: Sequence[Alert]) -> dict[str, str]:
    """The text of each file, by its path in this folder."""
    return {
        "loki/alerts.yaml": rule_file(loki.HEAD, alerts, loki.query),
        "victorialogs/alerts.yaml": rule_file(victorialogs.HEAD, alerts, victorialogs.query),
        "datadog/monitors.json": json_file([datadog.monitor(alert) for alert in alerts]),
        "cloud-logging/policies.json": json_file([cloud_logging.policy(each) for each in alerts]),
        "cloud-logging/metric.json": json_file(cloud_logging.metric(alerts)),
    }


def json_file(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for path, text in files(ALERTS).items():
        (Path(__file__).parent / path).write_text(text, encoding="utf-8")
