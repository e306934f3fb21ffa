"""What a running job saves in Redis so that a later run can resume: its cursor and its steps."""

import time
from typing import Any

from redis_tasks.errors import BrokerUnavailable, Requeue
from redis_tasks.execution.attempt import Attempt
from redis_tasks.tasks import results
from redis_tasks.utils.clock import backoff
from redis_tasks.utils.log import log


class CheckpointStore:
    """Waits out an outage, since going on unsaved would repeat work, and failing would lose it."""

    def __init__(self, run: Attempt, kind: str = "state") -> None:
        self._run, self._app = run, run.host.app
        self._records = self._app.transport.store(run.queue)
        self._hash = f"{kind}:{run.job.id}"
        run.state = self._known = {} if run.state is None else run.state

    def write(self, value: Any, subject: str, step: results.StepFunction | None = None) -> bytes:
        limit = self._app.settings.max_payload
        return results.write_result(value, limit, f"{self._run.job.task}: {subject}", step=step)

    def load(self, field: str) -> bytes | None:
        found: bytes | None = self._retry(self._records.load, self._hash, field)
        return found

    def cursor(self) -> Any:
        if "cursor" not in self._known:
            self._known["cursor"] = self.load("cursor")
        return self._known["cursor"] and results.read_result(self._known["cursor"])

    def previous(self) -> Any:
        control = self._run.control
        if "inputs" not in self._known:
            self._known["inputs"] = self._retry(
                lambda: list(self._records.inputs(self._run.job.id, control.inputs))
            )
        if "previous" not in self._known:
            values = [found and results.read_result(found) for found in self._known["inputs"]]
            self._known["previous"] = values if control.gathers else next(iter(values), None)
        return self._known["previous"]

    def save(self, field: str, value: bytes) -> bool:
        """Save now, or once the job's open transaction commits. Returns whether it was now."""

        def store() -> None:
            run = self._run
            claim = run.host.name, run.claimed_at
            if run.lost or not self._retry(self._records.save, *claim, self._hash, field, value):
                raise Requeue("another worker has the job now")
            if field == "cursor":
                self._known[field] = value

        if self._app.transactions.after_commit(store):
            return False
        store()
        return True

    def _retry(self, call: Any, *args: Any) -> Any:
        failures = 0
        while True:
            try:
                return call(*args)
            except BrokerUnavailable as error:
                if not failures:
                    log.warning("%s is waiting for Redis: %s", self._run.job.id, error)
                failures += 1
                time.sleep(backoff(failures, 0.5))
