"""Job control on a Cluster whose slots move while every feature has something stored."""

from tests.support.cluster import Cluster, queue_slot
from tests.support.faults import documented_user
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

SOURCE = program(__file__, "every_feature")


def test_every_feature_outlasts_the_move_of_its_slot(project, start_redis):
    cluster = Cluster(start_redis, cluster_node_timeout=120_000, user=documented_user())
    a, b, c = queues = [cluster.queue_on(shard) for shard in cluster.shards]
    url = cluster.url.replace("://", "://tasks:PASSWORD@")
    app = project(combine(f"A, B, C = {queues}", SOURCE), URL=url)
    app.run("""
        members = [add.using(queue=B).prepare(10), add.using(queue=C).prepare(100)]
        flow = chain(add.prepare(1, "moved"), group(members, then=add.prepare(1000))).delay()
        running = add.delay(2, "never")
        scheduled = add.using(queue=B, countdown=600).delay(3)
        first = single.delay()
        [ranked.using(priority=n).delay(n) for n in (-1, 0, 5)]
        [limited.delay(n) for n in range(3)]
        settled.delay(1), failing.delay()
    """)
    workers = [app.worker("-Q", f"{a},{c}")]  # nobody serves B yet, so its jobs wait
    for key in ("add 1", "add 2", "limited 0"):
        app.ledger.wait_for("start", key)
    app.ledger.wait_for("beat")
    waiter = app.shell()
    waiter.begin(f"redis_tasks.get_job({app.run('flow')!r}).result(55)")

    for number, queue in enumerate(queues):
        cluster.move_slot(queue_slot(queue), cluster.shards[number], cluster.shards[number - 1])

    assert app.run("single.delay() == first")
    assert app.run("running.cancel(), scheduled.cancel()") == [True, True]
    app.ledger.open_gate("moved")
    workers.append(app.worker("-Q", b, "-t", 1))
    assert waiter.result() == 1000 + (10 + 1) + (100 + 1)
    assert app.run("flow.progress()") == [1, 1, ""]
    wait_until(lambda: app.run("running.status(), scheduled.status()") == ["cancelled"] * 2)
    app.ledger.wait_for("end", "limited 2")
    app.ledger.wait_for("alarm", "KeyError")
    app.ledger.wait_for("settled", 1)
    app.run("enqueue_many([settled.prepare(2), settled.prepare(3)])")
    app.ledger.wait_for("settled", 3)
    app.ledger.wait_for("ranked", count=3)
    app.ledger.wait_for("beat", count=app.ledger.count("beat") + 1)
    assert [worker.stop() for worker in workers] == [0, 0]

    assert app.ledger.keys("ranked") == [5, 0, -1]
    assert app.ledger.keys("settled") == [1, 3]
    assert (app.ledger.count("single"), app.ledger.count("alarm")) == (1, 1)
    turns = [(e.kind, e.key) for e in app.ledger.events() if str(e.key).startswith("limited")]
    assert turns == [(kind, f"limited {n}") for n in range(3) for kind in ("start", "end")]
    added = sorted(key for key in app.ledger.keys("start") if key.startswith("add"))
    assert added == ["add 1", "add 10", "add 100", "add 1000", "add 2"]
