"""`chain` and `group`."""

from tests.support.cluster import Cluster
from tests.support.job_control import (
    assert_nothing_left,
    error_of,
    most_at_once,
    source_for,
    wait_for_status,
)
from tests.support.sources import program
from tests.support.waiting import wait_until

STEPS = """
    @task(result_ttl=60)
    async def step(name: str | int, gate: str | None = None, needs: str | None = None):
        previous = current_job().previous
        with ledger.run(name):
            await hold(gate)
            if needs and not ledger.gate_is_open(needs):
                raise ConnectionError(name)
        return name if previous is None else [name, previous]

    def on(queue, *args, **kwargs):
        return step.using(queue=queue).prepare(*args, **kwargs)
"""


def test_a_chain_runs_in_order_across_queues_and_passes_results_on(shop, is_async, redis_server):
    app = shop(STEPS, is_async=is_async)
    app.run("job = chain(on('a', 1), on('b', 2), on('b', 3), on('a', 4)).delay()")
    assert app.run("job.status()") == "scheduled"
    app.worker("-Q", "a")
    app.worker("-Q", "b")
    assert app.run("job.result(30)") == [4, [3, [2, 1]]]
    assert most_at_once(app.ledger.events()) == 1
    assert_nothing_left(redis_server)


def test_a_group_runs_side_by_side_and_then_gets_the_results_in_order(shop, is_async, redis_server):
    app = shop(STEPS, is_async=is_async)
    app.worker("-Q", "a,b,c")
    app.run("job = group([on('a', 1, 'go'), on('b', 2), on('c', 3)], then=on('b', 'then')).delay()")
    app.ledger.wait_for("end", count=2)
    assert app.run("job.status()") == "scheduled"
    app.ledger.open_gate("go")
    assert app.run("job.result(30)") == ["then", [1, 2, 3]]
    assert_nothing_left(redis_server)
    assert app.ledger.count("start") == 4


def test_workflows_nest_and_may_be_empty(shop, redis_server):
    app = shop(STEPS + "    s = step.prepare")
    app.worker()
    nested = "chain(s(1), group([s(2), chain(s(3), s(4))]), s(5))"
    assert app.run(f"{nested}.delay().result(30)") == [5, [[2, 1], [4, [3, 1]]]]
    assert app.run("group([], then=s(1)).delay().result(30)") == [1, []]
    assert app.run("group((s(n) for n in [1]), then=s(2)).delay().result(30)") == [2, [1]]
    assert app.run("asyncio.run(chain(s(1)).adelay()).result(30)") == 1
    assert app.run("flow = chain(s(1), s(2)); flow.delay() != flow.delay()")
    assert_nothing_left(redis_server)


def test_a_steps_countdown_starts_when_the_one_before_ends(shop):
    app = shop(STEPS)
    app.run("chain(step.prepare(1), step.using(countdown=0.5).prepare(2)).delay()")
    app.worker()
    [second] = app.ledger.wait_for("start", 2)
    assert second.time >= app.ledger.events("end", 1)[0].time + 0.5


def test_a_dead_step_holds_up_the_rest_until_it_is_retried(shop, redis_server):
    app = shop(STEPS)
    app.run("""
        members = [on("a", 1), on("a", 2, needs="fixed"), on("b", 3, needs="fixed")]
        job = group(members, then=on("b", "then"), on_failure=alarm).delay()
    """)
    app.burst()
    assert app.ledger.keys("end") == [1]
    [alarm] = app.ledger.events("alarm")
    assert alarm.data["type"] == "ConnectionError"
    assert app.run("job.status()") == "scheduled"
    app.ledger.open_gate("fixed")
    app.verb("retry", "--all")
    app.burst()
    assert app.run("job.result(0)") == ["then", [1, 2, 3]]
    assert app.ledger.count("start", 1) == 1
    assert_nothing_left(redis_server)


def test_deleting_a_dead_step_cancels_the_rest(shop, redis_server):
    app = shop(STEPS)
    flow = "chain(on('a', 1, needs='never'), on('b', 2), on('a', 3), on_failure=alarm)"
    job_id = app.run(f"{flow}.delay()")
    app.worker()
    app.wait_for_counts("a", dead=1)
    app.verb("delete", "--all")
    wait_for_status(app, job_id, "cancelled")
    assert_nothing_left(redis_server)
    assert app.ledger.keys("start") == [1] and app.ledger.count("alarm") == 1


def test_expected_failures_cancel_the_rest_and_are_reported_once(shop, redis_server):
    source = """
    @task(throws=KeyError)
    def part():
        raise KeyError
    """
    app = shop(source)
    app.run("group([part.prepare()] * 2000, then=work.prepare('then'), on_failure=alarm).delay()")
    app.burst()
    assert [event.kind for event in app.ledger.events()] == ["alarm"]
    assert_nothing_left(redis_server)


def test_cancelling_the_last_step_leaves_the_others_to_run(shop, redis_server):
    app = shop(STEPS)
    app.run("job = group([on('a', 1), on('b', 2)], then=on('a', 3)).delay(); job.cancel()")
    app.burst()
    assert sorted(app.ledger.keys("start")) == [1, 2]
    assert "Cancelled" in error_of(app, "job.result()").message
    assert_nothing_left(redis_server)


