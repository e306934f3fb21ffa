"""Notices what a job has changed on a connection object, which the next job must not inherit."""

from functools import cache
from typing import Any

from django.utils.functional import cached_property

from django_integration.db import tenants
from django_integration.db.connections import Database

# Django itself changes these attributes as it connects and runs transactions.
_DJANGOS_OWN = (
    *("connection", "autocommit", "isolation_level", "close_at", "errors_occurred"),
    *("health_check_enabled", "health_check_done", "closed_in_transaction", "_named_cursor_idx"),
    *("in_atomic_block", "atomic_blocks", "commit_on_exit", "needs_rollback", "rollback_exc"),
    *("savepoint_state", "savepoint_ids", "run_on_commit", "run_commit_hooks_on_set_autocommit_on"),
)
_ATTRIBUTE = "_redis_tasks_baseline"


class _Baseline:
    """The attributes that a connection object had before any job used it."""

    _original: dict[str, Any]
    _last_seen: dict[str, Any]

    def __init__(self, database: Any) -> None:
        self._database, self._connect = database, database.connect
        backend: type = type(database)
        self._ignored = _ignored(backend)
        setattr(database, _ATTRIBUTE, self)
        if database.settings_dict["CONN_MAX_AGE"] != 0:
            database.connect = self._connect_and_record
        self._record()

    def is_untouched(self) -> bool:
        """Return whether nothing at all has changed since the last check. This is quick."""
        return bool(vars(self._database) == self._last_seen)

    def holds(self) -> bool:
        seen = _copy(self._database)
        is_intact = self._significant(seen) == self._original
        if is_intact:
            self._last_seen = seen
        return is_intact

    def _record(self) -> None:
        self._last_seen = _copy(self._database)
        self._original = self._significant(self._last_seen)

    def _connect_and_record(self) -> None:
        """Accept what `connection_created` receivers change, or no connection would be kept."""
        was_intact = self.holds()
        self._connect()
        if was_intact:
            self._record()

    def _significant(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {name: attributes[name] for name in attributes.keys() - self._ignored}


def adopt(database: Database) -> None:
    _Baseline(database)


def is_untouched(database: Database) -> bool:
    baseline: _Baseline | None = getattr(database, _ATTRIBUTE, None)
    return baseline is not None and baseline.is_untouched()


def holds(database: Database) -> bool:
    """Return whether the connection object is as a new request would find it."""
    baseline: _Baseline | None = getattr(database, _ATTRIBUTE, None)
    return baseline is not None and baseline.holds()


def _copy(database: Database) -> dict[str, Any]:
    return vars(database) | {"execute_wrappers": list(database.execute_wrappers)}


@cache
def _ignored(backend: type) -> frozenset[str]:
    members = (member for base in backend.__mro__ for member in vars(base).items())
    cached = [name for name, value in members if isinstance(value, cached_property)]
    return frozenset((*_DJANGOS_OWN, *tenants.ATTRIBUTES, *cached))
