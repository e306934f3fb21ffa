"""When a schedule ticks. Times are microseconds since 1970, as Redis's clock gives them."""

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
    name = validators.label(str(value))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {known.lower(): known for known in available_timezones()}
    if name.lower() not in known:
        hint = validators.suggestion(name, known.values())
        raise ValueError(
            f'expected a zone such as "Europe/Paris", got {validators.shown(value)}.{hint}'
        )
    return ZoneInfo(known[name.lower()])


@dataclass(frozen=True, slots=True)
class Cron:
    line: str
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, last: int) -> int:
        """The next tick. CronSim gets no zone, because it misses some changes of the clocks."""
        since, fields = last // 1_000_000, self.line.split()
        # The field of the seconds has the syntax and the range of the minutes.
        seconds = CronSim(f"{fields[0] if fields[5:] else 0} * * * *", _EPOCH).minutes
        # Near a change, a time that the clock has passed may still be due, or may come again.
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
        """When a minute on the local clock begins, in seconds since 1970.

        A frequent schedule follows real time, so it has a repeated minute twice and a skipped one
        not at all. Any other has each once: in the first pass, or when the skipped time ends.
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
        """What to remember as the last tick, after one job has stood for all that were due."""
        return now


def _is_frequent(parsed: CronSim, minute: str, hour: str) -> bool:
    """Whether the line repeats through the hour or the day, instead of naming times of day."""
    return (
        len(parsed.hours) == 24
        or (hour.startswith("*") and len(parsed.hours) > 1)
        or (minute.startswith("*") and len(parsed.minutes) > 1)
    )


@dataclass(frozen=True, slots=True)
class Every:
    interval: int

    def __str__(self) -> str:
        return f"every {self.interval / 1_000_000:.12g} s"

    def after(self, last: int) -> int:
        return last + self.interval

    def caught_up(self, last: int, now: int) -> int:
        late = (now - last) % self.interval
        # Keep the beat, unless that would put the next run just behind a catch-up.
        return now - late if late < self.interval / 2 else now
