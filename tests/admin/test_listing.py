"""status, jobs, page and job."""

import json
from base64 import urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from redis_tasks import BrokerUnavailable, ConfigurationError, admin, chain, send, task
from redis_tasks.protocol.keys import WAKE
from redis_tasks.utils.clock import now_ms
from tests.support.job_states import bury, hold, ids_of, send_many
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("redis")


def pages(state, limit, **filters):
    after = ""
    while after is not None:
        page = admin.page(state, after=after, limit=limit, **filters)
        yield page
        after = page.next


def paged(state, limit, **filters):
    return [job.id for page in pages(state, limit, **filters) for job in page.jobs]


def test_a_queue_that_cannot_be_read_is_named_and_hides_no_other(redis):
    send_many(2)
    send_many(1, queue="spoilt")
    redis.set("{rt:spoilt}:ready", "a string")
    queues = admin.status()["queues"]
    assert queues["default"]["ready"] == 2 and "error" not in queues["default"]
    assert "queue spoilt" in queues["spoilt"]["error"]
    with pytest.raises(BrokerUnavailable, match=r"queue spoilt.*wrong type"):
        list(admin.jobs("ready"))


def test_latency_is_that_of_the_oldest_first_job_behind_any_wake_token(redis):
    send_many(1, priority=5)
    redis.rpush("{rt:default}:ready", json.dumps({"task": "t", "at": now_ms() - 500_000}), WAKE)
    queue = admin.status()["queues"]["default"]
    assert queue["ready"] == 2 and 500 <= queue["latency"] < 600


def test_an_overdue_scheduled_job_shows_as_latency():
    send_many(1, countdown=600)
    assert admin.status()["queues"]["default"]["latency"] == 0
    send_many(1, countdown=0.01)
    wait_until(lambda: admin.status()["queues"]["default"]["latency"] > 0)


@pytest.mark.parametrize("limit", [1, 7, 500])
def test_pages_of_ready_jobs_follow_the_order_of_service(limit):
    @task(concurrency=1)
    def limited(n: int): ...

    plain, urgent = send_many(30), send_many(3, priority=5)
    low, mail = send_many(2, priority=-5), send_many(9, queue="mail")
    admitted, *at_gate = (limited.delay(n).id for n in range(4))
    expected = [*urgent, *plain, admitted, *low, *at_gate, *mail]
    assert paged("ready", limit) == ids_of(admin.jobs(" Ready")) == expected


@pytest.mark.parametrize("limit", [1, 4, 500])
def test_scheduled_jobs_of_one_moment_in_several_queues_each_come_once(limit):
    @task
    def step(): ...

    eta = datetime.now(UTC) + timedelta(hours=1)
    last = send_many(1, queue="a", countdown=7200)
    tied = [job for queue in "abc" for job in send_many(5, queue=queue, eta=eta)]
    first = send_many(1, queue="c", countdown=60)
    blocked = chain(step.prepare(), step.prepare()).delay().id
    found = paged("scheduled", limit)
    assert found[:1] == first and found[-2:] == [*last, blocked]
    assert sorted(found[1:-2]) == sorted(tied)
    assert admin.job(tied[0]).time == eta


def test_dead_jobs_merge_by_time_and_a_cursor_outlives_its_page():
    ids = [job for queue in "abab" for job in bury(6, queue=queue)]
    seen = []
    for page in pages("dead", 5):
        seen += ids_of(page.jobs)
        assert admin.delete(*page.jobs) == len(page.jobs)
    assert seen == ids[::-1]


def test_a_full_last_page_says_that_it_is_the_last():
    bury(5)
    assert admin.page("dead", limit=5).next is None
    assert admin.page("dead", limit=4).next


def test_a_page_gives_up_after_a_bounded_look_and_can_go_on():
    send_many(admin.LOOK_AHEAD + 10)
    rare = send_many(1, "shop.rare")
    first, second = pages("ready", 50, task="shop.rare")
    assert (first.jobs, ids_of(second.jobs)) == ([], rare)


