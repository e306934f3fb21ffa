"""Which queues a worker serves, and in what order."""

import pytest

from tests.support.waiting import wait_until

MAIL = """
    @task(queue="mail")
    def mail(key: str):
        ledger.record("end", key, queue=current_job().queue)
"""


def fill(app, queue, count, seconds=0.01):
    app.run(f"""
        on_queue = work.using(queue={queue!r})
        enqueue_many(on_queue.prepare({queue!r}, {seconds}) for _ in range({count}))
    """)


def test_by_default_it_serves_queues_that_tasks_name_or_that_were_sent_to(project, front_end):
    app = project(MAIL, front_end)
    app.run("work.using(queue='before').delay('before')")
    app.worker()
    app.run("mail.delay('named'); work.using(queue='after').delay('after')")
    app.ledger.wait_for("end", count=3)
    assert sorted(app.ledger.keys("end")) == ["after", "before", "named"]
    assert app.ledger.events("end", "named")[0].data == {"queue": "mail"}


def test_it_serves_only_the_queues_that_it_is_given(project, front_end):
    app = project(MAIL, front_end)
    app.run("work.delay('default'); mail.delay('mail'); work.using(queue='x').delay('x')")
    app.burst("-Q", "mail,x")
    assert sorted(app.ledger.keys("end")) == ["mail", "x"]
    assert app.counts()["ready"] == 1


def test_a_long_queue_does_not_starve_a_short_one(project):
    app = project()
    fill(app, "long", 60)
    fill(app, "short", 10)
    app.burst("-t", "1", "-Q", "long,short")
    first = app.ledger.keys("start")[:40]
    assert first.count("short") == 10
    assert "long" in first[:10]


@pytest.mark.parametrize("seconds", [0, 0.01], ids=["tiny", "ordinary"])
def test_strict_serves_them_in_order(project, seconds):
    app = project()
    for queue in ("low", "high", "middle"):
        fill(app, queue, 20, seconds)
    app.burst("-t", "1", "--strict", "-Q", "high,middle,low")
    assert app.ledger.keys("start") == ["high"] * 20 + ["middle"] * 20 + ["low"] * 20


def test_strict_lets_a_late_urgent_job_go_first(project):
    app = project()
    app.worker("-t", "1", "--strict", "-Q", "high,low")
    app.run("work.using(queue='low').delay('running', seconds=0.05, gate='go')")
    app.ledger.wait_for("start")
    fill(app, "low", 3)
    fill(app, "high", 1)
    app.ledger.open_gate("go")
    wait_until(lambda: app.ledger.count("end") == 5)
    assert app.ledger.keys("start") == ["running", "high", "low", "low", "low"]
