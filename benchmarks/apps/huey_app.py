import work
from huey import PriorityRedisHuey, RedisHuey, chord
from work import case

if case.framework == "django":
    from huey.contrib.djhuey import HUEY as huey
    from huey.contrib.djhuey import db_task as task
else:
    kind = PriorityRedisHuey if case.feature == "priority" else RedisHuey
    huey = kind(url=case.url, results=case.feature in ("results", "group"))
    task = huey.task


def job(number, text):
    work.run(number)
    # Return a value only for the results case, because a chain would pass it to the next step.
    return number if case.feature == "results" else None


if case.feature == "rate_limit":
    job = huey.rate_limit("job", work.UNREACHED_LIMIT, per=1)(job)
job = task()(job)


@task()
def slow(number, text):
    work.nap(number)


@task()
def gather(number, text, results):
    work.run(number)


@task()
def unwanted():
    pass


def send_each(calls):
    for number, text in calls:
        job(number, text)


def send_mixed(calls):
    for number, text in calls:
        (slow if work.is_slow(number) else job)(number, text)


def send_priority(calls):
    for number, text in calls:
        job(number, text, priority=work.priority_of(number))


def send_cancel(calls):
    for call in calls:
        huey.enqueue(doomed := unwanted.s())
        huey.revoke(doomed, revoke_once=True)
        job(*call)


def send_chain(calls):
    for first, *rest in work.batches(calls, work.CHAIN_LENGTH):
        pipeline = job.s(*first)
        for step in rest:
            pipeline.then(job, *step)
        huey.enqueue(pipeline)


def send_group(calls):
    for *members, last in work.batches(calls, work.GROUP_SIZE):
        huey.enqueue(chord([job.s(*member) for member in members], gather.s(*last)))
