"""While Redis is away, `delay()` leaves its job in the outbox, and the job later runs once."""

import asyncio
import json
import re
import shlex
import signal
import urllib.request
from contextlib import contextmanager

import pytest
from django.db import transaction
from redis.exceptions import TimeoutError

from django_integration.adapter import app as django_app
from redis_tasks import BrokerUnavailable, NotTracked, admin, enqueue_many, group, task
from redis_tasks.cli import job_reports
from redis_tasks.protocol.outbox import TABLE
from tests.support.outbox import age, leave_behind, note, relay_once, rows, sent, sql
from tests.support.waiting import wait_until


@task(debounce=60, key="{draft}")
def save(draft: int, text: str):
    pass


@pytest.fixture
def db(use_database, sqlite, django_redis):
    return use_database(sqlite("default"))


@pytest.fixture
def through_relay(settings, django_redis, relay):
    settings.REDIS_TASKS = {"URL": relay.url, "SEND_TIMEOUT": 0.5}
    return relay


def relay_now():
    sql(age())
    relay_once()


def wait_for_direct_sends():
    wait_until(lambda: not django_app.transactions._outbox._breaker.failures)


@contextmanager
def frozen(server):
    server.process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.signal(signal.SIGCONT)


def test_every_way_of_sending_succeeds(database, django_redis, caplog):
    async def view():
        note.delay("on the loop")

    django_redis.stop()
    with transaction.atomic():
        transaction.on_commit(lambda: note.delay("on_commit"))
    note.delay("plain")
    asyncio.run(view())
    enqueue_many(map(note.prepare, range(2)))
    assert "jobs stay in the outbox: Redis at" in caplog.text
    with pytest.raises(BrokerUnavailable):
        note.using(on_commit=False).delay("refused")
    django_redis.start()
    wait_for_direct_sends()
    note.delay("direct")
    relay_now()
    assert sent(django_redis) == ["direct", "on_commit", "plain", "on the loop", 0, 1]


def test_without_a_working_outbox_the_send_fails(use_database, sqlite, django_redis, settings):
    use_database(sqlite("default"))
    sql(f"DROP TABLE {TABLE}")
    django_redis.stop()
    with pytest.raises(
        BrokerUnavailable, match=r"Redis at .* The outbox failed too: no such table"
    ):
        note.delay("a")
    settings.REDIS_TASKS = {"URL": django_redis.url, "OUTBOX": False}
    with pytest.raises(BrokerUnavailable):
        note.delay("a")


def test_a_full_redis_is_an_outage_too(db, django_redis):
    django_redis.client.config_set("maxmemory", 1)
    note.delay("a")
    django_redis.client.config_set("maxmemory", 0)
    relay_now()
    assert sent(django_redis) == ["a"]


def test_a_job_that_is_cancelled_in_the_outbox_never_runs(db, django_redis):
    django_redis.client.config_set("maxmemory", 1)
    alone, one_of_many, kept = (note.using(queue="new").delay(key).id for key in "abc")
    django_redis.client.config_set("maxmemory", 0)
    wait_for_direct_sends()
    django_redis.client.flushall()  # Redis has never heard of the queue
    assert admin.cancel(alone)
    assert admin.cancel_each([one_of_many, f"new.{'0' * 20}"]) == ["ready", None]
    assert rows() == 3
    relay_now()
    assert [job.id for job in admin.jobs("ready")] == [kept]


def test_a_job_in_the_outbox_is_not_called_unknown(db, django_redis):
    django_redis.client.config_set("maxmemory", 1)
    job = note.delay("a")
    django_redis.client.config_set("maxmemory", 0)
    wait_for_direct_sends()
    assert admin.job(job.id) is None and admin.where_unsent(job.id) == "outbox"
    with pytest.raises(NotTracked, match="waits in an outbox"):
        job_reports.job({"id": job.id})


def test_only_the_first_send_waits_for_a_frozen_redis(db, django_redis, settings, monkeypatch):
    settings.REDIS_TASKS = {"URL": django_redis.url, "SEND_TIMEOUT": 0.5}
    note.delay("before")
    with frozen(django_redis):
        note.delay("in doubt")
        with monkeypatch.context() as patch:
            patch.setattr(django_app.broker, "send", lambda jobs: pytest.fail("it tried Redis"))
            note.delay("plain")
            with transaction.atomic():
                note.delay("in a transaction")
    wait_for_direct_sends()
    note.delay("after")  # this must not hide whether the doubtful send has arrived
    assert (sent(django_redis), rows()) == (["before", "in doubt", "after"], 3)
    relay_now()
    assert sent(django_redis) == ["before", "in doubt", "after", "plain", "in a transaction"]


def test_a_first_try_that_never_arrived_is_sent(db, django_redis, through_relay):
    note.delay("before")
    through_relay.silence(new=True)
    note.delay("in doubt")
    through_relay.restore()
    wait_for_direct_sends()
    note.delay("after")
    relay_now()
    assert sent(django_redis) == ["before", "after", "in doubt"]