def test_a_workflow_in_a_transaction_is_sent_whole_or_not_at_all(shop, redis_server):
    app = shop(STEPS, "django")
    app.migrate()
    app.run("""
        from django.db import transaction
        with transaction.atomic():
            chain(on("a", "lost"), on("b", "lost")).delay()
            transaction.set_rollback(True)
        with transaction.atomic():
            job = chain(on("a", 1), on("b", 2)).delay()
    """)
    app.burst()
    assert app.ledger.keys("start") == [1, 2]
    assert_nothing_left(redis_server)


def test_then_runs_once_however_often_workers_are_killed(shop, redis_server):
    source = """
    @task(queue="parts")
    def part(number: int):
        ledger.record("part", number)
        time.sleep(0.01)
        return number
    """
    app = shop(STEPS + source, LEASE=1)
    app.run("job = group((part.prepare(n) for n in range(400)), then=step.prepare('then')).delay()")
    for progress in (50, 150, 250):
        doomed = app.worker("-t", "2")
        app.ledger.wait_for("part", count=progress)
        doomed.kill()
    app.worker()
    assert app.run("job.result(30)") == ["then", list(range(400))]
    assert_nothing_left(redis_server)
    assert app.ledger.count("start", "then") == 1


def test_a_group_of_100_000_runs_then_once(shop, redis_server):
    source = """
    @task
    def part(number: int) -> int:
        return number

    @task(queue="totals")
    def total():
        ledger.record("total", current_job().previous == list(range(100_000)))
    """
    app = shop(source)
    app.run("group((part.prepare(n) for n in range(100_000)), then=total.prepare()).delay()")
    app.worker("-l", "warning")
    app.ledger.wait_for("total", timeout=120)
    assert_nothing_left(redis_server)
    assert app.ledger.keys("total") == [True]


def test_every_feature_works_across_the_shards_of_a_cluster(shop, start_redis):
    cluster = Cluster(start_redis)
    a, b, c = [cluster.queue_on(shard) for shard in cluster.shards]
    source = f"""
    @task(queue={a!r}, unique=True, concurrency=1, rate_limit="5/s", priority=3, result_ttl=60)
    async def limited() -> int:
        await current_job().acheckpoint(1)
        return current_job().cursor

    @task(queue={b!r}, debounce=0.05, throws=KeyError, on_failure=alarm)
    async def failing():
        raise KeyError

    @task(queue={c!r}, every=0.2)
    async def beat():
        ledger.record("beat")
    """
    app = shop(STEPS + source, is_async=True, URL=cluster.url)
    assert app.run("limited.delay() == limited.delay()")
    worker = app.worker()
    flow = f"chain(on({a!r}, 1), group([on({b!r}, 2), on({c!r}, 3)]), on({a!r}, 4))"
    assert app.run(f"{flow}.delay().result(30)") == [4, [[2, 1], [3, 1]]]
    assert app.run("limited.delay().result(30)") == 1
    failed, held = app.run(f"failing.delay(), on({c!r}, 'held', 'never').delay()")
    app.ledger.wait_for("start", "held")
    app.run(f"get_job({held!r}).cancel()")
    wait_for_status(app, held, "cancelled")
    wait_until(lambda: app.ledger.count("beat") and app.ledger.count("alarm", failed))
    assert worker.stop() == 0
    app.write_tasks(source_for(STEPS + source.replace(", every=0.2", ""), is_async=True))
    app.burst()
    assert_nothing_left(*cluster.shards)


def test_the_steps_of_a_send_that_failed_halfway_are_cancelled_a_day_later(shop, redis_server):
    app, client = shop(STEPS), redis_server.client
    app.run("whole = chain(on('c', 1), on('b', 2)).delay()")
    client.set("{rt:a}:ready", "not a list")
    assert error_of(app, "chain(on('a', 3), on('b', 4)).delay()").type == "BrokerUnavailable"
    client.delete("{rt:a}:ready")
    [stranded] = client.zrange("{rt:b}:unconfirmed", 0, -1)
    client.zincrby("{rt:b}:unconfirmed", -86_400e6, stranded)
    app.worker("-Q", "b,c")
    assert app.run("whole.result(30)") == [2, 1]
    wait_for_status(app, stranded.decode(), "cancelled")
    assert client.exists("{rt:b}:blocked", "{rt:b}:unconfirmed", "{rt:b}:parked") == 0


def test_a_chain_that_a_loop_has_nested_runs_in_order(shop):
    app = shop("from functools import reduce")
    app.run("reduce(chain, map(work.prepare, range(1200))).delay()")
    app.burst()
    assert app.ledger.keys("end") == list(range(1200))


def test_nested_groups_pass_their_results_on_in_order(shop):
    app = shop(STEPS + "    from functools import reduce")
    app.worker()
    app.run("flow = reduce(lambda *both: group(both), map(step.prepare, range(1200)))")
    assert app.run("chain(flow, step.prepare('last')).delay().result(60)")[1] == list(range(1200))


