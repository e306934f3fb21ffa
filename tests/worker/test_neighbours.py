"""One bad job fails only itself."""

import os
import signal

import pytest

from tests.support.faults import TASKS, assert_runs, wait_for_dead, wait_until_empty
from tests.support.processes import is_alive
from tests.support.sources import combine, program
from tests.support.waiting import holds_for, wait_until

NEIGHBOURS = program(__file__, "neighbours")


def assert_only_one_died(app, server, job_id, neighbours):
    app.ledger.wait_for("end", count=neighbours, timeout=120)
    [dead] = wait_for_dead(app, server)
    wait_until_empty(server)
    assert dead["id"] == job_id and "JobTimeout" in dead["error"]
    assert server.client.zcard("{rt:default}:dead") == 1
    assert sorted(app.ledger.keys("end")) == list(range(neighbours))
    assert {start.data["attempt"] for start in app.ledger.events("start")} == {1}


@pytest.mark.parametrize(
    ("call", "neighbour", "count"),
    [
        ("guilty.prepare('gil', 600)", "healthy", 7),
        ("guilty.prepare('regex', 0)", "healthy_async", 50),
        ("guilty_async.prepare('sleep', 600)", "healthy_async", 50),
        ("guilty_async.prepare('sleep', 600, True)", "healthy_async", 50),
        ("guilty_async.prepare('gil', 600)", "healthy", 7),
    ],
)
def test_a_job_that_stalls_its_process_for_good_is_the_only_one_to_die(
    project, redis_server, call, neighbour, count
):
    app = project(combine(TASKS, NEIGHBOURS))
    app.worker()
    job_id = app.run(f"send_among({call}, {neighbour}, {count})")
    assert_only_one_died(app, redis_server, job_id, count)
    assert app.ledger.count("stall") == 1


@pytest.mark.parametrize(
    ("call", "neighbour", "count"),
    [
        ("guilty.prepare('gil', 4)", "healthy", 7),
        ("guilty_async.prepare('sleep', 4)", "healthy_async", 50),
    ],
)
def test_a_stall_that_ends_costs_the_neighbours_neither_a_timeout_nor_a_rerun(
    project, redis_server, call, neighbour, count
):
    app = project(combine(TASKS, NEIGHBOURS))
    app.worker()
    job_id = app.run(f"send_among({call}, {neighbour}, {count})")
    assert_only_one_died(app, redis_server, job_id, count)
    assert app.ledger.count("start") == count


def test_where_the_guilty_job_cannot_be_seen_the_suspects_run_apart(project, redis_server):
    app = project(combine(TASKS, NEIGHBOURS))
    worker = app.worker()
    job_id = app.run("send_among(guilty_async.prepare('gil', 600), healthy_async, 5)")
    assert_only_one_died(app, redis_server, job_id, 5)
    assert "will run again apart" in worker.stderr


def test_a_job_may_hold_the_gil_past_the_timeouts_of_its_neighbours(project, redis_server):
    app = project(combine(TASKS, NEIGHBOURS))
    app.worker("--grace", 0)
    app.run("send_among(guilty.using(timeout=60).prepare('gil', 10, False), healthy, 7)")
    app.ledger.wait_for("end", count=7)
    wait_until_empty(redis_server)
    assert (app.ledger.count("stall"), app.ledger.count("start")) == (1, 7)
    assert app.counts()["dead"] == 0


def test_time_in_which_the_worker_was_stopped_does_not_count(project):
    app = project(combine(TASKS, NEIGHBOURS))
    worker = app.worker()
    app.run("healthy.delay(1)")
    app.ledger.wait_for("start")
    worker.freeze()
    holds_for(3.5, lambda: not app.ledger.count("abort"))
    worker.signal_all(signal.SIGCONT)
    app.ledger.wait_for("end")
    assert app.ledger.count("start") == 1


DEAF = """
    @task(timeout=0.1)
    def deaf():
        ledger.record("deaf")
        time.sleep(600)
"""
SHORT_CLEAN_UP = """
    from unittest import mock

    mock.patch("redis_tasks.worker.supervisor.stuck.CLEAN_UP_TIME", 1.0).start()
"""


def test_long_jobs_finish_beside_stuck_ones_in_a_bounded_number_of_processes(project, redis_server):
    app = project(DEAF, config=SHORT_CLEAN_UP)
    worker = app.worker("--grace", 0)
    for number in range(5):
        app.run(f"work.delay({number}, gate='go'); deaf.delay()")
        app.ledger.wait_for("deaf", count=number + 1)
        if number < 4:
            worker.wait_for_output("ignored its deadline", count=number + 1)
            wait_until(lambda number=number: len(worker.family()) == number + 3, "a new process")
    holds_for(2, lambda: len(worker.family()) == 6, "the supervisor, four old children and one")
    assert_runs(app)

    app.ledger.open_gate("go")
    assert len(wait_for_dead(app, redis_server, 5)) == 5
    for number in range(5):
        assert [event.kind for event in app.ledger.events(key=number)] == ["start", "end"]
    wait_until(lambda: len(worker.family()) == 2, "the old processes to end")


