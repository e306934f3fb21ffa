import asyncio
from functools import partial

from flask import current_app
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError as Error

in_thread = lambda function: partial(asyncio.to_thread, function)  # noqa: E731
atomic = lambda: session().begin()  # noqa: E731
roll_back = lambda: session().rollback()  # noqa: E731


def session():
    return current_app.extensions["sqlalchemy"].session()


def execute(sql):
    session().execute(text(sql))
