import ast
from pathlib import Path

from raylog_otel import schema
from raylog_otel.schema import Attr, Event, Metric, Tag


def test_no_module_spells_a_dotted_name_again():
    names = {name for group in (Tag, Attr, Event, Metric) for name in schema.names(group)}
    dotted = {name for name in names if "." in name}

    spelt = [
        (path.name, node.value)
        for path in Path(schema.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in dotted and path.name != "schema.py"
    ]

    assert spelt == []


def test_no_two_names_are_one_label_in_loki():
    names = [*schema.names(Tag), *schema.names(Attr)]

    assert len(set(map(schema.loki_label, names))) == len(names)
