"""What the overview leads with, and what the pages say about workers."""

from redis_tasks import admin, send
from redis_tasks.dashboard import health
from tests.dashboard.conftest import TASKS
from tests.support.job_states import send_many
from tests.support.waiting import wait_until


def problems(page):
    """The text between the overview's heading and its totals."""
    return page.text.partition("Last day")[2].partition(" Ready ")[0].strip()


def test_a_queue_with_jobs_and_no_worker_stands_out(visitor, app):
    app.worker("-Q", "default")
    for key in range(3):
        send("shop.tasks.work", {"key": key}, queue="mail")
    page = visitor.open()
    assert "No worker serves mail , which holds 3 jobs" in problems(page)
    assert f"{admin.command_names()[0]} --queues mail" in problems(page)
    assert page.rows[0].startswith("mail No worker 3 ")
    assert page.rows[1] == "default 0 0 s 0 0 0 1 Pause"
    assert [row.split()[0] for row in visitor.open(queue=" Mail").rows] == ["mail"]


def test_an_unreadable_queue_hides_no_other(visitor, redis_server):
    send("shop.tasks.work", {"key": 1}, queue="mail")
    redis_server.client.set("{rt:default}:ready", "a string")
    page = visitor.open()
    assert "default can't be read" in page.text
    assert page.row("mail").startswith("mail No worker 1 ")


def test_a_paused_queue_is_a_problem_and_a_healthy_one_isnt(visitor, app):
    app.worker()
    assert problems(visitor.open()) == ""
    admin.pause("default")
    send_many(2)
    # The worker's blocked wait takes the first job for a moment, and then puts it back.
    wait_until(lambda: problems(visitor.open()) == "default is paused , with 2 ready jobs .")


def test_a_queue_behind_a_limit_names_the_limit(visitor, app, monkeypatch):
    monkeypatch.setattr(health, "BEHIND_SECONDS", 0.1)
    app.worker()
    ids = app.run("[rationed.delay(n) for n in range(4)]")
    page = visitor.wait_for("3 are held by")
    limit = admin.status()["queues"]["default"]["limit"]
    assert f"behind , with 3 ready jobs . 3 are held by {limit}." in problems(page)
    assert page.row("default").startswith(f"default Behind 3 held by {limit} 3 ")

    page = visitor.open("job/", id=ids[-1])
    assert "limit" in page.text
    assert "waiting for a worker" not in page.text


def test_an_outbox_that_backs_up_is_a_problem(visitor, monkeypatch):
    findings = [
        admin.Finding("outbox", "ok", "The first is empty."),
        admin.Finding("outbox", "error", "The second holds 9 jobs.", "Start a worker."),
    ]
    monkeypatch.setattr(admin, "outboxes", lambda: findings)
    assert problems(visitor.open()) == "The second holds 9 jobs. Start a worker."


def test_a_worker_shows_what_it_runs_and_how_far_that_is(visitor, app):
    worker = app.worker()
    job_id = app.run("count.delay()")
    app.ledger.wait_for("reported")
    page = visitor.wait_for(job_id, "workers/")
    assert f":{worker.pid} Busy Serves default" in page.text
    assert job_id in page.row("shop.tasks.count")
    wait_until(lambda: "counting 3 of 10 30%" in visitor.follow(page, "shop.tasks.count").text)


def test_a_silent_worker_isnt_called_busy(visitor, app, monkeypatch):
    monkeypatch.setattr("redis_tasks.admin.workers._SILENT_AFTER", 1)
    worker = app.worker()
    job = send("shop.tasks.work", {"key": 1, "gate": "never"})
    visitor.wait_for(job.id, "workers/")
    worker.kill()
    page = visitor.wait_for(f":{worker.pid} Silent", "workers/")
    assert "Busy" not in page.text
    assert f":{worker.pid} is silent. It was last seen" in problems(visitor.open())
    assert "Its worker is silent" in visitor.open("job/", id=job.id).text


def test_a_lost_worker_stays_listed_with_where_its_jobs_went(visitor, project):
    app = project(TASKS, LEASE=2)
    worker = app.worker()
    job = send("shop.tasks.work", {"key": 1, "gate": "open"})
    visitor.wait_for(job.id, "workers/")
    worker.kill()
    page = visitor.wait_for(f":{worker.pid} Lost", "workers/")
    assert "1 not yet taken back by another worker" in page.text
    assert f":{worker.pid} was lost" in problems(visitor.open())
    assert " is lost" in visitor.follow(page, "shop.tasks.work").text
    page = visitor.open("jobs/", state="running")
    assert "Lost workers still hold 1 job." in page.text
    assert "Worker lost" in page.rows[0]

    app.ledger.open_gate("open")
    successor = app.worker()
    story = visitor.wait_for("succeeded", "job/", id=job.id).text
    assert "lost its worker" in story
    assert story.index(f":{worker.pid} ") < story.index(f":{successor.pid} ")
    successor.stop()
    page = visitor.wait_for(f":{successor.pid} Stopped", "workers/")
    assert "not yet taken back" not in page.text
    assert "shop.tasks.work" in page.row("Lost")
