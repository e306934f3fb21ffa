from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from redis_tasks import task


@dataclass
class Total:
    day: date
    amount: Decimal


@task(result_ttl=60)
def totals() -> list[Total]:
    return [Total(date(2030, 1, 2), Decimal("1.50"))]


@task
def unannotated():
    return {1: (date(2030, 1, 2), b"\xff")}
