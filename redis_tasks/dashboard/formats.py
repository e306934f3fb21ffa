"""Template filters that format numbers and times."""

from datetime import UTC, datetime

from redis_tasks.utils.words import counted

__all__ = [
    "amount",
    "counted",
    "duration",
    "exact",
    "from_epoch",
    "number",
    "percent",
    "relative",
    "short_number",
]

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def number(value: float) -> str:
    return f"{value:,.0f}"


def amount(value: float) -> str:
    """Return a number that may have a fraction, such as a job's progress."""
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    """Return the share as a percentage. Only none is "0%", and only all is "100%"."""
    if 0 < share < 0.01:
        return "<1%"
    return "99%" if 0.99 < share < 1 else f"{share:.0%}"


def short_number(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{round(value / size, 1):g}{suffix}"
    return f"{value:g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    if 0 < seconds < 0.001:
        return "<1 ms"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    parts: list[str] = []
    left = round(seconds)
    for size, unit in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count:,} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def relative(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    text = duration(round(abs(ahead)))
    return f"in {text}" if ahead > 0 else f"{text} ago"


def is_past(moment: datetime | None) -> bool:
    return moment is None or moment <= datetime.now(UTC)


def exact(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def from_epoch(seconds: float) -> datetime | None:
    """Return the datetime, or None if it is out of range, as a foreign job's time may be."""
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 1e11 else None
