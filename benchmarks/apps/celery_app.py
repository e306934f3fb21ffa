import work
from celery import Celery, chain, chord, group
from work import case

KEEPS_RESULTS = case.feature in ("results", "chord")

app = Celery(broker=case.url, backend=case.url if KEEPS_RESULTS else None)
app.conf.update(task_acks_late=True, task_ignore_result=not KEEPS_RESULTS)
if case.ours:
    from redis_tasks.celery import adopt

    adopt(app)


@app.task
def job(number, text):
    work.run(number)


@app.task(bind=True)
def flaky(self, number, text):
    if not self.request.retries:
        raise self.retry(countdown=0)
    work.run(number)


def send_each(calls):
    for number, text in calls:
        job.delay(number, text)


def send_retries(calls):
    for call in calls:
        flaky.delay(*call)


def send_delayed(calls):
    for call in calls:
        job.apply_async(call, countdown=work.DELAY)


def send_chain(calls):
    for steps in work.batches(calls, work.CHAIN_LENGTH):
        chain(*(job.si(*step) for step in steps)).delay()


def send_group(calls):
    for members in work.batches(calls, work.GROUP_SIZE):
        group([job.si(*member) for member in members]).delay()


def send_chord(calls):
    for *members, last in work.batches(calls, work.GROUP_SIZE):
        chord([job.si(*member) for member in members], job.si(*last)).delay()
