"""Jobs that are to start later, or not after some time."""

import statistics
import time

from tests.support.waiting import holds_for, wait_until


def test_countdown_and_eta_start_on_time(project, front_end):
    app = project("", front_end)
    app.worker()
    app.run("from datetime import UTC, datetime, timedelta")
    app.run("work.using(countdown=timedelta(hours=1)).delay('much later')")
    lateness = []
    for number, option in enumerate(["countdown=0.3", "eta=datetime.fromtimestamp(due, UTC)"] * 4):
        due = app.run(f"due = time.time() + 0.3; work.using({option}).delay({number}); due")
        [start] = app.ledger.wait_for("start", number)
        lateness.append(start.time - due)
    assert min(lateness) > -0.002  # Redis keeps whole milliseconds
    assert statistics.median(lateness) < 0.1  # any one may meet a busy machine
    assert app.counts()["scheduled"] == 1


def test_a_delay_of_five_leases_waits_in_redis_and_runs_once(project):
    lease = 1
    app = project(LEASE=lease)
    workers = app.workers(2)
    due = time.time() + 5 * lease
    job_id = app.run(f"work.using(countdown={5 * lease}).delay('late')")
    assert [job["id"] for job in app.json("jobs", "scheduled")] == [job_id]
    assert app.counts()["running"] == 0
    [start] = app.ledger.wait_for("start")
    assert start.time >= due
    holds_for(lease, lambda: app.ledger.count("start") == 1)
    assert [worker.stop() for worker in workers] == [0, 0]


def test_a_delayed_job_outlives_the_worker_that_saw_it(project):
    app = project()
    first = app.worker()
    app.run("work.using(countdown=3).delay('delayed'); work.delay('now')")
    app.ledger.wait_for("end", "now")
    first.kill()
    app.worker()
    app.ledger.wait_for("end", "delayed")


def test_a_job_not_started_in_time_is_kept_as_dead(project):
    app = project("""
        @task(expires=0.2)
        def flash_sale():
            ledger.record("start", "sale")
    """)
    expired = app.run("[flash_sale.delay(), work.using(expires=0.2).delay('stale')]")
    app.run("work.using(expires=600).delay('fresh')")
    sent = time.time()
    wait_until(lambda: time.time() > sent + 0.2)
    app.burst()
    assert app.ledger.keys("start") == ["fresh"]
    dead = app.json("jobs", "dead")
    assert sorted(job["id"] for job in dead) == sorted(expired)
    assert all("expired" in job["error"].lower() for job in dead)


def test_expires_may_be_a_moment(project):
    app = project("from datetime import UTC, datetime, timedelta")
    stale = app.run("""
        now = datetime.now(UTC)
        work.using(expires=now + timedelta(hours=1)).delay("fresh")
        work.using(expires=now - timedelta(seconds=1)).delay("stale")
    """)
    app.burst()
    assert app.ledger.keys("start") == ["fresh"]
    [dead] = app.json("jobs", "dead")
    assert dead["id"] == stale and dead["error"].startswith("Expired")


def test_a_job_that_has_started_does_not_expire_after_a_crash(project):
    app = project("""
        @task
        def crash_once(expiry: float):
            ledger.record("start")
            if time.time() < expiry:
                time.sleep(expiry - time.time() + 0.05)
                os.kill(os.getpid(), signal.SIGKILL)
            ledger.record("end")
    """)
    app.worker()
    app.run("crash_once.using(expires=2).delay(time.time() + 2)")
    app.ledger.wait_for("end")
    assert (app.ledger.count("start"), app.counts()["dead"]) == (2, 0)
