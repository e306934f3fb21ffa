"""A worker's duty: forward the outbox rows that their committer left behind."""

import atexit
import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from django.db import DatabaseError, Error, connections
from msgspec import DecodeError

from django_integration.db import outbox
from django_integration.db.connections import Database
from redis_tasks.app.application import Integration
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import MAX_BATCH_JOBS, microseconds
from redis_tasks.worker.common.logs import ErrorThrottle

LEFT_AFTER = 10.0
EVERY = 5.0
_WAIT_AT_EXIT = 2.0

_LEFT_BEHIND = (
    f"SELECT id, queue, job_id, sent_at, LENGTH(body) FROM {outbox.TABLE} "
    f"WHERE id > %s AND sent_at < %s ORDER BY id"
)


class _Row(NamedTuple):
    id: int
    queue: str
    job_id: str
    sent_at: int
    size: int


def relays(integration: Integration) -> list["Relay"]:
    """One for each database, so that a silent one holds up no other."""
    found = [
        Relay(integration, alias)
        for alias, settings in connections.settings.items()
        if settings["ENGINE"] != "django.db.backends.dummy" and outbox.is_allowed_on(alias)
    ]
    for relay in found:
        atexit.register(relay.stop)
    return found


class Relay:
    """It locks no row: forwarding is idempotent, so any number of workers may run one."""

    def __init__(self, integration: Integration, alias: str) -> None:
        self.__name__ = f"outbox of database {alias!r}"
        self._integration, self._alias = integration, alias
        self._errors = ErrorThrottle(self.__name__)
        self._has_table = False
        self._in_round = threading.Lock()

    def stop(self) -> None:
        """Let the round end, and start no other. An exit during TLS set-up can segfault."""
        self._in_round.acquire(timeout=_WAIT_AT_EXIT)

    def __call__(self) -> float:
        try:
            with self._in_round, closing(self._own_connection()) as database:
                if self._is_migrated(database):
                    self._forward_all(database)
        except (Error, BrokerUnavailable, DecodeError) as error:
            self._has_table = False
            self._errors.report(error, expected=True)
        else:
            self._errors.clear()
        return EVERY

    def _own_connection(self) -> Database:
        """Outside any pool, which would keep connections open between rounds."""
        shared = connections[self._alias]
        settings: dict[str, Any] = shared.settings_dict | {"AUTOCOMMIT": True}
        settings["OPTIONS"] = {k: v for k, v in settings["OPTIONS"].items() if k != "pool"}
        own = connections[self._alias] = type(shared)(settings, self._alias)
        return own

    def _is_migrated(self, database: Database) -> bool:
        if database.vendor == "sqlite" and not _exists(str(database.settings_dict["NAME"])):
            return False  # connecting would create the file
        self._has_table = self._has_table or outbox.TABLE in database.introspection.table_names()
        return self._has_table

    def _forward_all(self, database: Database) -> None:
        """In order. A failure holds up only its queue, and the rest of the same send."""
        stuck: set[str | int] = set()
        failure = None
        for queue, group in groupby(_left_behind(database), attrgetter("queue")):
            for rows in outbox.portions((row, row.size) for row in group):
                job_ids = [row.job_id for row in rows if row.sent_at not in stuck]
                try:
                    if job_ids and queue not in stuck:
                        outbox.forward(self._integration, database, job_ids)
                        outbox.log.info("%s: relayed %d job(s)", self.__name__, len(job_ids))
                except (BrokerUnavailable, DecodeError) as error:
                    failure = error
                    stuck.add(queue)
                if queue in stuck:
                    stuck.update(row.sent_at for row in rows)
        if failure:
            raise failure


def _left_behind(database: Database) -> Iterator[_Row]:
    after, before = 0, outbox.now() - microseconds(LEFT_AFTER)
    page = f"{_LEFT_BEHIND} {database.ops.limit_offset_sql(0, MAX_BATCH_JOBS)}"
    while True:
        with database.cursor() as cursor:
            cursor.execute(page, [after, before])
            rows = [_Row(*row) for row in cursor.fetchall()]
        if not rows or _is_replica(database):
            return
        yield from rows
        after = rows[-1].id


def _is_replica(database: Database) -> bool:
    """A replica that lags shows rows that have long been sent, and can't delete them."""
    try:
        with database.cursor() as cursor:
            cursor.execute(f"DELETE FROM {outbox.TABLE} WHERE 1 = 0")  # waits for no row's lock
    except DatabaseError as error:
        if re.search("read.?only", str(error), re.IGNORECASE):
            return True
        raise
    return False


def _exists(name: str) -> bool:
    return os.path.exists(unquote(urlsplit(name).path) if name.startswith("file:") else name)
