"""Puts a limiter into words."""

import re

from redis_tasks.protocol.message import Limiter

_KEY = re.compile(r"(:[0-9a-f]{24})?(:own)?$")  # tasks/limits.py adds these to a name


def words_for(limiter: Limiter) -> str:
    """Return a phrase such as "the limit of shop.tasks.sync (2 at once for each key)"."""
    suffix = _KEY.search(limiter.name)
    assert suffix
    name = limiter.name[: suffix.start()]
    if limiter.batch:
        return f"a batch of {limiter.batch:,} of {name}"
    if limiter.ordered:
        return f"the order of a key of {name}"
    terms = [f"{limiter.concurrency:,} at once"] if limiter.concurrency else []
    if limiter.rate and limiter.window:
        terms.append(f"{limiter.rate:,} in {limiter.window / 1000:g} s")
    subject = repr(name.removeprefix("limit:")) if name.startswith("limit:") else f"of {name}"
    return f"the limit {subject} ({' and '.join(terms)}{' for each key' * bool(suffix[1])})"
