import work
from redis import Redis
from rq import Queue
from work import case

if case.framework == "django":
    import django_rq

    queue = django_rq.get_queue()
else:
    queue = Queue(connection=Redis.from_url(case.url))


def job(number, text):
    work.run(number)


def send_each(calls):
    for call in calls:
        queue.enqueue_call(job, call, result_ttl=0)


def send_bulk(calls):
    for batch in work.batches(calls, 1000):
        queue.enqueue_many([Queue.prepare_data(job, call, result_ttl=0) for call in batch])
