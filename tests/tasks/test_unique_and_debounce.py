"""`unique` and `debounce`."""

import itertools
import time

import pytest

from tests.support.job_control import assert_nothing_left, error_of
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


SAVE = """
    from redis_tasks import admin

    @task(debounce=0.05, key="one", retries=1, backoff=3600, result_ttl=60, on_failure=alarm)
    async def save(text: str, how: str = "well") -> str:
        ledger.record("start", text)
        if how == "fail":
            raise ConnectionError
        await hold("never" if how == "hang" else None)
        return text
"""


def make_due(server):
    scheduled = "{rt:default}:scheduled"
    server.client.zadd(scheduled, dict.fromkeys(server.client.zrange(scheduled, 0, -1), 0))


@pytest.mark.parametrize("fate", ["retried", "killed", "handed back", "retried when dead"])
def test_old_arguments_never_start_after_newer_ones_have(shop, is_async, redis_server, fate):
    app = shop(SAVE, is_async=is_async, LEASE=1)
    first = app.worker("--grace", 0)
    how, retries = "fail" if "retried" in fate else "hang", int("dead" not in fate)
    app.run(f"old = save.using(retries={retries}).delay('old', {how!r})")
    app.ledger.wait_for("start")
    if how == "fail":
        app.wait_for_counts(running=0)
    app.worker()
    assert app.run("save.delay('new').result(30)") == "new"

    if fate == "retried":
        make_due(redis_server)
    elif fate == "retried when dead":
        app.run("admin.retry(old)")
    else:
        first.kill() if fate == "killed" else first.stop()
    assert app.run("old.result(30)") == "new"
    assert_nothing_left(redis_server)
    assert app.ledger.keys("start") == ["old", "new"]
    assert app.ledger.count("alarm") == (fate == "retried when dead")
    assert not redis_server.client.keys("*debounce:" + "?" * 24)


def test_a_debounced_job_is_retried_if_no_later_call_has_started(shop, redis_server):
    app = shop(SAVE)
    app.worker()
    app.run("save.delay('old', 'fail')")
    app.ledger.wait_for("start")
    app.wait_for_counts(scheduled=1)
    make_due(redis_server)
    app.ledger.wait_for("start", "old", count=2)


def test_threads_do_not_race_to_start_two_calls_of_one_key(shop, redis_server):
    app = shop(SAVE)
    app.verb("pause", "default")
    app.worker()
    for text in "abc":
        app.run(f"save.using(timeout=0.5, retries=0).delay({text!r}, 'hang')")
        app.wait_for_counts(scheduled=0)
    app.verb("resume", "default")
    app.ledger.wait_for("start", "c")
    starts = app.ledger.events("start")
    assert [start.key for start in starts] in (["a", "b", "c"], ["a", "c"])
    assert all(later.time > earlier.time + 0.05 for earlier, later in itertools.pairwise(starts))


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ("unique=True", "refresh.delay(1, 'x'); job = tracked.delay(1, 'x')"),
        ("unique=True", "refresh.using(countdown=1).delay(1, 'x'); job = tracked.delay(1, 'x')"),
        ("debounce=1, key='{user}'", "job = tracked.delay(1, 'old'); refresh.delay(1, 'x')"),
    ],
)
def test_a_tracked_call_that_merges_with_an_untracked_one_gets_the_result(
    shop, redis_server, options, calls
):
    app = shop(refresh(options))
    app.run(f"tracked = refresh.using(result_ttl=60); {calls}")
    assert app.run("job.status()") in ("queued", "scheduled")
    app.worker()
    assert app.run("job.result(30)") == "x"
    assert_nothing_left(redis_server)
    assert app.ledger.count("start") == 1


@pytest.mark.parametrize(
    ("ending", "kind"), [("raise KeyError", "KeyError"), ("os._exit(1)", "Crash")]
)
def test_a_tracked_call_that_merges_hears_of_a_failure(shop, ending, kind):
    app = shop(f"@task(unique=True)\nasync def doomed():\n    {ending}")
    app.run("doomed.delay(); job = doomed.using(result_ttl=60).delay()")
    app.worker()
    assert error_of(app, "job.result(50)").message.startswith(kind)


@pytest.mark.parametrize("expires", ["0.05", "datetime.now(UTC) + timedelta(seconds=0.05)"])
def test_a_call_does_not_merge_into_a_job_that_has_expired(shop, redis_server, expires):
    app = shop(refresh("unique=True"))
    app.run("from datetime import UTC, datetime, timedelta")
    app.run(f"expired = refresh.using(expires={expires}).delay(1); time.sleep(0.06)")
    assert app.run("expired != refresh.delay(1) == refresh.delay(1)")
    app.burst()
    assert app.ledger.keys("end") == [1]
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)
