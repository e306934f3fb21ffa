"""Lets a job reuse an earlier job's PostgreSQL session, after a reset, instead of connecting.

When a job ends, its session is reset and kept as a spare, and Django sees a closed connection. When
Django next connects it is handed that session, and sets it up as it would a new one.

Behind a pooler the session belongs to other clients too, so the connection is simply closed.
"""

import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from django_integration.db import query_cancel
from django_integration.db.connections import Database

UNUSED_FOR = 1.0
LIFETIME = 60.0  # sessions expire so that new credentials, role defaults and DNS take effect

_SKIP_CHECK_WITHIN = 0.002  # a session that answered this recently needs no health check

# This is DISCARD ALL, spelled out as in PostgreSQL's manual so that it can share a round trip.
# RESET ROLE brings back a role that was given at login.
_RESET = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DEALLOCATE ALL; "
    "UNLISTEN *; SELECT pg_catalog.pg_advisory_unlock_all(); "
    "DISCARD PLANS; DISCARD TEMP; DISCARD SEQUENCES"
)
# This query detects a pooler, which makes up the pid that it tells a client, logs in without the
# client's parameters, and has sessions that are older than the client. It also detects a setting
# that was made at login, which would not survive the reset.
_OWNERSHIP_QUERY = """
    SELECT pid, extract(epoch FROM pg_catalog.statement_timestamp() - backend_start)::float8, (
        SELECT bool_and(source <> 'session' AND (name <> 'client_encoding' OR source = 'client'))
        FROM pg_catalog.pg_show_all_settings()
    ) FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())
"""
# This matches SQL that makes a session unfit for reuse. The reset leaves a custom setting empty
# rather than undefined, and can't undo the other statements.
_SURVIVES_RESET = re.compile(
    r"""set_config(?!\('\w+')|setseed|\bset\s+(\w+\s+)?[\w"]+\.|^\s*(listen|load)\b"""
)
# A job can change these attributes of the driver's connection, in psycopg 3 or 2.
_DRIVER_SETTINGS = (
    *("isolation_level", "read_only", "readonly", "deferrable", "prepare_threshold"),
    *("cursor_factory", "server_cursor_factory", "row_factory"),
)
_CALLBACKS = ("_notice_handlers", "_notify_handlers")


class _Session:
    """A driver's connection, with what is needed to decide whether it can be reused."""

    def __init__(self, raw: Any, params: dict[str, Any], isolation_level: object) -> None:
        self.raw, self.params, self.isolation_level = raw, params, isolation_level
        # Never reuse a session whose driver prepares statements, because the reset removes them.
        self.spoiled = params.get("prepare_threshold") is not None
        self.unused_since = 0.0
        self._too_old_at = time.monotonic() + LIFETIME
        self._driver_state = self._read_driver_state()
        self._adapters = hasattr(raw, "adapters") and type(raw.adapters)(raw.adapters)

    def reset(self, zone: str | None) -> bool:
        """Reset the session, and return whether it can be reused.

        The time zone is set here too, which saves Django's set-up a round trip.
        """
        if self.spoiled or time.monotonic() > self._too_old_at:
            return False
        if self._adapters:
            self.raw._adapters = type(self._adapters)(self._adapters)
        sql = _RESET + ("; SET TIME ZONE '{}'".format(zone.replace("'", "''")) if zone else "")
        return self._read_driver_state() == self._driver_state and self._succeeds(sql.encode())

    def is_alive(self) -> bool:
        return time.monotonic() - self.unused_since < _SKIP_CHECK_WITHIN or self._succeeds(
            b"SELECT"
        )

    def _succeeds(self, sql: bytes) -> bool:
        raw = self.raw
        try:
            if raw.closed or not raw.autocommit or raw.info.transaction_status:
                return False
            if hasattr(raw, "pgconn"):  # this costs a third as much as a cursor
                return not raw.pgconn.exec_(sql).error_message
            with raw.cursor() as cursor:
                cursor.execute(sql)
        except raw.Error:
            return False
        return True

    def _read_driver_state(self) -> list[object]:
        settings = [getattr(self.raw, name, None) for name in _DRIVER_SETTINGS]
        return settings + [len(getattr(self.raw, name, ())) for name in _CALLBACKS]


