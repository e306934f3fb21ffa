"""Finds the job that kills or stalls a process, by running the suspects in ever smaller groups."""

from typing import NamedTuple

from msgspec.structs import replace

from redis_tasks.protocol.message import Past

ALONE = 1
# A job may take its whole worker down, as when a container runs out of memory. So before it is
# blamed for that, it runs while the worker runs no other suspect. This group size means that.
EXCLUSIVE = 0

_CRASHES_TO_SUSPECT, _KILLS_TO_DIE, _CRASHES_TO_DIE = 2, 2, 5
_MOST_FAULTS = 20
_FEW = 4  # a group that is no larger is split into single jobs
_PARTS_AFTER_A_STALL = 8  # each round takes a whole timeout, so there should be few


class Crash(NamedTuple):
    """The death of a process, as far as it is known."""

    cause: str
    jobs: int = 1  # how many it may have been running
    isolated: bool = False  # it was started to run one suspect at a time
    from_within: bool = False  # it faulted or exited, and wasn't killed from outside


def group_size(past: Past) -> int | None:
    """How many suspects may share the job's process. None if the job is no suspect."""
    if past.group_size is None and past.crashes >= _CRASHES_TO_SUSPECT:
        return ALONE
    return past.group_size


def size_in_quarantine(past: Past) -> int:
    """The group size of a job that has been found among the suspects."""
    size = group_size(past)
    return ALONE if size is None else size


def may_run(past: Past, size: int) -> bool:
    """Whether the job may run in a process that was started for groups of this size."""
    allowed = size_in_quarantine(past)
    return allowed >= size if size != EXCLUSIVE else allowed == EXCLUSIVE


def after_crash(past: Past, crash: Crash, progress: str) -> tuple[Past, bool]:
    """The job's new past, and whether the job is to blame. `progress` is what it has saved."""
    if progress != past.progress:  # it has moved on since the last crash, so that one is forgiven
        return _after_progress(past, crash, progress)
    size = group_size(past)
    past = replace(past, crashes=past.crashes + 1, kills=past.kills + crash.isolated)
    last_chance = past.crashes >= _CRASHES_TO_DIE - 1
    guilty = (
        past.kills >= _KILLS_TO_DIE
        or (crash.isolated and crash.from_within and past.crashes > _CRASHES_TO_SUSPECT)
        or (size == EXCLUSIVE and past.crashes >= _CRASHES_TO_DIE)
    )
    if crash.isolated or size in (ALONE, EXCLUSIVE):
        size = EXCLUSIVE if last_chance else ALONE
    elif size or past.crashes >= _CRASHES_TO_SUSPECT:
        jobs = min(crash.jobs, size or crash.jobs)
        size = -(-jobs // 2) if jobs > _FEW else ALONE
    return replace(past, group_size=size), guilty


def _after_progress(past: Past, crash: Crash, progress: str) -> tuple[Past, bool]:
    """A job that keeps faulting is set apart even so, since its cursor may merely hold a time."""
    faults = past.faults + crash.from_within
    size = ALONE if crash.from_within and faults >= _CRASHES_TO_SUSPECT else None
    past = replace(past, crashes=1, kills=0, group_size=size, faults=faults, progress=progress)
    return past, crash.isolated and crash.from_within and faults >= _MOST_FAULTS


def after_stall(past: Past, jobs: int) -> Past:
    """The new past of a job that ran out of time while one of `jobs` held up the others."""
    return replace(past, group_size=-(-jobs // _PARTS_AFTER_A_STALL))


def acquitted(past: Past) -> Past:
    return replace(past, crashes=0, kills=0, faults=0, group_size=None)
