import work
from procrastinate.contrib.django import app

FOLLOWS_TRANSACTIONS = True


@app.task
def job(number, text):
    work.run(number)


def send_each(calls):
    for number, text in calls:
        job.defer(number=number, text=text)
