"""The outbox's rows, and what a framework provides so that the library can reach their table."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

TABLE = "redis_tasks_outbox"


class Row(NamedTuple):
    """A job in the outbox. These are the columns of the table, apart from its primary key."""

    job_id: str
    queue: str
    body: bytes
    route: bytes
    sent_at: int  # microseconds since 1970; all the rows of one send have the same time


class SqlConnection(Protocol):
    """A connection to a database that has an outbox."""

    vendor: str  # such as "postgresql", "mysql" or "sqlite"
    table: str  # the table's name as a statement needs it

    @property
    def autocommit(self) -> bool:
        """Whether each statement is a transaction of its own."""

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run a statement whose placeholders are `%s`, and return its rows."""

    def limit(self, count: int) -> str:
        """Return the clause that limits a query to this many rows."""


class OutboxDatabase(Protocol):
    """A database that may have an outbox, reached outside any of the app's transactions."""

    name: str  # for log lines and metrics
    errors: tuple[type[Exception], ...]  # what its driver raises

    def visit(self, action: Callable[[SqlConnection], T]) -> T | None:
        """Call `action` on a new connection, and close that. Return None if there is no table."""
