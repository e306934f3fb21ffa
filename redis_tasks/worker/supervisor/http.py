"""Implements `--http`: serves the supervisor's /health and /metrics."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder

from redis_tasks.errors import ConfigurationError
from redis_tasks.utils.http import TEXT, serve
from redis_tasks.utils.log import one_line
from redis_tasks.worker.common.logs import announce
from redis_tasks.worker.supervisor.children import CLEAN_UP_TIME, ChildProcess
from redis_tasks.worker.supervisor.heartbeat import Heartbeat
from redis_tasks.worker.supervisor.metrics import Metrics

_STUCK_AFTER = 5.0  # seconds; this is longer than any one call to Redis may take


class HealthState(NamedTuple):
    """A snapshot of the supervisor's state, which the HTTP threads can read."""

    started: bool
    stopping: bool
    crashing: bool  # children die as soon as they are started
    children: list[ChildProcess]
    heartbeats: Mapping[str, Heartbeat]


class HttpServer:
    """Serves /health and /metrics from background threads."""

    def __init__(
        self, metrics: Metrics, address: tuple[str, int], health: Callable[[], HealthState]
    ):
        self._health, self._metrics = health, metrics
        try:
            announce(f"/health and /metrics are at {serve(address, self.answer)}")
        except ValueError as error:
            raise ConfigurationError(f"--http: {error}") from None

    def read_reports(self, child: ChildProcess) -> None:
        """Apply the child's pending reports to the health state and the metrics."""
        while child.reports:
            report = child.reports.pop(0)
            child.failing = report.failing
            for queue, measures in report.measured:
                self._metrics.add(queue, measures)

    def answer(self, path: str, accept: str) -> tuple[int, str, bytes]:
        """Return the status code, content type and body for a request."""
        health = self._health()
        problems = list(dict.fromkeys(_problems(health)))
        if path == "/health":
            text = "".join(f"{one_line(line)}\n" for line in problems or ["ok"])
            return 503 if problems else 200, TEXT, text.encode()
        if path == "/metrics":
            encode, content_type = choose_encoder(accept)
            # Skip queues whose heartbeat is failing. Asking a silent Redis about each queue in turn
            # would outlast the scrape.
            queues = [
                queue for queue, heartbeat in health.heartbeats.items() if not heartbeat.failing
            ]
            snapshot = self._metrics.now(queues, health.children, not problems)
            return 200, content_type, encode(snapshot)
        return 404, TEXT, b"try /health or /metrics\n"


def _problems(health: HealthState) -> Iterator[str]:
    """Yield each reason why the worker is unhealthy."""
    ready, now = [child for child in health.children if child.ready], time.monotonic()
    if health.stopping or not health.started:
        yield "stopping" if health.stopping else "starting"
    elif health.crashing and not ready:
        yield "its processes keep dying"
    failing = [queue for queue, heartbeat in health.heartbeats.items() if heartbeat.failing]
    for queue in failing + [queue for child in ready for queue in child.failing]:
        yield f"can't fetch from queue {queue}"
    for child in ready:
        running = child.table.running()
        for slot in running:
            if now > slot.deadline + CLEAN_UP_TIME:
                task = slot.task.decode(errors="replace")
                yield f"process {child.pid} is stuck: {task} ignored its deadline"
        if not running and now > max(child.table.fetched_at, child.last_busy) + _STUCK_AFTER:
            yield f"process {child.pid} is stuck: it shows no life"
