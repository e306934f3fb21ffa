"""What an argument may be, case by case."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, NewType, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from django.db.models import TextChoices
from django.utils import translation
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from freezegun import freeze_time

from tests.serialization import shapes
from tests.serialization.shapes import Point, Product, Sum, Tree, Vector
from tests.serialization.trips import UNANNOTATED, assert_arrives, portrait, receive, taking, trip

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2024, 5, 1, 12, tzinfo=BERLIN)
ID = UUID("12345678-1234-5678-1234-567812345678")

PLAIN = [
    *(True, 0, 2**64, -(10**5000), 0.1, -0.0, 1e300, float("nan"), float("-inf")),
    *("", "naïve \0 😀", "$uuid", b"\xff\0", ID, Decimal("19.90"), Decimal("NaN")),
    *(NOON, NOON.replace(tzinfo=None), NOON.replace(tzinfo=UTC), date.max, timedelta.min),
    datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN, fold=1),  # this time comes twice
    datetime(2024, 3, 31, 2, 30, tzinfo=BERLIN),  # and this one never
    time(1, 2, 3, 4, timezone(timedelta(hours=-3.5))),
    *([], (), (1, "a"), {1, 2}, frozenset({(1, 2)}), {}, {1: "a", "1": "b"}, {"$uuid": "no"}),
]


@pytest.mark.parametrize("value", PLAIN, ids=lambda value: type(value).__name__)
def test_plain_values_arrive_with_or_without_an_annotation_at_any_depth(value):
    for annotation in (UNANNOTATED, Any, object, type(value), type(value) | None):
        assert_arrives(value, annotation)
    assert_arrives({"a": [(value,)]})
    assert_arrives({"a": [(value,)]}, dict[str, list[tuple[type(value)]]])


@pytest.mark.parametrize("digits", [19, 20, 3999, 4000, 4299, 4300, 4301])
def test_integers_of_any_size_arrive(digits):
    for annotation in (UNANNOTATED, int):
        assert_arrives(10**digits - 1, annotation)
        assert_arrives(1 - 10**digits, annotation)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (shapes.Colour.PAIR, shapes.Colour),
        (shapes.Access.READ | shapes.Access.WRITE, shapes.Access),
        ({shapes.Plan.FREE: shapes.Size.LARGE}, dict[shapes.Plan, shapes.Size]),
        ("b", Literal["a", "b"]),
        (shapes.Colour.RED, Literal[shapes.Colour.RED, "red"]),
        (Path("a b/ü.txt"), Path),
        (Tree("a", [Tree("b", [Tree("c")])]), Tree),
        (shapes.Line(sku=ID, price=Decimal("1.50"), note={1: NOON}), shapes.Line),
        (shapes.Pair("a", NOON), shapes.Pair),
        ({"city": "Oslo"}, shapes.Address),
        ({"since": NOON, "city": "Oslo"}, shapes.Address),
        (shapes.Event("paid", NOON, float("inf")), shapes.Event),
        (shapes.Order(Total="9.90", at=NOON, lines={1: Point(1, 2)}), shapes.Order),
        (shapes.Order.model_validate_json('{"Total": 1, "at": "2024-05-01T12:00Z"}'), shapes.Order),
        (NOON.isoformat(), datetime | str),
        (NOON, str | datetime),
        (str(ID), UUID | str),
        (1, float | int),
        ([1], list[float] | list[int]),
        ("red", shapes.Colour | str),
        (shapes.Size.SMALL, int | shapes.Size),
        (Path("a"), str | Path),
        (Vector(1, 2), Point | Vector),
        ({"x": 1, "y": 2}, Point | dict),
        (shapes.Point3(1, 2, 3), Point | shapes.Point3),
        ((1, 2), Sequence[int]),
        ({1, 2}, Iterable[int]),
        ({ID: [NOON]}, Mapping[UUID, Sequence[datetime]]),
        (1, Annotated[int, msgspec.Meta(gt=0), "a comment"]),
        (None, Annotated[int | None, pydantic.Field(gt=0)]),
        (1, NewType("UserId", int)),
        (NOON, TypeVar("T")),
    ],
)
def test_an_annotation_lets_richer_values_arrive(value, annotation):
    assert_arrives(value, annotation)
    assert_arrives([value], list[annotation])


def test_a_deep_tree_of_lookalike_classes_takes_no_exponential_time():
    tree = 1
    for level in range(30):
        tree = (Sum, Product)[level % 3 == 0](tree, level)
    assert trip(tree, Sum | Product) == tree


class State(TextChoices):
    NEW = "new"


class Celsius(float):
    pass


class Timestamp(datetime):
    pass


class Rows(list):
    pass


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (mark_safe("<b>"), str, "<b>"),
        (mark_safe("<b>"), UNANNOTATED, "<b>"),
        (translation.gettext_lazy("Yes"), str, "Yes"),
        ({"a": [translation.gettext_lazy("Yes")]}, UNANNOTATED, {"a": ["Yes"]}),
        (SimpleLazyObject(lambda: "token"), str, "token"),
        (State.NEW, str, "new"),
        (State.NEW, Literal["new"], "new"),
        (3, float, 3.0),
        ([3], list[float] | None, [3.0]),
        (Celsius(1.5), float, 1.5),
        (shapes.Size.LARGE, int, 2),
        (Timestamp(2024, 5, 1, 12, tzinfo=BERLIN), datetime, NOON),
        (Rows([1]), list[int], [1]),
        (shapes.Pair("a", NOON), tuple[str, datetime], ("a", NOON)),
        (defaultdict(list, a=[1]), dict[str, list[int]], {"a": [1]}),
        ([OrderedDict(a=1)], list[dict], [{"a": 1}]),
        (MappingProxyType({"a": 1}), Mapping[str, int], {"a": 1}),
    ],
)
def test_a_value_that_stands_for_the_annotated_type_arrives_as_that(value, annotation, expected):
    assert portrait(trip(value, annotation)) == portrait(expected)


def test_a_lazy_string_is_translated_for_its_sender():
    with translation.override("de"):
        assert trip(translation.gettext_lazy("Yes"), str) == "Ja"


def test_a_frozen_clock_changes_nothing():
    with freeze_time("2024-05-01 12:00"):
        now, today = datetime.now(BERLIN), date.today()
        for annotation in (UNANNOTATED, datetime, datetime | str):
            assert trip(now, annotation) == now
            assert trip(now, annotation).tzinfo is BERLIN
        assert trip([today]) == trip([today], list[date]) == [date(2024, 5, 1)]
        assert trip(shapes.Event("paid", now), shapes.Event).at == now


@pytest.mark.parametrize(
    ("written", "annotation", "expected"),
    [
        ('"2024-05-01T12:00:00Z"', datetime, NOON.replace(tzinfo=UTC)),
        ('"2024-05-01"', date, date(2024, 5, 1)),
        ('"PT90S"', timedelta, timedelta(seconds=90)),
        (f'"{str(ID).upper()}"', UUID, ID),
        ('"19.90"', Decimal, Decimal("19.90")),
        ("19.99", Decimal, Decimal("19.99")),
        ('"aGk="', bytes, b"hi"),
        ("3", float, 3.0),
        ('[1, "a"]', tuple[int, str], (1, "a")),
        ("[1, 1]", set[int], {1}),
        ('{"1": "a"}', dict[int, str], {1: "a"}),
        ('"red"', shapes.Colour, shapes.Colour.RED),
        ('{"x": 1, "y": 2}', Point | None, Point(1, 2)),
        ('"2024-05-01T12:00:00Z"', datetime | str, "2024-05-01T12:00:00Z"),
        ('{"$as": ["Renamed", {"x": 1, "y": 2}]}', Point | str, Point(1, 2)),
    ],
)
def test_plain_json_from_another_language_becomes_the_annotated_type(written, annotation, expected):
    arrived = receive(taking(annotation), b'{"value": %b}' % written.encode())
    assert portrait(arrived) == portrait(expected)
