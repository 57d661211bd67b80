"""Holds gateway.yaml to its senders, its configs and the measured load."""

import math
import re

import pytest
import yaml

from tests.deploy import examples
from tests.support.components import CONFIGS, ROOT

GATEWAY = examples.objects("gateway.yaml")
DEPLOYMENT = GATEWAY["Deployment"]["spec"]
(COLLECTOR,) = DEPLOYMENT["template"]["spec"]["containers"]
MEASURED_NODES = 2000


def table(page, heading):
    """The cells of the table whose first column has this heading, without the header."""
    text = (ROOT / "docs" / page).read_text()
    lines = text[text.index(f"| {heading} |") :].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def number(text):
    return int(text.replace(",", ""))


def replicas_for(nodes, rate):
    cores = {row[0]: number(row[-1]) for row in table("performance.md", "Each node writes")}
    each = int(COLLECTOR["resources"]["requests"]["cpu"])
    spare = GATEWAY["PodDisruptionBudget"]["spec"]["maxUnavailable"]
    return math.ceil(cores[rate] * nodes / MEASURED_NODES / each) + spare


def test_the_manuals_replicas_follow_from_the_measured_load():
    rows = table("deployment.md", "Nodes")
    assert rows
    for nodes, rate, replicas in rows:
        assert number(replicas) == replicas_for(number(nodes), rate)


def test_the_replicas_carry_what_their_comment_says():
    said = re.search(
        r"carries (\d+) nodes that each write (.+)\.", examples.text("kuberay/gateway.yaml")
    )
    assert DEPLOYMENT["replicas"] == replicas_for(int(said[1]), said[2])


@pytest.mark.parametrize(
    "config", sorted(CONFIGS.glob("*/collector.yaml")), ids=lambda p: p.parent.name
)
def test_the_memory_limiter_acts_before_kubernetes_does(config):
    limiter = yaml.safe_load(config.read_text())["processors"]["memory_limiter"]["limit_mib"]
    requests, limits = (COLLECTOR["resources"][key]["memory"] for key in ("requests", "limits"))
    assert requests == limits
    assert int(re.search(r":-(\d+)", limiter)[1]) <= 0.8 * int(limits.removesuffix("Mi"))


def test_the_budget_and_the_policy_select_the_gateway_and_admit_its_senders():
    policy, labels = GATEWAY["NetworkPolicy"]["spec"], DEPLOYMENT["template"]["metadata"]["labels"]
    events = examples.objects("kubernetes-events.yaml")["Deployment"]["spec"]["template"]
    (rule,) = policy["ingress"]

    assert GATEWAY["PodDisruptionBudget"]["spec"]["selector"] == {"matchLabels": labels}
    assert policy["podSelector"] == {"matchLabels": labels}
    assert [peer["podSelector"]["matchLabels"] for peer in rule["from"]] == [
        {"ray.io/is-ray-node": "yes"},
        events["metadata"]["labels"],
    ]
    served = GATEWAY["Service"]["spec"]["ports"]
    assert [each["port"] for each in rule["ports"]] == [each["port"] for each in served]


@pytest.mark.parametrize(
    "name", ["helm-values.yaml", "kubernetes-events.yaml", "ray-cluster.yaml", "sidecar.yaml"]
)
def test_a_sender_reads_the_secret_that_the_gateway_requires(name):
    (token,) = COLLECTOR["env"]
    required = token["valueFrom"]["secretKeyRef"]
    text = examples.text(f"kuberay/{name}")
    found = re.search(r"name: GATEWAY_TOKEN.*\n *valueFrom: (.*)", text)

    assert "optional" not in required
    assert required.items() <= yaml.safe_load(found[1])["secretKeyRef"].items()
    if name != "kubernetes-events.yaml":  # Its config makes the header.
        assert "Authorization=Bearer%20$(GATEWAY_TOKEN)" in text[found.end() :]
