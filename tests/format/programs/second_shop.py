"""The app whose jobs are in version_1_more.json. They were stored while "later" was shut."""

from redis_tasks import Failure, admin, chain, current_job, get_job, group, task
from tests.support import ledger

MONTH = 30 * 86400


def ran(key):
    ledger.record("ran", key, previous=current_job().previous)
    return key


@task(result_ttl=MONTH)
def step(key: str) -> str:
    return ran(key)


@task(result_ttl=MONTH)
def mended_later(key: str) -> str:
    if not ledger.gate_is_open("later"):
        raise ConnectionError("refused")
    return ran(key)


@task
def broken():
    raise ConnectionError("refused")


@task(queue="alarms")
def alarm(failure: Failure):
    ran("alarm")


@task(queue="limits", rate_limit="1/h")
def hourly(key: str):
    ran(key)


@task(queue="merges", unique=True, result_ttl=MONTH)
def unique() -> str:
    return ran("unique")


@task(queue="debounce", debounce=0.01, key="all", retries=1, backoff=60)
def debounced(key: str):
    mended_later(key)


@task(queue="ticks", every=3600)
def every_hour():
    ran("every hour")


@task(queue="ticks", cron="0 3 * * *", timezone="Europe/Paris")
def five_fields():
    ran("five fields")


@task(queue="ticks", cron="0 30 4 * * *", timezone="Europe/Paris")
def six_fields():
    ran("six fields")


@task(queue="paused", every=1)
def every_second():
    ran("every second")
