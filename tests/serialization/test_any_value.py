"""Whatever is passed, under whatever annotation, arrives as it is or is refused at the call."""

import operator
import os
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from pathlib import Path
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from redis_tasks import InvalidArguments
from tests.serialization import shapes
from tests.serialization.trips import assert_arrives, portrait, receive, taking, trip

EXAMPLES = int(os.environ.get("CODEC_EXAMPLES", 200))
TAGS = ["$", "$uuid", "$dict", "$as", "$tuple", "$set", "$int", "$datetime", "$bytes", "$float"]
LOOKALIKES = ["42", "red", "2024-01-01", "2024-01-01T00:00:00Z", "0" * 32, "AA==", "P1D", "nan"]

texts = st.text(max_size=8) | st.sampled_from(TAGS + LOOKALIKES)
integers = st.integers() | st.builds(lambda n, e: n * 10**e, st.integers(), st.integers(3950, 4350))
zones = st.one_of(
    st.none(),
    st.sampled_from(["UTC", "Europe/Berlin", "Australia/Lord_Howe"]).map(ZoneInfo),
    st.integers(-86399, 86399).map(lambda seconds: timezone(timedelta(seconds=seconds))),
)
datetimes = st.datetimes(timezones=zones)
decimals = st.decimals().filter(lambda value: not value.is_snan())

SCALARS = {
    None: st.none(),
    bool: st.booleans(),
    int: integers,
    float: st.floats(),
    str: texts,
    bytes: st.binary(max_size=8),
    datetime: datetimes,
    date: st.dates(),
    time: st.times(timezones=zones),
    timedelta: st.timedeltas(),
    Decimal: decimals,
    UUID: st.uuids(),
}
scalars = st.one_of(*SCALARS.values())
findable = scalars.filter(lambda value: value == value)  # a set that holds NaN equals no other
keys = texts | findable | st.tuples(findable, findable)


def containers(items):
    return st.one_of(
        st.lists(items, max_size=3),
        st.lists(items, max_size=3).map(tuple),
        st.dictionaries(keys, items, max_size=3),
        st.sets(keys, max_size=3),
        st.frozensets(keys, max_size=3),
    )


plain = st.recursive(scalars, containers, max_leaves=8)

CLASSES = {
    **{kind: st.from_type(kind) for kind in (shapes.Colour, shapes.Size, shapes.Plan)},
    **{kind: st.from_type(kind) for kind in (shapes.Access, shapes.Point, shapes.Vector)},
    Any: plain,
    Path: texts.map(Path),
    Literal["red", 1, None]: st.sampled_from(["red", 1, None]),
    shapes.Line: st.builds(shapes.Line, sku=st.uuids(), price=decimals, note=plain),
    shapes.Pair: st.builds(shapes.Pair, texts, datetimes),
    shapes.Address: st.fixed_dictionaries({"city": texts}, optional={"since": datetimes}),
    shapes.Event: st.builds(shapes.Event, texts, datetimes, st.floats()),
    shapes.Order: st.builds(shapes.Order, Total=st.integers(), at=datetimes),
}


def union_of(members):
    annotations, values = zip(*members, strict=True)
    kinds = [type(None) if annotation is None else annotation for annotation in annotations]
    return reduce(operator.or_, kinds), st.one_of(values)


def generics(pairs):
    """From pairs of an annotation and a strategy for its values, larger such pairs."""
    hashable = st.sampled_from(list(SCALARS.items()))
    few = {"max_size": 3}

    def listed(origin, item):
        return origin[item[0]], st.lists(item[1], **few)

    def mapped(origin, key, item):
        return origin[key[0], item[0]], st.dictionaries(key[1], item[1], **few)

    return st.one_of(
        st.builds(listed, st.sampled_from([list, Sequence, Iterable]), pairs),
        st.builds(mapped, st.sampled_from([dict, Mapping]), hashable, pairs),
        pairs.map(lambda item: (tuple[item[0], ...], st.lists(item[1], **few).map(tuple))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), pairs, pairs),
        hashable.map(lambda item: (set[item[0]], st.sets(item[1], **few))),
        st.lists(pairs, min_size=2, max_size=4).map(union_of),
    )


annotated = st.recursive(st.sampled_from([*(SCALARS | CLASSES).items()]), generics, max_leaves=5)
strangers = st.sampled_from(
    [
        *(object(), len, int, ..., 1j, Fraction(1, 3), range(3), bytearray(b"x"), "\ud800"),
        *(deque([1]), OrderedDict(a=1), shapes.Point3(1, 2, 3), {"x": 1, "y": 2}),
    ]
)
anything = st.recursive(st.one_of(scalars, strangers, *CLASSES.values()), containers, max_leaves=4)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(texts, items, max_size=2),
    max_leaves=6,
)


def seeded(test):
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return seed(2024)(settings(max_examples=EXAMPLES, **quiet)(test))


@seeded
@given(plain)
def test_plain_values_arrive_without_an_annotation(value):
    assert_arrives(value)


@seeded
@given(annotated, st.data())
def test_values_of_the_annotated_type_arrive(pair, data):
    annotation, values = pair
    assert_arrives(data.draw(values), annotation)


@seeded
@given(anything)
def test_without_an_annotation_anything_arrives_as_it_is_or_is_refused(value):
    try:
        assert_arrives(value)
    except InvalidArguments as error:
        assert str(error).startswith("shop.tasks.job(value")


@seeded
@given(annotated, annotated, st.data())
def test_under_any_annotation_anything_arrives_equal_or_is_refused(pair, other, data):
    annotation, value = pair[0], data.draw(other[1] | anything)
    try:
        arrived = trip(value, annotation)
    except InvalidArguments as error:
        assert str(error).startswith("shop.tasks.job(value")
    else:  # it may have become the annotated type, as an int becomes a float
        assert portrait(arrived) == portrait(value) or arrived == value
        assert_arrives(arrived, annotation)


@seeded
@given(annotated, json_values)
def test_any_json_from_another_language_is_read_as_the_annotated_type_or_refused(pair, wire):
    try:
        arrived = receive(taking(pair[0]), msgspec.json.encode({"value": wire}))
    except InvalidArguments as error:
        assert str(error).startswith("shop.tasks.job(value")
    else:
        assert_arrives(arrived, pair[0])
