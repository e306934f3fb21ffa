"""Computes the figures for the bar charts that charts.html draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[tuple[datetime, float]]
    seconds: int  # the time that one bar covers

    @classmethod
    def of(cls, points: Sequence[Any], measure: str) -> "Chart":
        """Return the chart of one attribute of the points, which have `time` and `seconds`."""
        bars = [(point.time, getattr(point, measure) or 0) for point in points]
        return cls(bars, points[0].seconds)

    @property
    def total(self) -> float:
        return sum(value for _, value in self.bars)

    @property
    def tallest(self) -> float:
        return max(value for _, value in self.bars)

    def top(self, unit: float = 1) -> float:
        """Return the top of the axis: a round, even number of units that no bar exceeds."""
        round_numbers = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10, 12, 16))
        return float(next(n * unit for n in round_numbers if n * unit >= self.tallest))
