"""Computes when a schedule ticks. Times are microseconds since 1970, by Redis's clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from redis_tasks.utils import validators

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def parse_cron(value: Any) -> str:
    """Return the normalised cron line. Raise ValueError if it is invalid or never ticks."""
    line = " ".join(validators.label(value).lower().split())
    line = _NICKNAMES.get(line, line)
    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "never"
        raise ValueError(
            f'expected a line such as "*/5 * * * *", got {validators.shown(value)}: {reason}'
        ) from None
    return line


def parse_zone(value: Any) -> ZoneInfo:
    """Return the time zone with this name, in any letter case."""
    name = validators.label(str(value))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        hint = validators.suggestion(name, zones.values())
        raise ValueError(
            f'expected a zone such as "Europe/Paris", got {validators.shown(value)}.{hint}'
        )
    return ZoneInfo(zones[name.lower()])


@dataclass(frozen=True, slots=True)
class Cron:
    """The ticks of a cron line in a time zone. A sixth field, in front, gives the seconds."""

    line: str
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, last: int) -> int:
        """Return the first tick after `last`.

        CronSim is given no time zone, because it mishandles some clock changes.
        """
        since, fields = last // 1_000_000, self.line.split()
        # Parse the seconds field as minutes, which have the same syntax and range.
        seconds = CronSim(f"{fields[0] if fields[5:] else 0} * * * *", _EPOCH).minutes
        # Start from the smallest nearby UTC offset. Near a clock change, a local time that has
        # passed may still be due, or may come again.
        offset = min(self._offset(since + shift) for shift in (-_DAY, 0, _DAY))
        start = _EPOCH + timedelta(seconds=since - 60) + offset
        minutes, ticks = CronSim(" ".join(fields[-5:]), start), []
        frequent = _is_frequent(minutes, *fields[-5:-3])
        while True:
            starts = self._starts(next(minutes), frequent)
            ticks += [at + second for at in starts for second in seconds if at + second > since]
            if starts and starts[0] + max(seconds) > since:
                return min(ticks) * 1_000_000

    def _starts(self, minute: datetime, frequent: bool) -> list[int]:
        """Return the times at which a local minute begins, in seconds since 1970.

        A frequent schedule follows real time, so it ticks twice in a repeated minute and never in a
        skipped one. Other schedules tick once: in the first pass, or when the skipped time ends.
        """
        while True:
            first, second = (
                int(minute.replace(tzinfo=self.zone, fold=fold).timestamp()) for fold in (0, 1)
            )
            if first <= second:  # the minute exists
                return [first, second] if frequent else [first]
            if frequent:
                return []
            minute += timedelta(minutes=1)

    def _offset(self, moment: int) -> timedelta:
        return datetime.fromtimestamp(moment, self.zone).utcoffset() or timedelta()

    def caught_up(self, last: int, now: int) -> int:
        """Return the time to store as the last tick, once one job has covered all due ticks."""
        return now


def _is_frequent(parsed: CronSim, minute: str, hour: str) -> bool:
    """Return whether the line repeats through the hour or day, rather than naming set times."""
    return (
        len(parsed.hours) == 24
        or (hour.startswith("*") and len(parsed.hours) > 1)
        or (minute.startswith("*") and len(parsed.minutes) > 1)
    )


@dataclass(frozen=True, slots=True)
class Every:
    """The ticks of a schedule with a fixed interval."""

    interval: int

    def __str__(self) -> str:
        return f"every {self.interval / 1_000_000:.12g} s"

    def after(self, last: int) -> int:
        return last + self.interval

    def caught_up(self, last: int, now: int) -> int:
        late = (now - last) % self.interval
        # Stay on the original ticks, unless the next run would then come too soon after this one.
        return now - late if late < self.interval / 2 else now
