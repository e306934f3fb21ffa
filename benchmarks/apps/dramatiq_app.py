import dramatiq
import work
from dramatiq.brokers.redis import RedisBroker
from dramatiq.rate_limits import ConcurrentRateLimiter
from dramatiq.rate_limits.backends import RedisBackend
from work import case

if case.framework != "django":
    dramatiq.set_broker(RedisBroker(url=case.url))
broker = dramatiq.get_broker()

if case.feature == "queues":
    for name in work.QUEUES:
        broker.declare_queue(name)


def job(number, text):
    work.run(number)


def limited_job(number, text):
    with limiter.acquire():
        work.run(number)


if case.feature == "concurrency":
    backend = RedisBackend(url=case.url)
    job, limiter = (
        limited_job,
        ConcurrentRateLimiter(backend, "job", limit=work.UNREACHED_CONCURRENCY),
    )
job = dramatiq.actor(job)


@dramatiq.actor
def slow(number, text):
    work.nap(number)


def send_each(calls):
    for number, text in calls:
        job.send(number, text)


def send_mixed(calls):
    for number, text in calls:
        (slow if work.is_slow(number) else job).send(number, text)


def send_queues(calls):
    for number, text in calls:
        broker.enqueue(job.message(number, text).copy(queue_name=work.queue_of(number)))


def send_delayed(calls):
    for call in calls:
        job.send_with_options(args=call, delay=int(work.DELAY * 1000))


def send_chain(calls):
    for steps in work.batches(calls, work.CHAIN_LENGTH):
        messages = [job.message_with_options(args=step, pipe_ignore=True) for step in steps]
        dramatiq.pipeline(messages).run()
