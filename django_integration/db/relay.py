"""The service with which a worker relays the outbox rows that their senders have left behind."""

import os
from contextlib import closing
from typing import Any
from urllib.parse import unquote, urlsplit

from django.db import Error, connections
from msgspec import DecodeError

from django_integration.db.connections import Database
from django_integration.db.outbox import is_allowed_on
from django_integration.db.outbox_table import TABLE, OutboxTable
from redis_tasks import outbox
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.transport import Transport
from redis_tasks.utils.service import Service

INTERVAL = 5.0


def relay_services(transport: Transport) -> list[Service]:
    """Return one service for each database, so that a silent database holds up no other."""
    return [
        relay_service(transport, alias)
        for alias, settings in connections.settings.items()
        if settings["ENGINE"] != "django.db.backends.dummy" and is_allowed_on(alias)
    ]


def relay_service(transport: Transport, alias: str) -> Service:
    expected = Error, BrokerUnavailable, DecodeError
    return Service(
        f"outbox of database {alias!r}", _Relay(transport, alias).tick, expected=expected
    )


class _Relay:
    def __init__(self, transport: Transport, alias: str) -> None:
        self._transport, self._alias = transport, alias
        self._has_table = False

    def tick(self) -> float:
        had_table, self._has_table = self._has_table, False  # after an error, it looks again
        with closing(self._connect()) as database:
            if not _is_missing_file(database) and (
                had_table or TABLE in database.introspection.table_names()
            ):
                outbox.relay(OutboxTable(database), self._transport)
                self._has_table = True
        return INTERVAL

    def _connect(self) -> Database:
        """Return a connection outside any pool, which would keep it open between ticks."""
        shared = connections[self._alias]
        settings: dict[str, Any] = shared.settings_dict | {"AUTOCOMMIT": True}
        settings["OPTIONS"] = {k: v for k, v in settings["OPTIONS"].items() if k != "pool"}
        own = connections[self._alias] = type(shared)(settings, self._alias)
        return own


def _is_missing_file(database: Database) -> bool:
    """Return whether this is an SQLite database whose file would be created by connecting."""
    name = str(database.settings_dict["NAME"])
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    return database.vendor == "sqlite" and not os.path.exists(path)
