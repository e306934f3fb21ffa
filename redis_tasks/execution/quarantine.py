"""Finds the job that kills or stalls a process, by running the suspects in ever smaller groups."""

from typing import NamedTuple

from msgspec.structs import replace

from redis_tasks.protocol.message import AttemptHistory

ALONE = 1
# A job may take its whole worker down, as when a container runs out of memory. So before it is
# blamed for that, it runs while the worker runs no other suspect. This group size means that.
EXCLUSIVE = 0

_CRASHES_TO_SUSPECT, _KILLS_TO_DIE, _CRASHES_TO_DIE = 2, 2, 5
_MAX_FAULTS = 20
_FEW = 4  # a group that is no larger is split into single jobs
_PARTS_AFTER_A_STALL = 8  # each round takes a whole timeout, so there should be few


class Crash(NamedTuple):
    """The death of a process, as far as it is known."""

    cause: str
    jobs: int = 1  # how many it may have been running
    isolated: bool = False  # it was started to run one suspect at a time
    from_within: bool = False  # it faulted or exited, and wasn't killed from outside


def group_size(history: AttemptHistory) -> int | None:
    """How many suspects may share the job's process. None if the job is no suspect."""
    if history.group_size is None and history.crashes >= _CRASHES_TO_SUSPECT:
        return ALONE
    return history.group_size


def size_in_quarantine(history: AttemptHistory) -> int:
    """The group size of a job that has been found among the suspects."""
    size = group_size(history)
    return ALONE if size is None else size


def may_run(history: AttemptHistory, size: int) -> bool:
    """Whether the job may run in a process that was started for groups of this size."""
    allowed = size_in_quarantine(history)
    return allowed >= size if size != EXCLUSIVE else allowed == EXCLUSIVE


def after_crash(
    history: AttemptHistory, crash: Crash, progress: str
) -> tuple[AttemptHistory, bool]:
    """The job's new past, and whether the job is to blame. `progress` is what it has saved."""
    if (
        progress != history.progress
    ):  # it has moved on since the last crash, so that one is forgiven
        return _after_progress(history, crash, progress)
    size = group_size(history)
    history = replace(history, crashes=history.crashes + 1, kills=history.kills + crash.isolated)
    last_chance = history.crashes >= _CRASHES_TO_DIE - 1
    guilty = (
        history.kills >= _KILLS_TO_DIE
        or (crash.isolated and crash.from_within and history.crashes > _CRASHES_TO_SUSPECT)
        or (size == EXCLUSIVE and history.crashes >= _CRASHES_TO_DIE)
    )
    if crash.isolated or size in (ALONE, EXCLUSIVE):
        size = EXCLUSIVE if last_chance else ALONE
    elif size or history.crashes >= _CRASHES_TO_SUSPECT:
        jobs = min(crash.jobs, size or crash.jobs)
        size = -(-jobs // 2) if jobs > _FEW else ALONE
    return replace(history, group_size=size), guilty


def _after_progress(
    history: AttemptHistory, crash: Crash, progress: str
) -> tuple[AttemptHistory, bool]:
    """A job that keeps faulting is set apart even so, since its cursor may merely hold a time."""
    faults = history.faults + crash.from_within
    size = ALONE if crash.from_within and faults >= _CRASHES_TO_SUSPECT else None
    history = replace(
        history, crashes=1, kills=0, group_size=size, faults=faults, progress=progress
    )
    return history, crash.isolated and crash.from_within and faults >= _MAX_FAULTS


def after_stall(history: AttemptHistory, jobs: int) -> AttemptHistory:
    """The new past of a job that ran out of time while one of `jobs` held up the others."""
    return replace(history, group_size=-(-jobs // _PARTS_AFTER_A_STALL))


def acquitted(history: AttemptHistory) -> AttemptHistory:
    return replace(history, crashes=0, kills=0, faults=0, group_size=None)
