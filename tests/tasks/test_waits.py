"""`sleep`, `wait_for` and `notify`."""

import signal

import pytest

from redis_tasks import InvalidArguments, current_job, get_job, task
from redis_tasks.testing import capture
from tests.support.job_control import assert_nothing_left, source_for, wait_for_status
from tests.support.project import SnippetError
from tests.support.waiting import holds_for, wait_until

TASKS = """
    @task(result_ttl=60, timeout=5)
    async def approve(key, timeout=None, nap=None, gate=None):
        job = current_job()
        ledger.record("run", key, attempt=job.attempt)
        await hold(gate)
        try:
            answer = await job.await_for("approval", timeout)
        except TimeoutError:
            answer = "timed out"
        ledger.record("answer", answer)
        if nap:
            await job.asleep("nap", nap)
        return answer

    @task(concurrency=1, result_ttl=60)
    async def one_at_a_time():
        return await current_job().await_for("go")

    @task(result_ttl=60)
    async def after():
        return current_job().previous
"""


@pytest.fixture
def office(project):
    def create(*arguments, is_async=False, **options):
        source = source_for(TASKS, is_async)
        if not is_async:
            source = source.replace(".await_for(", ".wait_for(").replace(".asleep(", ".sleep(")
        return project(source, *arguments, **options)

    return create


def wait_until_suspended(app, count=1):
    wait_until(lambda: app.counts()["scheduled"] == count, "the jobs to be suspended")


def test_a_waiting_job_holds_no_thread_and_outlives_its_worker(office, is_async, redis_server):
    app = office(is_async=is_async)
    first = app.worker("-t", "1")
    app.run("from decimal import Decimal; jobs = [approve.delay(key) for key in range(20)]")
    wait_until_suspended(app, 20)
    assert app.run("jobs[0].status()") == "scheduled"
    first.signal_all(signal.SIGKILL)
    app.run("for n, job in enumerate(jobs): job.notify('other', -1); job.notify(' approval', n)")
    app.worker()
    assert app.run("[job.result(30) for job in jobs]") == [*range(20)]
    assert [event.data["attempt"] for event in app.ledger.events("run")] == [1] * 40
    assert_nothing_left(redis_server)


@pytest.mark.parametrize("when", ["queued", "running"])
def test_the_first_notification_is_kept_if_it_comes_early(office, redis_server, when):
    app = office()
    app.run("job = approve.delay('a', gate='go')")
    if when == "running":
        app.worker()
        app.ledger.wait_for("run")
    app.run("job.notify('approval', 'yes'); job.notify('approval', 'no')")
    app.ledger.open_gate("go")
    app.worker()
    assert (app.run("job.result(30)"), app.ledger.count("run")) == ("yes", 1)
    app.run("job.notify('approval', 'after the end')")
    assert_nothing_left(redis_server)


def test_a_timeout_stands_and_a_late_notification_does_not_end_a_sleep(office, is_async):
    app = office(is_async=is_async)
    app.worker()
    app.run("job = approve.delay('a', timeout=0.2, nap=1.5)")
    [answer] = app.ledger.wait_for("answer")
    app.run("job.notify('approval', 'late')")
    assert app.run("job.result(30)") == "timed out"
    first, second, third = (event.time for event in app.ledger.events("run"))
    assert second >= first + 0.2 and third >= answer.time + 1.5


def test_a_notification_ends_a_wait_that_has_a_timeout(office, redis_server):
    app = office()
    app.worker()
    app.run("job = approve.delay('a', timeout=86400)")
    wait_until_suspended(app)
    assert app.run("asyncio.run(job.anotify('approval')); job.result(30)") is None
    assert_nothing_left(redis_server)


