"""A worker's copy of a queue's marks of cancellation."""

from collections.abc import Iterable

_MAX_MARKS = 100_000
_PAST_ALL = b"%d" % 2**53


class CancellationCache:
    """Tells which jobs are certainly not cancelled, so that Redis is asked only about the others.

    Each exchange brings the marks that are new. The copy may keep ids that Redis has dropped.
    """

    def __init__(self) -> None:
        self.seen = b"0"  # the score of the last mark that has been read
        self._ids: set[str] = set()
        self._complete = False
        self.any = True  # whether any job may be cancelled

    def may_include(self, ids: Iterable[str]) -> bool:
        return not (self._complete and self._ids.isdisjoint(ids))

    def update(self, total: int, page: list[bytes] | None, page_size: int) -> None:
        """Take in an exchange's reply: how many marks there are, and the next ids and scores."""
        if not total:
            self.reset()
            self._complete = True
        elif total > _MAX_MARKS:
            self.reset()
            self.seen = _PAST_ALL
        elif self.seen == _PAST_ALL or len(self._ids) > 2 * total + page_size:
            self.reset()
        elif page:
            self._ids.update(job_id.decode(errors="replace") for job_id in page[::2])
            self.seen, self._complete = page[-1], len(page) < 2 * page_size
        else:
            self._complete = True
        self.any = bool(total)

    def reset(self) -> None:
        """Read all marks again. Until then, any job may be cancelled."""
        self.seen, self._complete, self.any = b"0", False, True
        self._ids.clear()
