import re

import pytest

from raylog_otel.knowledge import formats
from raylog_otel.records import SECOND
from tests.support.stages import OUT, nanoseconds

ROWS = [formats.RAY_PYTHON, formats.RAY_CPP, formats.SERVE, *formats.USER_FORMATS, formats.WARNING]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.example)
def test_a_rows_example_is_read_by_that_row(stages, row):
    line = row.example + "step done"
    prefix = re.match(row.pattern, line)
    assert prefix, "the pattern does not fit the example"
    assert line.encode()[0] in row.first_bytes

    (record,) = stages().write(OUT, line + "\n").read(OUT)

    stated = {name: text for name, text in prefix.groupdict().items() if text}
    assert record.body == line[prefix.end() :]
    assert record.severity == formats.LEVELS.get(stated.get("level", "").upper(), row.level)
    for group in stated.keys() & formats.ATTRIBUTES.keys():
        assert str(record.attributes[formats.ATTRIBUTES[group][0]]) == stated[group]


@pytest.mark.parametrize(
    ("zone", "line"),
    [("", "2026/12/25 10:16:01 done"), (r"(?P<zone>\S+)", "2026/12/25 12:16:01+0200 done")],
)
@pytest.mark.usefixtures("uncached_parsers")
def test_a_new_shape_of_timestamp_needs_no_fraction(stages, monkeypatch, zone, line):
    row = formats.Format(b"2", rf"(?P<stamp>[\d/]{{10}} [\d:]{{8}}){zone} ", example=line)
    monkeypatch.setattr(formats, "USER_FORMATS", (row,))

    (record,) = stages().write(OUT, line + "\n").read(OUT)

    assert record.body == "done"
    assert record.time // SECOND == nanoseconds("2026-12-25T10:16:01") // SECOND
