"""Runs `async def` tasks on one event loop, which starts with the first of them."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from redis_tasks.app.application import App
from redis_tasks.errors import Interrupt
from redis_tasks.execution import queries
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.worker.child.offload_pool import OffloadPool
from redis_tasks.worker.child.pool import QUICK, Slot, Work, WorkerPool
from redis_tasks.worker.common.slot_table import SlotTable

_CALLBACK = asyncio.Handle._run.__code__
_LOOK_UP_EVERY = 0.05  # a thread sees an interrupt only between two waits


class CoroutineSlot(Slot):
    task: "asyncio.Task[Any]"

    def interrupt(self, run: Work, reason: type[Interrupt]) -> None:
        def cancel() -> None:
            if self.run is run:
                self.task.cancel()

        if not run.interrupt:
            run.interrupt = reason
            self.task.get_loop().call_soon_threadsafe(cancel)
            queries.cancel(run)


class AsyncPool(WorkerPool):
    def __init__(self, app: App, table: SlotTable, wake: Callable[[], None], rows: range) -> None:
        super().__init__(app, table, wake)
        self.slots = [CoroutineSlot(table, row) for row in rows]
        self._unused = list(self.slots)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._turn, name="loop", daemon=True)
        self.executor = OffloadPool(self._scope, len(rows))
        self._starting = threading.Lock()
        self._blocked = False
        self._pinged = False

    @property
    def free(self) -> int:
        return 0 if self._blocked else super().free

    def give(self, runs: list[Work], now: float) -> None:
        super().give(runs, now)
        (self._loop or self._start_loop()).call_soon_threadsafe(self._start_some)

    def run_for_thread(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine that a plain job has returned, and wait. An interrupt cancels it."""
        loop, context = self._loop or self._start_loop(), copy_context()
        tasks: list[asyncio.Task[Any]] = []
        ended: SimpleQueue[object] = SimpleQueue()  # has no lock that an interrupt could leave held

        def start() -> None:
            awaiting = self._scope.await_for_thread(coroutine)
            tasks.append(loop.create_task(awaiting, context=context))
            tasks[0].add_done_callback(ended.put)

        def wait() -> None:
            while not (tasks and tasks[0].done()):
                with suppress(Empty):
                    ended.get(timeout=_LOOK_UP_EVERY)

        try:
            loop.call_soon_threadsafe(start)
            wait()
        except Interrupt:
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            wait()
            raise
        return tasks[0].result()

    def is_turning(self) -> bool:
        """False if the loop hasn't turned since the last call."""
        if self._pinged:
            return False
        if self._loop:
            self._pinged = True
            self._loop.call_soon_threadsafe(setattr, self, "_pinged", False)
        return True

    def running_job(self) -> Attempt | None:
        """The job whose code the loop is executing now, also in a task that the job has spawned."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        while frame and frame.f_code is not _CALLBACK:
            frame = frame.f_back
        return frame.f_locals["self"]._context.get(current_attempt) if frame else None

    def take_back(self) -> None:
        super().take_back()
        if self._loop:
            self._blocked = True  # a task may be holding the loop: take no more until it turns
            self._loop.call_soon_threadsafe(self._unblock)

    def _unblock(self) -> None:
        self._blocked = False
        self._wake()

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(self.executor)
                self._thread.start()
        return self._loop

    def _turn(self) -> None:
        loop = self._start_loop()
        asyncio.set_event_loop(loop)
        for slot in self.slots:
            slot.take_thread()
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from something that a job spawned
                loop.run_forever()

    def _start_some(self) -> None:
        assert self._loop is not None
        for _ in range(min(self.todo.qsize(), len(self._unused))):
            slot = self._unused.pop()
            slot.task = self._loop.create_task(self._run_next(slot), context=Context())

    async def _run_next(self, slot: CoroutineSlot) -> None:
        """Takes its job only now, so that the feeder can take it back from a blocked loop."""
        try:
            run = self.todo.get_nowait()
        except Empty:
            self._unused.append(slot)
            return self._start_some()
        started, table = monotonic(), self._table
        if not self.closed and started <= run.start_by:
            job, error, run.slot, run.on_loop = run.job, None, slot, True
            deadline = started + run.time_limit
            table.write_record(
                table.memory, slot.offset, started, deadline, job.id.encode(), job.task.encode()
            )
            slot.run = run
            try:
                await self._scope.arun(self._ainvoke, run)
            except BaseException as caught:
                error = caught
                if run.interrupt and isinstance(caught, asyncio.CancelledError):
                    error = run.interrupt().with_traceback(caught.__traceback__)
            slot.run = None
            table.times[slot.started_at] = 0.0
            run.elapsed = monotonic() - started
            run.outcome = self._judge(run, error)
        self._unused.append(slot)
        self.finished.append(run)
        if run.elapsed > QUICK or self.todo.empty():
            self._wake()
        if self.outstanding > len(self.slots):
            self._start_some()
