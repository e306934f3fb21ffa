"""Decides when to start extra children for the jobs in quarantine.

A quarantined job may run only beside a limited number of others, its group size (see
execution/quarantine.py). Each extra child runs one group at a time, and exits when none is left.
"""

from collections.abc import Iterable

from redis_tasks.execution.quarantine import ALONE, EXCLUSIVE
from redis_tasks.worker.supervisor.children import ChildProcess
from redis_tasks.worker.supervisor.heartbeat import Heartbeat

_LONG_JOB = 3.0  # once a quarantined job has run for this long, the next ones get another child
_MAX_EXCLUSION = 300.0  # the longest that the others wait for a job that must run exclusively


def groups_to_start(
    heartbeats: Iterable[Heartbeat], children: Iterable[ChildProcess], limit: int, now: float
) -> list[int]:
    """Return the group size of each child to start now. About `limit` may run at once."""
    if not (waiting := [heartbeat for heartbeat in heartbeats if heartbeat.quarantined]):
        return []
    size = min(heartbeat.group_size for heartbeat in waiting)
    others = [child for child in children if child.group_size is not None]
    recent = [child for child in others if not child.has_run_a_job_for(_MAX_EXCLUSION, now)]
    if recent and EXCLUSIVE in (size, *(child.group_size for child in recent)):
        return []
    if not all(child.retiring or child.has_run_a_job_for(_LONG_JOB, now) for child in others):
        return []
    # If the jobs make more than one group, two children try both halves side by side.
    at_once = 2 if ALONE < size < sum(heartbeat.quarantined for heartbeat in waiting) else 1
    room = max(limit, at_once) - sum(not child.retiring for child in others)
    return [size] * min(at_once, room)
