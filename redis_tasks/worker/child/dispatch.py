"""Sorts the jobs that an exchange has claimed: those that may start, and those that leave again."""

from redis_tasks.broker.consumer import Exchange
from redis_tasks.execution import transitions
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.pool import Work
from redis_tasks.worker.child.subscription import Subscription


def decode_one(subscription: Subscription, reply: Exchange[Work]) -> list[Work]:
    """The claims that are jobs at all."""
    queue, now = subscription.queue, reply.now // 1000
    for run in reply.claimed:
        run.queue, run.host, run.claimed_at = queue, subscription, now
    runs = transitions.decode_and_resolve(reply.claimed)
    if len(runs) < len(reply.claimed):
        subscription.owed = subscription.stocked = True
    return runs


def refuse(subscription: Subscription, runs: list[Work]) -> None:
    for run in runs:
        run.settlement = transitions.safely(transitions.requeue, run)
    subscription.owed = subscription.stocked = True


def admit(
    subscription: Subscription, runs: list[Work], now: int, start_by: float
) -> tuple[list[Work], list[Work]]:
    """The plain jobs and the `async def` ones that may start. The rest get their verdicts."""
    plain: list[Work] = []
    asynchronous: list[Work] = []
    options, limited, time_limit = None, False, NEVER
    for run in runs:
        job, task = run.job, run.task
        if run.options is not options:
            options = run.options
            limited, time_limit = options.is_limited, options.timeout or NEVER
            subscription.note_claim(limited)
        if not task or job.expires or not job.id or run.cancelled or run.superseded or limited:
            if not job.id:  # it comes back at once with one, and must not be overtaken
                refuse(subscription, runs[runs.index(run) :])
                break
            if run.cancelled:
                run.settlement = transitions.safely(transitions.cancelled, run)
            else:
                run.settlement = transitions.safely(transitions.before_start, run, now)
            if run.settlement or not task:
                subscription.owed = subscription.stocked = True
                continue
            if (limiter := run.control.limiter) and limiter.rate:
                subscription.rated.append(run)
        run.start_by = start_by
        run.time_limit = (run.timeout or NEVER) if job.overrides else time_limit
        (asynchronous if task.spec.is_async else plain).append(run)
    return plain, asynchronous
