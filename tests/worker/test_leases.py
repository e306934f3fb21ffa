"""Who may run a job: leases through outages and freezes, and what a worker holds unstarted."""

import json
import re
import signal
import time

import pytest

from tests.support.faults import (
    READY,
    TASKS,
    assert_runs,
    held,
    repeats,
    wait_until_empty,
)
from tests.support.sources import combine, program
from tests.support.waiting import holds_for, wait_until

LISTS = re.compile(rb"}:(ready|suspect|inbox:|processing:)")

GREEDY = """
    @task
    def greedy(seconds: int):
        with ledger.run("greedy"):
            hold_the_gil(seconds)
"""

# After many tiny jobs a worker prefetches. `first` looks whether it has the jobs behind it.
PREFETCHING = program(__file__, "prefetching")


def prefetch(app, server, then):
    """Make the worker run `first` while it holds five more. Returns the kind of their events."""
    for turn in range(20):
        app.run("enqueue_many(nothing.prepare() for _ in range(2000)) and None")
        wait_until_empty(server)
        calls = f"(behind.prepare({turn}, n) for n in range(5))"
        app.run(f"enqueue_many([first.prepare({turn}, {then!r}), *{calls}])")
        if app.ledger.wait_for("first", turn)[0].data["prefetched"]:
            return f"behind {turn}"
    raise AssertionError("the worker never prefetched")


def test_a_job_that_holds_the_gil_for_three_leases_runs_once(project, redis_server):
    app = project(combine(TASKS, GREEDY), LEASE=2)
    app.workers(2)
    app.run("greedy.delay(6)")
    app.ledger.wait_for("end")
    wait_until_empty(redis_server)
    assert app.ledger.count("start") == 1


@pytest.mark.parametrize("away", ["stopped", "frozen"])
def test_an_outage_longer_than_the_lease_repeats_no_job_that_holds_the_gil(
    project, redis_server, away
):
    lease = 1.5
    app = project(combine(TASKS, GREEDY), LEASE=lease)
    app.workers(2)
    app.run("greedy.delay(6)")
    app.ledger.wait_for("start")
    if away == "stopped":
        redis_server.stop()
        time.sleep(1.5 * lease)
        redis_server.start()
    else:
        redis_server.process.signal(signal.SIGSTOP)
        time.sleep(1.5 * lease)
        redis_server.process.signal(signal.SIGCONT)
    app.ledger.wait_for("end")
    wait_until_empty(redis_server)
    assert app.ledger.count("start") == 1


def test_the_first_worker_back_after_an_outage_leaves_the_others_a_lease(
    project, redis_server, relay
):
    lease = 3
    app = project(URL=relay.url, LEASE=lease)
    app.worker()
    app.run("work.delay('slow', gate='go')")
    app.ledger.wait_for("start")
    other = project(LEASE=lease)
    other.worker()
    relay.refuse()
    redis_server.stop()
    time.sleep(lease + 0.5)
    redis_server.start()

    def extended():
        leases = redis_server.client.zrange("{rt:default}:leases", 0, -1, withscores=True)
        return len(leases) == 2 and all(deadline > time.time() * 1e6 for _, deadline in leases)

    wait_until(extended)
    relay.restore()
    app.ledger.open_gate("go")
    wait_until_empty(redis_server)
    assert (app.ledger.count("start"), other.ledger.count("start")) == (1, 0)


def test_a_worker_frozen_past_its_lease_starts_nothing_that_it_held(project, redis_server):
    app = project(combine(TASKS, PREFETCHING), LEASE=2)
    frozen = app.worker("-t", 1, "-l", "warning")
    behind = prefetch(app, redis_server, "freeze")
    app.ledger.open_gate("rerun")
    heir = app.worker()
    app.ledger.wait_for(behind, count=5)
    assert heir.stop() == 0

    frozen.signal_all(signal.SIGCONT)
    assert assert_runs(app).worker == frozen.name
    wait_until_empty(redis_server)
    assert [event.worker for event in app.ledger.events(behind)] == [heir.name] * 5


