"""The `Plugin` of an adopted app. It imports a worker's modules only when they are needed."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from celery import signals

from redis_tasks.app.plugins import Plugin, WorkerInfo
from redis_tasks.celery import destination, revocations, settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.message import CELERY_REPORT
from redis_tasks.tasks.registry import registry

if TYPE_CHECKING:
    from redis_tasks.celery.lifecycle import Lifecycle
    from redis_tasks.celery.running import Runner


class CeleryPlugin(Plugin):
    def __init__(self, app: Any) -> None:
        self._app = app
        self._has_imported = False
        self._lifecycle: Lifecycle | None = None
        signals.beat_init.connect(self._on_beat_init)
        signals.worker_init.connect(self._on_worker_init)

    @cached_property
    def _runner(self) -> "Runner":
        from redis_tasks.celery.running import Runner

        return Runner(self._app)

    def default_url(self) -> str | None:
        return settings.redis_url(self._app.conf)

    def import_tasks(self) -> None:
        from redis_tasks.celery import beat, specs

        app, runner = self._app, self._runner
        if not self._has_imported:
            self._has_imported = True  # Celery runs Django's checks, which may come back here
            app.loader.import_default_modules()
            app.finalize()
        queue = specs.usual_queue(app, CELERY_REPORT, {})
        specs.register(specs.AdoptedSpec(runner.report, name=CELERY_REPORT, queue=queue, retries=5))
        tick = partial(beat.send_tick, app)
        specs.register(specs.AdoptedSpec(tick, name=beat.TICK_TASK, queue=queue, rerun=False))
        for task in list(app.tasks.values()):
            specs.register(specs.spec_for(app, task, runner))

    def schedules(self) -> Iterable[Any]:
        from redis_tasks.celery import beat

        if beat.TICK_TASK not in registry:
            self.import_tasks()
        return beat.schedules(self._app, registry[beat.TICK_TASK])

    def worker_defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        return settings.worker_defaults(self._app.conf, flags)

    def on_start(self, worker: WorkerInfo) -> None:
        from redis_tasks.celery.lifecycle import ChildLifecycle, SupervisorLifecycle

        if destination.is_in_memory(self._app, destination.our_app()):
            raise ConfigurationError(
                "broker_url is memory://, so Celery's tasks stay in the process that sends them. "
                "Remove that setting, or name a Redis."
            )
        lifecycle = SupervisorLifecycle if worker.number is None else ChildLifecycle
        self._lifecycle = lifecycle(self._app, self._runner, worker)
        self._lifecycle.start()
        self.import_tasks()  # a signal's receiver may have added some

    def on_ready(self) -> None:
        if self._lifecycle:
            self._lifecycle.ready()

    def on_stopping(self) -> None:
        if self._lifecycle:
            self._lifecycle.stopping()

    def on_stop(self) -> None:
        if self._lifecycle:
            self._lifecycle.stop()

    # Celery's own processes

    def _on_worker_init(self, sender: Any, **_: Any) -> None:
        if self._lifecycle or getattr(sender, "app", None) != self._app:
            return
        if type(sender).__name__ == "TestWorkController":
            from celery.contrib.testing.worker import test_worker_stopped

            destination.with_test_worker.add(self._app)
            test_worker_stopped.connect(self._on_test_worker_stopped)
        elif not destination.is_in_memory(self._app, destination.our_app()):
            revocations.share_with_celerys_worker()

    def _on_test_worker_stopped(self, sender: Any, **_: Any) -> None:
        if sender == self._app:
            destination.with_test_worker.discard(self._app)

    def _on_beat_init(self, sender: Any, **_: Any) -> None:
        from redis_tasks.celery import beat

        if sender.app is self._app:
            beat.take_over(sender)
