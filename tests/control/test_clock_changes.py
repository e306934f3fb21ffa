"""Cron schedules through the nights on which clocks change."""

import itertools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from redis_tasks.timetable import Cron

SECOND = 1_000_000
CHANGES = [
    ("America/New_York", "2030-03-10"),
    ("America/New_York", "2030-11-03"),
    ("Europe/Berlin", "2030-03-31"),
    ("Europe/Berlin", "2030-10-27"),
    ("Europe/London", "2030-03-31"),
    ("Europe/London", "2030-10-27"),
]


def runs(line, zone, day, look_every):
    """When a worker that looks so often sends jobs, from the day before to the day after."""
    zone, midnight = ZoneInfo(zone), datetime.fromisoformat(day)
    start, end = ((midnight + timedelta(days)).replace(tzinfo=zone).timestamp() for days in (-1, 2))
    times, last = Cron(line, zone), int(start) * SECOND
    for now in range(last + 1234, int(end) * SECOND, look_every * SECOND):
        if times.after(last) <= now:
            last = times.caught_up(last, now)
            yield datetime.fromtimestamp(now // SECOND, zone)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize(("line", "seconds"), [("0 * * * *", 3600), ("*/15 * * * *", 900)])
def test_a_frequent_schedule_keeps_real_time(zone, day, line, seconds):
    moments = [moment.timestamp() for moment in runs(line, zone, day, 300)]
    assert {later - earlier for earlier, later in itertools.pairwise(moments)} == {seconds}


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("hour", [1, 2])
@pytest.mark.parametrize("look_every", [300, 47 * 60])
def test_a_daily_time_fires_once_a_day(zone, day, hour, look_every):
    before, during, after = runs(f"30 {hour} * * *", zone, day, look_every)
    assert str(during.date()) == day
    assert before.date() < during.date() < after.date()
