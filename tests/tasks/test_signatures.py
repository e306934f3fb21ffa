"""Every kind of signature: a task is called as if the call had been a plain one."""

import functools
import sys
from datetime import date
from typing import TYPE_CHECKING

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redis_tasks import InvalidArguments
from redis_tasks.tasks.signature import Signature
from tests.serialization.shapes import Point
from tests.serialization.test_any_value import seeded
from tests.serialization.trips import LIMIT, NAME, receive, sender

if TYPE_CHECKING:
    from shop.models import Customer

DAY = date(2024, 5, 1)
UNSET = object()


@st.composite
def functions(draw):
    """One with any mix of parameters, which returns what it got."""
    names = ["a", "b", "self"][: draw(st.integers(0, 3))]
    required = draw(st.integers(0, len(names)))
    parts = [*names[:required], *(f"{name}='{name}'" for name in names[required:])]
    if slash := draw(st.integers(0, len(names))):
        parts.insert(slash, "/")
    keywords = draw(st.sampled_from([[], ["c"], ["c='c'"], ["c='c'", "d"]]))
    parts += ["*args"] if draw(st.booleans()) else ["*"][: len(keywords)]
    parts += keywords + ["**kwargs"] * draw(st.booleans())
    return eval(f"lambda {', '.join(parts)}: locals()")


values = st.sampled_from([1, "x", None, DAY, [1], {"a": 1}])
words = st.sampled_from(["a", "b", "c", "d", "self", "args", "kwargs", "$uuid"])
calls = st.tuples(st.lists(values, max_size=4), st.dictionaries(words, values, max_size=3))


@seeded
@given(functions(), st.lists(calls, min_size=5, max_size=5))
def test_a_call_binds_as_python_would_bind_it(function, calls):
    send = sender(function)
    for args, kwargs in calls:
        try:
            expected = function(*args, **kwargs)
        except TypeError:
            with pytest.raises(InvalidArguments, match=NAME):
                send(*args, **kwargs)
        else:
            assert send(*args, **kwargs) == expected


def test_arguments_are_stored_by_name():
    def job(a, /, b, *rest, c=0, d=0, **more): ...

    stored = Signature(NAME, job, True).encode((1, 2, 3), {"c": 4, "e": 5}, LIMIT)
    assert stored == b'{"a":1,"b":2,"rest":[3],"c":4,"more":{"e":5}}'


def test_star_parameters_are_checked_one_by_one():
    def job(*points: Point, **days: date):
        return points, days

    assert sender(job)(Point(1, 2), start=DAY) == ((Point(1, 2),), {"start": DAY})
    assert receive(job, b'{"start": "2024-05-01"}') == ((), {"start": DAY})
    with pytest.raises(InvalidArguments, match=r"\(points\[1\]\): expected Point, got int"):
        sender(job)(Point(1, 2), 3)
    with pytest.raises(InvalidArguments, match=r"\(days\['end'\]\): expected date, got str"):
        sender(job)(end="today")


def test_a_parameters_own_default_is_always_accepted():
    def job(name: str = None, limit: int = "all", marker: int = UNSET, /, *rest):  # noqa: RUF013
        return name, limit, marker, rest

    assert sender(job)(None, "all", UNSET, 1) == (None, "all", UNSET, (1,))
    with pytest.raises(InvalidArguments, match=r"\(limit\): expected int, got str"):
        sender(job)(None, "some")


def test_an_annotation_for_type_checkers_counts_as_none_and_spares_the_others():
    def job(customer: "Customer", at: "Point"):
        return customer, at

    assert sender(job)(DAY, Point(1, 2)) == (DAY, Point(1, 2))
    with pytest.raises(InvalidArguments, match=r"\(at\): expected Point"):
        sender(job)(DAY, 1)


def test_validate_false_ignores_annotations_but_not_the_codec():
    def job(user_id: int):
        return user_id

    assert sender(job, validate=False)("42") == "42"
    with pytest.raises(InvalidArguments, match="got object"):
        sender(job, validate=False)(object())


def test_a_decorator_that_passes_everything_on_is_looked_through():
    def job(at: "Point", *, scale: int = 1):
        return at, scale

    @functools.wraps(job)
    def logged(*args, **kwargs):
        return "logged", job(*args, **kwargs)

    assert sender(logged)(Point(1, 2), scale=2) == ("logged", (Point(1, 2), 2))
    with pytest.raises(InvalidArguments, match=r"\(scale\): expected int"):
        sender(logged)(Point(1, 2), scale="2")


def test_a_decorator_with_parameters_of_its_own_is_what_gets_called():
    def job(session, user_id: int):
        return session, user_id

    @functools.wraps(job)
    def with_session(user_id, dry_run=False):
        return dry_run, job("session", user_id)

    assert sender(with_session)(42, dry_run=True) == (True, ("session", 42))


def test_validate_false_lets_a_decorator_supply_arguments():
    def job(session, user_id):
        return session, user_id

    @functools.wraps(job)
    def with_session(*args, **kwargs):
        return job("session", *args, **kwargs)

    send = sender(with_session, validate=False)
    assert send(42) == send(user_id=42) == ("session", 42)


@pytest.mark.parametrize(
    ("stored", "said"),
    [(b"{}", r"\(a\): the argument is missing"), (b'{"a":1,"z":2}', r"\(z\): no such parameter")],
)
def test_a_job_from_before_the_signature_changed_is_refused_by_name(stored, said):
    with pytest.raises(InvalidArguments, match=said):
        receive(lambda a, b=2: None, stored)


def test_the_newest_syntax_that_this_python_has():
    source = "Days = list[date]"
    if sys.version_info >= (3, 12):
        source = "type Days = list[date] | list[Days]"
    missing = "Customer" if sys.version_info >= (3, 14) else "'Customer'"
    names = {"date": date}
    exec(f"{source}\ndef job(days: Days, customer: {missing} = 0): return days", names)
    assert sender(names["job"])([DAY], DAY) == [DAY]
    with pytest.raises(InvalidArguments, match=r"\(days\[0\]\): expected date"):
        sender(names["job"])([1])
