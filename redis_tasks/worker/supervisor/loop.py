"""Keeps the right children alive, and stops them in good order. Never calls Redis or a task."""

import gc
import os
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from redis_tasks.app.application import Integration
from redis_tasks.broker.connection.client import backoff
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.quarantine import ALONE, EXCLUSIVE
from redis_tasks.execution.transitions import log
from redis_tasks.protocol.message import encode, now_ms, random_token
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.schedules import all_schedules
from redis_tasks.worker.common import ipc, startup
from redis_tasks.worker.common.logs import announce
from redis_tasks.worker.common.options import MAX_WATCHED_QUEUES, WorkerOptions
from redis_tasks.worker.common.signals import Signals
from redis_tasks.worker.common.slot_table import NEVER
from redis_tasks.worker.supervisor import services
from redis_tasks.worker.supervisor.children import ChildProcess, Command
from redis_tasks.worker.supervisor.heartbeat import Heartbeat, HeartbeatThread
from redis_tasks.worker.supervisor.scheduler import Scheduler
from redis_tasks.worker.supervisor.stuck import StuckJobMonitor

if TYPE_CHECKING:
    from redis_tasks.worker.supervisor.http import HttpServer

_TICK = 0.25
_SETTLED_AFTER = 5.0  # a child that dies sooner counts towards the backoff
_LONG_SUSPECT = 3.0  # the next one doesn't wait for it, but gets a process too
_MAX_EXCLUSION = 300.0  # how long the other suspects wait for one that must be the only one
_DEPARTURE_TIMEOUT = 0.3  # how long Redis gets to hear of a departure when no job depends on it


