"""What is refused at the call, and what the message then says."""

import enum
import tracemalloc
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest
from django.contrib.auth.models import User
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject, lazy
from sqlalchemy import orm

from redis_tasks import InvalidArguments
from tests.serialization import shapes
from tests.serialization.shapes import Point
from tests.serialization.trips import UNANNOTATED, assert_arrives, receive, refusal, sender, taking


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (moment.month in range(4, 11)))


@dataclass
class Doubled:
    n: int

    def __post_init__(self):
        self.n *= 2


@dataclass
class OwnConstructor:
    n: int

    def __init__(self, n):
        self.n = 2 * n


@dataclass
class OwnSetter:
    n: int

    def __setattr__(self, name, value):
        super().__setattr__(name, 2 * value)


class Doubling:
    def __get__(self, instance, owner):
        return 0 if instance is None else instance.stored

    def __set__(self, instance, value):
        instance.stored = 2 * value


@dataclass
class Described:
    n: int = Doubling()


@dataclass
class Needy:
    n: int
    seed: InitVar[int]


@dataclass
class Counted:
    n: int
    uses: int = field(default=0, init=False)


@dataclass
class Box:
    content: Doubled | None = None


@dataclass
class LabelledBox(Box):
    label: str = ""


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Opaque(enum.Enum):
    IT = object()


def test_only_a_dataclass_that_just_stores_its_fields_is_sent_without_being_rebuilt():
    for cls in (OwnConstructor, OwnSetter, Described):
        assert "wouldn't arrive as it is" in refusal(cls(1), cls)
    assert "expected a valid Needy" in refusal(Needy(1, 2), Needy)
    used = Counted(1)
    used.uses = 1
    assert "wouldn't arrive as it is" in refusal(used, Counted)
    assert "wouldn't arrive as it is" in refusal(LabelledBox(), Box)
    assert "(value.content): expected Doubled" in refusal(Box(Doubled(1)), Box)
    assert_arrives(Box(), Box)


def test_the_error_is_a_type_error_that_names_task_parameter_expected_and_got():
    assert issubclass(InvalidArguments, TypeError)
    assert refusal("42", int) == "shop.tasks.job(value): expected int, got str."


@pytest.mark.parametrize(
    ("value", "annotation", "said"),
    [
        (True, int, "expected int, got bool"),
        (1.0, int, "expected int, got float"),
        (None, int, "expected int, got None"),
        (1, bool, "expected bool, got int"),
        (2**53 + 1, float, "an int that no float equals"),
        (Decimal(1), float, "expected float, got Decimal"),
        (1.5, Decimal, "expected Decimal, got float"),
        (UUID(int=7), str, "expected str, got UUID"),
        (b"a", str, "expected str, got bytes"),
        (lazy(lambda: 5, int)(), str, "expected str"),
        (str(UUID(int=7)), UUID, "expected UUID, got str"),
        (datetime(2024, 1, 1), date, "expected date, got datetime"),
        (datetime(2024, 1, 1, tzinfo=Seasonal()), datetime | None, "Use zoneinfo.ZoneInfo"),
        ("\ud800", str, "lone surrogate"),
        ("a", Path, "expected Path, got str"),
        ("red", shapes.Colour, "expected Colour, got str"),
        (Opaque.IT, Opaque, "got object"),
        ("c", Literal["a", "b"], "expected one of 'a', 'b'"),
        (True, Literal[1], "got bool"),
        ((1,), list[int], "expected list[int], got tuple"),
        ((1, 2, 3), tuple[int, int], "expected tuple[int, int], got tuple"),
        ("abc", Sequence[str], "expected Sequence[str], got str"),
        (iter([1]), Iterable[int], "Pass a list"),
        (QueryDict("a=1&a=2"), dict, "got QueryDict"),
        (1.5, int | str, "expected int | str, got float"),
        ({"a": [1, "2"]}, dict[str, list[int]] | None, "(value['a'][1]): expected int, got str"),
        ([Point(1, "2")], list[Point], "(value[0].y): expected int, got str"),
        ({"x": 1, "y": 2}, Point, "expected Point, got dict"),
        (shapes.Point3(1, 2, 3), Point, "a Point3 that wouldn't arrive as it is"),
        (Doubled(1), Doubled, "wouldn't arrive as it is"),
        (Login(password="x"), Login, "wouldn't arrive as it is"),
        ({}, shapes.Address, "without 'city'"),
        ({"city": "Oslo", "zip": 1}, shapes.Address, "no field 'zip'"),
        (0, Annotated[int, msgspec.Meta(gt=0)], "expected int with gt=0"),
        (0, pydantic.PositiveInt | None, "expected int with gt=0"),
        ("abc", Annotated[str, pydantic.Field(max_length=2)], "max_length=2"),
        (["b"], list[Annotated[str, msgspec.Meta(pattern="^a")]], "(value[0]): expected str with"),
        (datetime(2024, 1, 1), Annotated[datetime, msgspec.Meta(tz=True)], "tz=True"),
        (1j, complex, "a type that can be sent, which complex isn't"),
        (Point(1, 2), UNANNOTATED, "got Point. Annotate the parameter as its class"),
        (shapes.Plan.FREE, UNANNOTATED, "got Plan. Annotate"),
        (OrderedDict(), UNANNOTATED, "got OrderedDict. Annotate the parameter as dict"),
        ([{"a": print}], UNANNOTATED, "(value[0]['a'])"),
    ],
    ids=lambda given: given if isinstance(given, str) and given.isascii() else type(given).__name__,
)
def test_a_refusal_says_why(value, annotation, said):
    assert said in refusal(value, annotation)


