"""Lets a job use the PostgreSQL session of an earlier one, reset, instead of connecting anew.

When a job ends, its session is discarded and put aside, and Django sees a closed connection. When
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
LIFETIME = 60.0  # so that new credentials, role defaults and DNS take effect

_JUST_ANSWERED = 0.002  # then a session needs no health check

# DISCARD ALL, as PostgreSQL's manual spells it out: so it can share a round trip.
# RESET ROLE brings back a role that was given at login.
_RESET = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DEALLOCATE ALL; "
    "UNLISTEN *; SELECT pg_catalog.pg_advisory_unlock_all(); "
    "DISCARD PLANS; DISCARD TEMP; DISCARD SEQUENCES"
)
# A pooler makes up the pid that it tells a client, logs in without the client's parameters, and has
# sessions that are older than the client. A setting made at login would not survive the reset.
_WHOSE = """
    SELECT pid, extract(epoch FROM pg_catalog.statement_timestamp() - backend_start)::float8, (
        SELECT bool_and(source <> 'session' AND (name <> 'client_encoding' OR source = 'client'))
        FROM pg_catalog.pg_show_all_settings()
    ) FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())
"""
# The reset leaves a custom setting empty rather than undefined, and can't undo the others.
_LASTING = re.compile(
    r"""set_config(?!\('\w+')|setseed|\bset\s+(\w+\s+)?[\w"]+\.|^\s*(listen|load)\b"""
)
# What a job can change on the driver's own object, in psycopg 3 or 2.
_TRAITS = (
    *("isolation_level", "read_only", "readonly", "deferrable", "prepare_threshold"),
    *("cursor_factory", "server_cursor_factory", "row_factory"),
)
_CALLBACKS = ("_notice_handlers", "_notify_handlers")


class _Session:
    def __init__(self, raw: Any, params: dict[str, Any], isolation_level: object) -> None:
        self.raw, self.params, self.isolation_level = raw, params, isolation_level
        # A driver that prepares statements would count on those that the reset removes.
        self.spoiled = params.get("prepare_threshold") is not None
        self.unused_since = 0.0
        self._too_old_at = time.monotonic() + LIFETIME
        self._traits = self._read_traits()
        self._adapters = hasattr(raw, "adapters") and type(raw.adapters)(raw.adapters)

    def reset(self, zone: str | None) -> bool:
        """Django's set-up would take a round trip to set the zone, unless it is right already."""
        if self.spoiled or time.monotonic() > self._too_old_at:
            return False
        if self._adapters:
            self.raw._adapters = type(self._adapters)(self._adapters)
        sql = _RESET + ("; SET TIME ZONE '{}'".format(zone.replace("'", "''")) if zone else "")
        return self._read_traits() == self._traits and self._succeeds(sql.encode())

    def is_alive(self) -> bool:
        return time.monotonic() - self.unused_since < _JUST_ANSWERED or self._succeeds(b"SELECT")

    def _succeeds(self, sql: bytes) -> bool:
        raw = self.raw
        try:
            if raw.closed or not raw.autocommit or raw.info.transaction_status:
                return False
            if hasattr(raw, "pgconn"):  # a third of the cost of a cursor
                return not raw.pgconn.exec_(sql).error_message
            with raw.cursor() as cursor:
                cursor.execute(sql)
        except raw.Error:
            return False
        return True

    def _read_traits(self) -> list[object]:
        traits = [getattr(self.raw, name, None) for name in _TRAITS]
        return traits + [len(getattr(self.raw, name, ())) for name in _CALLBACKS]


class _Spares:
    """The sessions that no job is using, by alias, the least recently used on the left."""

    def __init__(self) -> None:
        self._sessions: defaultdict[str, deque[_Session]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._tended = False

    def put(self, alias: str, session: _Session) -> None:
        with self._lock:
            session.unused_since = time.monotonic()
            self._sessions[alias].append(session)
            if not self._tended:
                threading.Thread(target=self._tend, name="spare sessions", daemon=True).start()
                self._tended = True

    def take(self, alias: str) -> _Session | None:
        with self._lock:
            sessions = self._sessions[alias]
            return sessions.pop() if sessions else None

    def _tend(self) -> None:
        while True:
            time.sleep(UNUSED_FOR / 4)
            with self._lock:
                for sessions in self._sessions.values():
                    while sessions and sessions[0].unused_since + UNUSED_FOR < time.monotonic():
                        sessions.popleft().raw.close()
                if not any(self._sessions.values()):
                    self._tended = False
                    return


class _Connector:
    """Stands in for one connection's `get_new_connection`, and watches its queries."""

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
        return session.raw if session else self._connect_anew(params)

    def _connect_anew(self, params: dict[str, Any]) -> Any:
        database, began = self._database, time.monotonic()
        raw = self._connect(params)
        if began > _shared_until.get(database.alias, 0):
            if _is_ours_alone(raw, began):
                self.session = _Session(raw, params, database.isolation_level)
            else:
                _shared_until[database.alias] = began + LIFETIME
        return raw

    def _watch(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        # A server-side cursor that outlives its job would send CLOSE in the middle of another.
        named = getattr(context["cursor"].cursor, "name", None)
        if self.session and (named or _has_lasting_effect(str(sql).lower())):
            self.session.spoiled = True
        return execute(sql, params, many, context)


def _is_ours_alone(raw: Any, began: float) -> bool:
    """Whether the server made this session for this connection, and nothing has changed it."""
    try:
        raw.autocommit = True  # as Django is about to
        with raw.cursor() as cursor:
            cursor.execute(_WHOSE)
            pid, age, as_we_asked = cursor.fetchone()
    except raw.Error:  # as from a server that only speaks PostgreSQL's protocol
        return False
    is_new = age is None or age <= time.monotonic() - began  # an assumed role may not see the age
    return bool(pid == raw.info.backend_pid and is_new and as_we_asked)


def _has_lasting_effect(sql: str) -> bool:
    return ("set" in sql or "listen" in sql or "load" in sql) and bool(_LASTING.search(sql))


def adopt(database: Database) -> None:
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
    """Close it as far as Django can tell, keeping its session if that can be reset."""
    connector = database.get_new_connection
    if isinstance(connector, _Connector):
        query_cancel.release(database)
        session, connector.session = connector.session, None
        if session and session.raw is database.connection and session.reset(database.timezone_name):
            database.connection = None
            _spares.put(database.alias, session)
    database.close()


def forget_spares() -> None:
    """For a forked process, whose spare sessions are its parent's."""
    global _spares
    _spares = _Spares()


_spares = _Spares()
_shared_until: dict[str, float] = {}  # by alias, so that few jobs behind a pooler pay for asking
