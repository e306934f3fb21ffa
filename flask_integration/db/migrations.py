"""Keeps Alembic's autogenerate right about a table that the library may have created itself."""

from functools import cache
from typing import Any

from alembic.autogenerate import comparators
from alembic.operations.ops import CreateTableOp
from sqlalchemy import MetaData, inspect

from flask_integration.db.outbox_database import binds, schema_of
from flask_integration.db.schema import outbox_table
from redis_tasks.protocol.outbox import TABLE


@cache
def watch() -> None:
    """Register the comparator, to run after Alembic's own."""
    try:
        from alembic.util import DispatchPriority
    except ImportError:  # before Alembic 1.18, comparators run in the order of registration
        comparators.dispatch_for("schema")(_correct)
    else:
        comparators.dispatch_for("schema", priority=DispatchPriority.LAST)(_correct)


def _correct(context: Any, upgrade: Any, schemas: Any) -> Any:
    """Never drop or alter the table, and create it only if it doesn't exist by then."""
    ours = [op for op in upgrade.ops if getattr(op, "table_name", None) == TABLE]
    upgrade.ops[:] = [op for op in upgrade.ops if op not in ours]
    creations = [op for op in ours if isinstance(op, CreateTableOp)]
    connection = context.connection
    if not ours and connection is not None and connection.dialect in binds:
        # The table isn't in a bind's metadata, nor in any under Flask-SQLAlchemy-Lite.
        schema = schema_of(connection.engine)
        if not inspect(connection).has_table(TABLE, schema):
            creations = [CreateTableOp.from_table(outbox_table(MetaData(schema=schema)))]
    for creation in creations:
        creation.if_not_exists = True
        upgrade.ops.append(creation)
