"""Puts jobs into each state without a worker, through the real scripts."""

import urllib.request
from contextlib import closing
from urllib.error import HTTPError

from redis_tasks import enqueue_many
from redis_tasks.app.application import current_app
from redis_tasks.broker.counts import summarize
from redis_tasks.execution import classify
from redis_tasks.execution.admission import decode_and_resolve
from redis_tasks.execution.attempt import AttemptContext
from redis_tasks.execution.history import consumer_for
from redis_tasks.execution.outcome import PLAIN_SUCCESS
from redis_tasks.execution.transitions import settle_as
from redis_tasks.protocol.message import random_token
from redis_tasks.tasks.enqueue import prepare_by_name
from redis_tasks.utils.clock import now_ms


def send_many(count, task="shop.work", first=0, **options):
    """The ids of new jobs, whose one argument `n` counts from `first`."""
    numbers = range(first, first + count)
    return [j.id for j in enqueue_many(prepare_by_name(task, {"n": n}, options) for n in numbers)]


def hold(count, queue="default", error=None, outcome=None):
    """Claim the next jobs, as a worker would; and with `error` or `outcome`, end them."""
    broker, name = current_app().broker, random_token()
    with closing(broker.client()) as client:
        context = AttemptContext(current_app(), queue, name)
        consumer = consumer_for(context, client, 600)
        while count:
            claimed = consumer.exchange(count).claimed
            assert claimed, "the queue ran dry"
            count -= len(claimed)
            for attempt in (
                decode_and_resolve(claimed, context, now_ms()) if error or outcome else ()
            ):
                settle_as(attempt, outcome or classify.after_error(attempt, error))
        consumer.exchange(0)


def bury(count, task="shop.work", error=None, queue="default", first=0):
    """The ids of new dead jobs, oldest first. The queue must have no ready job."""
    ids = send_many(count, task, first, queue=queue)
    hold(count, queue, error or ValueError("card declined"))
    return ids


def finish(count, task="shop.work", queue="default", first=0):
    """The ids of new jobs that have succeeded, oldest first. The queue must have no ready job."""
    ids = send_many(count, task, first, queue=queue)
    hold(count, queue, outcome=PLAIN_SUCCESS)
    return ids


def ids_of(jobs):
    return [job.id for job in jobs]


def get(url):
    """The status and the text of the answer."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        answer = opener.open(url, timeout=30)
    except HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read().decode()


def counts_of(inspector):
    return summarize([inspector])[0].counts
