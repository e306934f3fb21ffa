"""Holds jobs back until the sender's database transaction has committed."""

from collections.abc import Callable, Sequence

from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import decode
from redis_tasks.protocol.transport import MergedIds, Transport


class Transactions:
    """Follows the calling code's transactions. This base class knows of none."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        """Send the jobs after the commit. Return False if the caller should send them now."""
        if options.on_commit or options.session is not None:
            option = "on_commit=True" if options.on_commit else "session"
            raise ConfigurationError(
                f"{decode(jobs[0].body).task}: {option} can't be honoured, because only Django's "
                "transactions are followed, and those of SQLAlchemy 2 in a Flask app. Remove the "
                "option, and send after the commit."
            )
        return False

    def send_now(self, jobs: Sequence[OutgoingJob], options: Options) -> MergedIds:
        """Send jobs that wait for no transaction."""
        return self.transport.send(jobs)

    def after_commit(self, action: Callable[[], None]) -> bool:
        """Call `action` after the commit. Return False, and don't, if no transaction is open."""
        return False

    def pending(self, job_id: str) -> OutgoingJob | None:
        """Return the job if it waits for the caller's commit. Only a `keep` job needs its body."""
        return None

    def send_committed(self, jobs: Sequence[OutgoingJob], options: Options) -> None:
        """Send jobs that were deferred in memory. Their ids must work even if they are merged."""
        held = [job.rerouted(held=True) if job.route and job.route.merges else job for job in jobs]
        self.send_now(held, options)
