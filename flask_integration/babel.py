"""Carries Flask-Babel's locale and time zone. It is imported only if `CARRY` is set."""

from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import flask_babel
from flask import has_app_context, has_request_context

from redis_tasks.app.propagation import Propagator, dump_zone, load_zone

# Flask-Babel 4 needs a zone from pytz. Version 5 uses the standard library's.
_named_zone = getattr(flask_babel, "timezone", ZoneInfo)


class Language(Propagator):
    name = "language"

    def capture(self) -> str | None:
        locale = _selected(flask_babel.get_locale)
        return str(locale) if locale else None

    def restore(self, value: str) -> None:
        state = flask_babel._get_current_context()
        state.babel_locale = state.forced_babel_locale = flask_babel.Locale.parse(value)


class TimeZone(Propagator):
    name = "timezone"

    def capture(self) -> str | float | None:
        zone = _selected(flask_babel.get_timezone)
        return dump_zone(zone) if zone else None

    def restore(self, value: str | float) -> None:
        zone = load_zone(value)
        state = flask_babel._get_current_context()
        state.babel_tzinfo = _named_zone(zone) if isinstance(zone, str) else zone


def _selected(get: Callable[[], Any]) -> Any:
    """Return Flask-Babel's choice, or None if its selector needs a request and there is none.

    The choice isn't left in its cache. A view may log the user in, or change their language, after
    the send.
    """
    if not has_app_context():
        return None
    state = flask_babel._get_current_context()
    cached = getattr(state, "babel_locale", None), getattr(state, "babel_tzinfo", None)
    try:
        return get()
    except (RuntimeError, AttributeError):  # a selector may read `request` or `g.user`
        if has_request_context():
            raise
        return None
    finally:
        state.babel_locale, state.babel_tzinfo = cached
