"""Computes the figures for the bar charts that overview.html draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from redis_tasks import admin


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[tuple[datetime, int]]
    seconds: int  # the time that one bar covers

    @classmethod
    def of(cls, points: "Sequence[admin.Point]", outcome: str) -> "Chart":
        return cls([(point.time, getattr(point, outcome)) for point in points], points[0].seconds)

    @property
    def total(self) -> int:
        return sum(value for _, value in self.bars)

    @property
    def top(self) -> int:
        """The top of the axis: a round, even number that no bar exceeds."""
        tallest = max(value for _, value in self.bars)
        round_numbers = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10, 12, 16))
        return int(next(number for number in round_numbers if number >= tallest))
