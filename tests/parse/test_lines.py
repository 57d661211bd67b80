import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylog_otel.parse import lines
from raylog_otel.parse.framing import MAX_RECORDS
from raylog_otel.records import CHUNK_BYTES, ERROR, SECOND, Chunk, Mark
from tests.parse.test_blocks import BLOCKS, CHAINED, TRACEBACK, prefixed
from tests.parse.test_framing import PIECES, quick
from tests.parse.test_prefixes import DRIVER, ENGINE, has_prefix
from tests.support.stages import ERR, WRITTEN, unpack

FIXTURES = Path(__file__).parents[1] / "fixtures" / "interleaved"

WRITERS = [
    "",
    "[rank0]: ",
    "[rank1]: ",
    "[default1]:",
    "[default1]:[rank1]: ",
    "[1,2]<stderr>: ",
    "3: [rank3]: ",
    ENGINE,
    ENGINE + "(Worker_TP0 pid=9) ",
]
MESSAGES = [
    ("WARNING:app:careful", "careful"),
    ('{"level": "info", "message": "step", "step": 3}', "step"),
    *(row[:2] for row in BLOCKS.values() if not has_prefix(row[0])),
]


def round_robin(*texts):
    rounds = itertools.zip_longest(*(text.split("\n") for text in texts))
    return "".join(f"{line}\n" for each in rounds for line in each if line is not None)


def read_in_pieces(stages, name, data, cuts):
    """What still waits at the end is read by a restarted emitter."""
    session, records = stages(), []
    ends = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    for start, end in itertools.pairwise(ends):
        records += session.write(name, data[start:end]).read(name, final=False)
    session.restart()
    return records + session.read(name)


@st.composite
def shared_files(draw):
    """A file, and the line number and body of each message that its writers put in it."""
    queues = []
    # srun labels every line, so its file has no writer without a prefix.
    writers = st.sampled_from(draw(st.sampled_from([WRITERS, ["3: ", " 4: ", *WRITERS[1:3]]])))
    for prefix in draw(st.lists(writers, min_size=2, max_size=4, unique=True)):
        queue = []
        for text, body in draw(st.lists(st.sampled_from(MESSAGES), min_size=1, max_size=3)):
            first, *others = prefixed(prefix, text).split("\n")
            queue += [(first, body), *((line, None) for line in others)]
            queue.append((f"{prefix}INFO:app:next", "next"))
        queues.append(queue)
    turns = draw(st.permutations([at for at, queue in enumerate(queues) for _ in queue]))
    written = [queues[turn].pop(0) for turn in turns]
    data = "".join(f"{line}\n" for line, _ in written).encode()
    return data, [(number, body) for number, (_, body) in enumerate(written) if body]


cuts = st.lists(st.floats(0, 1), max_size=6)


@quick
@given(name=st.sampled_from([ERR, DRIVER]), file=shared_files(), cuts=cuts)
def test_each_writers_messages_arrive_whole_and_once(stages, name, file, cuts):
    data, messages = file

    records = read_in_pieces(stages, name, data, cuts)

    assert [(data.count(b"\n", 0, each.offset), each.body) for each in records] == messages


stray_lines = st.builds(
    str.__add__,
    st.sampled_from([*WRITERS[:4], "3: ", " 4: "]),
    st.sampled_from([*TRACEBACK.split("\n"), "ERROR:app:failed", "", "a print"])
    | st.sampled_from([line for piece in PIECES for line in piece.split("\n")]).filter(
        lambda line: not line.startswith(("During", "The above"))
    ),
)


@quick
@given(
    name=st.sampled_from([ERR, DRIVER, "raylet.out"]),
    written=st.lists(stray_lines, min_size=8, max_size=40),
    cuts=cuts,
    reach=st.sampled_from([150, lines.REACH_BYTES]),
)
def test_any_mix_of_lines_is_framed_the_same_wherever_reads_are_cut(
    stages, monkeypatch, name, written, cuts, reach
):
    monkeypatch.setattr(lines, "REACH_BYTES", reach)
    data = "".join(f"{line}\n" for line in written).encode()
    whole = stages().write(name, data).read(name)

    pieced = read_in_pieces(stages, name, data, cuts)

    def framed(records):
        return [(each.offset, each.body, each.severity, each.attributes) for each in records]

    assert framed(pieced) == framed(whole)


@pytest.mark.parametrize("name", ["torchrun.txt", "torchrun-tee.txt"])
def test_real_ranks_tracebacks_are_one_record_each(stages, name):
    records = stages().write(DRIVER, (FIXTURES / name).read_bytes()).read(DRIVER)

    ranks = {each.attributes["rank"]: each for each in records if "rank" in each.attributes}
    assert sum("rank" in each.attributes for each in records) == len(ranks) == 2
    for rank, record in ranks.items():
        assert record.body.count("\n") == 15
        assert f"KeyError: 'shard-{rank}'\n\nThe above exception" in record.body
        assert record.body.endswith(f"\nRuntimeError: rank {rank} has no data")
        assert (record.severity, record.attributes["exception.type"]) == (ERROR, "RuntimeError")
    assert sum(each.body.startswith("step ") for each in records) == 5


