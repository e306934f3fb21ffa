import work
from django.tasks import task

FOLLOWS_TRANSACTIONS = True


@task
def job(number, text):
    work.run(number)


def send_each(calls):
    for number, text in calls:
        job.enqueue(number, text)
