"""The supervisor's main loop: it keeps the right children alive, and stops them in good order.

The main thread never calls Redis, so it answers a signal at once. Services do that for it.
"""

import gc
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from redis_tasks.app.application import App
from redis_tasks.app.plugins import each_plugin
from redis_tasks.broker.server_check import wait_for_server
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox.relay import relay_service
from redis_tasks.protocol.message import encode, random_token
from redis_tasks.tasks.registry import all_tasks, registry
from redis_tasks.tasks.scheduler import Scheduler
from redis_tasks.tasks.schedules import all_schedules
from redis_tasks.utils.clock import NEVER, backoff, now_ms
from redis_tasks.utils.log import log
from redis_tasks.utils.service import Service
from redis_tasks.utils.words import counted
from redis_tasks.worker.common import ipc
from redis_tasks.worker.common.logs import announce
from redis_tasks.worker.common.many_queues import MAX_WATCHED_QUEUES, quiet_queues_share
from redis_tasks.worker.common.options import WorkerOptions
from redis_tasks.worker.common.services import follow_failovers
from redis_tasks.worker.common.signals import Signals
from redis_tasks.worker.supervisor.children import ChildExit, ChildProcess
from redis_tasks.worker.supervisor.heartbeat import Heartbeat
from redis_tasks.worker.supervisor.isolation import groups_to_start
from redis_tasks.worker.supervisor.quiet import QuietQueues
from redis_tasks.worker.supervisor.services import Burst, Discovery
from redis_tasks.worker.supervisor.stuck import StuckJobMonitor

if TYPE_CHECKING:
    from redis_tasks.worker.supervisor.http import HttpServer

_TICK = 0.25
_LIMIT_HISTORY_EVERY = 30.0
_STABLE_AFTER = 5.0  # if a child dies sooner than this, the next one is started after a backoff
_DEPARTURE_TIMEOUT = 0.3  # how long to try telling Redis about children that held no jobs

Spawn = Callable[[list[str], int | None, int], ChildProcess]  # takes queues, group size and index


