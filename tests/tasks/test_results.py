"""Status, progress and results."""

from tests.support.job_control import assert_nothing_left, commands_run, error_of, wait_for_status
from tests.support.sources import program
from tests.support.waiting import holds_for, wait_until

DOUBLE = """
    @task(result_ttl=60)
    async def double(number: int, gate: str | None = None) -> int:
        await current_job().areport(done=1, total=2, message="half <way>")
        with ledger.run(number):
            await hold(gate)
        return number * 2
"""


def test_a_job_shows_each_state_and_its_progress(shop, is_async, redis_server):
    app = shop(DOUBLE, is_async=is_async)
    job_id = app.run("job = double.delay(21, 'go'); job")
    assert app.run("job.status(), job.progress()") == ["queued", [0, None, ""]]
    app.worker()
    app.ledger.wait_for("start")
    assert app.run("job.status(), job.progress()._asdict()") == [
        "running",
        {"done": 1, "total": 2, "message": "half <way>"},
    ]
    assert error_of(app, "job.result(timeout=0.05)").type == "TimeoutError"
    app.ledger.open_gate("go")
    assert app.run("job.result(), job.status()") == [42, "succeeded"]
    assert app.shell().run(f"get_job(' {job_id} ').result(0)") == 42
    assert_nothing_left(redis_server)
    assert app.run("double.using(countdown=60).delay(1).status()") == "scheduled"


def test_a_result_has_its_annotated_type(shop, front_end):
    source = program(__file__, "typed_results")
    app = shop(source, front_end)
    app.worker()
    assert app.run("totals.delay().result(30) == totals()")
    assert app.run("asyncio.run(totals.delay().aresult(30)) == totals()")
    assert app.run("unannotated.using(result_ttl=60).delay().result(30) == unannotated()")


def test_a_failure_is_raised_to_the_caller_only_after_the_last_attempt(shop):
    source = program(__file__, "failing_results")
    app = shop(source)
    app.worker()
    refused = app.run("job = charge.delay(); failure(job)")
    assert refused == ["ConnectionError", "refused on attempt 2", "failed"]
    assert app.run("failure(charge.delay(True))") == ["KeyError", "'card'", "failed"]
    kind, message, _ = app.run("failure(liar.delay())")
    assert kind == "InvalidResult" and "expected int, got str" in message
    app.ledger.open_gate("fixed")
    app.verb("retry", app.run("job"))
    assert app.run("job.result(30)") == "paid"


def test_an_untracked_or_forgotten_job_says_why_it_has_no_result(shop, redis_server):
    app = shop(DOUBLE)
    app.worker()
    for question in ("status()", "progress()", "result()"):
        assert "result_ttl" in error_of(app, f"work.delay(1).{question}").message
    assert "result_ttl" in error_of(app, "get_job(work.delay(1).id).result()").message
    assert "isn't a job's id" in error_of(app, "get_job('42')").message
    job_id = app.run("job = double.using(result_ttl=0.2).delay(7); job")
    app.ledger.wait_for("end", 7)
    wait_until(lambda: not redis_server.client.keys(f"*{job_id}*"))
    assert "forgotten" in error_of(app, "job.result()").message


def test_result_ttl_counts_from_the_end(shop):
    app = shop(DOUBLE)
    app.run("job = double.using(result_ttl=0.1).delay(1, 'go')")
    holds_for(0.3, lambda: app.run("job.status()") == "queued")
    app.worker()
    app.ledger.wait_for("start")
    holds_for(0.3, lambda: app.run("job.status()") == "running")


def test_waiting_inside_the_sending_transaction_fails_at_once(shop):
    app = shop(DOUBLE, "django")
    app.migrate()
    app.worker()
    app.run("from django.db import transaction")
    error = error_of(app, "with transaction.atomic(): double.delay(1).result()")
    assert error.type == "NotTracked" and "only when this transaction commits" in error.message
    app.run("with transaction.atomic(): job = double.delay(2)")
    assert app.run("job.result(30)") == 4


def test_many_callers_wait_on_few_connections_without_polling(shop, redis_server):
    app = shop(DOUBLE)
    job_id = app.run("double.delay(21)")
    threads, coroutines = app.shell(), app.shell()
    threads.begin(f"""
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(150).map(lambda _: get_job({job_id!r}).result(), range(150)))
    """)
    coroutines.begin(f"""
        async def wait():
            return await asyncio.gather(*(get_job({job_id!r}).aresult() for _ in range(300)))
        asyncio.run(wait())
    """)

    def a_quiet_second():
        before = commands_run(redis_server)
        holds_for(1, lambda: threads.process.running)
        return commands_run(redis_server) - before < 30

    wait_until(lambda: redis_server.blocked_clients() == 2, "one blocked read per process")
    wait_until(a_quiet_second)
    assert redis_server.client.info("clients")["connected_clients"] < 100
    app.worker()
    assert threads.result() == [42] * 150
    assert coroutines.result() == [42] * 300


def test_a_wait_outlasts_a_kill_and_a_restart_of_redis(shop, redis_server):
    app = shop(DOUBLE, LEASE=1)
    doomed = app.worker()
    job_id = app.run("double.delay(21, 'go')")
    wait_for_status(app, job_id, "running")
    caller = app.shell()
    caller.run("from unittest import mock")
    caller.run("mock.patch('redis_tasks.tasks.handle._MAX_POLL_INTERVAL', 0.2).start()")
    caller.begin(f"get_job({job_id!r}).result(50)")
    doomed.kill()
    wait_until(lambda: redis_server.client.hget(f"{{rt:default}}:job:{job_id}", "watched"))
    redis_server.stop()
    holds_for(1, lambda: caller.process.running)  # longer than one spell of waiting
    redis_server.start()
    app.ledger.open_gate("go")
    app.worker()
    assert caller.result() == 42


def test_a_caller_whose_loop_has_closed_does_not_stop_the_news_for_others(shop):
    app = shop("@task(result_ttl=60)\nasync def held(gate: str):\n    await hold(gate)")
    app.worker()
    app.run("""
        redis_tasks.tasks.handle._MAX_POLL_INTERVAL = 600  # so that only the news ends a wait
        abandoned, loop = held.delay("first"), asyncio.new_event_loop()
        waiting = loop.create_task(abandoned.aresult())
        loop.run_until_complete(asyncio.wait([waiting], timeout=0.5))
        loop.close()
        threading.Timer(0.5, ledger.Ledger(os.environ["TEST_LEDGER"]).open_gate, ["first"]).start()
        abandoned.result(600)
    """)
