"""Works out a message's queues, priority and time from Celery's settings."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from celery.utils.time import maybe_iso8601, maybe_make_aware

from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

_DELAYED_EXCHANGE, _DELAY_WORDS = "celery_delayed_27", 28  # how Celery delays on quorum queues


def queues_for(app: Any, exchange: Any, routing_key: str, declared: Sequence[Any]) -> list[str]:
    """Return the queues to which a broker would deliver the message."""
    if not (name := getattr(exchange, "name", exchange)):
        return [queue_name(routing_key)]
    if name == _DELAYED_EXCHANGE:
        name, routing_key = None, routing_key.split(".", _DELAY_WORDS)[-1]
    known = {queue.name: queue for queue in (*app.amqp.queues.values(), *(declared or ()))}
    bound = [each for each, queue in known.items() if _is_bound(queue, name, routing_key or "")]
    # A broker would drop a message that matches no binding.
    fallback = declared[0].name if declared else app.conf.task_default_queue
    return list(map(queue_name, bound or [fallback]))


def _is_bound(queue: Any, exchange: str | None, routing_key: str) -> bool:
    for binding in (queue, *queue.bindings):
        if binding.exchange is not None and exchange in (None, binding.exchange.name):
            kind, key = binding.exchange.type, binding.routing_key or ""
            is_match = kind == "topic" and _topic(key).fullmatch(f"{routing_key}.")
            if kind == "fanout" or key == routing_key or is_match:
                return True
    return False


@cache
def _topic(pattern: str) -> re.Pattern[str]:
    """Return what matches a routing key, with a dot added, for a topic exchange's binding."""
    wildcards = {"*": r"[^.]*\.", "#": r"(?:[^.]*\.)*"}
    return re.compile("".join(wildcards.get(w) or re.escape(f"{w}.") for w in pattern.split(".")))


def queue_name(name: str) -> str:
    try:
        return validators.key_part(name)
    except ValueError as error:
        raise ConfigurationError(f"a Celery queue can't be adopted: {error}") from None


def priority_of(app: Any, priority: Any) -> int:
    """Return the job's priority. On Redis, Celery runs 0 first; on RabbitMQ, the highest."""
    if not priority:
        return 0
    conf = app.conf
    is_amqp = re.match("(py)?amqp|librabbitmq", str(conf.broker_write_url or ""))
    level = max(0, min(int(priority), 99))
    return level if is_amqp or conf.task_queue_max_priority else -level


def moment(app: Any, header: str) -> datetime:
    """Return the time in an `eta` or `expires` header. One with no zone is in the app's."""
    aware: datetime = maybe_make_aware(maybe_iso8601(header), app.timezone)
    return aware