class _Spares:
    """The sessions that no job is using, by alias, the least recently used on the left."""

    def __init__(self) -> None:
        self._sessions: defaultdict[str, deque[_Session]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._closer_running = False

    def put(self, alias: str, session: _Session) -> None:
        with self._lock:
            session.unused_since = time.monotonic()
            self._sessions[alias].append(session)
            if not self._closer_running:
                threading.Thread(
                    target=self._close_unused, name="spare sessions", daemon=True
                ).start()
                self._closer_running = True

    def take(self, alias: str) -> _Session | None:
        with self._lock:
            sessions = self._sessions[alias]
            return sessions.pop() if sessions else None

    def _close_unused(self) -> None:
        """Close the sessions that stay unused for UNUSED_FOR seconds, until none is left."""
        while True:
            time.sleep(UNUSED_FOR / 4)
            with self._lock:
                for sessions in self._sessions.values():
                    while sessions and sessions[0].unused_since + UNUSED_FOR < time.monotonic():
                        sessions.popleft().raw.close()
                if not any(self._sessions.values()):
                    self._closer_running = False
                    return


class _Connector:
    """Replaces one connection's `get_new_connection` to reuse sessions, and watches its queries."""

    def __init__(self, database: Any) -> None:
        self._database, self._connect = database, database.get_new_connection
        self.session: _Session | None = None
        database.get_new_connection = self
        database.execute_wrappers.insert(0, self._watch)

    def __call__(self, params: dict[str, Any]) -> Any:
        database = self._database
        while session := _spares.take(database.alias):
            if session.params == params and session.is_alive():
                database.isolation_level = session.isolation_level
                break
            session.raw.close()
        self.session = session
        return session.raw if session else self._open_session(params)

    def _open_session(self, params: dict[str, Any]) -> Any:
        database, began = self._database, time.monotonic()
        raw = self._connect(params)
        if began > _shared_until.get(database.alias, 0):
            if _is_dedicated(raw, began):
                self.session = _Session(raw, params, database.isolation_level)
            else:
                _shared_until[database.alias] = began + LIFETIME
        return raw

    def _watch(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        # A server-side cursor spoils the session. If the cursor outlived its job, it would send
        # CLOSE in the middle of another job.
        named = getattr(context["cursor"].cursor, "name", None)
        if self.session and (named or _has_lasting_effect(str(sql).lower())):
            self.session.spoiled = True
        return execute(sql, params, many, context)


def _is_dedicated(raw: Any, began: float) -> bool:
    """Return whether the server made this session for this connection, and it is unchanged."""
    try:
        # Turn autocommit on, as Django is about to do anyway.
        raw.autocommit = True
        with raw.cursor() as cursor:
            cursor.execute(_OWNERSHIP_QUERY)
            pid, age, settings_intact = cursor.fetchone()
    except raw.Error:  # the server may speak PostgreSQL's protocol without being PostgreSQL
        return False
    is_new = age is None or age <= time.monotonic() - began  # an assumed role may not see the age
    return bool(pid == raw.info.backend_pid and is_new and settings_intact)


def _has_lasting_effect(sql: str) -> bool:
    return ("set" in sql or "listen" in sql or "load" in sql) and bool(_SURVIVES_RESET.search(sql))


def adopt(database: Database) -> None:
    """Turn on session reuse if Django would otherwise open a PostgreSQL session for each job."""
    settings, connect = database.settings_dict, database.get_new_connection
    if (
        database.vendor == "postgresql"
        and settings["CONN_MAX_AGE"] == 0
        and settings["AUTOCOMMIT"]
        and not settings["OPTIONS"].get("pool")
        and connect.__module__.startswith("django.")  # another backend may pool in its own way
    ):
        _Connector(database)


def close(database: Database) -> None:
    """Close the connection as far as Django can tell, but keep its session if that can be reset."""
    connector = database.get_new_connection
    if isinstance(connector, _Connector):
        query_cancel.release(database)
        session, connector.session = connector.session, None
        if session and session.raw is database.connection and session.reset(database.timezone_name):
            database.connection = None
            _spares.put(database.alias, session)
    database.close()


def forget_spares() -> None:
    """Drop the spare sessions after a fork, because they belong to the parent."""
    global _spares
    _spares = _Spares()


_spares = _Spares()
# Each alias maps to a time until which it is assumed to be behind a pooler, so that few jobs pay
# for the ownership query.
_shared_until: dict[str, float] = {}
