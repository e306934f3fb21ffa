"""Splits a send into batches that one script call can take, in an order that is safe to cut off."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS, OutgoingJob, Route
from redis_tasks.utils.chunks import chunked

Batch = list[OutgoingJob]


def plan_batches(jobs: Sequence[OutgoingJob]) -> list[Batch]:
    """Return the script calls that send these jobs.

    If a workflow needs several calls, the send may fail halfway. Its blocked steps are then marked
    `early`, and confirmed by the last calls, so that Redis can cancel them if the rest never comes.
    """
    planned = list(split_by_queue(jobs))
    confirmations = []
    for batch in planned if len(planned) > 1 else ():
        for position, job in enumerate(batch):
            if not (job.route and job.route.after):
                break  # blocked steps come first in their batch
            if not job.route.once:  # an outbox would send the rest again
                batch[position] = job.rerouted(early=True)
                confirmation = Route.for_confirmation(job.id)
                confirmations.append(OutgoingJob(job.queue, job.id, b"", confirmation))
    return planned + list(split_by_queue(confirmations))


def split_by_queue(jobs: Sequence[OutgoingJob]) -> Iterator[Batch]:
    """Yield batches of one queue each, in which the jobs keep their order.

    The blocked steps of workflows go first, so that they are there when the earlier steps end.
    """
    runnable: defaultdict[str, Batch] = defaultdict(list)
    blocked: defaultdict[str, Batch] = defaultdict(list)
    for job in jobs:
        (blocked if job.route and job.route.after else runnable)[job.queue].append(job)
    if len(blocked) == 1 and (queue := next(iter(blocked))) in runnable:
        blocked[queue] += runnable.pop(queue)  # one call then sends all of a small workflow
    for group in (*blocked.values(), *runnable.values()):
        sizes = [len(job.envelope) + len(job.arguments) for job in group]
        # A job that needs several permits takes Redis several times as long.
        is_slow = any(job.route.limiter.parts for job in group if job.route and job.route.limiter)
        most = MAX_BATCH_JOBS // 2 if is_slow else MAX_BATCH_JOBS
        yield from chunked(zip(group, sizes, strict=True), most, MAX_BATCH_BYTES)
