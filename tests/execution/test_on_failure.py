"""`on_failure` is sent once, however a job ends without success."""

from tests.support.job_control import assert_nothing_left
from tests.support.waiting import wait_until


def types(app):
    return {event.key: event.data["type"] for event in app.ledger.events("alarm")}


def test_it_describes_the_failure_after_the_last_attempt(shop, is_async):
    source = """
    from decimal import Decimal

    @task(queue="billing", retries=2, backoff=0, on_failure=alarm)
    async def charge(amount: Decimal, succeed_on: int = 0):
        if current_job().attempt != succeed_on:
            raise ConnectionError(f"refused on attempt {current_job().attempt}")
    """
    app = shop(source, is_async=is_async)
    job_id, _ = app.run("charge.delay(Decimal('9.90')), charge.delay(Decimal(1), succeed_on=3)")
    app.worker()
    app.wait_for_counts("billing", ready=0, scheduled=0, running=0, dead=1)
    [alarm] = app.ledger.wait_for("alarm")
    assert alarm.key == job_id
    assert alarm.data == {
        "task": "shop.tasks.charge",
        "type": "ConnectionError",
        "message": "refused on attempt 3",
        "args": "{'amount': Decimal('9.90')}",
    }


def test_every_kind_of_end_is_reported_once(shop, redis_server):
    source = """
    @task(on_failure="shop.tasks.alarm", throws=KeyError)
    def end(how: str):
        if how == "expected":
            raise KeyError
        if how == "exit":
            sys.exit(1)
        if how == "slow":
            ledger.pass_gate("never")
    """
    app = shop(source)
    expected = app.run("""{
        end.using(expires=0.001).delay("late").id: "Expired",
        end.delay("expected").id: "KeyError",
        end.delay("exit").id: "SystemExit",
        end.using(timeout=0.1).delay("slow").id: "JobTimeout",
    }""")
    app.run("end.delay('well')")
    app.burst()
    assert types(app) == expected and app.ledger.count("alarm") == 4
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_a_job_that_kills_its_process_is_reported(shop, redis_server):
    source = """
    @task(queue="images", on_failure=alarm, result_ttl=60, concurrency=1)
    def resize():
        os.kill(os.getpid(), signal.SIGKILL)
    """
    app = shop(source)
    app.worker("-Q", "images")
    job_id = app.run("job = resize.delay(); job")
    app.wait_for_counts(ready=1)
    app.burst("-Q", "default")
    assert types(app) == {job_id: "Crash"} and app.ledger.count("alarm") == 1
    assert app.run("job.status()") == "failed"
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_kills_neither_lose_nor_double_a_report_for_another_queue(shop, redis_server):
    source = """
    @task(queue="billing", on_failure=alarm, throws=KeyError)
    def charge(number: int):
        ledger.record("failing", number)
        time.sleep(0.01)
        raise KeyError
    """
    app = shop(source, LEASE=1)
    ids = app.run("enqueue_many(charge.prepare(number) for number in range(400))")
    for progress in (50, 150, 250):
        doomed = app.worker("-Q", "billing", "-t", "2")
        app.ledger.wait_for("failing", count=progress)
        doomed.kill()
    app.worker()
    wait_until(lambda: len(types(app)) == 400)
    assert_nothing_left(redis_server)
    assert sorted(app.ledger.keys("alarm")) == sorted(ids)


def test_a_default_handler_does_not_report_its_own_failure(shop):
    source = """
    @task
    def page(failure: Failure):
        ledger.record("page", failure.task)
        raise ConnectionError

    @task
    def charge():
        raise ValueError
    """
    app = shop(source, TASK_DEFAULTS={"on_failure": "shop.tasks.page"})
    app.run("charge.delay()")
    app.burst()
    assert app.ledger.keys("page") == ["shop.tasks.charge"]
    assert app.counts()["dead"] == 2
