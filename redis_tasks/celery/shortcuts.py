"""Spares a send the work that only a broker needs. Each of these is there for speed alone."""

import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

_PLAIN = frozenset((int, str, bool, type(None)))
_MAX_REPR = 200


def plain_repr(given: Any) -> str | None:
    """Return the text that Celery's slow `saferepr` would, if `repr` is sure to give the same."""
    if type(given) in (tuple, list, dict) and len(given) < 20:
        parts = (*given, *given.values()) if type(given) is dict else given
        for each in parts:
            if type(each) not in _PLAIN or sys.getsizeof(each) > _MAX_REPR:
                return None
        if len(text := repr(given)) < _MAX_REPR and "\\" not in text and '"' not in text:
            return text
    return None


class LazyProducer:
    """What `app.producer_or_acquire()` returns. It takes a producer from kombu's pool on first use.

    A send never uses it, but an `rpc://` backend and the app's own messages to its broker do.
    """

    def __init__(self, app: Any, given: Any = None) -> None:
        self._app, self._given = app, given
        self._release: ExitStack | None = None
        self.connection = _LazyConnection(self)

    def __enter__(self) -> Any:
        return self if self._given is None else self._given

    def __exit__(self, *exception: Any) -> None:
        del self.connection  # it refers back to this object
        if self._release:
            self._release.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.acquire(), name)

    def acquire(self) -> Any:
        if not self._release:
            self._release = ExitStack()
            acquiring = type(self._app).producer_or_acquire(self._app)
            self._real = self._release.enter_context(acquiring)
        return vars(self)["_real"]


class _LazyConnection:
    def __init__(self, producer: LazyProducer) -> None:
        self._producer = producer

    def _reraise_as_library_errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer.acquire().connection, name)
