"""The outbox table, as `create_all()` and Alembic know it."""

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)
from sqlalchemy.schema import CreateTable, conv

from redis_tasks.protocol.outbox import TABLE

_LONG_BLOB = 2**32 - 1  # MySQL chooses a binary type by its length


def outbox_table(metadata: MetaData) -> Table:
    """Return the table in this metadata. Add it unless it is there already."""
    key = f"{metadata.schema}.{TABLE}" if metadata.schema else TABLE
    if key in metadata.tables:
        return metadata.tables[key]
    return Table(
        TABLE,
        metadata,
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("job_id", String(255), nullable=False),
        Column("queue", String(255), nullable=False),
        Column("body", LargeBinary(_LONG_BLOB), nullable=False),
        Column("route", LargeBinary(), nullable=False),
        Column("sent_at", BigInteger(), nullable=False),
        # This is the index on `job_id`. As a constraint, it is part of the one CREATE TABLE.
        UniqueConstraint("job_id", "id", name=conv(f"{TABLE}_by_job_id")),
        sqlite_autoincrement=True,  # a relay must never delete a newer row that has reused a key
    )


def create_statement(schema: str | None, dialect: Dialect) -> str:
    create = CreateTable(outbox_table(MetaData(schema=schema)), if_not_exists=True)
    return " ".join(str(create.compile(dialect=dialect)).split())
