"""Where jobs run: processes, threads and the event loop. And --burst."""

import signal

from tests.support.sources import program
from tests.support.waiting import holds_for, wait_until

ASYNC = """
    @task
    async def fetch(key: int):
        loop = id(asyncio.get_running_loop())
        with ledger.run(key, loop=loop):
            while not ledger.gate_is_open("go"):
                await asyncio.sleep(0.05)
            ledger.record("args", key, **current_job().args)
"""


def test_processes_times_threads_jobs_run_at_once(project, front_end):
    app = project("", front_end)
    worker = app.worker("-p", "2", "-t", "3")
    app.run("enqueue_many(work.prepare(n, gate='go') for n in range(10))")
    pids = {start.pid for start in app.ledger.wait_for("start", count=6)}
    assert len(pids) == 2
    assert worker.pid not in pids, "the supervisor runs no task"
    app.wait_for_counts(running=6, ready=4)
    assert app.ledger.count("start") == 6
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=10)


def test_with_one_thread_jobs_run_on_the_main_thread(project, front_end):
    source = """
        @task
        def needs_the_main_thread():
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            ledger.record("main", threading.current_thread() is threading.main_thread())
    """
    app = project(source, front_end)
    app.run("needs_the_main_thread.delay()")
    app.burst("-t", "1")
    assert app.ledger.keys("main") == [True]


def test_async_jobs_share_one_loop_and_take_no_thread(project, front_end):
    app = project(ASYNC, front_end)
    worker = app.worker("-t", "2")
    app.run("enqueue_many(fetch.prepare(n) for n in range(30))")
    starts = app.ledger.wait_for("start", count=30)
    assert len({start.data["loop"] for start in starts}) == 1
    app.run("work.delay('sync')")
    app.ledger.wait_for("end", "sync")

    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    seen = {event.key: event.data["key"] for event in app.ledger.events("args")}
    assert seen == {n: n for n in range(30)}, "each coroutine has its own current_job()"


def test_coroutines_caps_the_async_jobs(project):
    app = project(ASYNC)
    app.worker("--coroutines", "3")
    app.run("enqueue_many(fetch.prepare(n) for n in range(10))")
    app.ledger.wait_for("start", count=3)
    holds_for(0.5, lambda: app.ledger.count("start") == 3)
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=10)


def test_each_job_has_fresh_context_variables(project):
    app = project(program(__file__, "context_variables"))
    app.run("[each.delay() for each in (leak, leak, leak_async, leak_async)]")
    app.burst("-t", "1", "--coroutines", "1")
    assert app.ledger.keys("tenant") == ["nobody"] * 4


def test_burst_stays_for_jobs_that_jobs_send_but_not_for_delayed_ones(project, front_end):
    source = """
        @task
        def count_down(n: int):
            time.sleep(0.1)
            ledger.record("end", n)
            if n:
                count_down.delay(n - 1)
    """
    app = project(source, front_end)
    app.run("count_down.delay(3); work.using(countdown=3600).delay('later')")
    worker = app.burst("-p", "2")
    assert app.ledger.keys("end") == [3, 2, 1, 0]
    assert "worker stopped" in worker.stderr.splitlines()[-1]
    counts = app.counts()
    assert (counts["scheduled"], counts["running"], counts["workers"]) == (1, 0, 0)
    wait_until(lambda: not worker.family(), "no process to be left")


def test_burst_stays_until_a_dead_workers_jobs_are_recovered(project):
    app = project(LEASE=3)
    victim = app.worker()
    app.run("work.delay('orphan', gate='go')")
    app.ledger.wait_for("start")
    victim.kill()
    app.ledger.open_gate("go")
    rescuer = app.burst()
    assert [end.worker for end in app.ledger.events("end")] == [rescuer.name]


def test_imports_names_more_task_modules(project, front_end):
    extra = """
        from redis_tasks import task
        from tests.support import ledger

        @task
        def tidy():
            ledger.record("end", "tidy")
    """
    app = project("", front_end, IMPORTS=["chores"], files={"chores.py": extra})
    app.run("send('chores.tidy', {})")
    app.burst()
    assert app.ledger.keys("end") == ["tidy"]
