"""A worker's local copy of a queue's cancellations."""

from collections.abc import Iterable

_MAX_CACHED = 100_000
_AFTER_ALL_SCORES = b"%d" % 2**53


class CancellationCache:
    """Knows which jobs are certainly not cancelled, so Redis is asked only about the others.

    Each exchange brings the new cancellations. The cache may keep ids that Redis has dropped.
    """

    def __init__(self) -> None:
        self.seen = b"0"  # the score of the last cancellation that has been read
        self._ids: set[str] = set()
        self._complete = False
        self.any = True  # whether any job may be cancelled

    def may_include(self, ids: Iterable[str]) -> bool:
        """Return whether any of these jobs may be cancelled."""
        return not (self._complete and self._ids.isdisjoint(ids))

    def update(self, total: int, page: list[bytes] | None, page_size: int) -> None:
        """Apply an exchange's reply: the number of cancellations, and the next ids and scores."""
        if not total:
            self.reset()
            self._complete = True
        elif total > _MAX_CACHED:
            self.reset()
            self.seen = _AFTER_ALL_SCORES
        elif self.seen == _AFTER_ALL_SCORES or len(self._ids) > 2 * total + page_size:
            self.reset()
        elif page:
            self._ids.update(job_id.decode(errors="replace") for job_id in page[::2])
            self.seen, self._complete = page[-1], len(page) < 2 * page_size
        else:
            self._complete = True
        self.any = bool(total)

    def reset(self) -> None:
        """Start reading the cancellations afresh. Until that ends, any job may be cancelled."""
        self.seen, self._complete, self.any = b"0", False, True
        self._ids.clear()
