"""What workers count, from a run to `history` and `task_stats`."""

import random
from contextlib import closing
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from redis_tasks import ConfigurationError, admin, task
from redis_tasks.app.application import current_app
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.execution.attempt import FINISHED, Attempt
from redis_tasks.execution.classify import dead
from redis_tasks.execution.outcome import PLAIN_SUCCESS
from redis_tasks.protocol.commands import Piggyback
from redis_tasks.protocol.message import JobMessage, random_token
from redis_tasks.utils.clock import now_ms
from redis_tasks.worker.child.stats import StatsBuffer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("redis")


def ran(name, seconds, waited=0, failed=False):
    return Attempt(
        b"",
        job=JobMessage(name, at=1000),
        task=task(name=name)(print).spec.resolve(current_app().settings),
        claimed_at=1000 + round(waited * 1000),
        phase=FINISHED,
        elapsed=seconds,
        outcome=dead("ValueError", "") if failed else PLAIN_SUCCESS,
    )


def record(runs, queue="default", ago=0, at=None):
    stats, broker = StatsBuffer(), current_app().broker
    stats.add(runs, 0)
    notes = Piggyback(stats=stats.take(at or now_ms() - ago * 1000))
    with closing(broker.client()) as client:
        Consumer(client, broker.keys(queue), random_token(), 10, Attempt).exchange(
            0, piggyback=notes
        )


def totals(span, **filters):
    points = admin.history(span, **filters)
    return SimpleNamespace(
        succeeded=sum(p.succeeded for p in points), failed=sum(p.failed for p in points)
    )


def test_percentiles_are_within_a_tenth():
    draw = random.Random(1).lognormvariate
    lengths = sorted(draw(0, 1) for _ in range(1000))
    record([ran("shop.work", seconds, waited=seconds * 3) for seconds in lengths])
    [row] = admin.task_stats()
    exact = [lengths[499], lengths[949], lengths[-1]]
    assert [row.run_p50, row.run_p95, row.run_max] == pytest.approx(exact, rel=0.1)
    assert [row.wait_p50, row.wait_p95] == pytest.approx([3 * s for s in exact[:2]], rel=0.1)
    assert row.busy == pytest.approx(sum(lengths))


def test_sampling_loses_no_count_no_failure_and_no_slow_job():
    quick, other = ran("shop.quick", 0.0001), ran("shop.other", 0.0001)
    runs = [quick] * 1000 + [other] * 3
    for rare in ran("shop.quick", 30), ran("shop.quick", 0.0001, failed=True):
        runs.insert(5, rare)
    record(runs)
    first, second = admin.task_stats()
    assert (first.succeeded, first.failed, second.succeeded) == (1001, 1, 3)
    assert (first.run_p95, first.run_max) == pytest.approx((0.0001, 30), rel=0.1)


def test_history_has_no_gaps_and_each_span_sees_only_its_own(redis):
    redis.sadd("{rt}:queues", "mail")
    record([ran("shop.work", 1)], ago=600)
    record([ran("shop.work", 1, failed=True)], queue="mail")
    record([ran("shop.old", 1)], ago=5 * 3600)
    record([ran("shop.ancient", 1)], ago=30 * 3600)
    for span, count, seconds in ("hour", 60, 60), (" Day", 96, 900):
        times = [point.time.timestamp() for point in admin.history(span)]
        assert times == [times[0] + n * seconds for n in range(count)]
    [busy] = [point for point in admin.history() if point.succeeded]
    assert 600 <= now_ms() / 1000 - busy.time.timestamp() < 720
    assert vars(totals("hour")) == {"succeeded": 1, "failed": 1}
    assert vars(totals("day", queue="default")) == {"succeeded": 2, "failed": 0}
    assert {row.task for row in admin.task_stats("hour")} == {"shop.work"}
    assert {row.task for row in admin.task_stats("day")} == {"shop.work", "shop.old"}
    with pytest.raises(ConfigurationError, match="hour or day"):
        admin.history("week")


def test_task_names_are_bounded_and_everything_expires(redis):
    record([ran(f"shop.task {n}", 1) for n in range(230)])
    counts = {row.task: row.succeeded for row in admin.task_stats()}
    assert len(counts) == 201 and counts["(other)"] == 30 and counts["shop.task 0"] == 1
    assert sorted(round(redis.ttl(key), -2) for key in redis.keys("*stats*")) == [3900, 93600]


SOURCE = """
    @task(retries=1, backoff=0.01)
    def flaky():
        assert current_job().attempt > 1

    @task
    async def asynchronous(): ...
"""


def test_a_worker_counts_every_attempt_while_it_runs_and_as_it_leaves(project, redis):
    app = project(SOURCE)
    worker = app.worker("-p", "2")
    app.run("enqueue_many(asynchronous.prepare() for _ in range(3000)); flaky.delay()")
    wait_until(lambda: vars(totals("hour")) == {"succeeded": 3001, "failed": 1}, "the counts")

    app.run("work.delay('last', 0.2)")
    app.ledger.wait_for("start")
    assert worker.stop() == 0
    rows = {row.task.removeprefix("shop.tasks."): row for row in admin.task_stats()}
    assert {name: (row.succeeded, row.failed) for name, row in rows.items()} == {
        "asynchronous": (3000, 0),
        "flaky": (1, 1),
        "work": (1, 0),
    }
    assert rows["work"].run_max > 0.18


@pytest.mark.parametrize(("span", "length"), [("hour", 3600), ("day", 86400)])
def test_a_task_has_its_own_figures_as_periods_roll_over(span, length, monkeypatch):
    midnight = (now_ms() // 86_400_000 + 1) * 86_400
    for second, seconds in ((-1, 1), (0, 4), (1, 4)):
        for queue in "ab":
            current_app().broker.register_queue(queue)
            runs = [ran("shop.work", seconds, failed=queue == "b"), ran("my shop.work", 60)]
            record(runs, queue, at=(midnight + second) * 1000)

    def figures(now):
        monkeypatch.setattr(QueueInspector, "server_time", lambda self: now)
        periods = admin.task_history("shop.work", span)
        assert {b.time - a.time for a, b in pairwise(periods)} == {timedelta(0, periods[0].seconds)}
        return [(p.succeeded, p.failed, round(p.run_max)) for p in periods if p.run_max]

    assert figures(midnight - 1) == [(1, 1, 1)]
    assert figures(midnight) == figures(midnight + length - 1) == [(1, 1, 1), (2, 2, 4)]
    assert totals(span).failed == 2
    assert figures(midnight + length) == [(2, 2, 4)]
    assert totals(span).failed == 0