def test_large_jobs_make_short_pages():
    ids = [send("shop.work", {"text": "x" * 3_000_000}).id for _ in range(5)]
    assert [ids_of(page.jobs) for page in pages("ready", 50)] == [ids[:3], ids[3:]]


def test_filters_combine():
    declined = bury(2, "shop.charge", ValueError("Card Declined"))
    offline = bury(1, "shop.charge", ConnectionError("no ValueError here"))
    mail = bury(1, "shop.notify", ValueError("bad address"), queue="mail")
    died = admin.job(offline[0]).time

    def dead(**filters):
        found = ids_of(admin.jobs("dead", **filters))[::-1]
        assert admin.count_dead(**filters) == len(found)
        return found

    assert dead(task="", error=None) == declined + offline + mail
    assert dead(task=" shop.charge ") == declined + offline
    assert dead(error="valueerror") == declined + offline + mail
    assert dead(error_type="ValueError") == declined + mail
    assert dead(error_type="ValueError", queue=" MAIL") == mail
    assert dead(error="card declined", task="shop.charge") == declined
    assert dead(before=died) == declined + offline
    assert dead(before=died - timedelta(microseconds=1), task="shop.charge") == declined


def test_a_task_is_found_under_its_former_name():
    [old] = bury(1, "shop.old_name")

    @task(name="shop.new_name", aliases=["shop.old_name"])
    def renamed(n: int): ...

    [job] = admin.jobs("dead", task="shop.new_name")
    assert (job.id, job.task) == (old, "shop.new_name")


@pytest.mark.parametrize(
    "arguments",
    [
        {"after": "nonsense"},
        {"after": "é"},
        {"after": urlsafe_b64encode(b'[["a",0,"dead",""],1%s,""]' % (b"0" * 30)).decode()},
        {"limit": 0},
        {"queue": "a}b"},
        {"task": "  "},
        {"before": datetime(2020, 1, 1)},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ConfigurationError, match=f"^{min(arguments)}: "):
        admin.page("dead", **arguments)


def test_one_job_is_found_in_every_state():
    [dead], [running] = bury(1), send_many(1)
    hold(1)
    [ready, cancelled], [scheduled] = send_many(2), send_many(1, countdown=60)
    admin.cancel(cancelled.upper())
    ids = [dead, running, ready, scheduled, cancelled]
    states = ["dead", "running", "ready", "scheduled", "cancelled"]
    assert [admin.job(job_id).state for job_id in ids] == states
    assert ids_of(admin.jobs("ready")) == [ready]
    assert admin.job(f" {dead.upper()} ").error == "ValueError: card declined"
    assert admin.job(f"default.{'0' * 20}") is admin.job("what?") is admin.job("") is None


def test_a_job_carries_its_values_and_every_error():
    @task(retries=1, backoff=lambda attempt: 0)
    def charge(amount): ...

    job = charge.using(meta={"user": 7}).delay(Decimal("1.50"))
    hold(1, error=KeyError("first"))
    wait_until(lambda: admin.job(job.id).attempt == 2)
    hold(1, error=ValueError("second"))
    found = admin.job(job.id)
    assert (found.args, found.meta) == ({"amount": Decimal("1.50")}, {"user": 7})
    assert [error.type for error in found.errors] == ["KeyError", "ValueError"]
    assert "ValueError: second" in found.traceback


def test_a_job_is_found_however_deep_in_its_queue():
    deep = send_many(3 * admin.LOOK_AHEAD)[2 * admin.LOOK_AHEAD]
    found = admin.job(deep)
    assert (found.state, found.args) == ("ready", {"n": 2 * admin.LOOK_AHEAD})
    hold(10)
    assert admin.job(deep, near=found.near).args == admin.job(deep, near="stale").args == found.args


def test_what_another_language_sends_can_be_listed_found_and_cancelled(redis):
    odd = {"task": "shop.work", "id": "order-17", "at": 10**18}
    redis.lpush("{rt:default}:ready", json.dumps(odd), b"\xff not a job")
    assert [job.task for job in admin.jobs("ready")] == ["shop.work", ""]
    assert admin.status()["queues"]["default"]["latency"] == 0
    assert admin.cancel("order-17")
    assert admin.job("order-17").state == "cancelled"