SPOILERS = program(__file__, "spoilers")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("spoiler", "fail"), [("playwright", True), ("leave_a_loop", True), ("leave_a_loop", False)]
)
def test_a_job_that_leaves_an_event_loop_running_harms_no_later_job(
    project, redis_server, spoiler, fail, threads
):
    if spoiler == "playwright":
        pytest.importorskip("playwright")
    app = project(SPOILERS, "django")
    app.worker("-t", threads)
    app.run(f"{spoiler}.delay({fail})")
    [spoiled] = app.ledger.wait_for("spoiler")
    wait_until_empty(redis_server)
    app.run("enqueue_many(query.prepare(key) for key in range(40))")
    queries = app.ledger.wait_for("query", count=40)
    assert {event.pid == spoiled.pid for event in queries} == {threads > 1}
    errors = [job["error"] for job in app.json("jobs", "dead")]
    assert errors == ["ValueError: the real error"] * fail


@pytest.mark.parametrize("fail", [True, False], ids=["failed", "interrupted"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_thread_is_replaced_after_a_failure_but_a_process_is_not(
    project, redis_server, fail, threads
):
    app = project(SPOILERS, "django")
    app.worker("-t", threads)
    pid = assert_runs(app).pid
    app.run(f"leave_a_mark.delay({fail})")
    wait_for_dead(app, redis_server)
    for key in range(6):
        app.run(f"query.delay({key})")
        [event] = app.ledger.wait_for("query", key)
        assert (event.pid, event.data["clean"]) == (pid, threads > 1)


WAITING = """
    @task
    async def waiting(key: int):
        with ledger.run(key):
            while not ledger.gate_is_open("go"):
                await asyncio.sleep(0.1)
"""


@pytest.mark.parametrize("victim", ["child", "worker"])
def test_suspects_run_in_halves(project, victim):
    app = project(WAITING, LEASE=2)
    app.run("enqueue_many(waiting.prepare(key) for key in range(100))")
    worker = app.worker()
    for crashes in (1, 2):
        start = app.ledger.wait_for("start", count=100 * crashes)[-1]
        if victim == "child":
            os.kill(start.pid, signal.SIGKILL)
        else:
            worker.kill()
            worker = app.worker()
    pids = [start.pid for start in app.ledger.wait_for("start", count=300)[200:]]
    assert [pids.count(pid) for pid in set(pids)] == [50, 50]
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=100)
    wait_until(lambda: not any(map(is_alive, pids)), "their processes to end")


def test_a_poison_job_among_a_hundred_is_found(project, redis_server):
    source = """
    @task
    async def brief(key: int):
        await asyncio.sleep(0.3)
        if key == 37:
            os._exit(1)
        await asyncio.sleep(0.3)
        ledger.record("end", key)
    """
    app = project(source)
    app.run("enqueue_many(brief.prepare(key) for key in range(100))")
    app.worker()
    app.ledger.wait_for("end", count=99, timeout=120)
    assert [job["args"] for job in wait_for_dead(app, redis_server)] == [{"key": 37}]


def test_a_job_that_takes_its_worker_down_late_takes_no_long_neighbour_along(project, redis_server):
    source = """
    @task
    def greedy():
        ledger.record("greedy")
        time.sleep(5)  # long enough for another suspect to be started beside it
        os.kill(os.getppid(), signal.SIGKILL)
        os.killpg(0, signal.SIGKILL)
    """
    app = project(source, LEASE=1.5)
    app.run("greedy.delay(); work.delay('long', seconds=7)")
    worker = app.worker()

    def restart_until_empty():
        nonlocal worker
        worker = worker if worker.running else app.worker(wait=False)
        return app.ledger.count("end") and redis_server.client.zcard("{rt:default}:dead")

    wait_until(restart_until_empty, "one job to end and one to die", timeout=150)
    assert [job["task"] for job in app.json("jobs", "dead")] == ["shop.tasks.greedy"]


@pytest.mark.parametrize(
    "progress",
    [
        "job.checkpoint((job.cursor or 0) + 1); done = job.cursor",
        "done = next(n for n in range(9) if job.step(str(n), os.getpid) == os.getpid()) + 1",
    ],
    ids=["checkpoint", "step"],
)
def test_progress_forgives_earlier_crashes(project, progress):
    source = f"""
    @task
    def unlucky():
        job = current_job()
        {progress}
        if done <= 6:
            os.kill(os.getpid(), signal.SIGKILL)
        ledger.record("end")
    """
    app = project(source)
    app.run("unlucky.delay()")
    app.worker()
    app.ledger.wait_for("end", timeout=60)


def test_a_checkpoint_that_does_not_move_forgives_nothing(project, redis_server):
    source = """
    @task
    def poison():
        current_job().checkpoint("the same")
        os._exit(1)
    """
    app = project(source)
    app.run("poison.delay()")
    app.worker()
    assert "Crash" in wait_for_dead(app, redis_server)[0]["error"]


def test_a_snooze_forgives_earlier_crashes(project):
    source = """
    @task
    def unlucky():
        ledger.record("run")
        runs = ledger.Ledger(os.environ["TEST_LEDGER"]).count("run")
        if runs > 12:
            return ledger.record("end")
        if runs % 2:
            os.kill(os.getpid(), signal.SIGKILL)
        raise Snooze(0)
    """
    app = project(source)
    app.run("unlucky.delay()")
    app.worker()
    app.ledger.wait_for("end", timeout=60)


def test_a_job_whose_cursor_always_differs_cannot_crash_workers_for_ever(project, redis_server):
    source = """
    @task
    def poison():
        ledger.record("poison", main=threading.current_thread() is threading.main_thread())
        current_job().checkpoint(time.time())
        os._exit(1)
    """
    app = project(source)
    app.run("poison.delay()")
    app.worker()
    wait_until(lambda: redis_server.client.zcard("{rt:default}:dead"), "it to die", timeout=150)
    alone = [event.data["main"] for event in app.ledger.events("poison")]
    assert alone == [False] * 2 + [True] * 18


def test_a_job_that_waits_for_a_stalled_thread_is_not_taken_for_the_holder(project, redis_server):
    source = """
    @task(timeout=2)
    def delegating():
        from concurrent.futures import ThreadPoolExecutor

        with ledger.run("delegating"):
            ThreadPoolExecutor().submit(time.sleep, 1).result()
    """
    app = project(combine(TASKS, NEIGHBOURS, source))
    app.worker("--grace", 0)
    app.run(
        "enqueue_many([guilty.using(timeout=60).prepare('gil', 9, False), delegating.prepare()])"
    )
    app.ledger.wait_for("end", timeout=60)
    wait_until_empty(redis_server)
    assert app.counts()["dead"] == 0


@pytest.mark.parametrize("seconds", [4, 600])
def test_a_task_that_an_ended_job_left_behind_harms_no_later_job(project, redis_server, seconds):
    source = f"""
    left = []

    @task
    async def careless():
        async def later():
            while not ledger.gate_is_open("go"):
                await asyncio.sleep(0.01)
            time.sleep({seconds})

        left.append(asyncio.create_task(later()))

    @task(timeout=3)
    async def patient():
        with ledger.run("patient"):
            ledger.Ledger(os.environ["TEST_LEDGER"]).open_gate("go")
            for _ in range(20):
                await asyncio.sleep(0.05)
    """
    app = project(source)
    app.worker()
    app.run("careless.delay(); patient.delay()")
    app.ledger.wait_for("end")
    wait_until_empty(redis_server)
    assert app.ledger.count("start") == (1 if seconds == 4 else 2)


def test_calls_that_hang_in_threads_hold_up_no_other_async_job(project, redis_server):
    source = """
    @task(timeout=0.3)
    async def hanging():
        await asyncio.to_thread(time.sleep, 600)

    @task(timeout=10)
    async def brief(key: int):
        await asyncio.to_thread(ledger.record, "end", key)
    """
    app = project(source)
    worker = app.worker()
    app.run("enqueue_many(hanging.prepare() for _ in range(31))")
    wait_for_dead(app, redis_server, 31)
    app.run("brief.delay(1)")
    [first] = app.ledger.wait_for("end")
    assert "replacing" not in worker.stderr

    app.run("hanging.delay()")
    worker.wait_for_output("replacing this process")
    app.run("brief.delay(2)")
    assert app.ledger.wait_for("end", 2)[0].pid != first.pid


def test_a_job_that_holds_the_gil_holds_up_no_queue_and_can_be_cancelled(project, redis_server):
    app = project(combine(TASKS, NEIGHBOURS))
    app.worker()
    app.run("job = guilty.using(timeout=None, result_ttl=60).delay('gil', 600)")
    [stall] = app.ledger.wait_for("stall")
    assert assert_runs(app).pid != stall.pid
    assert is_alive(stall.pid)
    app.run("job.cancel()")
    wait_until_empty(redis_server)
    assert app.run("job.status()") == "cancelled" and not is_alive(stall.pid)


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(("ending", "code"), [("return 0", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_process_that_a_job_forks_does_not_go_on_as_a_worker(project, kind, ending, code):
    source = f"""
    @task(result_ttl=60)
    {kind} forking() -> int:
        if not (pid := os.fork()):
            {ending}
        return 100 + os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """
    app = project(source)
    app.worker()
    assert app.run("forking.delay().result(30)") == 100 + code