def test_a_thousand_ranks_that_overlap_through_many_chunks_are_one_record_each(stages):
    frames = '  File "/srv/app/model.py", line 7, in forward\n' * 30
    texts = [CHAINED.replace("  File", f"{frames}  File", 1) + f": {rank}" for rank in range(1000)]
    # Each rank begins two rounds after the one before, so no place is between two tracebacks.
    timed = [
        (2 * rank + number, f"[rank{rank}]: {line}\n")
        for rank, text in enumerate(texts)
        for number, line in enumerate(text.split("\n"))
    ]
    data = "".join(line for _, line in sorted(timed)).encode()
    assert len(data) > 8 * CHUNK_BYTES

    records = read_in_pieces(stages, ERR, data, [0.3, 0.31, 0.7])

    assert [(each.attributes["rank"], each.body) for each in records] == list(enumerate(texts))


def test_tracebacks_that_are_spread_too_wide_lose_no_line(stages):
    text = round_robin(*(prefixed(f"[rank{rank}]: ", TRACEBACK) for rank in range(1000)))

    records = stages().write(ERR, text).read(ERR)

    by_rank = {}
    for record in records:
        by_rank.setdefault(record.attributes["rank"], []).append(record.body)
    assert {rank: "\n".join(bodies) for rank, bodies in by_rank.items()} == dict.fromkeys(
        range(1000), TRACEBACK
    )


@pytest.mark.parametrize(
    "last_words",
    [TRACEBACK, "ERROR:a:b", "ERROR:a:" + "b" * 200],
    ids=["traceback", "short error", "long error"],
)
def test_a_step_through_dead_ranks_last_words_takes_half_a_chunk_or_many_lines(stages, last_words):
    """A step that took only a few records would read each line many times."""
    text = "".join(prefixed(f"[rank{rank}]: ", last_words) + "\n" for rank in range(20_000))
    chunk = Chunk(ERR, text.encode()[:CHUNK_BYTES], 0, (Mark(CHUNK_BYTES, WRITTEN),), more=True)

    taken = chunk.data[: stages().pipeline.process(chunk, 0).consumed]

    assert len(taken) > CHUNK_BYTES // 2 - 1000 or taken.count(b"\n") > 0.9 * MAX_RECORDS


@pytest.mark.parametrize(
    ("others_for_s", "quiet_s", "held_s", "is_sent"),
    [(0, 0.9, 0, False), (0, 1, 0, True), (0.9, 0, 4, False), (1, 0, 0, True), (0, 0, 5, True)],
)
def test_a_silent_rank_holds_up_the_others_for_a_second(
    stages, others_for_s, quiet_s, held_s, is_sent
):
    last_words = prefixed("[rank0]: ", TRACEBACK).encode() + b"\n"
    data = last_words + b"[rank1]: step\n"
    marks = Mark(len(last_words), WRITTEN), Mark(len(data), WRITTEN + int(others_for_s * SECOND))

    step = stages().pipeline.process(Chunk(ERR, data, 0, marks, quiet_s=quiet_s, held_s=held_s), 0)

    assert [each.body for each in unpack(step)] == [TRACEBACK, "step"] * is_sent
    assert (step.consumed, bool(step.retry_s)) == (len(data) * is_sent, not is_sent)


def test_a_silent_rank_does_not_cut_the_line_that_another_is_writing(stages):
    data = prefixed("[rank0]: ", TRACEBACK).encode() + b"\n[rank1]: one\n[rank1]: tw"

    step = stages().pipeline.process(Chunk(ERR, data, 0, (Mark(len(data), WRITTEN),), held_s=5), 0)

    assert [each.body for each in unpack(step)] == [TRACEBACK, "one"]
    assert data[step.consumed :] == b"[rank1]: tw"


def test_a_secret_and_a_failure_are_found_among_another_ranks_lines(stages):
    secret = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ"
    leak = TRACEBACK.replace("ValueError: bad batch", f"PermissionError: bad token {secret}")
    full = TRACEBACK.replace("ValueError: bad batch", "OSError: [Errno 28] No space left on device")
    text = round_robin(prefixed("[rank0]: ", leak), prefixed("[rank1]: ", full), "a print\n" * 5)

    first, second, *_ = stages().write(ERR, text).read(ERR)

    assert first.body == leak.replace(secret, "<redacted>")
    assert (second.body, "failure.kind" in second.attributes) == (full, True)


def test_lines_that_were_sent_ahead_are_not_skipped_in_a_file_that_replaces_theirs(stages):
    text = round_robin(*(prefixed(f"[rank{rank}]: ", TRACEBACK) for rank in (0, 1)))
    data, pipeline = f"{text}[rank0]: after\n".encode(), stages().pipeline
    step = pipeline.process(Chunk(ERR, data, 0, (Mark(len(data), WRITTEN),)), 0)
    assert [each.body for each in unpack(step)] == [TRACEBACK]

    new = b"one\ntwo\nthree\n"
    step = pipeline.process(Chunk(ERR, new, 0, (Mark(len(new), WRITTEN),), step.parser_state), 0)

    assert [each.body for each in unpack(step)] == ["one", "two", "three"]