def test_workflows_of_any_depth_can_be_shown_compared_and_sent(shop):
    app = shop("from functools import reduce")
    app.run("calls = [work.prepare(n) for n in range(30_000)]")
    for nest in ("chain", "lambda *both: group(both)", "lambda flow, call: chain(call, flow)"):
        app.run(f"flow, twin = reduce({nest}, calls), reduce({nest}, calls)")
        assert app.run("repr(flow)") == "<Workflow of 30000 steps>"
        assert app.run("flow == twin != chain(flow) and hash(flow) == hash(twin)")
        app.run("flow.delay()")
    counts = app.counts()
    assert (counts["ready"], counts["scheduled"]) == (30_002, 59_998)


FAN_OUT = program(__file__, "fan_out")


def test_a_large_result_is_stored_once_for_each_queue(shop, redis_server):
    app, client = shop(FAN_OUT), redis_server.client
    app.run("fan_out(reader.using(queue=('a', 'b')[n % 2]).prepare(n) for n in range(500))")
    app.burst("-Q", "default")
    assert len(client.keys("*:result:*")) == 2
    assert client.info("memory")["used_memory_peak"] < 50_000_000
    app.burst()
    assert [event.data["size"] for event in app.ledger.events("read")] == [1_000_000] * 500
    assert_nothing_left(redis_server)


def test_a_shared_result_lasts_until_its_last_reader_has_ended(shop, redis_server):
    app = shop(FAN_OUT)
    app.run("""
        cancelled = fan_out([reader.prepare(0), reader.prepare(1, True), reader.prepare(2)])
        cancelled.cancel()
        chain(group([large.prepare()] * 2), group([reader.prepare(-1), reader.prepare(-2)])).delay()
    """)
    app.burst()
    sizes = {event.key: event.data["size"] for event in app.ledger.events("read")}
    assert sizes == {0: 1_000_000, -1: 2_000_000, -2: 2_000_000}
    assert len(redis_server.client.keys("*:result:*")) == 1, "the dead job may be retried"
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_a_shared_result_reaches_every_step_under_eager(shop):
    app = shop(FAN_OUT, EAGER=True)
    app.run("fan_out(reader.using(queue=queue).prepare(1) for queue in ['default', 'a'] * 2)")
    assert [event.data["size"] for event in app.ledger.events("read")] == [1_000_000] * 4


def test_a_steps_expiry_counts_from_the_send(shop):
    app = shop(STEPS)
    app.run("chain(on('default', 1), step.using(expires=0.2).prepare(2)).delay(); time.sleep(0.2)")
    app.burst()
    assert app.ledger.keys("end") == [1]
    assert app.json("jobs", "dead")[0]["error"].startswith("Expired")


TOLERANT = """
    @task(throws=KeyError)
    def member(name: str, error: str = ""):
        ledger.record("member", name)
        if error and not ledger.gate_is_open("mended"):
            raise {"dead": ValueError, "expected": KeyError}[error](name)
        return name

    @task(result_ttl=60, queue="last")
    def summary():
        return [
            [each.type, each.args["name"]] if isinstance(each, Failure) else each
            for each in current_job().previous
        ]

    m = member.prepare

    def tolerant(*members):
        return group(members, then=summary.prepare(), allow_failures=True)
"""


def test_with_allow_failures_then_gets_a_failure_for_each_that_failed(shop, redis_server):
    app = shop(TOLERANT)
    app.run("""
        late = member.using(countdown=600).prepare("d")
        job = tolerant(m("a"), m("b", "dead"), m("c", "expected"), late).delay()
        [waiting] = [j for j in redis_tasks.admin.jobs("scheduled") if j.id != job.id]
        get_job(waiting.id).cancel()
    """)
    app.worker()
    failures = [["ValueError", "b"], ["KeyError", "c"], ["Cancelled", "d"]]
    assert app.run("job.result(30)") == ["a", *failures]
    app.ledger.open_gate("mended")
    app.run("redis_tasks.admin.retry(all=True)")
    app.ledger.wait_for("member", "b", count=2)
    assert_nothing_left(redis_server)


def test_a_failure_inside_a_member_stands_for_the_results_that_it_holds_up(shop, redis_server):
    app = shop(TOLERANT)
    app.worker()
    app.run("""job = tolerant(
        chain(m("a", "dead"), group([m("b"), m("c")])),
        group([m("d", "expected"), m("e")]),
        chain(m("f", "expected"), m("g")),
        tolerant(m("h", "dead"), m("i")),
    ).delay()""")
    a, d, f, h = ["ValueError", "a"], ["KeyError", "d"], ["KeyError", "f"], ["ValueError", "h"]
    assert app.run("job.result(30)") == [a, a, d, "e", f, [h, "i"]]
    app.run("redis_tasks.admin.delete(all=True)")
    assert_nothing_left(redis_server)
    assert sorted(app.ledger.keys("member")) == [*"adefhi"]


def test_allow_failures_works_under_eager(shop):
    app = shop(TOLERANT, EAGER=True)
    result = app.run("tolerant(m('a'), chain(m('b', 'dead'), m('c'))).delay().result()")
    assert result == ["a", ["ValueError", "b"]]
