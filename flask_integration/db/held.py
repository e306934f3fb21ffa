"""A send, or another action, that waits for one or more transactions to end."""

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, Protocol

from click.exceptions import Exit
from sqlalchemy import Connection

from redis_tasks.config.options import Options
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import decode
from redis_tasks.utils.clock import now_us
from redis_tasks.utils.log import log

_NOT_ERRORS = (SystemExit, GeneratorExit, Exit)  # every `flask` command ends by raising Exit


class Sender(Protocol):
    """The app that a held send belongs to."""

    def send_committed(self, jobs: Sequence[OutgoingJob], options: Options) -> None:
        """Send jobs whose transaction has ended."""

    def write(
        self, connection: Connection, sends: Sequence["Held"], has_written: bool
    ) -> Callable[[], None] | None:
        """Put the jobs in the outbox if that is possible, and return what forwards them."""


class Held:
    def __init__(
        self,
        sender: Sender,
        options: Options,
        jobs: Sequence[OutgoingJob] = (),
        action: Callable[[], None] | None = None,
    ) -> None:
        self.sender, self.options, self.jobs, self.action = sender, options, jobs, action
        self.sent_at = now_us()
        self.waits_for: set[Any] = set()  # the transactions that have yet to end
        self.follows_several = False
        self.is_over = False  # it has been dropped, written to the outbox or released
        self._handled = id(sys.exception())  # the call may come from an `except` block

    def meets_error(self) -> bool:
        """Return whether an error that came after the call is being raised."""
        error = sys.exception()
        return not (error is None or id(error) == self._handled or isinstance(error, _NOT_ERRORS))


def drop(waiting: Iterable[Held], reason: str = "") -> None:
    """Forget these. Log a warning if there is a reason to give."""
    jobs = [job for held in _take(waiting) for job in held.jobs]
    if jobs and reason:
        log.warning("%s were not sent: %s.", _describe(jobs), reason)


def release(waiting: Iterable[Held], ending: str = "committed") -> None:
    """Send the jobs and call the actions, in order. Consecutive sends share a round trip."""
    ready = _take(waiting)
    done = 0
    for (sender, action), group in groupby(ready, lambda held: (held.sender, held.action)):
        same = list(group)
        try:
            if action:
                action()
            else:
                sender.send_committed([job for held in same for job in held.jobs], same[0].options)
        except BrokerUnavailable as error:
            unsent = _describe([job for held in ready[done:] for job in held.jobs])
            message = f"the transaction has {ending}, but sending its {unsent} failed. {error}"
            raise BrokerUnavailable(message) from error
        done += len(same)


def release_or_log(waiting: Iterable[Held]) -> None:
    """Like `release`, for a clean-up, which an exception would cut short."""
    try:
        release(waiting, "been closed")
    except Exception:
        log.exception("jobs that waited for a transaction failed as it was closed")


def _take(waiting: Iterable[Held]) -> list[Held]:
    taken = [held for held in dict.fromkeys(waiting) if not held.is_over]
    for held in taken:
        held.is_over = True
    return taken


def _describe(jobs: list[OutgoingJob]) -> str:
    tasks = sorted({decode(job.body).task for job in jobs})
    return f"{len(jobs)} job(s) of {', '.join(tasks)}"
