"""What MariaDB adds for the outbox: a limit on a statement's size, row locks and two drivers."""

import json

import pytest
from django.db import transaction

from redis_tasks import ConfigurationError, enqueue_many
from redis_tasks.protocol.outbox import TABLE
from tests.support.outbox import age, leave_behind, note, relay_once, rows, sent, sql

NEARLY_MAX_PAYLOAD = 8 * 1024 * 1024 - 200


@pytest.fixture(params=["pymysql", "mysqlclient"])
def entry(request, mariadb):
    return mariadb.create_database(request.param)


@pytest.fixture
def small_packets(mariadb):
    mariadb.query("SET GLOBAL max_allowed_packet = 1048576")
    yield
    mariadb.query("SET GLOBAL max_allowed_packet = DEFAULT")


def test_many_jobs_that_outgrow_a_packet(entry, use_database, django_redis):
    use_database(entry)
    keys = [f"{n}" + "'" * 20_000 for n in range(1000)]
    with transaction.atomic():
        enqueue_many(map(note.prepare, keys))
    assert (sent(django_redis) == keys, rows()) == (True, 0)


@pytest.mark.parametrize("text", ["'", '"\\', "é\N{PARTY POPPER}x"], ids=["quote", "json", "utf8"])
def test_the_largest_job_is_one_whole_row_in_its_place(entry, use_database, django_redis, text):
    use_database(entry)
    size = len(json.dumps(text, ensure_ascii=False).encode()) - 2
    keys = ["before", text * (NEARLY_MAX_PAYLOAD // size), "after"]
    leave_behind(*map(note.prepare, keys))
    bodies = sql(f"SELECT body FROM {TABLE} ORDER BY id")
    assert ([json.loads(body)["args"]["key"] for (body,) in bodies] == keys) is True
    sql(age())
    relay_once()
    assert (sent(django_redis) == keys, rows()) == (True, 0)


def test_a_servers_own_limit_holds(small_packets, entry, use_database, django_redis):
    use_database(entry)
    keys = [*(f"{n}" + "'" * 900 for n in range(1000)), "'" * 1_000_000]
    with transaction.atomic():
        enqueue_many(map(note.prepare, keys))
        with pytest.raises(ConfigurationError, match=r"outbox\.note.*max_allowed_packet"):
            enqueue_many(map(note.prepare, ["refused too", "x" * 1_100_000]))
    assert (sent(django_redis) == keys, rows()) == (True, 0)


@pytest.mark.parametrize("charset", ["utf8mb3", "latin1"])
def test_the_connections_character_set_changes_no_job(entry, use_database, django_redis, charset):
    use_database(entry | {"OPTIONS": {"charset": charset}})
    with transaction.atomic():
        note.delay("é\N{PARTY POPPER}")
    assert sent(django_redis) == ["é\N{PARTY POPPER}"]


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
@pytest.mark.parametrize("count", [1, 3, 400])
def test_an_open_transaction_holds_up_no_other_sender_and_no_relay(
    mariadb, use_database, django_redis, caplog, level, count
):
    options = {"isolation_level": level, "init_command": "SET innodb_lock_wait_timeout = 1"}
    entry = mariadb.create_database() | {"OPTIONS": options}
    use_database(entry)
    use_database(entry, "other", migrate=False)
    with transaction.atomic(using="other"):
        note.delay("slow")
        with transaction.atomic():
            enqueue_many(map(note.prepare, range(count)))
        leave_behind(note.prepare("left"))
        [(number,)] = sql(f"SELECT max(id) FROM {TABLE}")
        sql(f"{age()} WHERE id = {number}")
        relay_once()
        assert (sent(django_redis), rows(), caplog.text) == ([*range(count), "left"], 0, "")


def test_a_read_only_sessions_rows_are_left_alone(entry, use_database, django_redis, caplog):
    use_database(entry)
    read_only = {"init_command": "SET SESSION TRANSACTION READ ONLY"}
    use_database(entry | {"OPTIONS": read_only}, "other", migrate=False)
    leave_behind(note.prepare("a"))
    sql(age())
    relay_once("other")
    assert (sent(django_redis), rows(), caplog.text) == ([], 1, "")
