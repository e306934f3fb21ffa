"""Runs the jobs of a task with `batch` together.

One attempt stands for the batch. It takes a slot and is interrupted like any job, and its `members`
are the real jobs, each of which gets an outcome and a settlement of its own.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from redis_tasks.errors import InvalidArguments, PartialFailure
from redis_tasks.execution import quarantine
from redis_tasks.execution.attempt import FINISHED, RUNNING, Attempt
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.protocol.message import NO_CONTROL, TENANT, JobMessage


def gather(admitted: list[Attempt]) -> list[Attempt]:
    """Return the attempts, with each run of jobs that can share a batch replaced by one."""
    gathered = []
    for shared, group in groupby(admitted, _what_a_batch_shares):
        alike = list(group)
        if shared is None:
            gathered += alike
        elif size := alike[0].options.batch:
            gathered += (_batch_of(alike[at : at + size]) for at in range(0, len(alike), size))
    return gathered


def _what_a_batch_shares(attempt: Attempt) -> object:
    if not (attempt.task and attempt.task.options.batch):
        return None
    job = attempt.job
    if history := job.history:
        is_last_retry = history.attempt > max(attempt.retries, 1)
        if is_last_retry or quarantine.group_size(history) is not None:
            return attempt  # it runs alone, so that a bad item takes no other with it
    return attempt.task, attempt.control.limiter, job.carried and job.carried.get(TENANT)


def _batch_of(members: list[Attempt]) -> Attempt:
    first = members[0]
    tenant = (first.job.carried or {}).get(TENANT)
    batch = Attempt(b"")
    batch.job = JobMessage(
        first.job.task,
        id=first.job.id,
        overrides=first.job.overrides,
        carried={TENANT: tenant} if tenant else None,
        history=first.job.history,
        control=NO_CONTROL,
    )
    batch.context, batch.task, batch.claimed_at = first.context, first.task, first.claimed_at
    batch.start_by, batch.time_limit = first.start_by, max(each.time_limit for each in members)
    batch.members = members
    return batch


def begin(batch: Attempt) -> Iterator[Attempt]:
    """Yield the members that are still wanted, and mark them as started."""
    for member in batch.members or ():
        if member.revoked:
            member.outcome = Outcome(Kind.CANCELLED)
        else:
            member.phase = RUNNING
            yield member


def errors_of(batch: Attempt, error: BaseException | None) -> dict[Attempt, BaseException | None]:
    """Return the error, or None, of each member that wasn't cancelled."""
    members = [member for member in batch.members or () if not member.outcome]
    errors = {member: member.result or error for member in members}  # a result is an unfit item's
    if isinstance(error, PartialFailure):
        given = [member for member in members if not member.result]
        if wrong := error.errors.keys() - range(len(given)):
            reason = f"PartialFailure names position {min(wrong)}, in a batch of {len(given)}"
            return errors | dict.fromkeys(given, InvalidArguments(reason))
        errors |= {member: error.errors.get(at) for at, member in enumerate(given)}
    return errors


def unpack(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Return the attempts that a pool has given back, with each batch replaced by its members."""
    unpacked = []
    for attempt in attempts:
        members = attempt.members or [attempt]
        if attempt.members and attempt.outcome:
            for member in members:
                member.phase, member.elapsed = FINISHED, attempt.elapsed / len(members)
            members[-1].on_settled = attempt.on_settled
        unpacked += members
    return unpacked