@pytest.mark.parametrize("outcome", ["return", "raise ValueError", "raise Snooze(0)"])
def test_the_writes_of_a_worker_that_lost_its_lease_are_refused(project, redis_server, outcome):
    source = f"""
        @task
        def contested():
            ledger.record("start")
            me = os.environ["TEST_WORKER"]
            ledger.pass_gate(me)
            if not ledger.gate_is_open("heir"):
                {outcome}
    """
    app = project(source, LEASE=2)
    loser = app.worker("-t", 1)
    job_id = app.run("contested.delay()")
    app.ledger.wait_for("start")
    loser.freeze()
    heir = app.worker("-t", 1)
    app.ledger.wait_for("start", count=2)

    app.ledger.open_gate(loser.name)
    loser.signal_all(signal.SIGCONT)
    assert assert_runs(app).worker == loser.name
    wait_until(lambda: [job["id"] for job in held(redis_server)] == [job_id], "the heir's alone")
    app.ledger.open_gate("heir")
    app.ledger.open_gate(heir.name)
    wait_until_empty(redis_server)
    assert app.ledger.keys("start") == [None, None, "probe"]
    assert app.counts()["dead"] == 0


def test_a_worker_cut_off_past_its_lease_does_not_start_what_was_claimed_for_it(
    project, redis_server, relay
):
    app = project(URL=relay.url, LEASE=2)
    app.worker()
    lost = relay.swallow_reply(request=b"EVAL", reply=b"contested")
    app.run("work.delay('contested')")
    wait_until(lost.is_set)
    relay.silence(new=True)
    other = project(LEASE=2)
    heir = other.worker()
    wait_until_empty(redis_server)
    assert heir.stop() == 0
    relay.restore()
    assert_runs(app)
    assert app.ledger.count("start", "contested") + other.ledger.count("start") == 1


def test_prefetched_jobs_go_back_in_order_when_the_one_ahead_is_slow(project, redis_server):
    app = project(combine(TASKS, PREFETCHING))
    app.worker("-t", 1, "-l", "warning")
    behind = prefetch(app, redis_server, "wait")
    wait_until(lambda: redis_server.client.llen(READY) == 5, "the hand-back")
    holds_for(0.3, lambda: len(held(redis_server)) == 1, "it doesn't take them again")
    app.worker("-t", 1)
    app.ledger.wait_for(behind, count=5)
    assert app.ledger.keys(behind) == list(range(5))


def test_ordinary_jobs_are_not_prefetched(project, redis_server):
    app = project()
    app.run("enqueue_many(work.prepare(n, seconds=0.02) for n in range(60))")
    app.worker("-t", 2)

    def finished():
        assert len(held(redis_server)) <= 2
        return app.ledger.count("end") == 60

    wait_until(finished, interval=0.005)


def test_a_job_of_over_5_ms_is_acknowledged_before_its_thread_starts_another(
    project, redis_server, relay
):
    app = project(URL=relay.url)
    app.run("enqueue_many(work.prepare(n, seconds=0.01) for n in range(200))")
    worker = app.worker("-t", 4)
    app.ledger.wait_for("end", count=20)
    relay.refuse()
    worker.wait_for_output("queue default")
    worker.kill()
    unsettled = {job["args"]["key"] for job in held(redis_server)}
    assert len(unsettled & set(app.ledger.keys("start"))) <= 4


def test_even_with_prefetch_a_crash_repeats_at_most_one_slow_job_a_thread(project, redis_server):
    app = project(TASKS, LEASE=2)
    worker = app.worker("-t", 2, "-l", "warning")
    app.run("""
        tiny = [nothing.prepare() for _ in range(3000)]
        enqueue_many([*tiny, *(work.prepare(n, seconds=0.006) for n in range(300))]) and None
    """)
    app.ledger.wait_for("end", count=5)
    worker.kill()
    app.burst()
    assert set(app.ledger.keys("end")) == set(range(300))
    assert repeats(app) <= 2


def test_workers_restarted_again_and_again_leave_each_job_in_one_place(project, redis_server):
    app = project(LEASE=2)
    queues = ["default", "mail"]
    calls = f"work.using(queue={queues}[n % 2]).prepare(n, gate='go') for n in range(40)"
    sent = sorted(app.run(f"enqueue_many({calls})"))

    def stored():
        lists = [key for key in redis_server.client.keys("{rt:*") if LISTS.search(key)]
        bodies = [body for key in lists for body in redis_server.client.lrange(key, 0, -1)]
        return sorted(job["id"] for job in map(json.loads, bodies) if "id" in job)

    for turn, number in enumerate([signal.SIGQUIT, signal.SIGKILL] * 2, 1):
        worker = app.worker("-Q", ",".join(queues))
        app.ledger.wait_for("start", count=8 * turn)
        worker.signal(number)
        wait_until(lambda worker=worker: not worker.family(), "the worker to be gone")
        assert stored() == sent
    app.ledger.open_gate("go")
    app.burst()
    assert sorted(app.ledger.keys("end")) == list(range(40))