@pytest.mark.parametrize("annotation", [int, Literal["a"], pydantic.constr(max_length=2), Login])
def test_a_refusal_does_not_repeat_the_value(annotation):
    assert "hunter2" not in refusal("hunter2", annotation)


@pytest.mark.parametrize("annotation", [UNANNOTATED, int, User, int | None, list[int]])
def test_models_and_querysets_are_refused_without_a_query(annotation):
    assert "got User. Pass its primary key, user.pk" in refusal(User(pk=1), annotation)
    assert "user.pk" in refusal(SimpleLazyObject(lambda: User(pk=1)), annotation)
    assert "got QuerySet. Pass primary keys" in refusal(User.objects.all(), annotation)


def test_a_sqlalchemy_row_is_refused_even_if_it_is_a_dataclass():
    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "row"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    for annotation in (UNANNOTATED, int, Row):
        assert "got Row. Pass its primary key" in refusal(Row(id=1), annotation)


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {1: x}])
def test_nesting_stops_at_100(wrap):
    value = 0
    for _ in range(100):
        value = wrap(value)
    assert_arrives(value)
    assert "nested deeper than 100" in refusal(wrap(value))


def test_a_value_that_contains_itself_is_refused():
    loop, tree = [], shapes.Tree("a")
    loop.append(loop)
    tree.children.append(tree)
    assert "contains itself" in refusal(loop)
    assert "nested" in refusal(tree, shapes.Tree)


def test_the_payload_may_fill_its_limit_but_not_pass_it():
    send, room = sender(taking(str), limit=1000), 1000 - len('{"value":""}')
    assert send("x" * room) == "x" * room
    for text in ("x" * (room + 1), "é" * (room // 2 + 1)):
        with pytest.raises(InvalidArguments, match=r"\(value\): larger than MAX_PAYLOAD \(1000"):
            send(text)


def doubling(levels):
    value = []
    for _ in range(levels):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "value",
    [["x" * 9000] * 4000, [10**3000] * 4000, [0] * 10**6, "x" * 10**7, b"x" * 10**7, doubling(60)],
    ids=["strings", "integers", "list", "string", "bytes", "doubling"],
)
def test_an_oversized_value_is_refused_before_it_is_copied(value):
    send = sender(taking(UNANNOTATED), limit=10_000)
    send("a string")  # the next one takes the shorter path
    tracemalloc.start()
    try:
        with pytest.raises(InvalidArguments, match="larger than MAX_PAYLOAD"):
            send(value)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("written", "annotation"),
    [
        ('"42"', int),
        ("true", int),
        ('"yesterday"', datetime),
        ('{"$uuid": 5}', UNANNOTATED),
        ('{"$datetime": "2024-01-01T00:00:00[../../nowhere]"}', UNANNOTATED),
        ('{"$set": [[]]}', UNANNOTATED),
        ('{"$as": 5}', int | str),
        ('{"x": 1}', Point),
    ],
)
def test_a_worker_refuses_json_that_does_not_fit(written, annotation):
    with pytest.raises(InvalidArguments, match=r"^shop\.tasks\.job\("):
        receive(taking(annotation), b'{"value": %b}' % written.encode())


def test_a_date_typed_in_a_local_form_is_not_guessed_at():
    with pytest.raises(InvalidArguments, match=r"got str\. Write it as in '2030-01-31'"):
        receive(taking(date), b'{"value": "01/02/2030"}')
