"""An app's own classes, of every kind that can be an argument."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, NotRequired, TypedDict
from uuid import UUID, uuid4

import msgspec
import pydantic


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


class Plan(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass
class Point:
    x: int
    y: int


@dataclass
class Vector:
    x: int
    y: int


@dataclass
class Point3(Point):
    z: int = 0


@dataclass(frozen=True, kw_only=True)
class Line:
    sku: UUID
    price: Decimal
    note: Any = None


@dataclass
class Tree:
    name: str
    children: list["Tree"] = field(default_factory=list)


@dataclass
class Sum:
    left: "Sum | Product | int"
    right: int


@dataclass
class Product:
    left: "Sum | Product | int"
    right: int


class Pair(NamedTuple):
    key: str
    at: datetime


class Address(TypedDict):
    city: str
    since: NotRequired[datetime]


class Event(msgspec.Struct, rename="camel"):
    event_name: str
    at: datetime
    weight: float = 0.0


class Order(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    total: Decimal = pydantic.Field(alias="Total")
    at: datetime | None = None
    colour: Colour = Colour.RED
    lines: dict[int, Point] = {}