def test_a_first_try_that_arrives_after_the_relay_is_ignored(db, django_redis, through_relay):
    note.delay("before")
    through_relay.silence(new=True)
    note.delay("in doubt")
    [(body, route)] = sql(f"SELECT body, route FROM {TABLE}")
    through_relay.restore()
    wait_for_direct_sends()
    relay_now()
    keys = django_app.broker.keys("default")
    late = django_app.broker.producer._plain.source
    django_redis.client.eval(late, 2, *keys, *json.loads(route)["first_try"], body)
    assert sent(django_redis) == ["before", "in doubt"]


@pytest.mark.parametrize("lost_call", range(5))
def test_a_workflow_that_fails_halfway_is_completed(db, django_redis, monkeypatch, lost_call):
    """The reply to one of the send's calls is lost, and Redis is then away."""
    producer, calls = django_app.broker.producer, []
    push = producer._push

    def fail_from_then_on(client, batch):
        if len(calls) <= lost_call:
            calls.append(push(client, batch))
        if len(calls) > lost_call:
            raise TimeoutError("no reply")
        return calls[-1]

    with monkeypatch.context() as patch:
        patch.setattr(producer, "_push", fail_from_then_on)
        last = note.using(queue="last").prepare("last")
        group(map(note.prepare, range(1100)), then=last).delay()
    assert rows()
    relay_now()
    assert (sent(django_redis), rows()) == (list(range(1100)), 0)
    assert django_redis.client.zcard("{rt:last}:blocked") == 1
    assert not django_redis.client.exists("{rt:last}:unconfirmed")


def waiting_texts():
    return [job.args["text"] for job in admin.jobs("scheduled")]


def test_a_late_debounced_call_doesnt_bring_old_arguments_back(db):
    leave_behind(save.prepare(1, "old"))
    save.delay(1, "new")
    relay_now()
    assert waiting_texts() == ["new"]


def test_late_debounced_calls_keep_their_order(db):
    leave_behind(save.prepare(1, "old"))
    leave_behind(save.prepare(1, "new"))
    relay_now()
    assert waiting_texts() == ["new"]


@pytest.mark.parametrize("difference", ["prefix", "server", "database"])
def test_each_project_relays_its_own_rows(db, django_redis, start_redis, settings, difference):
    ours = {"URL": django_redis.url}
    theirs = {
        "prefix": lambda: ours | {"PREFIX": "other"},
        "server": lambda: {"URL": start_redis().url},
        "database": lambda: {"URL": django_redis.url.removesuffix("0") + "1"},
    }[difference]()
    for key, settings.REDIS_TASKS in (("theirs", theirs), ("ours", ours)):
        leave_behind(note.prepare(key))
    relay_now()
    assert (sent(django_redis), rows()) == (["ours"], 1)
    settings.REDIS_TASKS = theirs
    relay_now()
    assert (sent(django_redis), rows()) == (["ours"], 0)


def test_a_sender_may_know_redis_by_another_address(db, django_redis, through_relay, settings):
    note.delay("direct")
    leave_behind(note.prepare("left"))
    settings.REDIS_TASKS = {"URL": django_redis.url}
    relay_now()
    assert sent(django_redis) == ["direct", "left"]


def test_doctor_says_how_to_take_over_the_rows_of_a_redis_that_has_gone(
    db, django_redis, settings, caplog
):
    settings.REDIS_TASKS = {"URL": "redis://:secret@gone.invalid/0"}
    leave_behind(note.prepare("a"))
    settings.REDIS_TASKS = {"URL": django_redis.url}
    sql(age(3600))
    relay_once()
    assert "old jobs for Redis 'gone.invalid:6379/0'" in caplog.text
    [finding] = [each for each in admin.doctor() if "gone.invalid" in each.message]
    assert b"secret" not in sql(f"SELECT route FROM {TABLE}")[0][0]
    django_redis.client.execute_command(*shlex.split(finding.remedy.partition("command: ")[2]))
    relay_once()
    assert sent(django_redis) == ["a"]


def test_a_row_that_names_no_redis_is_relayed(db, django_redis):
    leave_behind(note.prepare("a"))
    [(job_id,)] = sql(f"SELECT job_id FROM {TABLE}")
    with db.cursor() as cursor:
        route = json.dumps({"id": job_id, "once": True}).encode()
        cursor.execute(f"UPDATE {TABLE} SET route = %s", [route])
    relay_now()
    assert sent(django_redis) == ["a"]


def test_doctor_and_the_metrics_show_the_backlog_during_an_outage(project, redis_server):
    app = project("", "django")
    app.migrate()
    worker = app.worker("--http", "0")
    url = re.search(r"http://\S+", worker.output)[0]
    redis_server.stop()
    app.run("work.delay('a'); work.delay('b')")
    app.run(f"from django.db import connection; connection.cursor().execute({age(60)!r})")
    report = app.verb("doctor", check=False)
    assert report.returncode == 1
    assert "Redis at" in report.stdout and "holds 2 jobs, the oldest for 6" in report.stdout
    with urllib.request.urlopen(f"{url}/metrics") as response:
        metrics = response.read().decode()
    assert 'redis_tasks_outbox_jobs{database="default"} 2.0' in metrics
    assert 'redis_tasks_outbox_oldest_seconds{database="default"} 6' in metrics
    redis_server.start()
    app.ledger.wait_for("end", count=2)
