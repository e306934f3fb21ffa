"""Holds jobs back until the sender's database transaction has committed."""

from collections.abc import Callable, Sequence

from redis_tasks.config.options import Options
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.transport import Transport


class Transactions:
    """Follows the calling code's transactions. This base class knows of none."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        """Send the jobs after the commit. Return False if the caller should send them now."""
        return False

    def after_commit(self, action: Callable[[], None]) -> bool:
        """Call `action` after the commit. Return False, and don't, if no transaction is open."""
        return False

    def pending(self, job_id: str) -> OutgoingJob | None:
        """Return the job if it waits for the caller's commit. Only a `keep` job needs its body."""
        return None

    def send_committed(self, jobs: Sequence[OutgoingJob]) -> None:
        """Send jobs that were deferred in memory. Their ids must work even if they are merged."""
        self.transport.send(
            [job.rerouted(held=True) if job.route and job.route.unique else job for job in jobs]
        )
