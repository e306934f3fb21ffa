"""Runs `async def` jobs on one event loop, whose thread starts with the first such job."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from redis_tasks.errors import Interrupt
from redis_tasks.execution import queries
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.execution.executor import Executor
from redis_tasks.worker.child.offload_pool import OffloadPool
from redis_tasks.worker.child.pool import QUICK, Slot, WorkerPool
from redis_tasks.worker.common.slot_table import SlotTable

_CALLBACK = asyncio.Handle._run.__code__
_WAIT_STEP = 0.05  # a waiting thread notices an interrupt only between two waits


class CoroutineSlot(Slot):
    task: "asyncio.Task[Any]"

    async def guard(self, scope: Any, call: Any, attempt: Attempt) -> BaseException | None:
        """The executor's `AsyncGuard`."""
        self.attempt = attempt
        try:
            await scope(call, attempt)
        except BaseException as error:
            return error
        finally:
            self.attempt = None
        return None

    def interrupt(self, attempt: Attempt, reason: type[Interrupt]) -> None:
        def cancel() -> None:
            if self.attempt is attempt:
                self.task.cancel()

        if not attempt.interrupt:
            attempt.interrupt = reason
            self.task.get_loop().call_soon_threadsafe(cancel)
            queries.cancel(attempt)


class AsyncPool(WorkerPool):
    slots: list[CoroutineSlot]

    def __init__(
        self, executor: Executor, table: SlotTable, numbers: range, wake_fetcher: Callable[[], None]
    ) -> None:
        super().__init__(executor, wake_fetcher)
        self.slots = [CoroutineSlot(table, number) for number in numbers]
        self.offload_pool = OffloadPool(executor.scope, len(numbers))
        self._unused = list(self.slots)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread_id = 0
        self._starting = threading.Lock()
        self._blocked = False  # jobs were taken back, and the loop hasn't run since
        self._ping_pending = False

    @property
    def free(self) -> int:
        return 0 if self._blocked else super().free

    def submit(self, attempts: list[Attempt], now: float) -> None:
        loop = self._loop or self._start_loop()  # if this fails, no job has been taken
        super().submit(attempts, now)
        loop.call_soon_threadsafe(self._fill_slots)

    def take_back(self) -> None:
        super().take_back()
        if self._loop:
            self._blocked = True  # a job may be blocking the loop, so take no more until it runs
            self._loop.call_soon_threadsafe(self._unblock)

    def run_for_thread(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine that a plain job has returned, and wait. An interrupt cancels it."""
        loop, context = self._loop or self._start_loop(), copy_context()
        tasks: list[asyncio.Task[Any]] = []
        ended: SimpleQueue[object] = SimpleQueue()  # an interrupt can't leave this queue locked

        def start() -> None:
            awaiting = self.executor.scope.await_for_thread(coroutine)
            tasks.append(loop.create_task(awaiting, context=context))
            tasks[0].add_done_callback(ended.put)

        def wait() -> None:
            while not (tasks and tasks[0].done()):
                with suppress(Empty):
                    ended.get(timeout=_WAIT_STEP)

        try:
            loop.call_soon_threadsafe(start)
            wait()
        except Interrupt:
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            wait()
            raise
        return tasks[0].result()

    def is_responsive(self) -> bool:
        """Return whether the loop has run a callback since the last call of this method."""
        if self._ping_pending:
            return False
        if self._loop:
            self._ping_pending = True
            self._loop.call_soon_threadsafe(setattr, self, "_ping_pending", False)
        return True

    def running_job(self) -> Attempt | None:
        """Return the job whose code the loop is executing now, even in a task that it spawned."""
        frame = sys._current_frames().get(self._thread_id)
        while frame and frame.f_code is not _CALLBACK:
            frame = frame.f_back
        return frame.f_locals["self"]._context.get(current_attempt) if frame else None

    def _unblock(self) -> None:
        self._blocked = False
        self._wake_fetcher()

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(self.offload_pool)
                thread = threading.Thread(
                    target=self._run_loop, args=[loop], name="loop", daemon=True
                )
                thread.start()
                self._loop, self._thread_id = loop, thread.ident or 0
        return self._loop

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        for slot in self.slots:
            slot.bind_to_thread()
        while True:
            with suppress(
                SystemExit, KeyboardInterrupt
            ):  # a task that a job spawned may raise these
                loop.run_forever()

    def _fill_slots(self) -> None:
        assert self._loop is not None
        for _ in range(min(self.todo.qsize(), len(self._unused))):
            slot = self._unused.pop()
            slot.task = self._loop.create_task(self._run_next(slot), context=Context())

    async def _run_next(self, slot: CoroutineSlot) -> None:
        """Take a job only now, and run it. Until now the fetcher could take it back."""
        try:
            attempt = self.todo.get_nowait()
        except Empty:
            self._unused.append(slot)
            return self._fill_slots()
        if slot.begin(attempt, monotonic()):
            await self.executor.arun(attempt, slot.guard)
            if attempt.start_entry:
                slot.starts.note_outcome(attempt)
            slot.end()
        self._unused.append(slot)
        self.finished.append(attempt)
        if attempt.elapsed > QUICK or self.todo.empty():
            self._wake_fetcher()
        if self.outstanding > len(self.slots):
            self._fill_slots()
