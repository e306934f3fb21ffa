"""The app's table and transactions, in Flask."""

import contextlib

from flask import current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event
from sqlalchemy.orm import Session

db = SQLAlchemy()


class Order(db.Model):
    __tablename__ = "orders"
    key = db.Column(db.Text, primary_key=True)


def has_order(key):
    return db.session.get(Order, key) is not None


class Shop:
    def __init__(self):
        self.request = current_app.app_context

    def transaction(self, rng):
        return rng.choice([_scoped_session, _plain_session, _connection])(rng)


@contextlib.contextmanager
def _scoped_session(rng):
    try:
        yield _InSession("db.session", db.session(), rng)
    except Exception:
        if rng.random() < 0.5:  # otherwise the end of the request rolls it back
            db.session.rollback()
        raise
    db.session.commit()


@contextlib.contextmanager
def _plain_session(rng):
    with Session(db.engine) as session, session.begin():
        yield _InSession("Session", session, rng)


@contextlib.contextmanager
def _connection(rng):
    with db.engine.begin() as connection:
        yield (transaction := _OnConnection(connection))
    for hook in transaction.hooks:
        hook()


class _InSession:
    def __init__(self, name, session, rng):
        self.name, self._session, self._rng = name, session, rng
        self.savepoint = session.begin_nested

    def add_order(self, key):
        self._session.add(Order(key=key))
        if self._rng.random() < 0.5:
            self._session.flush()

    def on_commit(self, hook):
        event.listen(self._session, "after_commit", lambda session: hook())


class _OnConnection:
    name = "engine.begin()"

    def __init__(self, connection):
        self._connection = connection
        self.savepoint = connection.begin_nested
        self.hooks = []  # a connection has no event for after its commit

    def add_order(self, key):
        self._connection.execute(db.insert(Order).values(key=key))

    def on_commit(self, hook):
        self.hooks.append(hook)
