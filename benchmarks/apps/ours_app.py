import os

import redis
import work
from work import case

import redis_tasks
from redis_tasks import enqueue_many, task

if "BENCH_NO_HISTORY" in os.environ:
    redis_tasks.configure(history=None)

FOLLOWS_TRANSACTIONS = True
OPTIONS = {
    "results": {"result_ttl": 600},
    "unique": {"unique": True},
    "rate_limit": {"rate_limit": f"{work.UNREACHED_LIMIT}/s"},
    "debounce": {"debounce": work.DELAY},
    "concurrency": {"concurrency": work.UNREACHED_CONCURRENCY},
    "shared_limit": {"limits": [redis_tasks.Limit("api", concurrency=work.UNREACHED_CONCURRENCY)]},
    "fair": {"fair": True, "key": "{text}"},
    "ordered": {"ordered": True, "key": "{text}"},
}

if case.feature == "async":

    @task
    async def job(number: int, text: str) -> int:
        work.run(number)
        return number

elif case.feature == "batch":

    @task(batch=work.BATCH_SIZE, batch_wait=0.05)
    def job(numbers: list[int]) -> None:
        work.run_batch(numbers)

elif case.feature == "sleep":

    @task
    def job(number: int, text: str) -> None:
        redis_tasks.current_job().sleep("nap", 0)
        work.run(number)

elif case.feature == "checkpoint":

    @task
    def job(number: int, text: str) -> None:
        redis_tasks.current_job().checkpoint(number)
        work.run(number)

else:

    @task(**OPTIONS.get(case.feature, {}))
    def job(number: int, text: str) -> int:
        work.run(number)
        return number


@task
def slow(number: int, text: str) -> None:
    work.nap(number)


@task
def unwanted() -> None:
    pass


def send_each(calls):
    if case.feature == "batch":
        return send_batch(calls)
    for number, text in calls:
        job.delay(number, text)


def send_bulk(calls):
    enqueue_many(job.prepare(number, text) for number, text in calls)


def send_mixed(calls):
    enqueue_many((slow if work.is_slow(n) else job).prepare(n, text) for n, text in calls)


def send_queues(calls):
    on_queue = {name: job.using(queue=name) for name in work.QUEUES}
    enqueue_many(on_queue[work.queue_of(n)].prepare(n, text) for n, text in calls)


def send_backlog(calls):
    tomorrow = job.using(countdown=86_400)
    for batch in work.batches(calls, 10_000):
        send_bulk(batch)
        enqueue_many(tomorrow.prepare(*call) for call in batch[::2])


def send_priority(calls):
    at_level = {level: job.using(priority=level) for level in map(work.priority_of, range(10))}
    enqueue_many(at_level[work.priority_of(n)].prepare(n, text) for n, text in calls)


def send_delayed(calls):
    later = job.using(countdown=work.DELAY)
    enqueue_many(later.prepare(*call) for call in calls)


def send_cancel(calls):
    for call in calls:
        unwanted.delay().cancel()
        job.delay(*call)


def send_chain(calls):
    for steps in work.batches(calls, work.CHAIN_LENGTH):
        redis_tasks.chain(*(job.prepare(*step) for step in steps)).delay()


def send_group(calls, allow_failures=False):
    for *members, last in work.batches(calls, work.GROUP_SIZE):
        prepared = [job.prepare(*member) for member in members]
        redis_tasks.group(prepared, job.prepare(*last), allow_failures=allow_failures).delay()


def send_allow_failures(calls):
    send_group(calls, allow_failures=True)


def send_idempotency(calls):
    enqueue_many(job.using(idempotency_key=n).prepare(n, text) for n, text in calls)


def send_fair(calls):
    enqueue_many(job.prepare(number, work.key_of(number)) for number, _ in calls)


send_ordered = send_fair


def send_batch(calls):
    enqueue_many(job.prepare(number) for number, _ in calls)


def send_schedules(calls):
    """Add a daily schedule for each call, and make them all due."""
    for number, text in calls:
        arguments = {"number": number, "text": text}
        redis_tasks.admin.add_schedule(str(number), job, "@daily", args=arguments)
    with redis.Redis.from_url(case.url) as client:
        for key in client.keys("*:tick:*"):
            client.decrby(key, 86_400 * 10**6)
