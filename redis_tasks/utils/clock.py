"""Units of time, and how long to wait before a retry."""

import random
import time

NEVER = float("inf")


def now_ms() -> int:
    """Return the milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def now_us() -> int:
    """Return the microseconds since 1970."""
    return time.time_ns() // 1000


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


def backoff(failures: int, longest: float) -> float:
    """Return the seconds to wait after this many failures. The wait doubles, and has jitter."""
    return min(longest, 0.02 * 2.0 ** min(failures, 16)) * random.uniform(0.5, 1)
