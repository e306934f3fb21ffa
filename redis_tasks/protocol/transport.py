"""What a sender needs from the place where jobs go: Redis, `EAGER`, or a test's fake Redis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import NamedTuple, Protocol

from redis_tasks.protocol.commands import OutgoingJob

# For each job that was merged into a waiting one: its own id, and the id of the waiting job.
MergedIds = Mapping[str, str]
NO_MERGES: MergedIds = MappingProxyType({})


class JobRecord(NamedTuple):
    """The status record of a tracked job."""

    id: str  # differs from the id that was asked for if the job has been merged
    status: str
    outcome: bytes | None
    progress: bytes | None


class JobStore(Protocol):
    """The hashes that one queue keeps for single jobs: status, cursor, steps and inputs."""

    def get_status(self, job_id: str, watched: bool = False) -> JobRecord | None:
        """Return the job's record. With `watched`, its end will be reported to `watch`."""

    def save(self, consumer: str, claimed_at: int, name: str, field: str, value: bytes) -> bool:
        """Set a field of the hash `name`. Return False if the consumer no longer holds the job."""

    def load(self, name: str, field: str) -> bytes | None:
        """Return one field of the hash `name`."""

    def fields(self, name: str) -> dict[str, bytes]:
        """Return all of the hash `name`."""

    def receive(self, job_id: str, name: str) -> bytes | None:
        """Return the job's notification, b"" if its wait has timed out, or None if it must wait."""

    def inputs(self, job_id: str, count: int) -> Iterator[bytes | None]:
        """Yield the results that a workflow's step was given, in order."""


class Transport(Protocol):
    """Takes jobs from a sender, and answers questions about them."""

    runs_jobs: bool  # `send` runs the jobs before it returns

    def send(self, jobs: Sequence[OutgoingJob]) -> MergedIds:
        """Deliver the jobs, each queue's in order, or raise BrokerUnavailable."""

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        """Forget soon that these jobs were sent with `once`: nobody will send them again."""

    def cancel(self, job_id: str) -> bool:
        """Cancel a job in any state. Return False if it is known to have ended."""

    def store(self, queue: str) -> JobStore:
        """Return the records of one queue's jobs."""

    def watch(self, job_id: str, ended: Callable[[], object]) -> AbstractContextManager[None]:
        """Within the block, call `ended` from any thread when the job may have ended."""
