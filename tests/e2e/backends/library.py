"""Reads the queries and rules that collector-config/ holds."""

import json
import re

import yaml

from tests.support.components import CONFIGS

BACKENDS = ("loki", "victorialogs", "datadog", "cloud-logging")


def cookbook(backend):
    """The queries under each heading."""
    sections = (CONFIGS / backend / "queries.md").read_text().split("\n## ")[1:]
    return {
        section.partition("\n")[0]: re.findall(r"```[\w-]+\n(.*?)\n```", section, re.DOTALL)
        for section in sections
    }


def rules(backend):
    """The query of each alert, by its name."""
    if backend == "datadog":
        return {monitor["name"]: monitor["query"] for monitor in load("datadog/monitors.json")}
    if backend == "cloud-logging":
        return {p["displayName"]: _condition(p) for p in load("cloud-logging/policies.json")}
    (group,) = load(f"{backend}/alerts.yaml")["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard():
    """The panels' queries, with their variables filled in as Grafana would."""
    panels = load("loki/dashboard.json")["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [re.sub(r"\$\w+|\$\{\w+:raw\}", ".*", re.sub(r"\$__\w+", "5m", q)) for q in queries]


def queries(backend):
    """All of a backend's queries."""
    found = [query for section in cookbook(backend).values() for query in section]
    found += rules(backend).values()
    if backend == "loki":
        found += dashboard()
    elif backend == "datadog":
        for monitor in load("datadog/monitors.json"):
            for each in monitor["options"].get("variables", ()):
                found += [each["search"]["query"], *(group["facet"] for group in each["group_by"])]
    elif backend == "cloud-logging":
        metric = load("cloud-logging/metric.json")
        found += [metric["filter"], *metric["labelExtractors"].values()]
    return found


def load(name):
    parse = json.loads if name.endswith(".json") else yaml.safe_load
    return parse((CONFIGS / name).read_text())


def _condition(policy):
    (condition,) = policy["conditions"]
    if match := condition.get("conditionMatchedLog"):
        return " ".join([match["filter"], *match["labelExtractors"].values()])
    return condition["conditionPrometheusQueryLanguage"]["query"]
