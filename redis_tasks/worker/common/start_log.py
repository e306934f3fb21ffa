"""Records in shared memory which jobs with `rerun=False` a child has started.

The slot table forgets a job when it ends, but Redis holds the job until its acknowledgement. After
a crash, only this log tells such a job from one that never started.
"""

from collections import deque
from hashlib import blake2b

from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.outcome import Kind

SPARE_ENTRIES = 4096  # for the jobs that have ended, and wait for their acknowledgement


class StartLog:
    """Each entry is 0, the digest of a job's id, or minus that once the job needs only removing."""

    def __init__(self, entries: memoryview) -> None:
        self._entries = entries
        self._free = deque(range(1, len(entries)))

    def add(self, attempt: Attempt) -> bool:
        """Record that the job is starting. Return False if the log is full, so that it must not."""
        try:
            attempt.start_entry = self._free.popleft()
        except IndexError:
            return False
        self._entries[attempt.start_entry] = digest(attempt.job.id)
        return True

    def note_outcome(self, attempt: Attempt) -> None:
        outcome = attempt.outcome
        assert outcome
        has_succeeded = outcome.kind is Kind.SUCCEEDED and outcome.result is None
        if has_succeeded or (outcome.kind is Kind.EXPECTED_FAILURE and attempt.job.celery):
            self._entries[attempt.start_entry] *= -1
        elif not outcome.is_final:  # the job is meant to run again
            self._entries[attempt.start_entry] = 0

    def remove(self, attempt: Attempt) -> None:
        """Forget a job that has left the processing list."""
        self._entries[attempt.start_entry] = 0
        self._free.append(attempt.start_entry)
        attempt.start_entry = 0

    def snapshot(self) -> frozenset[int]:
        return frozenset(self._entries)


def digest(job_id: str) -> int:
    return 1 + int.from_bytes(blake2b(job_id.encode(), digest_size=7).digest())
