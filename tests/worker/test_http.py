"""--http: /health and /metrics."""

import re
import signal
import socket

from prometheus_client.parser import text_string_to_metric_families

from tests.support.job_states import get
from tests.support.ports import HOST
from tests.support.waiting import holds_for, wait_until


def serve(app, *flags):
    worker = app.worker("--http", "0", *flags)
    return worker, re.search(r"http://127\.0\.0\.1:\d+", worker.stderr)[0]


def wait_for_health(url, status, text=""):
    wait_until(
        lambda: (answer := get(f"{url}/health"))[0] == status and text in answer[1],
        f"{status} {text}",
    )


def metric(url, name, **labels):
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    samples = [s for family in families for s in family.samples if s.name == f"redis_tasks_{name}"]
    return next((s.value for s in samples if labels.items() <= s.labels.items()), None)


def test_metrics_sum_over_processes_those_that_were_replaced_too(project):
    app = project("""
        @task(name='odd "name"')
        def broken():
            raise ValueError
    """)
    worker, url = serve(app, "-p", "2", "--max-jobs", "10")
    assert get(f"{url}/health") == (200, "ok\n")
    assert get(f"{url}/other")[0] == 404
    app.run("[work.delay(n, 0.02) for n in range(24)]; broken.delay()")
    work = {"task": "shop.tasks.work", "queue": "default"}
    wait_until(lambda: metric(url, "attempts_total", outcome="succeeded", **work) == 24)
    wait_until(lambda: metric(url, "attempts_total", outcome="failed", task='odd "name"') == 1)
    assert "replacing this process" in worker.stderr
    assert metric(url, "run_seconds_bucket", le="0.015625", **work) == 0
    assert metric(url, "run_seconds_bucket", le="64.0", **work) == 24
    assert metric(url, "run_seconds_sum", **work) >= 24 * 0.02
    assert metric(url, "wait_seconds_count", **work) == 24
    assert metric(url, "queue_jobs", state="dead") == 1


def test_a_busy_worker_is_healthy_shows_its_backlog_and_answers_while_it_stops(project):
    app = project("", "flask")
    worker, url = serve(app, "-t", "1")
    app.run("work.delay('long', gate='go')")
    app.ledger.wait_for("start")
    app.run("work.delay(1); work.delay(2)")
    wait_until(lambda: metric(url, "queue_jobs", state="ready") == 2)
    assert metric(url, "queue_latency_seconds", queue="default") > 0
    assert metric(url, "worker_running") == metric(url, "worker_healthy") == 1

    worker.signal(signal.SIGTERM)
    wait_for_health(url, 503, "stopping")
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    assert worker.stderr.endswith("worker stopped\n")


def test_health_follows_redis_and_each_queue(project, redis_server):
    _, url = serve(project(), "-Q", "default,mail")
    redis_server.stop()
    wait_for_health(url, 503, "can't fetch from queue default")
    assert metric(url, "worker_healthy") == 0
    assert metric(url, "queue_jobs") is None
    redis_server.start()
    wait_for_health(url, 200)

    redis_server.client.set("{rt:mail}:ready", "a string")
    expected = (503, "can't fetch from queue mail\n")
    wait_until(lambda: get(f"{url}/health") == expected)
    holds_for(1, lambda: get(f"{url}/health") == expected)
    assert metric(url, "queue_jobs", queue="default") == 0
    redis_server.client.delete("{rt:mail}:ready")
    wait_for_health(url, 200)


def test_health_names_a_stuck_process(project):
    app = project("""
        @task(timeout=0.1)
        def deaf():
            time.sleep(600)
    """)
    (worker, url), (frozen, other_url) = serve(app), serve(app, "-Q", "idle")
    frozen.family()[1].suspend()
    app.run("work.delay('neighbour', gate='go'); deaf.delay()")
    wait_for_health(other_url, 503, "shows no life")
    wait_for_health(url, 503, "shop.tasks.deaf ignored its deadline")
    app.ledger.open_gate("go")
    wait_for_health(url, 200)
    assert worker.running


def test_a_port_that_cannot_be_used_stops_the_worker_with_one_line(project):
    app = project()
    with socket.create_server((HOST, 0)) as taken:
        for given in f"{HOST}:{taken.getsockname()[1]}", "eighty":
            worker = app.worker("--http", given, wait=False)
            assert worker.wait() == 1
            [line] = worker.stderr.splitlines()
            assert "--http" in line and given in line
