"""What the tests of SQLAlchemy share."""

from sqlalchemy import String, inspect, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from flask_integration.db.outbox_database import SqlAlchemyDatabase
from redis_tasks.app.application import current_app
from redis_tasks.outbox.relay import relay_service
from redis_tasks.protocol.outbox import TABLE
from tests.support.outbox import age

ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(50), default="")


def url_for_entry(entry):
    """The URL for an entry of Django's DATABASES."""
    driver = "postgresql+psycopg" if "postgresql" in entry["ENGINE"] else "mysql+pymysql"
    return f"{driver}://{entry['USER']}@{entry['HOST']}:{entry['PORT']}/{entry['NAME']}"


def count(engine, table=TABLE):
    """How many rows the table has, or None if it doesn't exist."""
    with engine.connect() as connection:
        if inspect(connection).has_table(table):
            return connection.scalar(text(f"SELECT count(*) FROM {table}"))
    return None


def relay_all(engine):
    """Make the rows old, and run one round of a worker's relay."""
    with engine.begin() as connection:
        connection.execute(text(age()))
    relay = relay_service(SqlAlchemyDatabase(engine), current_app().broker)
    relay.run_once()
    assert not relay.errors.count
