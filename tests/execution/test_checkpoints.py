"""Long jobs go on where they were: checkpoint, cursor, stopping and step."""

import signal

from tests.support.job_control import assert_nothing_left
from tests.support.sources import program
from tests.support.waiting import wait_until

WALK = program(__file__, "walk")


def test_an_endless_job_goes_through_deploys_and_repeats_no_item(shop, is_async, redis_server):
    app = shop(WALK, is_async=is_async)
    app.run("job = walk.delay()")
    for _ in range(3):
        worker = app.worker("--grace", "600")  # so only a checkpoint can stop it in time
        app.ledger.wait_for("item", count=app.ledger.count("item") + 5)
        assert worker.stop() == 0
        assert "shop.tasks.walk" in worker.output
        assert app.run("job.status()") == "queued"
    app.ledger.open_gate("enough")
    app.worker()
    last = app.run("job.result(30)")
    assert app.ledger.keys("item") == list(range(1, last + 1))
    assert [event.data["attempt"] for event in app.ledger.events("resumed")] == [1] * 4
    assert_nothing_left(redis_server)


def test_a_kill_repeats_only_the_item_in_hand(shop):
    app = shop(WALK, LEASE=1)
    doomed = app.worker()
    app.run("walk.delay(pause_at=4)")
    app.ledger.wait_for("item", 4)
    doomed.kill()
    app.ledger.open_gate("go")
    app.worker()
    app.ledger.wait_for("item", 6)
    assert app.ledger.keys("item")[:7] == [1, 2, 3, 4, 4, 5, 6]


def test_a_worker_that_lost_the_job_cannot_move_its_cursor(shop, redis_server):
    source = """
    @task
    def walk():
        job, first = current_job(), not current_job().cursor
        job.checkpoint("first" if first else "second")
        with ledger.run("first" if first else "second"):
            ledger.pass_gate("thaw" if first else "finish")
            if first:
                job.checkpoint("stale")
                ledger.record("went on")
    """
    app = shop(source, LEASE=2)
    frozen = app.worker()
    app.run("walk.delay()")
    app.ledger.wait_for("start", "first")
    frozen.freeze()
    app.worker()
    app.ledger.wait_for("start", "second")
    app.ledger.open_gate("thaw")
    frozen.signal_all(signal.SIGCONT)
    app.ledger.wait_for("abort", "first")
    assert app.ledger.count("went on") == 0
    [state] = redis_server.client.keys("*:state:*")
    assert b"second" in redis_server.client.hget(state, "cursor")


def test_a_retry_and_a_revived_job_resume_from_a_cursor_of_the_same_type(shop, redis_server):
    source = """
    from datetime import date, timedelta

    @task(retries=1, backoff=0)
    def walk():
        job = current_job()
        ledger.record("cursor", repr(job.cursor))
        day, number = job.cursor or (date(2030, 1, 1), 0)
        job.checkpoint((day + timedelta(1), number + 1))
        if job.cursor[1] < 3:
            raise ConnectionError
    """
    app = shop(source)
    app.worker()
    job_id = app.run("walk.delay()")
    app.wait_for_counts(dead=1)
    app.verb("retry", job_id)
    assert_nothing_left(redis_server)
    assert app.ledger.keys("cursor") == [
        "None",
        "(datetime.date(2030, 1, 2), 1)",
        "(datetime.date(2030, 1, 3), 2)",
    ]


def test_the_timeout_counts_from_the_last_checkpoint(shop, is_async):
    source = """
    @task(timeout=1.5)
    async def walk():
        for item in range(40):
            await asyncio.sleep(0.05)
            await current_job().acheckpoint(item)
        ledger.record("walked")
        await hold("never")
    """
    app = shop(source, is_async=is_async)
    app.worker()
    app.run("walk.delay()")
    [dead] = wait_until(lambda: app.json("jobs", "dead"))
    assert "JobTimeout" in dead["error"]
    assert app.ledger.count("walked") == 1


def test_stopping_turns_true_on_sigterm(shop, is_async):
    source = """
    @task
    async def watch():
        with ledger.run("watch", stopping=current_job().stopping):
            while not current_job().stopping:
                await asyncio.sleep(0.02)
    """
    app = shop(source, is_async=is_async)
    worker = app.worker("--grace", "600")
    app.run("watch.delay()")
    [start] = app.ledger.wait_for("start")
    assert start.data == {"stopping": False}
    assert worker.stop() == 0
    assert app.ledger.count("end") == 1
    assert app.counts()["ready"] == 0


def test_a_saved_step_is_skipped_after_a_failure_and_after_a_kill(shop, is_async, redis_server):
    source = program(__file__, "steps")
    app = shop(source, is_async=is_async, LEASE=1)
    doomed = app.worker()
    app.run("job = order.delay()")
    app.ledger.wait_for("waiting")
    doomed.kill()
    app.ledger.open_gate("killed")
    app.worker()
    assert app.run("job.result(30)") == "Decimal('9.90')"
    assert app.ledger.keys("call") == ["charge", "email", "ship"]
    assert_nothing_left(redis_server)


def test_what_cannot_be_saved_fails_the_job_and_deleting_it_leaves_nothing(shop, redis_server):
    source = """
    @task
    def bad_cursor():
        current_job().checkpoint(1)
        current_job().checkpoint(object())

    @task
    def bad_step():
        current_job().step("open", object)
    """
    app = shop(source)
    app.run("bad_cursor.delay(), bad_step.delay()")
    app.burst()
    errors = {job["task"]: job["error"] for job in app.json("jobs", "dead")}
    assert "the cursor can't be stored" in errors["shop.tasks.bad_cursor"]
    assert "step 'open' can't be stored" in errors["shop.tasks.bad_step"]
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_a_checkpoint_in_a_transaction_is_saved_only_if_that_commits(shop):
    source = program(__file__, "walk_in_a_transaction")
    app = shop(source, "django", OUTBOX=False)
    app.worker()
    app.run("walk.delay()")
    app.ledger.wait_for("cursor", count=2)
    assert app.ledger.keys("cursor") == ["None", "committed"]


def test_a_steps_result_may_have_its_functions_return_type(shop):
    source = program(__file__, "typed_steps")
    app = shop(source)
    app.worker()
    app.run("pay.delay()")
    assert [got.key for got in app.ledger.wait_for("got", count=2)] == ["[Receipt(cents=5), 1]"] * 2
    assert app.ledger.count("charged") == 1


def test_a_step_whose_result_is_refused_fails_every_attempt_and_runs_once(shop, is_async):
    source = """
    async def charge():
        ledger.record("charged")
        return object()

    @task(retries=1, backoff=0)
    async def pay():
        ledger.record("got", repr(await current_job().astep("charge", charge)))
    """
    app = shop(source, is_async=is_async)
    app.run("pay.delay()")
    app.worker()
    app.wait_for_counts(dead=1)
    listing = "[(e.type, e.message) for e in next(admin.jobs('dead')).errors]"
    first, second = app.run(f"from redis_tasks import admin; {listing}")
    assert first == second and first[0] == "InvalidArguments"
    assert "step 'charge' can't be stored" in first[1]
    assert (app.ledger.count("charged"), app.ledger.count("got")) == (1, 0)
