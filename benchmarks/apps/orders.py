"""Realistic arguments: a shop's orders, which differ in their values and in their size."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import work
from work import case

TITLES = ("Crème brûlée torch", "Größe M, dunkelgrün", "抹茶 100 g", "Чайник", 'Plain 12" pan 🍳')
CITIES = ("São Paulo", "Kraków", "İzmir", "札幌", "Leeds")


@dataclass
class Line:
    product: UUID
    title: str
    quantity: int
    price: Decimal


@dataclass
class Order:
    id: UUID
    customer: str
    placed: datetime
    lines: list[Line]
    details: dict[str, Any]
    note: str | None = None


def make_order(number: int) -> Order:
    """Return the same order for the same number. Orders have `case.payload` lines on average."""
    draw = random.Random(number)
    placed = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.uniform(0, 1e7))
    lines = [
        Line(
            UUID(int=draw.getrandbits(128)),
            draw.choice(TITLES),
            draw.randint(1, 9),
            Decimal(draw.randrange(100_000)) / 100,
        )
        for _ in range(draw.randrange(1, 2 * case.payload))
    ]
    details = {
        "ship_to": {"city": draw.choice(CITIES), "at": [draw.uniform(-90, 90), draw.random()]},
        "payment": {"captured": placed, "fee": Decimal("0.35"), "is_verified": True},
    }
    note = draw.choice([None, "Bitte läuten"])
    return Order(UUID(int=draw.getrandbits(128)), work.key_of(number), placed, lines, details, note)
