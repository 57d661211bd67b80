"""Owners alternate in Ray's own logs, and each still gets one batch from a chunk."""

from raylog_otel.records import Chunk, Mark
from tests.support.stages import WRITTEN


def test_a_system_log_gives_one_batch_for_each_owner_with_its_lines_in_order(stages):
    session = stages().write("job-driver-a.log", "").write("job-driver-b.log", "")
    texts = [f"{number} No logs for job {name}." for number, name in enumerate("abxbax")]
    data = "".join(f"2026-12-25 10:00:00,000\tINFO a.py:1 -- {text}\n" for text in texts).encode()

    chunk = Chunk("dashboard_agent.log", data, 0, (Mark(len(data), WRITTEN),), final=True)
    step = session.pipeline.process(chunk, 0.0)

    assert [
        (batch.resource.get("submission_id"), [int(record.body[:1]) for record in batch.records])
        for batch in step.batches
    ] == [("a", [0, 4]), ("b", [1, 3]), (None, [2, 5])]
