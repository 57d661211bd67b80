import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from raylog_otel.export.encode import encode, encode_all, overhead, request
from raylog_otel.records import SEVERITY_NAMES, Batch, Chunk, Mark, Record, RecordFields
from tests.parse.test_blocks import BLOCKS, MEMORY_REPORT
from tests.parse.test_readers import FORMATS
from tests.support.stages import ERR, WRITTEN

quick = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

NAMES = [
    ERR,
    "job-driver-a.log",
    "raylet.out",
    "runtime_env_agent.log",
    "runtime_env_setup-01000000.log",
    "events/event_JOBS.log",
    "tpu_logs/tpu_driver.h.u.log.INFO.20261225-102253.77",
]
PIECES = [
    *(row[0] for row in FORMATS),
    *(row[0] for row in BLOCKS.values()),
    *(MEMORY_REPORT, "", "  indented", "café ✓", ":task_name:f", "\r 5%|#| 1/9\r99%|#| 9/9"),
    "\x1b[36m(f pid=1)\x1b[0m an echo",
    "\x1b[33m(raylet)\x1b[0m a notice",
]
lines = st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=12)
files = st.builds(bytes.join, st.sampled_from([b"\n", b"\r\n"]), st.lists(lines, max_size=12))


@quick
@given(name=st.sampled_from(NAMES), data=files, cuts=st.lists(st.floats(0, 1), max_size=20))
def test_framing_does_not_depend_on_where_reads_are_cut(stages, name, data, cuts):
    whole = stages().write(name, data).read(name)

    session, pieced = stages(), []
    ends = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    for start, end in itertools.pairwise(ends):
        pieced += session.write(name, data[start:end]).read(name, final=False)
    pieced += session.read(name)

    def framed(records):
        return [(each.offset, each.body, each.severity, each.attributes) for each in records]

    assert framed(pieced) == framed(whole)


@quick
@given(
    name=st.sampled_from(NAMES),
    data=files,
    damage=st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3))),
)
def test_any_bytes_encode_to_what_the_stock_classes_decode(stages, name, data, damage):
    for where, junk in damage:
        at = int(where * len(data))
        data = data[:at] + junk + data[at + 1 :]
    chunk = Chunk(name, data, 0, (Mark(len(data), WRITTEN),), final=True)

    step = stages().pipeline.process(chunk, 0)

    sent = ExportLogsServiceRequest.FromString(request(encode(each, 1) for each in step.batches))
    decoded = [each for logs in sent.resource_logs for each in logs.scope_logs[0].log_records]
    expected = [record.body.decode() for batch in step.batches for record in batch.records]
    assert step.consumed == len(data)
    assert [record.body.string_value for record in decoded] == expected


values = st.one_of(st.text(), st.integers(), st.booleans(), st.floats(allow_nan=False))
attributes = st.dictionaries(st.sampled_from(["a", "b", "é" * 80]), values)
record_fields = st.builds(
    RecordFields,
    st.sampled_from([0, *SEVERITY_NAMES]),
    attributes,
    st.sampled_from(["", "ray.oom_kill"]),
    st.sampled_from([b"", b"t" * 16]),
    st.sampled_from([b"", b"s" * 8]),
    shared=st.booleans(),
)
bodies = st.builds(lambda text, times: (text * times).encode(), st.text(), st.integers(1, 3000))
records = st.builds(Record, st.integers(0, 2**49 - 1), st.integers(1, 2**63), record_fields, bodies)


def stock_attributes(pairs):
    def any_value(value):
        if type(value) is int and not -(2**63) <= value < 2**63:
            value = str(value)
        field = {str: "string", int: "int", bool: "bool", float: "double"}[type(value)]
        return AnyValue(**{f"{field}_value": value})

    return [KeyValue(key=key, value=any_value(value)) for key, value in sorted(pairs.items())]


@quick
@given(batch=st.builds(Batch, attributes, attributes, st.lists(records, min_size=1, max_size=4)))
def test_the_encoder_agrees_with_the_stock_classes(batch):
    block = encode(batch, observed_ns=7)
    data = request([block])

    (decoded,) = ExportLogsServiceRequest.FromString(data).resource_logs

    assert len(data) <= overhead(block) + len(block.records)
    _, rest = ExportLogsServiceRequest.FromString(request(block.cut(1))).resource_logs
    assert rest.scope_logs[0].log_records == decoded.scope_logs[0].log_records[1:]
    by_key = sorted(decoded.resource.attributes, key=lambda pair: pair.key)
    assert by_key == stock_attributes(batch.resource)
    for found, record in zip(decoded.scope_logs[0].log_records, batch.records, strict=True):
        fields = record.fields
        pairs = {**batch.attributes, **fields.attributes, "log.file.record_offset": record.offset}
        found.attributes.sort(key=lambda pair: pair.key)
        assert found == LogRecord(
            time_unix_nano=record.time,
            observed_time_unix_nano=7,
            severity_number=fields.severity,
            severity_text=SEVERITY_NAMES.get(fields.severity),
            body=AnyValue(string_value=record.body.decode()),
            attributes=stock_attributes(
                pairs | ({"event.name": fields.event} if fields.event else {})
            ),
            event_name=fields.event,
            trace_id=fields.trace_id,
            span_id=fields.span_id,
        )


@quick
@given(
    st.lists(st.builds(Batch, attributes, attributes, st.lists(records, max_size=3)), max_size=3)
)
def test_batches_encode_the_same_together_as_apart(batches):
    assert encode_all(batches, 7) == [encode(batch, 7) for batch in batches]


def test_a_record_too_large_for_its_size_field_is_not_encoded_wrongly():
    with pytest.raises(OverflowError):
        encode(Batch({}, {}, [Record(0, 1, RecordFields(), b"x" * 2**21)]), 7)


@pytest.mark.parametrize("unit", ['env_vars": {"', "://a:", "Bearer ", "\r", "\x1b[", "(", "1%|"])
def test_a_line_of_one_repeated_fragment_arrives_whole(stages, unit):
    """A pattern that is worse than linear would take hours on these."""
    text = unit * (180_000 // len(unit)) + " end"

    (record,) = stages().write(ERR, text + "\n").read(ERR)

    assert record.body.endswith("end")
