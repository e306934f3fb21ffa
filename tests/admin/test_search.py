"""The filter `search`, and pages that span every state."""

import pytest

from redis_tasks import admin, chain, send, task
from redis_tasks.admin import listing
from redis_tasks.execution.outcome import PLAIN_SUCCESS
from tests.admin.test_listing import paged, pages
from tests.support.job_states import bury, finish, hold, ids_of, send_many

pytestmark = pytest.mark.usefixtures("redis")


@pytest.fixture
def everywhere():
    """The state of each job with the argument 4711, among many others."""

    @task(concurrency=1, queue="limited")
    def limited(n: int): ...

    @task(queue="steps")
    def step(n: int): ...

    states = {}
    for queue in "ab":
        states[finish(600, queue=queue, first=4400)[311]] = "succeeded"
        states[bury(400, queue=queue, first=4400)[311]] = "dead"
        states[send_many(400, queue=queue, first=4400)[311]] = "running"
        hold(400, queue)
        states[send_many(4000, queue=queue, first=1000)[3711]] = "ready"
        states[send_many(400, queue=queue, first=4400, countdown=600)[311]] = "scheduled"
    states[send_many(1, first=4711, priority=-5)[0]] = "ready"
    states[[limited.delay(n) for n in (1, 4711)][1].id] = "ready"
    states[chain(step.prepare(1), step.prepare(4711)).delay().id] = "scheduled"
    states[cancelled := send_many(1, first=4711)[0]] = "cancelled"
    admin.cancel(cancelled)
    return states


@pytest.mark.parametrize("patience", [0, 60])
def test_one_search_looks_in_every_state(everywhere, monkeypatch, patience):
    monkeypatch.setattr(listing, "_SEARCH_TIME", patience)
    monkeypatch.setattr(listing, "_FRUITLESS_SEARCH_TIME", patience)
    found = list(pages("all", 3, search="n=4711"))
    assert sorted((job.id, job.state) for page in found for job in page.jobs) == sorted(
        everywhere.items()
    )
    assert sum(page.looked for page in found) == pytest.approx(11_606, rel=0.1)  # an estimate
    for state in admin.STATES:
        expected = {job_id for job_id, its in everywhere.items() if its == state}
        assert set(paged(state, 50, search='"n": 4711')) == expected


def test_a_job_is_found_by_its_id_in_every_state(everywhere):
    for job_id, state in everywhere.items():
        [listed] = admin.page(search=f" {job_id.upper()} ").jobs
        assert listed.state == admin.job(job_id, near=listed.near).state == state


@pytest.mark.parametrize("limit", [1, 7, 500])
def test_the_history_of_several_queues_is_paged_newest_first(limit):
    batches = [finish(size, queue=queue) for size in (1, 30, 2) for queue in "ab"]
    ids = [job for batch in batches for job in batch]
    found = paged("succeeded", limit)
    assert found == ids_of(admin.jobs("succeeded")) and sorted(found) == sorted(ids)
    assert [job for job in found if job.startswith("a")] == [j for j in ids if j[0] == "a"][::-1]
    times = [job.time for job in admin.jobs("succeeded")]
    assert times == sorted(times, reverse=True)


@pytest.mark.parametrize(
    "text",
    [
        "ÅSA",
        "åsa@example",
        'say "hi"',
        "c:\\temp",
        "100%",
        "Иван",
        "[*?]",
        "SEND_MAIL",
        "to=åsa@example.com",
    ],
)
def test_text_is_found_as_it_is_typed(text):
    finish(3)
    job = send(
        "shop.send_mail", {"to": "Åsa@example.com", "x": ['say "hi" C:\\Temp 100% иван [*?]']}
    )
    hold(1, outcome=PLAIN_SUCCESS)
    assert ids_of(admin.jobs(search=text)) == [job.id]


def test_errors_are_searched_and_the_names_of_fields_are_not():
    declined, _ = bury(2, error=ValueError("Card Declined")), bury(3, error=KeyError("sku"))
    assert ids_of(admin.jobs(search="valueerror: card")) == declined[::-1]
    assert list(admin.jobs(search="past")) == []
    assert admin.count_dead(search="declined") == admin.delete(all=True, search="declined") == 2


def test_a_search_misses_no_job_while_a_worker_drains_the_queue(monkeypatch):
    monkeypatch.setattr(listing, "_FRUITLESS_SEARCH_TIME", 0)
    wanted, found = send_many(3000, first=3000)[1711], []
    for page in pages("all", 50, search="n=4711"):
        found += ids_of(page.jobs)
        if admin.status()["queues"]["default"]["ready"]:
            hold(250, outcome=PLAIN_SUCCESS)
    assert set(found) == {wanted}


def test_a_job_that_a_blocked_wait_has_just_taken_is_found(redis):
    send_many(1)
    hold(1)
    [job_id], [consumer] = send_many(1, first=4711), redis.zrange("{rt:default}:leases", 0, -1)
    redis.lmove("{rt:default}:ready", b"{rt:default}:inbox:" + consumer, "RIGHT", "LEFT")
    assert admin.job(job_id).state == "running"
    assert ids_of(admin.jobs(search="n=4711")) == [job_id]


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        *((text, [4711]) for text in ("order_id=4711", "order_id = 4711", "'order_id': 4711,")),
        *((text, [47110, 4711]) for text in ("4711", "#4711", "order 4711", "Charge  4711")),
        *((text, [4711]) for text in ("user=ada", 'user="Ada"', "sku: b2", "ada 4711")),
        *((text, [4711]) for text in ("charge order_id=4711", "order_id=4711, user='ada'")),
        ("order_id=4711 user=bob", []),
        *((text, []) for text in ("order_id=471", "user=4711", "refund 4711", "#")),
    ],
)
def test_words_match_anywhere_and_a_named_value_matches_exactly(text, orders):
    send("shop.charge", {"order_id": 4711, "user": "ada", "rows": [{"sku": "A1"}, {"sku": "B2"}]})
    send("shop.charge", {"order_id": 47110, "user": "bob"})
    assert [job.args["order_id"] for job in admin.jobs(search=text)] == orders
