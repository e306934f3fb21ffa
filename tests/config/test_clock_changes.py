"""Cron schedules through the nights on which clocks change."""

import itertools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from redis_tasks.config.cron import Cron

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


ODD_CHANGES = [
    ("Europe/Paris", "2026-03-29"),
    ("Europe/Paris", "2026-10-25"),
    ("Australia/Lord_Howe", "2026-04-05"),  # by half an hour
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/St_Johns", "2026-03-08"),
    ("America/St_Johns", "2026-11-01"),
    ("Pacific/Chatham", "2026-04-05"),  # at 03:45
    ("Pacific/Chatham", "2026-09-27"),
    ("America/Havana", "2026-03-08"),  # at midnight
    ("America/Havana", "2026-11-01"),
    ("Antarctica/Troll", "2026-03-29"),  # by two hours
    ("Antarctica/Troll", "2026-10-25"),
]


def three_days(zone, day):
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone))
    return (int((midnight + timedelta(days)).timestamp()) for days in (-1, 2))


def ticks(line, zone, day):
    start, end = three_days(zone, day)
    times, last = Cron(line, ZoneInfo(zone)), start * SECOND - 1
    while (last := times.after(last)) < end * SECOND:
        yield last // SECOND


@pytest.mark.parametrize(("zone", "day"), ODD_CHANGES)
@pytest.mark.parametrize("time", ["30 0", "45 1", "15 2", "30 2", "0 3", "0 */24"])
def test_six_fields_fire_in_the_same_minute_as_five_once_a_day(zone, day, time):
    five = list(ticks(f"{time} * * *", zone, day))
    days = [datetime.fromtimestamp(tick, ZoneInfo(zone)).date() for tick in five]
    assert len(days) == len(set(days)) == 3
    for field, seconds in {"0": [0], "59": [59], "*/20": [0, 20, 40]}.items():
        six = list(ticks(f"{field} {time} * * *", zone, day))
        assert six == [tick + second for tick in five for second in seconds]


@pytest.mark.parametrize(("zone", "day"), ODD_CHANGES)
@pytest.mark.parametrize(
    ("line", "matches"),
    [
        ("0 * * * *", lambda clock: clock.minute == 0),
        ("0 45 0-23 * * *", lambda clock: clock.minute == 45),
        ("0 */10 3 * * *", lambda clock: clock.hour == 3 and clock.minute % 10 == 0),
        ("* 1,2 * * sun", lambda clock: clock.hour in (1, 2) and clock.weekday() == 6),
        ("0 15 */2 * * *", lambda clock: clock.hour % 2 == 0 and clock.minute == 15),
    ],
)
def test_a_frequent_schedule_fires_whenever_the_clock_matches(zone, day, line, matches):
    minutes = range(*three_days(zone, day), 60)
    expected = [at for at in minutes if matches(datetime.fromtimestamp(at, ZoneInfo(zone)))]
    assert list(ticks(line, zone, day)) == expected
