"""The hooks that a running job adds with `Attempt.add_outcome_hook`."""

import asyncio
import time
from contextvars import Context, ContextVar
from unittest import mock

import pytest

from redis_tasks import Cancelled, JobTimeout, Retry, Snooze, task
from redis_tasks.app.application import App, activate
from redis_tasks.app.framework import Framework
from redis_tasks.errors import Requeue
from redis_tasks.execution.admission import decode_and_resolve
from redis_tasks.execution.attempt import Attempt, AttemptContext, current_attempt
from redis_tasks.execution.executor import Executor
from redis_tasks.execution.outcome import Kind
from redis_tasks.tasks.registry import registry
from redis_tasks.worker.child.async_pool import CoroutineSlot
from redis_tasks.worker.child.thread_pool import ThreadSlot
from redis_tasks.worker.common.slot_table import SlotTable

tenant = ContextVar("tenant", default=None)


@pytest.fixture
def app():
    app = App(Framework())
    previous = activate(app)
    with mock.patch.dict(registry, clear=True):
        yield app
    activate(previous)


@pytest.fixture(params=[False, True], ids=["def", "async-def"])
def run(request, app):
    """`run(*hooks, error=, **options)` runs a job as a pool would, and returns its attempt."""

    def run(*hooks, error=None, **options):
        def plain():
            for hook in hooks:
                current_attempt.get().add_outcome_hook(hook)
            tenant.set("acme")
            if error:
                raise error
            return 42

        async def asynchronous():
            return plain()

        call = task(asynchronous if request.param else plain, name="work", **options).prepare()
        attempt = Attempt(call.plan.build(call.args, 0, "0" * 20).body)
        decode_and_resolve([attempt], AttemptContext(app, "default", "child"), 0)
        executor, table = Executor(app, app.framework.worker_scope()), SlotTable(1)
        attempt.started_at = time.monotonic()
        if request.param:
            Context().run(asyncio.run, executor.arun(attempt, CoroutineSlot(table, 0).guard))
        else:
            executor.run(attempt, ThreadSlot(table, 0).guard)
        return attempt

    return run


@pytest.mark.parametrize(
    ("error", "options", "kind"),
    [
        (None, {}, Kind.SUCCEEDED),
        (ValueError(), {"retries": 0}, Kind.DEAD),
        (ValueError(), {"retries": 1}, Kind.RETRY),
        (ValueError(), {"throws": ValueError}, Kind.EXPECTED_FAILURE),
        (Retry(), {"retries": 1}, Kind.RETRY),
        (Snooze(5), {}, Kind.SNOOZED),
        (JobTimeout(), {"retries": 0}, Kind.DEAD),
        (Cancelled(), {}, Kind.CANCELLED),
        (Requeue(), {}, Kind.REQUEUED),
    ],
)
def test_a_hook_gets_the_outcome_and_its_cause(run, error, options, kind):
    hook = mock.Mock()
    attempt = run(hook, error=error, **options)
    hook.assert_called_once_with(attempt.outcome, error)
    assert attempt.outcome.kind is kind


@pytest.mark.parametrize("error", [None, ValueError()])
def test_a_hook_runs_in_the_context_of_its_job(run, error):
    seen = []
    attempt = run(lambda *_: seen.append((tenant.get(), current_attempt.get())), error=error)
    assert seen == [("acme", attempt)]
    assert (tenant.get(), current_attempt.get()) == (None, None)


def test_a_hook_does_not_run_on_the_event_loop(run):
    loops = []
    run(lambda *_: loops.append(asyncio._get_running_loop()))
    assert loops == [None]


def test_hooks_run_in_the_order_in_which_they_were_added(run):
    calls = []
    run(lambda *_: calls.append("first"), lambda *_: calls.append("second"))
    assert calls == ["first", "second"]


@pytest.mark.parametrize(("error", "kind"), [(None, Kind.SUCCEEDED), (ValueError(), Kind.RETRY)])
def test_a_failing_hook_is_logged_and_the_outcome_stands(run, caplog, error, kind):
    problem = RuntimeError("the hook is broken")
    attempt = run(mock.Mock(side_effect=problem), error=error, retries=1)
    assert attempt.outcome.kind is kind
    assert "has an outcome hook that failed" in caplog.messages[-1]
    assert caplog.records[-1].exc_info[1] is problem


@pytest.mark.parametrize("interrupt", [JobTimeout, Cancelled, Requeue])
def test_an_interrupt_in_a_hook_comes_too_late_to_change_the_outcome(run, interrupt):
    results = []

    def hook(outcome, error):
        results.append(current_attempt.get().result)
        raise interrupt

    assert (run(hook).outcome.kind, results) == (Kind.SUCCEEDED, [42])


def test_a_slow_hook_counts_as_the_jobs_time(run):
    """A pool acknowledges a slow job before it starts the next."""
    assert run(lambda outcome, error: time.sleep(0.02)).elapsed >= 0.02


@pytest.mark.parametrize("hooks", [[], [lambda outcome, error: None]], ids=["plain", "hooked"])
def test_an_attempt_keeps_nothing_that_could_lead_back_to_it(run, hooks):
    """The garbage collector doesn't track attempts, so a cycle through one would never be freed."""
    attempt = run(*hooks)
    assert (attempt.result, attempt.outcome_hooks) == (None, ())
