"""What a scenario found, and how that is printed and kept."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

Row = dict[str, str | float]


class Figure(float):
    """The median of several runs, which is printed with their range."""

    runs: list[float]

    def __new__(cls, runs: Iterable[float]) -> "Figure":
        runs = list(runs)
        figure = super().__new__(cls, statistics.median(runs))
        figure.runs = runs
        return figure

    def over(self, other: "Figure") -> "Figure":
        """The ratio in each round."""
        return Figure(one / two for one, two in zip(self.runs, other.runs, strict=True))

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)  # It is saved as its median.


@dataclass
class Target:
    measure: str
    value: float
    limit: float
    unit: str = ""
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    def row(self) -> Row:
        bound = "at least" if self.at_least else "at most"
        return {
            "Measure": self.measure,
            "Result": _text(self.value) + self.unit,
            "Target": f"{bound} {_text(self.limit)}{self.unit}",
            "Met": "yes" if self.met else "NO",
        }


@dataclass
class Result:
    title: str
    rows: list[Row]
    targets: list[Target]
    series: list[float] = field(default_factory=list)  # For the chart alone.

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, path: Path) -> "Result":
        saved = json.loads(path.read_text())
        return cls(**{**saved, "targets": [Target(**target) for target in saved["targets"]]})


def joined(runs: list[Row]) -> Row:
    """One row for several runs. A record that any of them lost stays in sight."""
    row: Row = {}
    for name, first in runs[0].items():
        values = [run[name] for run in runs]
        is_exact = isinstance(first, str) or name in ("Missing", "Repeated")
        row[name] = max(values) if is_exact else Figure(values)
    return row


def table(rows: list[Row]) -> str:
    """Markdown that also reads well in a terminal."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([_text(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _text(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Figure) and min(value.runs) < max(value.runs):
        return f"{_text(float(value))} ({_text(min(value.runs))} to {_text(max(value.runs))})"
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
