import asyncio
import os
from functools import partial

import redis
import work
from work import case

import redis_tasks
from redis_tasks import Failure, current_job, enqueue_many, task

if "BENCH_NO_HISTORY" in os.environ:
    redis_tasks.configure(history=None)

if case.realistic:
    from orders import Order as Data
else:
    Data = str


@task
def report(failure: Failure) -> None:
    work.run(failure.args["number"])


FOLLOWS_TRANSACTIONS = True
IS_ASYNC = case.feature == "async" or "BENCH_ASYNC" in os.environ
KEY = "{data.customer}" if case.realistic else "{data}"
OPTIONS = {
    "results": {"result_ttl": 600},
    "unique": {"unique": True},
    "rate_limit": {"rate_limit": f"{work.UNREACHED_LIMIT}/s"},
    "debounce": {"debounce": work.DELAY},
    "concurrency": {"concurrency": work.UNREACHED_CONCURRENCY},
    "shared_limit": {"limits": [redis_tasks.Limit("api", concurrency=work.UNREACHED_CONCURRENCY)]},
    "fair": {"fair": True, "key": KEY},
    "ordered": {"ordered": True, "key": KEY},
    "batch": {"batch": work.BATCH_SIZE, "batch_wait": 0.05},
    "retries": {"retries": 1, "backoff": 0},
    "on_failure": {"on_failure": report},
}

if case.feature == "batch":
    Item = tuple[int, Data] if case.realistic else int

    def run_batch(items):
        work.run_batch([number for number, _ in items] if case.realistic else items)

    def blocking(numbers: list[Item]) -> None:
        run_batch(numbers)

    async def coroutine(numbers: list[Item]) -> None:
        run_batch(numbers)

elif case.feature == "sleep":

    def blocking(number: int, data: Data) -> None:
        current_job().sleep("nap", 0)
        work.run(number)

    async def coroutine(number: int, data: Data) -> None:
        await current_job().asleep("nap", 0)
        work.run(number)

elif case.feature == "checkpoint":

    def blocking(number: int, data: Data) -> None:
        current_job().checkpoint(number)
        work.run(number)

    async def coroutine(number: int, data: Data) -> None:
        await current_job().acheckpoint(number)
        work.run(number)

elif case.feature in ("retries", "on_failure"):

    def blocking(number: int, data: Data) -> None:
        if current_job().attempt == 1:
            raise ConnectionError(f"the carrier didn't answer for order {number}")
        work.run(number)

    async def coroutine(number: int, data: Data) -> None:
        blocking(number, data)

else:

    def blocking(number: int, data: Data) -> int:
        work.run(number)
        return number

    async def coroutine(number: int, data: Data) -> int:
        work.run(number)
        return number


job = task(name="ours_app.job", **OPTIONS.get(case.feature, {}))(
    coroutine if IS_ASYNC else blocking
)


@task
def slow(number: int, data: Data) -> None:
    work.nap(number)


@task
def unwanted() -> None:
    pass


def one_at_a_time(prepared):
    """Send calls or workflows with `delay()`, or with `adelay()` if the task is `async def`."""

    async def from_a_coroutine():
        for each in prepared:
            await each.adelay()

    if IS_ASYNC:
        return asyncio.run(from_a_coroutine())
    for each in prepared:
        each.delay()


# A realistic case sends as a web app does, unless it only fills a queue for the commands.
send_all = one_at_a_time if case.realistic and not case.commands else enqueue_many


def send_each(calls):
    if case.feature == "batch":
        return send_batch(calls)
    for number, data in calls:
        job.delay(number, data)


def send_bulk(calls, send=send_all):
    send(job.prepare(number, data) for number, data in calls)


send_enqueue_many = partial(send_bulk, send=enqueue_many)


def send_mixed(calls):
    send_all((slow if work.is_slow(n) else job).prepare(n, data) for n, data in calls)


def send_queues(calls):
    on_queue = {name: job.using(queue=name) for name in work.QUEUES}
    send_all(on_queue[work.queue_of(n)].prepare(n, data) for n, data in calls)


def send_backlog(calls):
    tomorrow = job.using(countdown=86_400)
    for batch in work.batches(calls, 10_000):
        send_bulk(batch)
        send_all(tomorrow.prepare(*call) for call in batch[::2])


def send_priority(calls):
    at_level = {level: job.using(priority=level) for level in map(work.priority_of, range(10))}
    send_all(at_level[work.priority_of(n)].prepare(n, data) for n, data in calls)


def send_delayed(calls):
    later = job.using(countdown=work.DELAY)
    send_all(later.prepare(*call) for call in calls)


def send_cancel(calls):
    def after_a_cancel(call):
        unwanted.delay().cancel()
        return job.prepare(*call)

    one_at_a_time(map(after_a_cancel, calls))


def send_chain(calls):
    chains = work.batches(calls, work.CHAIN_LENGTH)
    one_at_a_time(redis_tasks.chain(*(job.prepare(*step) for step in steps)) for steps in chains)


def send_group(calls, allow_failures=False):
    def group(steps):
        *members, last = (job.prepare(*step) for step in steps)
        return redis_tasks.group(members, last, allow_failures=allow_failures)

    one_at_a_time(map(group, work.batches(calls, work.GROUP_SIZE)))


send_allow_failures = partial(send_group, allow_failures=True)


def send_idempotency(calls):
    send_all(job.using(idempotency_key=n).prepare(n, data) for n, data in calls)


def send_fair(calls):
    send_all(job.prepare(n, data if case.realistic else work.key_of(n)) for n, data in calls)


send_ordered = send_fair


def send_batch(calls):
    send_all(job.prepare(call if case.realistic else call[0]) for call in calls)


def send_schedules(calls):
    """Add a daily schedule for each call, and make them all due."""
    for number, data in calls:
        arguments = {"number": number, "data": data}
        redis_tasks.admin.add_schedule(str(number), job, "@daily", args=arguments)
    with redis.Redis.from_url(case.url) as client:
        for key in client.keys("*:tick:*"):
            client.decrby(key, 86_400 * 10**6)