class Supervisor:
    def __init__(self, app: App, options: WorkerOptions, signals: Signals, spawn: Spawn) -> None:
        self._app, self._options, self._signals, self._spawn = app, options, signals, spawn
        self._id, self._since = random_token(), now_ms()
        app.hooks  # noqa: B018  a mistake in MIDDLEWARE should fail here, not in each child
        self._schedules, self._outboxes = all_schedules(), app.outbox_databases()
        named = {task.options.queue for task in all_tasks()}
        named |= {s.queue for s in self._schedules if s.task in registry}
        # Other threads read these three, so they are replaced and never changed.
        self._queues = list(options.queues) or sorted(named or {"default"})
        self._children: list[ChildProcess] = []
        self._burst_consumers: set[str] = set()
        self._heartbeats: dict[str, Heartbeat] = {}
        self._quiet: QuietQueues | None = None
        self._discovery = Discovery(app.broker, self._queues, signals.wake)
        self._history = Service("limiting the history", self._limit_history)
        self._stuck_jobs = StuckJobMonitor(options, app.settings.lease)
        self._announced = False  # the first children have all loaded the app
        self._burst_is_over = False
        self._stop_deadline = NEVER  # it is set when the stop begins
        self._early_crashes, self._spawn_at = 0, 0.0
        self._last_step = self._awake_since = time.monotonic()
        self.exit_code = 0
        self._http = self._start_http(options.http) if options.http else None

    def run(self) -> int:
        """Run the worker until it has stopped, and return the exit code."""
        if self._wait_for_redis():
            follow_failovers(self._app.broker)
            self._history.start()
            gc.freeze()  # this also makes the exit quick
            while (wake_at := self.step(time.monotonic())) is not None:
                sockets = [child.channel.socket for child in self._children if child.channel]
                self._signals.sleep(wake_at - time.monotonic(), sockets)
            self.await_recovery()
            for plugin in each_plugin():
                plugin.on_stop()
        announce("worker stopped")
        return self.exit_code

    def step(self, now: float) -> float | None:
        """Do what is due. Return the time of the next step, or None once every child has gone."""
        if now - self._last_step > 4 * _TICK:
            self._awake_since = now  # this process was frozen, and perhaps the children were too
        self._last_step = now
        self._reap(now)
        if self._signals.stop or self._burst_is_over or self.exit_code:
            self._stop_children(now)
            if not self._children:
                return None
        else:
            self._adopt_queues()
            self._start_children(now)
            if not self._announced and self._children and all(c.ready for c in self._children):
                self._announce()
                self._start_services()
        self._check_for_stuck_jobs(now)
        wake_at = min([now + _TICK, *(child.enforce_deadlines(now) for child in self._children)])
        return self._spawn_at if now < self._spawn_at < wake_at else wake_at

    def await_recovery(self) -> None:
        """Wait until the heartbeats have requeued whatever the children left behind."""
        started, fewest = time.monotonic(), NEVER
        patience = self._app.settings.socket_timeout + 1
        heartbeats = self._heartbeats.values()
        while exits := [each for heartbeat in heartbeats for each in list(heartbeat.exits)]:
            if len(exits) < fewest:  # hundreds of queues take a while, and that is no outage
                started, fewest = time.monotonic(), len(exits)
            holding = any(each.running or each.unacknowledged for each in exits)
            left = started + (patience if holding else _DEPARTURE_TIMEOUT) - time.monotonic()
            if left <= 0:
                if holding:
                    log.error("couldn't hand jobs back; they run again when the lease runs out")
                    self.exit_code = 1
                return
            self._signals.sleep(left)

    # Starting up

    def _start_http(self, address: tuple[str, int]) -> "HttpServer":
        from redis_tasks.worker.supervisor.http import HealthState, HttpServer  # a slow import
        from redis_tasks.worker.supervisor.metrics import Metrics

        def health() -> HealthState:
            stopping, crashing = self._stop_deadline != NEVER, self._early_crashes > 0
            heartbeats = dict(self._heartbeats)
            return HealthState(self._announced, stopping, crashing, self._children, heartbeats)

        return HttpServer(Metrics(self._app.broker, self._outboxes), address, health)

    def _wait_for_redis(self) -> bool:
        """Wait until Redis has been checked. Return False if a stop signal comes first."""
        checked: Future[None] = Future()

        def check() -> None:
            try:
                app, discovers = self._app, not self._options.queues
                wait_for_server(app.broker.client(), app.settings, self._queues, discovers)
                with suppress(ConnectionError):  # the service will try again, and report it
                    self._discover()
                checked.set_result(None)
            except Exception as error:
                checked.set_exception(error)
            self._signals.wake()

        threading.Thread(target=check, name="start-up", daemon=True).start()
        while not (checked.done() or self._signals.stop):
            self._signals.sleep(_TICK)
        if not self._signals.stop:
            checked.result()
        return not self._signals.stop

    def _discover(self) -> list[str]:
        """Look for new queues, unless `--queues` was given, and return all that are served."""
        if not self._options.queues:
            self._discovery.tick()
        return sorted(self._discovery.queues)

    def _announce(self) -> None:
        self._announced = True
        for plugin in each_plugin():
            plugin.on_ready()
        names = ", ".join(self._queues[:MAX_WATCHED_QUEUES])
        if more := len(self._queues[MAX_WATCHED_QUEUES:]):
            names += f" and {more} more"
        options, tasks = self._options, counted(len(set(registry.values())), "task")
        announce(
            f"worker ready: queues {names}; {options.processes} x {options.threads} "
            f"threads; {tasks}; Redis at {self._app.settings.url}"
        )

    def _start_services(self) -> None:
        app = self._app
        # Each database has a service of its own, so that a silent one holds up no other.
        relays = [relay_service(database, app.broker).start() for database in self._outboxes]
        scheduler = Scheduler(app.broker, self._schedules)
        senders = [*relays, Service("schedules", scheduler.tick).start()]
        if self._options.burst:

            def queues() -> list[str]:
                for service in senders:  # the burst includes the jobs of their first tick
                    service.has_run.wait()
                return self._discover()

            burst = Burst(app.broker, queues, lambda: self._burst_consumers, self._end_burst)
            Service("burst", burst.tick).start()
        elif not self._options.queues:
            Service("finding queues", self._discovery.tick).start()

    def _end_burst(self) -> None:
        self._burst_is_over = True
        self._signals.wake()

    # Queues

    def _adopt_queues(self) -> None:
        """Tell the children about new queues, and give every queue a heartbeat."""
        if new := sorted(self._discovery.queues.difference(self._queues)):
            self._queues = [*self._queues, *new]
            self._history.wake()
            for child in self._children:
                child.send(ipc.Serve(new))
        for number in range(len(self._heartbeats), len(self._queues)):
            self._start_heartbeat(number)
        if not self._quiet and quiet_queues_share(self._app.settings, len(self._queues)):
            self._quiet = QuietQueues(self._app.broker, self._heartbeats, self._consumers)
            Service("leases of quiet queues", self._quiet.tick).start()

    def _start_heartbeat(self, number: int) -> None:
        app, queue = self._app, self._queues[number]
        # Past the limit, a queue shares the thread and the client of an earlier one.
        partner = self._heartbeats.get(self._queues[number % MAX_WATCHED_QUEUES])
        client = partner.client if partner else app.broker.client()
        heartbeat = Heartbeat(app, client, queue, self._describe, self._signals.wake)
        if number and not app.settings.url.is_cluster:
            heartbeat.service.errors.share_pace(self._heartbeats[self._queues[0]].service.errors)
        heartbeat.service.start(beside=partner.service if partner else None)
        self._heartbeats[queue] = heartbeat

    def _consumers(self) -> list[str]:
        return [child.consumer for child in self._children]

    def _limit_history(self) -> float:
        self._app.broker.limit_history(self._queues)
        return _LIMIT_HISTORY_EVERY

    def _describe(self) -> dict[str, bytes]:
        """Return what `status` shows about each child. The heartbeats call this."""
        now, described = time.monotonic(), {}
        for child in self._children:
            running = [
                {
                    "id": record.job.decode(errors="replace"),
                    "task": record.task.decode(errors="replace"),
                    "seconds": round(now - record.started, 1),
                }
                for record in child.table.running()
            ]
            described[child.consumer] = encode(
                {
                    "id": self._id,
                    "host": socket.gethostname(),
                    "pid": os.getpid(),
                    "child": child.pid,
                    "since": self._since / 1000,
                    "seen": time.time(),
                    "threads": self._options.threads,
                    "grace": self._options.grace,
                    "stopping": self._stop_deadline != NEVER,
                    "running": running,
                }
            )
        return described

    # Children

    def _start_children(self, now: float) -> None:
        """Replace the children that have gone or are retiring, and start those for quarantine."""
        if now < self._spawn_at:
            return
        options, heartbeats = self._options, self._heartbeats.values()
        ordinary = sum(c.group_size is None and not c.retiring for c in self._children)
        for_quarantine = groups_to_start(heartbeats, self._children, options.threads, now)
        for group_size in [None] * (options.processes - ordinary) + for_quarantine:
            taken = {each.index for each in self._children if not each.retiring}
            index = min(set(range(len(taken) + 1)) - taken)
            try:
                child = self._spawn(self._queues, group_size, index)
            except OSError as error:
                if not self._announced:
                    raise ConfigurationError(f"can't start a process: {error}") from None
                log.error("can't start a process: %s", error)
                self._spawn_at = now + 1
                return
            child.index, self._children = index, [*self._children, child]
            if options.burst:
                self._burst_consumers = self._burst_consumers | {child.consumer}
            for heartbeat in heartbeats:
                heartbeat.service.wake()

    def _stop_children(self, now: float) -> None:
        """Begin the stop, or cut its grace period short after a second signal."""
        grace = 0.0 if self._signals.stop_now else self._options.grace
        if self._stop_deadline == NEVER or (self._signals.stop_now and now < self._stop_deadline):
            for plugin in each_plugin() if self._stop_deadline == NEVER else ():
                plugin.on_stopping()
            self._stop_deadline = now + grace
            for child in self._children:
                child.stop(abort_at=self._stop_deadline)
            if running := sum(len(child.table.running()) for child in self._children):
                jobs = counted(running, "running job")
                log.info("stopping: %s, with %g s to finish", jobs, grace)

    def _check_for_stuck_jobs(self, now: float) -> None:
        heartbeats = self._heartbeats.values()
        cancelled = {job for heartbeat in heartbeats for job in heartbeat.cancelled}
        stalled = self._stuck_jobs.inspect(self._children, now, self._awake_since, cancelled)
        for heartbeat in heartbeats:
            heartbeat.stalled = stalled

    def _reap(self, now: float) -> None:
        """Read the children's messages, and handle those children that have ended."""
        for child in self._children:
            child.receive()
            child_exit = child.poll()
            if self._http:
                self._http.read_reports(child)
            if child_exit:
                self._handle_exit(child, child_exit, now)
        if os.getpid() == 1:
            self._reap_orphans()

    def _handle_exit(self, child: ChildProcess, child_exit: ChildExit, now: float) -> None:
        self._children = [other for other in self._children if other is not child]
        is_stopping = self._stop_deadline != NEVER or self._signals.stop
        for heartbeat in self._heartbeats.values():
            if child.group_size is not None:
                heartbeat.quarantined = 0  # the count is out of date until the next renewal
            heartbeat.exits.append(child_exit._replace(with_worker=is_stopping))
            heartbeat.service.wake()
        if is_stopping:
            if count := child_exit.unacknowledged:
                log.error("%s finished jobs weren't acknowledged, and will run again", count)
                self.exit_code = 1
        elif not (child.ready and child_exit.planned):
            log.error("process %s %s", child.pid, child_exit.crash.cause)
            if not (self._announced or child.ready):
                self.exit_code = 1  # the app doesn't load, and the child has said why
            elif child.group_size is None or not child.ready:
                early = now - child.born < _STABLE_AFTER
                self._early_crashes = self._early_crashes + 1 if early else 0
                self._spawn_at = now + backoff(self._early_crashes, 2.0 if child.ready else 10.0)

    def _reap_orphans(self) -> None:
        """Wait for the processes that jobs leave behind. A container's first process gets them."""
        ours = {child.pid for child in self._children}
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in ours:
                    return
                os.waitpid(ended.si_pid, 0)
