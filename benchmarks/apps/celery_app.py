import work
from celery import Celery
from work import case

app = Celery(broker=case.url)
app.conf.update(task_acks_late=True, task_ignore_result=True)
if case.ours:
    from redis_tasks.celery import adopt

    adopt(app)


@app.task
def job(number, text):
    work.run(number)


def send_each(calls):
    for number, text in calls:
        job.delay(number, text)
