"""Writes the table of kinds in failures.md from the table of failures. Run `make failures`."""

import re
from pathlib import Path

from raylog_otel.knowledge.failures import FAILURES
from raylog_otel.knowledge.failures.row import Failure, Role

PAGE = Path(__file__).with_name("failures.md")
BEGIN, END = "<!-- `make failures` writes from here -->\n", "<!-- to here -->\n"
EXAMPLE_WIDTH = 100


def description(row: Failure) -> str:
    if row.summary:
        return re.sub(r"[\\|*_<`\[]", r"\\\g<0>", row.summary)
    # The module of an exception's class would take up most of the room.
    start = re.sub(r"^(?:[a-z_0-9]+\.)+(?=[A-Z])", "", " ".join(row.example.split()))
    start = start if len(start) <= EXAMPLE_WIDTH else start[: EXAMPLE_WIDTH - 1] + "…"
    return start and "`" + start.replace("`", "'").replace("|", r"\|") + "`"


def table() -> str:
    lines = ["| Kind | Cause | Role | Summary, or the start of an example |", "|---|---|---|---|"]
    for row in sorted(FAILURES, key=lambda row: row.kind):
        role = "" if row.role is Role.ROOT else row.role.value
        lines.append(f"| `{row.kind}` | `{row.cause}` | {role} | {description(row)} |")
    return "\n".join(lines) + "\n"


def updated(page: str) -> str:
    return f"{page[: page.index(BEGIN)]}{BEGIN}\n{table()}\n{page[page.index(END) :]}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
