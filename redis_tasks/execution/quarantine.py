"""Finds the job that kills or stalls a process, by running quarantined jobs in smaller groups."""

from typing import NamedTuple

from msgspec.structs import replace

from redis_tasks.protocol.message import AttemptHistory

ALONE = 1
# This group size means that the worker runs no other quarantined job at the same time. A job may
# take its whole worker down, as when a container runs out of memory, so it must run like this
# before it is blamed for that.
EXCLUSIVE = 0

_CRASHES_TO_QUARANTINE, _SOLO_CRASHES_TO_DIE, _CRASHES_TO_DIE = 2, 2, 5
_MAX_FAULTS = 20
_SMALL_GROUP = 4  # a group that is no larger is split into single jobs
_PARTS_AFTER_A_STALL = 8  # each round takes a whole timeout, so split finely to need few rounds


class Crash(NamedTuple):
    """What is known about the death of a process."""

    cause: str
    jobs: int = 1  # how many jobs the process may have been running
    isolated: bool = False  # the process was started to run one quarantined job at a time
    from_within: bool = False  # the process faulted or exited, and wasn't killed from outside


def group_size(history: AttemptHistory) -> int | None:
    """Return how many jobs may share this job's process, or None if it isn't quarantined."""
    if history.group_size is None and history.crashes >= _CRASHES_TO_QUARANTINE:
        return ALONE
    return history.group_size


def size_in_quarantine(history: AttemptHistory) -> int:
    """Return the group size of a job that was found in the quarantine list."""
    size = group_size(history)
    return ALONE if size is None else size


def may_run(history: AttemptHistory, size: int) -> bool:
    """Return whether the job may run in a process that was started for groups of this size."""
    allowed = size_in_quarantine(history)
    return allowed >= size if size != EXCLUSIVE else allowed == EXCLUSIVE


def after_crash(
    history: AttemptHistory, crash: Crash, progress: str
) -> tuple[AttemptHistory, bool]:
    """Return the job's new history, and whether the job is to blame for the crash.

    `progress` is a digest of what the job has saved.
    """
    # Earlier crashes are forgiven if the job has made progress since the last one.
    if progress != history.progress:
        return _after_progress(history, crash, progress)
    size = group_size(history)
    history = replace(history, crashes=history.crashes + 1, kills=history.kills + crash.isolated)
    last_chance = history.crashes >= _CRASHES_TO_DIE - 1
    guilty = (
        history.kills >= _SOLO_CRASHES_TO_DIE
        or (crash.isolated and crash.from_within and history.crashes > _CRASHES_TO_QUARANTINE)
        or (size == EXCLUSIVE and history.crashes >= _CRASHES_TO_DIE)
    )
    if crash.isolated or size in (ALONE, EXCLUSIVE):
        size = EXCLUSIVE if last_chance else ALONE
    elif size or history.crashes >= _CRASHES_TO_QUARANTINE:
        jobs = min(crash.jobs, size or crash.jobs)
        size = -(-jobs // 2) if jobs > _SMALL_GROUP else ALONE
    return replace(history, group_size=size), guilty


def _after_progress(
    history: AttemptHistory, crash: Crash, progress: str
) -> tuple[AttemptHistory, bool]:
    """Do what `after_crash` does, for a job that has made progress.

    A job that keeps faulting is still quarantined, because its cursor may merely hold a time.
    """
    faults = history.faults + crash.from_within
    size = ALONE if crash.from_within and faults >= _CRASHES_TO_QUARANTINE else None
    history = replace(
        history, crashes=1, kills=0, group_size=size, faults=faults, progress=progress
    )
    return history, crash.isolated and crash.from_within and faults >= _MAX_FAULTS


def after_stall(history: AttemptHistory, jobs: int) -> AttemptHistory:
    """Return the new history of a job that timed out while one of `jobs` blocked the others."""
    return replace(history, group_size=-(-jobs // _PARTS_AFTER_A_STALL))


def cleared(history: AttemptHistory) -> AttemptHistory:
    """Return the history with its crashes cleared, which ends the job's quarantine."""
    return replace(history, crashes=0, kills=0, faults=0, group_size=None)
