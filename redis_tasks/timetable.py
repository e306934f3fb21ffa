"""When a schedule ticks. Times are microseconds since 1970, as Redis's clock gives them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from redis_tasks import values

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def cron(value: Any) -> str:
    line = " ".join(values.text(value).lower().split())
    line = _NICKNAMES.get(line, line)
    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "never"
        raise ValueError(
            f'expected a line such as "*/5 * * * *", got {value!r}: {reason}'
        ) from None
    return line


def zone(value: Any) -> ZoneInfo:
    name = str(value).strip()
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {known.lower(): known for known in available_timezones()}
    if name.lower() not in known:
        hint = values.suggestion(name, known.values())
        raise ValueError(f'expected a zone such as "Europe/Paris", got {value!r}.{hint}')
    return ZoneInfo(known[name.lower()])


@dataclass(frozen=True, slots=True)
class Cron:
    line: str
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, last: int) -> int:
        moments = CronSim(self.line, datetime.fromtimestamp(last // 1_000_000, self.zone))
        # In the hour that is repeated when clocks go back, the first may lie in the past.
        return next(t for moment in moments if (t := int(moment.timestamp()) * 1_000_000) > last)

    def caught_up(self, last: int, now: int) -> int:
        """What to remember as the last tick, after one job has stood for all that were due."""
        return now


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