def test_a_waiting_job_can_be_cancelled(office, redis_server):
    app = office()
    app.worker()
    ids = app.run("[approve.delay('a').id, approve.delay('b', timeout=600).id]")
    wait_until_suspended(app, 2)
    for job_id in ids:
        assert app.run(f"get_job({job_id!r}).cancel()")
        wait_for_status(app, job_id, "cancelled")
    assert_nothing_left(redis_server)


def test_a_waiting_job_gives_its_permit_up_and_holds_its_workflow(office, redis_server):
    app = office()
    app.worker()
    app.run("last = chain(one_at_a_time.prepare(), after.prepare()).delay()")
    app.run("other = one_at_a_time.delay()")
    wait_until(lambda: app.counts()["scheduled"] == 3 and app.counts()["ready"] == 0)
    assert app.run("other.notify('go', 1); other.result(30)") == 1
    app.run("""
        [step] = [job for job in redis_tasks.admin.jobs("scheduled") if job.id != last.id]
        get_job(step.id).notify("go", 2)
    """)
    assert app.run("last.result(30)") == 2
    assert_nothing_left(redis_server)


def test_waits_work_in_a_task_group_and_fail_where_they_cannot(shop):
    source = """
        @task(result_ttl=60)
        async def wait(how: str):
            job = current_job()
            if how == "in a group":
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(job.asleep("nap", 0))
            elif how == "swallowed":
                await asyncio.gather(job.await_for("a"), return_exceptions=True)
            else:
                await asyncio.gather(job.await_for("a"), job.await_for("b"))
    """
    app = shop(source, is_async=True)
    app.worker()
    assert app.run("wait.delay('in a group').result(30)") is None
    for how, message in [("swallowed", "went on after"), ("two", "only one thing at a time")]:
        with pytest.raises(SnippetError, match=message):
            app.run(f"wait.delay({how!r}).result(30)")


def test_a_notification_follows_the_transaction(office):
    app = office("django")
    app.migrate()
    app.worker()
    app.run("from django.db.transaction import atomic; job = approve.delay('a')")
    wait_until_suspended(app)
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        app.run("with atomic(): job.notify('approval', 'undone'); 1 / 0")
    holds_for(0.2, lambda: app.ledger.count("run") == 1)
    assert app.run("with atomic(): job.notify('approval', 'kept')\njob.result(30)") == "kept"


@pytest.fixture
def reminder(connect, redis_server):
    def declare(**settings):
        connect(redis_server.url, **settings)

        @task(result_ttl=60)
        def remind(timeout: float | None = None):
            current_job().sleep("a week", 7 * 86400)
            try:
                return current_job().wait_for("reply", timeout)
            except TimeoutError:
                return "none"

        return remind

    return declare


def test_a_test_can_skip_the_time_but_not_the_notification(reminder):
    remind = reminder()
    with capture() as queue:
        patient, impatient = remind.delay(), remind.delay(3600)
        queue.drain()
        assert [job.eta is not None for job in queue.jobs] == [True, True]
        queue.drain(scheduled=True)
        assert (impatient.result(), patient.status()) == ("none", "scheduled")
        patient.notify("reply", {1, 2})
        queue.drain()
        assert patient.result() == {1, 2}


def test_under_eager_a_job_runs_on_when_it_is_notified(reminder):
    remind = reminder(eager=True)
    assert remind.delay(3600).result() == remind(None) == "none"
    job = remind.delay()
    job.notify("reply", "hello")
    assert job.result() == "hello"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: current_job().sleep(5, 5), "the first argument is its name"),
        (lambda: current_job().sleep("nap", "soon"), "expected seconds"),
        (lambda: current_job().wait_for("reply", float("inf")), "at most 100 years"),
        (lambda: get_job(f"default.{'0' * 20}").notify(""), "the first argument is its name"),
        (lambda: get_job(f"default.{'0' * 20}").notify("a", object()), "can't be stored"),
    ],
)
def test_bad_input_is_refused(reminder, call, message):
    reminder()
    with pytest.raises(InvalidArguments, match=message):
        call()
