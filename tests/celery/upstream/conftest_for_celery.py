"""Takes the place of Celery's conftest.py. Either worker is a process, with the same settings."""

import os
import re
import subprocess
import sys
import time

import pytest
from celery import Celery
from celery.contrib.testing.manager import Manager

TEST_BROKER, TEST_BACKEND = os.environ["TEST_BROKER"], os.environ["TEST_BACKEND"]
IS_ADOPTED = os.environ["TEST_WORKER"] == "ours"


def create_app():
    from t.integration.tasks import ClassBasedAutoRetryTask

    app = Celery("celery.tests", broker=TEST_BROKER, backend=TEST_BACKEND)
    app.conf.update(result_extended=True, worker_concurrency=1, imports=["t.integration.tasks"])
    app.conf.accept_content = ["json"]
    app.register_task(ClassBasedAutoRetryTask())
    if IS_ADOPTED:
        from redis_tasks.celery import adopt

        adopt(app)
    return app


worker_app = create_app()


def flaky(test):
    return pytest.mark.timeout(300)(pytest.mark.flaky(reruns=2, reruns_delay=1)(test))


def get_redis_connection():
    from t.integration import tasks

    return tasks.get_redis_connection()


def get_active_redis_channels():
    return get_redis_connection().pubsub_channels()


def check_for_logs(caplog, message, max_wait=1.0, interval=0.1):
    deadline = time.monotonic() + max_wait
    while not (found := any(re.search(message, each.message) for each in caplog.records)):
        if time.monotonic() > deadline:
            break
        time.sleep(interval)
    return found


@pytest.fixture(scope="session")
def celery_session_app():
    return worker_app


@pytest.fixture(scope="session")
def celery_session_worker(celery_session_app):
    command = ["celery", "-A", f"{__name__}:worker_app", "worker"]
    if IS_ADOPTED:
        command = ["redis_tasks", "worker", __name__]
    with open(f"worker-{os.environ['TEST_WORKER']}.log", "w") as log:
        worker = subprocess.Popen([sys.executable, "-m", *command], stdout=log, stderr=log)
    try:
        while not celery_session_app.control.ping(timeout=0.5):
            assert worker.poll() is None, "the worker didn't start"
            time.sleep(0.1)
        yield worker
    finally:
        worker.terminate()
        worker.wait()


@pytest.fixture(autouse=True)
def app():
    app = create_app()
    app.set_current()
    app.set_default()
    yield app
    app.close()


@pytest.fixture
def celery_app(app):
    return app


@pytest.fixture
def manager(app, celery_session_worker):
    yield Manager(app)
    inspect = app.control.inspect(limit=1)
    while app.control.purge() or any((inspect.active() or {}).values()):
        time.sleep(0.05)
