"""Saves and loads what lets a job resume: its cursor, its steps and its inputs."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from redis_tasks.errors import BrokerUnavailable, ConfigurationError, Requeue
from redis_tasks.execution.attempt import Attempt
from redis_tasks.tasks import results
from redis_tasks.utils.clock import backoff
from redis_tasks.utils.log import log

T = TypeVar("T")


class CheckpointStore:
    """One of a running job's hashes in Redis.

    Every call waits out an outage: going on unsaved would repeat work, and failing would lose it.
    """

    def __init__(self, attempt: Attempt, kind: str = "state") -> None:
        if attempt.members:
            raise ConfigurationError("a batch can't save, wait or read a result: it is many jobs")
        self._attempt, self._app = attempt, attempt.context.app
        self._store = self._app.transport.store(attempt.queue)
        self._hash = f"{kind}:{attempt.job.id}"
        attempt.state = self._cache = {} if attempt.state is None else attempt.state

    def encode(self, value: Any, subject: str, step: results.StepFunction | None = None) -> bytes:
        """Return the value as it is stored. `subject` names it in an error."""
        limit = self._app.settings.max_payload
        return results.write_result(value, limit, f"{self._attempt.job.task}: {subject}", step=step)

    def load(self, field: str) -> bytes | None:
        return self._retry(lambda: self._store.load(self._hash, field))

    def has_waited(self, field: str) -> bool:
        """Return whether a wait is over. A job with no history can't have been suspended."""
        return bool(self._attempt.job.history and self.load(field))

    def receive(self, name: str) -> bytes | None:
        return self._retry(lambda: self._store.receive(self._attempt.job.id, name))

    def cursor(self) -> Any:
        if "cursor" not in self._cache:
            self._cache["cursor"] = self.load("cursor")
        return self._cache["cursor"] and results.read_result(self._cache["cursor"])

    def previous(self) -> Any:
        """Return the result of the workflow's previous step, or the list of a group's results."""
        job_id, control = self._attempt.job.id, self._attempt.control
        if "inputs" not in self._cache:
            inputs = self._retry(lambda: list(self._store.inputs(job_id, control.inputs)))
            self._cache["inputs"] = inputs
        if "previous" not in self._cache:
            values = [found and results.read_result(found) for found in self._cache["inputs"]]
            self._cache["previous"] = values if control.gathers else next(iter(values), None)
        return self._cache["previous"]

    def save(self, field: str, value: bytes) -> bool:
        """Save now and return True, or after the job's open transaction and return False."""
        attempt = self._attempt
        claim = attempt.context.consumer, attempt.claimed_at

        def write() -> bool:
            return self._store.save(*claim, self._hash, field, value)

        def save_now() -> None:
            if attempt.is_lost or not self._retry(write):
                raise Requeue("another worker has the job now")
            if field == "cursor":
                self._cache[field] = value

        if self._app.transactions.after_commit(save_now):
            return False
        save_now()
        return True

    def _retry(self, call: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return call()
            except BrokerUnavailable as error:
                if not failures:
                    log.warning("%s is waiting for Redis: %s", self._attempt.job.id, error)
                failures += 1
                time.sleep(backoff(failures, 0.5))
