"""`unique` and `debounce`."""

import time

from tests.control.helpers import assert_nothing_left
from tests.support.waiting import holds_for


def refresh(options):
    return f"""
    @task({options})
    async def refresh(user: int, note: object = "", gate: str | None = None):
        with ledger.run(user, note=note, attempt=current_job().attempt):
            await hold(gate)
        return note
    """


def test_unique_goes_by_the_arguments_however_they_are_written(shop, redis_server):
    app = shop(refresh("unique=True"))
    same = app.run("""[
        refresh.delay(1), refresh.delay(user=1), refresh.delay(1, ""), refresh.delay(1, gate=None),
        send("shop.tasks.refresh", {"user": 1}), asyncio.run(refresh.adelay(1)),
        *enqueue_many([refresh.prepare(1), refresh.prepare(1)]),
    ]""")
    dicts = app.run("refresh.delay(2, {'a': 1, 'b': 2}), refresh.delay(2, {'b': 2, 'a': 1})")
    others = app.run("refresh.delay(3), refresh.delay(3, 'other')")
    assert [len(set(ids)) for ids in (same, dicts, others)] == [1, 1, 2]
    app.burst()
    assert sorted(app.ledger.keys("end")) == [1, 2, 3, 3]
    assert_nothing_left(redis_server)


def test_racing_senders_make_one_job_for_each_key(shop):
    app = shop(refresh("unique=True, key='{user}'"))
    senders = [app.shell() for _ in range(3)]
    for number, sender in enumerate(senders):
        sender.begin(f"[refresh.delay(user, {number}) for user in range(200)]")
    first, *others = [sender.result() for sender in senders]
    assert others == [first, first]
    assert app.counts()["ready"] == len(set(first)) == 200


def test_the_key_is_free_once_the_job_starts(shop, is_async, redis_server):
    app = shop(refresh("unique=True, key='{user}', concurrency=1"), is_async=is_async)
    app.worker()
    running = app.run("refresh.delay(1, 'first', 'go')")
    app.ledger.wait_for("start")
    second, third = app.run("refresh.delay(1, 'second'), refresh.delay(1, 'third')")
    assert running != second == third
    app.ledger.open_gate("go")
    assert_nothing_left(redis_server)
    assert [event.data["note"] for event in app.ledger.events("start")] == ["first", "second"]


def test_a_cancelled_or_expired_job_frees_its_key(shop, redis_server):
    app = shop(refresh("unique=True"))
    app.run("job = refresh.using(countdown=3600).delay(1)")
    assert app.run("refresh.delay(1) == job")
    assert app.run("job.cancel() and refresh.delay(1) != job")
    app.run("refresh.using(expires=0.001).delay(2)")
    app.burst()
    app.run("refresh.delay(2)")
    app.burst()
    assert app.ledger.keys("end") == [1, 2]
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_a_job_merged_after_the_commit_still_gives_a_result(shop):
    app = shop(refresh("unique=True, key='{user}', result_ttl=60"), "django")
    app.migrate()
    app.run("""
        from django.db import transaction
        refresh.delay(1, "first")
        with transaction.atomic():
            late = refresh.delay(1, "second")
    """)
    app.burst()
    assert app.run("late.result(30)") == "first"
    assert app.ledger.count("start") == 1


def test_debounce_runs_once_with_the_last_arguments(shop, is_async, redis_server):
    app = shop(refresh("debounce=1.5, key='{user}', result_ttl=60"), is_async=is_async)
    app.worker()
    app.run("first = refresh.delay(1, 0); refresh.delay(2, 'other')")
    for note in range(1, 5):
        holds_for(0.1, lambda: not app.ledger.count("start", 1))
        called = time.time()
        app.run(f"last = refresh.delay(1, {note})")
    assert app.run("first.result(30), last.result(30)") == [4, 4]
    assert_nothing_left(redis_server)
    [start] = app.ledger.events("start", 1)
    assert start.time >= called + 1.5
    assert app.ledger.count("start", 2) == 1


def test_a_call_during_a_debounced_run_is_not_lost(shop, redis_server):
    app = shop(refresh("debounce=0.05, key='{user}'"))
    app.worker()
    app.run("refresh.delay(1, 'first', 'go')")
    app.ledger.wait_for("start")
    app.run("refresh.delay(1, 'second')")
    app.ledger.open_gate("go")
    assert_nothing_left(redis_server)
    assert [event.data["note"] for event in app.ledger.events("start")] == ["first", "second"]


def test_a_call_after_the_quiet_spell_is_a_new_job_even_behind_a_backlog(shop, redis_server):
    app = shop(refresh("debounce=0.05, key='{user}'"))
    app.verb("pause", "default")
    app.worker("-t", "1")
    for note in range(3):
        app.run(f"refresh.delay(1, {note})")
        app.wait_for_counts(scheduled=0)
    app.verb("resume", "default")
    assert_nothing_left(redis_server)
    assert [event.data["note"] for event in app.ledger.events("start")] == [0, 1, 2]


def test_jobs_merge_only_within_one_queue(shop):
    app = shop(refresh("unique=True"))
    ids = app.run("[refresh.using(queue=queue).delay(1) for queue in ('a', 'b', 'a')]")
    assert ids[0] == ids[2] != ids[1]
