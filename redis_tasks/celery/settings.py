"""Reads what Celery's settings mean for a worker, and names those that it can't honour."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from celery.app.defaults import DEFAULTS
from celery.bootsteps import StartStopStep, Step
from kombu.common import Broadcast

_EVENTS = "no events are sent, so Flower shows nothing. Use the dashboard"
_UNSUPPORTED = {
    "worker_send_task_events": _EVENTS,
    "task_send_sent_event": _EVENTS,
    "task_protocol": "messages always have protocol 2",
    "worker_direct": "a worker has no queue of its own",
    "worker_autoscaler": "the number of processes is fixed",
    "worker_consumer": "Celery's consumer doesn't run",
    "worker_agent": "Celery's agent doesn't run",
    "worker_timer": "Celery's timer doesn't run",
    "worker_state_db": "revocations are kept in Redis",
    "worker_pool_restarts": "restart the worker instead",
    "worker_prefetch_multiplier": "a worker holds no job that it isn't about to start",
    "worker_redirect_stdouts_level": "what a task prints goes to stdout, and not to the log",
    "worker_soft_shutdown_timeout": "use --grace",
    "worker_cancel_long_running_tasks_on_connection_loss": "jobs go on while Redis is away",
    "task_acks_on_failure_or_timeout": "a job that fails or times out is kept as dead",
    "task_acks_on_failure": "a job that fails is kept as dead",
    "task_acks_on_timeout": "a job that times out is kept as dead",
    "beat_cron_starting_deadline": "a tick that was missed is made up once, however late",
    "broker_transport_options": "jobs don't go through the broker, and need no visibility_timeout",
    "security_key": "the worker doesn't call setup_security(), so the app must",
}
_THREADED_POOLS = ("thread", "gevent", "eventlet")


def redis_url(conf: Any) -> str | None:
    """Return the broker's URL if that is one Redis, which can then hold the jobs too."""
    url = conf.broker_write_url
    if not isinstance(url, str) or not re.match(r"rediss?://[^;]*$", url):
        return None
    ssl = conf.broker_use_ssl
    return url if not ssl else _with_tls(url, ssl if isinstance(ssl, Mapping) else {})


def _with_tls(url: str, options: Mapping[str, Any]) -> str:
    query = urlencode({name: getattr(value, "name", value) for name, value in options.items()})
    return re.sub("^redis:", "rediss:", url) + (query and f"{'&' if '?' in url else '?'}{query}")


def pool_name(conf: Any) -> str:
    pool = conf.worker_pool
    return (pool if isinstance(pool, str) else pool.__module__).lower()


def worker_defaults(conf: Any, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Follow Celery's pool. Code that was written for processes gets threads only from a flag."""
    pool, concurrency = pool_name(conf), int(conf.worker_concurrency or 0) or os.cpu_count() or 2
    defaults: dict[str, Any] = {"threads": 1}
    if any(word in pool for word in _THREADED_POOLS):
        defaults["threads"] = min(concurrency, 2000)
    elif "solo" not in pool and "threads" not in flags:
        defaults["processes"] = min(concurrency, 256)
    if conf.worker_max_tasks_per_child:
        defaults["max_jobs"] = int(conf.worker_max_tasks_per_child)
    if kibibytes := conf.worker_max_memory_per_child:
        defaults["max_memory"] = max(int(kibibytes) // 1024, 1)
    return defaults


def unsupported(app: Any) -> Iterator[tuple[str, str]]:
    """Yield each setting that the app has changed in vain, and what happens instead."""
    conf = app.conf
    for name, instead in _UNSUPPORTED.items():
        if name in DEFAULTS and conf.get(name) != DEFAULTS[name]:
            yield name, instead
    pool = pool_name(conf)
    if "gevent" in pool or "eventlet" in pool:
        yield "worker_pool", "jobs run on as many threads, not on greenlets"
    elif not any(word in pool for word in ("prefork", "processes", "spawn", "solo", "thread")):
        yield "worker_pool", "jobs run in processes, one at a time in each"
    if any(isinstance(queue, Broadcast) for queue in app.amqp.queues.values()):
        yield "task_queues", "a Broadcast queue's job runs on one worker, not on all"
    if str(conf.result_backend).startswith("rpc"):
        yield "result_backend", "rpc:// sends results through the old broker, which must stay up"
    for kind, steps in app.steps.items():
        for step in steps:
            is_apps = not getattr(step, "__module__", "celery.").startswith("celery.")
            if is_apps and not (kind == "worker" and is_only_created(step)):
                yield f"boot step {step.__name__}", "move its work to a worker signal"


def is_only_created(step: Any) -> bool:
    """Return whether a boot step does all of its work in `__init__`, as django-structlog's does."""
    if not (isinstance(step, type) and issubclass(step, Step)) or issubclass(step, StartStopStep):
        return False
    return all(getattr(step, name) is getattr(Step, name) for name in ("create", "include"))


def waiting_in_old_broker(app: Any) -> int:
    """Return how many messages the app's broker still holds, or raise if it can't be asked."""
    with app.connection_for_read(connect_timeout=2) as connection:
        connection.ensure_connection(max_retries=0)
        count = 0
        for queue in list(app.amqp.queues):
            with suppress(*connection.channel_errors), connection.channel() as channel:
                count += channel.queue_declare(queue, passive=True).message_count
        channel = connection.default_channel
        if hasattr(channel, "unacked_key"):  # on Redis, this has the tasks with an `eta`
            count += channel.client.hlen(channel.unacked_key)
        return count
