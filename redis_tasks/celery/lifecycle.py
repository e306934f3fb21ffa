"""Does what Celery's worker does as it starts and stops: its signals, its log and its notices."""

import multiprocessing
import os
import socket
import threading
from collections import Counter
from contextvars import copy_context
from typing import Any

from billiard.process import current_process
from celery import _state, signals
from celery.app import trace

from redis_tasks.app.application import current_app
from redis_tasks.app.framework import Framework
from redis_tasks.app.plugins import WorkerInfo
from redis_tasks.celery import beat, settings, soft_limits
from redis_tasks.celery.control import worker_key
from redis_tasks.celery.running import Runner, Sender
from redis_tasks.protocol.message import encode
from redis_tasks.utils.log import log
from redis_tasks.utils.service import Service

_DESCRIBE_EVERY = 60.0
_COUNT_EVERY = 1.0
_OLD_BROKER_PATIENCE = 1.0


class Lifecycle:
    """What the supervisor and its children have in common."""

    def __init__(self, app: Any, runner: Runner, worker: WorkerInfo) -> None:
        self._app, self._runner, self._worker = app, runner, worker
        self._key = worker_key(socket.gethostname(), worker.supervisor_pid)
        self._sender = Sender(
            app=app,
            hostname=runner.hostname,
            concurrency=worker.processes * worker.threads,
            pool_cls="prefork" if worker.threads == 1 else "threads",
            pid=worker.supervisor_pid,
        )

    def start(self) -> None:
        """Set the process up. A child does it all again, since it isn't a fork that inherits it."""
        app, sender, hostname = self._app, self._sender, self._runner.hostname
        self._runner.worker = self._key
        if type(current_app().framework) is not Framework:
            for fixup in app._fixups:  # the framework's scope looks after connections and caches
                if hasattr(type(fixup), "worker_fixup"):
                    fixup.worker_fixup.install = lambda: None
        app.loader.init_worker()
        trace.setup_worker_optimizations(app, hostname)
        signals.celeryd_init.send(hostname, instance=sender, conf=app.conf, options={})
        signals.worker_init.send(sender)
        self._create_boot_steps()
        app.log.setup((self._worker.log_level or "warning").upper(), hostname=hostname)
        signals.celeryd_after_setup.send(hostname, instance=sender, conf=app.conf)

    def _create_boot_steps(self) -> None:
        for step in filter(settings.is_only_created, self._app.steps["worker"]):
            try:
                step(self._sender)
            except (AttributeError, TypeError) as error:
                log.warning("the boot step %s needs Celery's worker: %s", step.__name__, error)

    def ready(self) -> None:
        raise NotImplementedError

    def stopping(self) -> None:
        signals.worker_shutting_down.send(
            self._runner.hostname, sig="SIGTERM", how="Warm", exitcode=0
        )

    def stop(self) -> None:
        raise NotImplementedError


class ChildLifecycle(Lifecycle):
    def ready(self) -> None:
        pool = settings.pool_name(self._app.conf)
        _state._set_task_join_will_block("gevent" not in pool and "eventlet" not in pool)
        soft_limits.start()
        current_process().index = index = self._worker.number or 0
        multiprocessing.current_process().name = f"PoolWorker-{index + 1}"
        self._app.loader.init_worker_process()
        before = copy_context()
        signals.worker_process_init.send(None)
        if self._worker.threads == 1:  # as in Celery, a pool's threads don't inherit these
            now = copy_context().items()
            self._runner.variables = {key: value for key, value in now if key not in before}
        self._counted: Counter[str] = Counter()
        self._counting = Service("counting Celery's tasks", self._count).start()

    def stop(self) -> None:
        signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)

    def _count(self) -> float:
        """Add the tasks that this process has started to the worker's totals."""
        started = Counter(dict(self._runner.started))
        if new := started - self._counted:
            self._counted = started
            fields = {f"total:{name}": count for name, count in new.items()}
            current_app().broker.celery.describe_worker(self._key, fields, add=True)
        return _COUNT_EVERY


class SupervisorLifecycle(Lifecycle):
    def start(self) -> None:
        super().start()
        for name, instead in settings.unsupported(self._app):
            log.warning("Celery's %s can't be honoured: %s", name, instead)
        if scheduler := beat.other_scheduler(self._app):
            log.warning("the schedules are in %s, so keep `celery beat` running", scheduler)
        if self._app.conf.broker_read_url:
            check = threading.Thread(target=self._check_old_broker, name="old broker", daemon=True)
            check.start()
            check.join(_OLD_BROKER_PATIENCE)

    def ready(self) -> None:
        self._is_new = True
        Service("describing the worker to Celery", self._describe).start().has_run.wait(1)
        signals.worker_ready.send(self._sender)

    def stop(self) -> None:
        signals.worker_shutdown.send(self._sender)
        self._app.loader.shutdown_worker()

    def _describe(self) -> float:
        store = current_app().broker.celery
        if self._is_new:  # in a container, an earlier worker may have had the same host and pid
            store.forget_worker(self._key)
            self._is_new = False
        names = sorted(name for name in self._app.tasks if not name.startswith("celery."))
        store.describe_worker(self._key, {"tasks": encode(names)})
        return _DESCRIBE_EVERY

    def _check_old_broker(self) -> None:
        advice = "Only a `celery worker` runs those, so keep one until they are gone"
        try:
            if count := settings.waiting_in_old_broker(self._app):
                log.warning("Celery's old broker still holds %d message(s). %s.", count, advice)
        except Exception as error:
            problem = f"Celery's old broker can't be asked for messages ({type(error).__name__})"
            then = "Then remove broker_url, if REDIS_TASKS names the jobs' Redis"
            log.warning("%s. %s. %s.", problem, advice, then)
