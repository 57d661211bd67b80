"""A JSON line keeps its 32 fields, and no record has more attributes than backends take."""

import json

import pytest

from raylog_otel.node.identity import Node, SessionNodes
from raylog_otel.records import MAX_ATTRIBUTES
from tests.support.stages import JOB, NODE, OUT

FIELDS = {f"key{number}": number for number in range(32)}


@pytest.mark.parametrize(
    ("tags", "is_packed"),
    [(13, False), (17, False), (30, True)],
    ids=["a pod, with a job's name and owner", "a TPU pod", "many tags of the site's"],
)
def test_fields_are_packed_only_where_they_do_not_fit(stages, tags, is_packed):
    resource = {f"tag{number}": "x" for number in range(tags)}
    session = stages(nodes=SessionNodes(Node(NODE, resource)))
    line = json.dumps({"message": "step done", **FIELDS})

    (record,) = session.write(OUT, f":job_id:{JOB}\n:task_name:f\n{line}\n").read(OUT)

    fields = {key[7:]: each for key, each in record.attributes.items() if key.startswith("fields.")}
    rest = json.loads(fields.pop("_rest", "{}"))
    assert (record.body, {**fields, **rest}, bool(rest)) == ("step done", FIELDS, is_packed)
    assert len(record.resource) + len(record.attributes) + 1 <= MAX_ATTRIBUTES
