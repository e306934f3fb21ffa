"""Tasks that only pretend: they take a while, and now and then they fail."""

import asyncio
import random
import time
from decimal import Decimal

from django_integration import task
from redis_tasks import current_job


class CardDeclined(Exception):
    pass


def take_about(seconds: float) -> None:
    time.sleep(seconds * random.lognormvariate(0, 0.6))


@task(name="payments.charge", queue="payments", retries=3, retry_on=TimeoutError, priority=10)
def charge(order_id: int, amount: Decimal, card_token: str) -> None:
    take_about(0.4)
    if random.random() < 0.02:
        raise TimeoutError("the bank gave no answer within 10 s")
    if order_id % 150 == 7:
        raise CardDeclined(f"insufficient funds on {card_token} for {amount} EUR")
    send_receipt.delay(order_id)


@task(name="mail.send_receipt", queue="mail", retries=5)
def send_receipt(order_id: int) -> None:
    take_about(0.08)


@task(name="mail.ask_for_review", queue="mail")
def ask_for_review(order_id: int) -> None:
    take_about(0.08)


@task(name="media.make_thumbnail", queue="media", concurrency=4)
def make_thumbnail(path: str, size: tuple[int, int]) -> None:
    take_about(1.5)
    if path.endswith(".heic"):
        raise ValueError(f"cannot identify image file {path!r}")


@task(name="webhooks.deliver", queue="webhooks", retries=2)
async def deliver(url: str, event: dict[str, object], headers: dict[str, str]) -> None:
    await asyncio.sleep(random.lognormvariate(-1.5, 0.8))  # no request is really made
    if "partner" in url:
        raise ConnectionError(f"{url} answered 502 Bad Gateway")


@task(name="ledger.export", queue="exports")
def export(days: int) -> None:
    take_about(5)


@task(name="search.reindex", every=120, result_ttl=600)
def reindex() -> None:
    job = current_job()
    for page in range(job.cursor or 0, 90):
        take_about(1)
        job.report(done=page + 1, total=90, message="Indexing products")
        job.checkpoint(page + 1)


@task(name="stock.sync", cron="* * * * *")
def sync_stock() -> None:
    take_about(4)
