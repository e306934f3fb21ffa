"""Finds an app's engines and its usual session, with Flask-SQLAlchemy, Lite or neither."""

import gc
from functools import cache
from typing import Any

from flask import Flask, current_app, has_app_context
from sqlalchemy import Connection, Engine, MetaData, event
from sqlalchemy.orm import Session

from flask_integration.db.outbox_database import Bind, SqlAlchemyDatabase, binds, can_have_outbox
from flask_integration.db.schema import outbox_table
from redis_tasks.protocol.outbox import TABLE


def add_outbox(app: Flask) -> None:
    """Make the table part of the schema of each of the extension's databases."""
    metadatas = getattr(app.extensions["sqlalchemy"], "metadatas", {})
    for key, engine in engines_of(app):
        metadata = metadatas.get(key)
        binds[engine.dialect] = Bind(metadata and metadata.schema, is_default=key is None)
        if metadata is not None and key is None:
            outbox_table(metadata)
    _watch_create_all()


def engines_of(app: Flask) -> list[tuple[str | None, Engine]]:
    """Return the extension's engines with their keys. The default ones come first, under None."""
    db = app.extensions.get("sqlalchemy")
    if not hasattr(type(db), "engines"):
        return []
    if not (has_app_context() and current_app == app):
        with app.app_context():
            return engines_of(app)
    default = None if hasattr(db, "metadatas") else "default"
    plain = [(key, each.engine) for key, each in getattr(db, "engines", {}).items()]
    asynchronous = [(key, e.sync_engine) for key, e in getattr(db, "async_engines", {}).items()]
    found = [(None if key == default else key, engine) for key, engine in plain + asynchronous]
    return sorted(found, key=lambda pair: pair[0] is not None)


def outbox_databases(app: Flask) -> list[SqlAlchemyDatabase]:
    """Return the database of each engine that exists, those of the extension first.

    SQLAlchemy keeps no list of engines, but the garbage collector knows the instances of a class.
    """
    engines = [engine for _, engine in engines_of(app)]
    others = [each for each in gc.get_referrers(Engine) if type(each) is Engine]
    databases: dict[object, SqlAlchemyDatabase] = {}
    for engine in engines + sorted(others, key=lambda engine: engine.dialect.is_async):
        is_of_another_app = engine.dialect in binds and engine not in engines
        if can_have_outbox(engine) and not is_of_another_app:
            database = SqlAlchemyDatabase(engine)
            databases.setdefault(database.name if engine.url.database else engine, database)
    return list(databases.values())


def session_in_use(app: Flask) -> Session | None:
    """Return Flask-SQLAlchemy's `db.session`, if the current app context has made it."""
    db = app.extensions.get("sqlalchemy")
    if db is None or not hasattr(db, "metadatas") or not db.session.registry.has():
        return None
    session: Session = db.session()
    return session


def usual_session(app: Flask) -> Session | None:
    """Return the extension's `db.session`, if the app has only plain engines."""
    db = app.extensions.get("sqlalchemy")
    if db is None or getattr(db, "async_engines", None):
        return None
    session: Session = db.session() if hasattr(db, "metadatas") else db.session
    return session


@cache
def _watch_create_all() -> None:
    event.listen(MetaData, "after_create", _after_create_all)


def _after_create_all(metadata: MetaData, connection: Any, tables: Any = (), **_: Any) -> None:
    """Create the table beside the app's own, where it isn't in the metadata.

    A bind's metadata is left alone because the bind may be read-only, with nothing to create.
    """
    is_ours = isinstance(connection, Connection) and connection.dialect in binds
    if is_ours and tables and all(table.name != TABLE for table in metadata.tables.values()):
        schema = binds[connection.dialect].schema
        if can_have_outbox(connection.engine):
            outbox_table(MetaData(schema=schema)).create(connection, checkfirst=True)
