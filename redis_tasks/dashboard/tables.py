"""Sorts and caps a table's rows as the URL asks, so that the order survives a refresh."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from redis_tasks.dashboard.web import Request

Row = TypeVar("Row")

_MOST_ROWS = 2000  # even when all are asked for


class Column(NamedTuple):
    """A column that sorts by `value(row)`. Numbers sort largest first, and text from A to Z."""

    label: str
    value: Callable[[Any], Any]
    numeric: bool = True

    @property
    def name(self) -> str:
        return self.label.lower().replace(" ", "-")


class Heading(NamedTuple):
    label: str
    numeric: bool
    order: str  # the value of `aria-sort`, or "" if the table isn't sorted by this column
    url: str


@dataclass(frozen=True, slots=True)
class Table(Generic[Row]):
    headings: list[Heading]
    rows: list[Row]
    total: int
    more_url: str  # "" if no more rows can be shown


def table(
    request: Request,
    rows: Iterable[Row],
    columns: Sequence[Column],
    most: int = 100,
    parameter: str = "sort",
) -> Table[Row]:
    """Return the first `most` rows. They keep their order unless the URL names a column."""
    ordered, asked, headings = list(rows), request.get(parameter).lower(), []
    for column in columns:
        order, descend_next = "", column.numeric
        if asked.removeprefix("-") == column.name:
            descending = asked.startswith("-")
            order, descend_next = "descending" if descending else "ascending", not descending
            ordered = _sorted(ordered, column, descending)
        url = request.url_with(**{parameter: "-" * descend_next + column.name})
        headings.append(Heading(column.label, column.numeric, order, url))
    if request.get("rows") == "all":
        return Table(headings, ordered[:_MOST_ROWS], len(ordered), "")
    more_url = request.url_with(rows="all") if len(ordered) > most else ""
    return Table(headings, ordered[:most], len(ordered), more_url)


def _sorted(rows: list[Row], column: Column, descending: bool) -> list[Row]:
    """Sort the rows. Those with no value come last in either direction."""

    def key(row: Row) -> Any:
        value = column.value(row)
        return value.casefold() if isinstance(value, str) else value

    known = [row for row in rows if column.value(row) is not None]
    unknown = [row for row in rows if column.value(row) is None]
    return sorted(known, key=key, reverse=descending) + unknown