class Supervisor:
    def __init__(
        self,
        integration: Integration,
        flags: WorkerOptions,
        signals: Signals,
        command: Command,
    ) -> None:
        self._integration, self._broker = integration, integration.broker
        self._flags, self._signals, self._command = flags, signals, command
        self._id, self._since = random_token(), now_ms()
        self._children: list[ChildProcess] = []  # replaced, never changed: other threads read it
        self._consumers: set[str] = set()
        self._heartbeats: dict[str, Heartbeat] = {}
        self._heartbeat_threads: list[HeartbeatThread] = []
        self._inspector = StuckJobMonitor(flags, self._broker.settings.lease)
        named = {task.plan().options.queue for task in registry.values()}
        self._schedules = all_schedules()
        named |= {s.call.plan.options.queue for s in self._schedules if s.task in registry}
        self._queues = list(flags.queues) or sorted(named or {"default"})
        self._discovered: set[str] = set()
        self._discover = services.Discovery(self._broker, self._queues, self._found)
        self._announced = self._drained = False
        self._early_deaths, self._spawn_at = 0, 0.0
        self._deadline = NEVER  # of the stop, once it has begun
        self._last_tick = self._awake_since = time.monotonic()
        self._exit_code = 0
        self._monitor = self._start_monitor(flags.http) if flags.http else None

    def run(self) -> int:
        if self._start():
            while self._tick():
                pass
            self._await_recovery()
        announce("worker stopped")
        return self._exit_code

    def _start_monitor(self, address: tuple[str, int]) -> "HttpServer":
        from redis_tasks.worker.supervisor.http import HealthState, HttpServer

        def health() -> HealthState:
            stopping, crashing = self._deadline != NEVER, self._early_deaths > 0
            return HealthState(
                self._announced, stopping, crashing, self._children, dict(self._heartbeats)
            )

        return HttpServer(self._broker, address, health)

    def _start(self) -> bool:
        checked: Future[None] = Future()

        def check() -> None:
            try:
                discover = None if self._flags.queues else self._discover
                startup.wait_for_server(self._broker, self._queues, discover)
                checked.set_result(None)
            except Exception as error:
                checked.set_exception(error)
            self._signals.wake()

        threading.Thread(target=check, name="start-up", daemon=True).start()
        while not (checked.done() or self._signals.stop):
            self._signals.sleep(_TICK)
        if self._signals.stop:
            return False
        checked.result()
        services.follow_failovers(self._broker)
        gc.freeze()  # makes the exit quick, too
        return True

    def _tick(self) -> bool:
        now = time.monotonic()
        if now - self._last_tick > 4 * _TICK:
            self._awake_since = now  # we were frozen, and perhaps the children too
        self._last_tick = now
        self._reap()
        if self._signals.stop or self._drained or self._exit_code:
            self._stop(now)
            if not self._children:
                return False
        else:
            self._adopt_queues()
            self._replenish(now)
            self._announce()
        self._inspect(now)
        wake_at = min([now + _TICK, *(child.enforce(now) for child in self._children)])
        if now < self._spawn_at < wake_at:
            wake_at = self._spawn_at
        sockets = [child.channel.socket for child in self._children if child.channel]
        self._signals.sleep(wake_at - now, sockets)
        return True

    def _inspect(self, now: float) -> None:
        heartbeats = self._heartbeats.values()
        cancelled = {job for heartbeat in heartbeats for job in heartbeat.cancelled}
        stalled = self._inspector.inspect(self._children, now, self._awake_since, cancelled)
        for heartbeat in heartbeats:
            heartbeat.stalled = stalled

    def _stop(self, now: float) -> None:
        grace = 0.0 if self._signals.stop_now else self._flags.grace
        if self._deadline == NEVER or (self._signals.stop_now and now < self._deadline):
            self._deadline = now + grace
            for child in self._children:
                child.stop(grace)
            if running := sum(len(child.table.running()) for child in self._children):
                log.info("stopping: %s, with %g s to finish", _count(running, "running job"), grace)

    def _reap(self) -> None:
        for child in self._children:
            child.listen()
            child_exit = child.child_exit()
            if self._monitor:
                self._monitor.absorb(child)
            if not child_exit:
                continue
            self._children = [other for other in self._children if other is not child]
            for heartbeat in self._heartbeats.values():
                heartbeat.exits.append(child_exit)
                heartbeat.hurry()
                heartbeat.suspects = heartbeat.suspects if child.group_size is None else 0
            stopping = self._deadline != NEVER or self._signals.stop
            if stopping and child_exit.unacknowledged:
                log.error(
                    "%s finished jobs weren't acknowledged, and will run again",
                    child_exit.unacknowledged,
                )
                self._exit_code = 1
            if child.ready and child_exit.planned:
                continue
            if not stopping:
                log.error("process %s %s", child.pid, child_exit.crash.cause)
                self._note_crash(child, child_exit.time)
        if os.getpid() == 1:
            self._reap_orphans()

    def _note_crash(self, child: ChildProcess, now: float) -> None:
        if not (self._announced or child.ready):
            self._exit_code = 1  # the app doesn't load, and the child has said why
        elif child.group_size is None or not child.ready:
            self._early_deaths = self._early_deaths + 1 if now - child.born < _SETTLED_AFTER else 0
            self._spawn_at = now + backoff(self._early_deaths, 2.0 if child.ready else 10.0)

    def _reap_orphans(self) -> None:
        """As a container's first process, we inherit whatever the jobs leave behind."""
        ours = {child.pid for child in self._children}
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in ours:
                    return
                os.waitpid(ended.si_pid, 0)

    def _adopt_queues(self) -> None:
        if new := sorted(self._discovered.difference(self._queues)):
            self._queues = [*self._queues, *new]
            for child in self._children:
                child.say(ipc.SERVE, *new)
        for queue in self._queues[len(self._heartbeats) :]:
            if len(self._heartbeat_threads) < MAX_WATCHED_QUEUES:
                self._heartbeat_threads.append(HeartbeatThread(self._broker, self._signals.wake))
            thread = self._heartbeat_threads[len(self._heartbeats) % MAX_WATCHED_QUEUES]
            self._heartbeats[queue] = Heartbeat(self._broker, queue, self._describe, thread)

    def _replenish(self, now: float) -> None:
        if now < self._spawn_at:
            return
        ordinary = sum(c.group_size is None and not c.retiring for c in self._children)
        for size in [None] * (self._flags.processes - ordinary) + self._groups_to_start(now):
            try:
                child = ChildProcess(self._command, self._flags, self._queues, size)
            except OSError as error:
                if not self._announced:
                    raise ConfigurationError(f"can't start a process: {error}") from None
                log.error("can't start a process: %s", error)
                self._spawn_at = now + 1
                return
            self._children = [*self._children, child]
            self._consumers = self._consumers | {child.consumer} if self._flags.burst else set()
            for heartbeat in self._heartbeats.values():
                heartbeat.hurry()

    def _groups_to_start(self, now: float) -> list[int]:
        """The group size of each process that the waiting suspects need now."""
        if not (
            heartbeats := [
                heartbeat for heartbeat in self._heartbeats.values() if heartbeat.suspects
            ]
        ):
            return []
        size = min(heartbeat.group_size for heartbeat in heartbeats)
        others = [child for child in self._children if child.group_size is not None]
        recent = [child for child in others if not _has_run(_MAX_EXCLUSION, child, now)]
        if recent and EXCLUSIVE in (size, *(child.group_size for child in recent)):
            return []
        if not all(child.retiring or _has_run(_LONG_SUSPECT, child, now) for child in others):
            return []
        at_once = 2 if ALONE < size < sum(heartbeat.suspects for heartbeat in heartbeats) else 1
        room = max(self._flags.threads, at_once) - sum(not child.retiring for child in others)
        return [size] * min(at_once, room)

    def _announce(self) -> None:
        if self._announced or not self._children or not all(c.ready for c in self._children):
            return
        self._announced = True
        flags, tasks = self._flags, _count(len(set(registry.values())), "task")
        names = ", ".join(self._queues[:MAX_WATCHED_QUEUES])
        if more := len(self._queues[MAX_WATCHED_QUEUES:]):
            names += f" and {more} more"
        announce(
            f"worker ready: queues {names}; {flags.processes} x {flags.threads} "
            f"threads; {tasks}; Redis at {self._broker.settings.url}"
        )
        chores = [*self._integration.duties()]
        if self._schedules:
            chores.append(Scheduler(self._schedules))
        begun = [services.repeat(getattr(c, "__name__", type(c).__name__), c) for c in chores]
        if flags.burst:

            def queues() -> list[str]:
                for first_round in begun:  # which may send jobs
                    first_round.wait()
                if not flags.queues:
                    self._discover()
                return sorted({*self._queues, *self._discovered})

            services.repeat(
                "burst", services.Burst(self._broker, queues, lambda: self._consumers, self._finish)
            )
        elif not flags.queues:
            services.repeat("finding queues", self._discover)

    def _found(self, queues: set[str]) -> None:
        self._discovered = queues
        self._signals.wake()

    def _finish(self) -> None:
        self._drained = True
        self._signals.wake()

    def _describe(self) -> dict[str, bytes]:
        """What `status` shows of each child. Called by the keepers."""
        now, described = time.monotonic(), {}
        for child in self._children:
            running = [
                {
                    "id": row.job.decode(errors="replace"),
                    "task": row.task.decode(errors="replace"),
                    "seconds": round(now - row.started, 1),
                }
                for row in child.table.running()
            ]
            described[child.consumer] = encode(
                {
                    "id": self._id,
                    "host": socket.gethostname(),
                    "pid": os.getpid(),
                    "child": child.pid,
                    "since": self._since / 1000,
                    "threads": self._flags.threads,
                    "grace": self._flags.grace,
                    "stopping": self._deadline != NEVER,
                    "running": running,
                }
            )
        return described

    def _await_recovery(self) -> None:
        """Wait until the keepers have handed back whatever the children left."""
        started = time.monotonic()
        patience = self._broker.settings.socket_timeout + 1
        while exits := [
            child_exit for k in self._heartbeats.values() for child_exit in list(k.exits)
        ]:
            holding = any(child_exit.running or child_exit.unacknowledged for child_exit in exits)
            left = started + (patience if holding else _DEPARTURE_TIMEOUT) - time.monotonic()
            if left <= 0:
                if holding:
                    log.error("couldn't hand jobs back; they run again when the lease runs out")
                    self._exit_code = 1
                return
            self._signals.sleep(left)


def _has_run(seconds: float, child: ChildProcess, now: float) -> bool:
    return any(now - row.started > seconds for row in child.table.running())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
