"""Celery's `revoke`, which names a task by its id or its stamps, in whatever queue it is."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from celery.utils.collections import LimitedSet
from kombu.utils.functional import maybe_list

from redis_tasks.app.application import App
from redis_tasks.celery.destination import our_app
from redis_tasks.celery.message import Envelope
from redis_tasks.errors import BrokerUnavailable

# As in Celery, a revocation also covers what is sent under that name in the next three hours.
_COVERS_LATER_SENDS_FOR = 3 * 3600
_TRUST_FOR = (
    0.002  # how long an answer that nothing is revoked holds, so that a busy worker is quick
)
_PAUSE_AFTER_ERROR = 5.0


def stamp_names(stamps: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name under which each value of these stamps is revoked."""
    for header, values in stamps.items():
        yield from (f"stamp {header}={value}" for value in maybe_list(values) or ())


def names_of(headers: Mapping[str, Any]) -> list[str]:
    """Return the names under which a message can be revoked."""
    return [str(headers["id"]), *stamp_names(headers.get("stamps") or {})]


def share_with_celerys_worker() -> None:
    """Let a `celery worker` that drains the old broker see the ids that are revoked here."""
    from celery.worker.state import revoked

    class SharedSet(LimitedSet):  # type: ignore[misc]
        def __contains__(self, task_id: Any) -> bool:
            with suppress(BrokerUnavailable):
                if our_app().broker.celery.revoked_at([str(task_id)])[0]:
                    return True
            return bool(super().__contains__(task_id))

        def __reduce__(self) -> Any:  # the worker may pickle the set for `--statedb`
            return LimitedSet, super().__reduce__()[1]

    revoked.__class__ = SharedSet


class RevocationCheck:
    """Asks Redis before each job, unless nothing has been revoked for hours."""

    def __init__(self) -> None:
        self._latest = 0.0  # the time of the latest revocation, as of the last answer
        self._trusted_until = self._paused_until = 0.0

    def is_revoked(self, app: App, envelope: Envelope) -> bool:
        now, since = time.monotonic(), envelope.sent_at - _COVERS_LATER_SENDS_FOR
        if (now < self._trusted_until and self._latest < since) or now < self._paused_until:
            return False
        try:
            self._latest, *times = app.broker.celery.revoked_at(["", *names_of(envelope.headers)])
        except BrokerUnavailable:  # on a cluster, another shard's outage must not stop this queue
            self._paused_until = time.monotonic() + _PAUSE_AFTER_ERROR
            return False
        self._trusted_until = now + _TRUST_FOR
        return any(revoked and revoked >= since for revoked in times)
