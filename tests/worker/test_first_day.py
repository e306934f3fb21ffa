"""The mistakes of a first day, and the remedies that a worker names."""

import os
import pty
import re
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import assert_runs, refusal_to_start, wait_for_dead
from tests.support.job_states import get
from tests.support.ports import is_listening
from tests.support.waiting import holds_for, wait_until


def test_a_worker_that_starts_before_redis_waits_for_it(project, redis_server):
    app = project()
    redis_server.stop()
    worker = app.worker("--http", 0, wait=False)
    worker.wait_for_output("waiting for Redis")
    health = re.search(r"http://\S+", worker.stderr)[0] + "/health"
    holds_for(4, lambda: worker.running and get(health)[0] == 503)
    redis_server.start()
    assert_runs(app)
    wait_until(lambda: get(health)[0] == 200, "it to be healthy")


def test_a_worker_waits_for_a_redis_that_is_loading_its_data(project, start_redis):
    server = start_redis(key_load_delay=4000, loading_process_events_interval_bytes=1024)
    app = project(URL=server.url)
    server.client.mset({f"key-{number}": os.urandom(1024) for number in range(2500)})
    server.stop()
    with ThreadPoolExecutor() as thread:
        thread.submit(server.start)
        wait_until(lambda: is_listening(server.port), "Redis to begin loading")
        worker = app.worker()
    assert "loading" in worker.stderr
    assert_runs(app)


def test_a_worker_that_waits_for_redis_can_be_stopped(project, redis_server):
    app = project()
    redis_server.stop()
    worker = app.worker(wait=False)
    worker.wait_for_output("waiting for Redis")
    assert worker.stop() == 0


def test_a_database_that_does_not_exist_is_not_waited_for(project, redis_server):
    assert "DB index" in refusal_to_start(project(URL=redis_server.url.replace("/0", "/99")))


def test_a_host_name_that_stays_unknown_is_not_waited_for(project):
    no_names = """
        import socket
        from redis_tasks.broker import server_check

        def getaddrinfo(*arguments):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

        socket.getaddrinfo, server_check._UNKNOWN_HOST_PATIENCE = getaddrinfo, 1
    """
    worker = project(URL="redis://typo.invalid/0", config=no_names).worker(wait=False)
    assert worker.wait() == 1
    assert "waiting for Redis" in worker.stderr and "can't use Redis at typo" in worker.stderr


@pytest.mark.parametrize(
    "mistake", ["signal.signal(signal.SIGALRM, print)", "asyncio.get_event_loop()", "breakpoint()"]
)
def test_code_that_needs_the_main_thread_is_told_how_to_get_it(project, redis_server, mistake):
    app = project(f"@task\ndef mistaken():\n    {mistake}\n    time.sleep(0)")
    worker = app.worker()
    app.run("mistaken.delay()")
    assert "-t 1" in wait_for_dead(app, redis_server)[0]["error"]
    worker.wait_for_output("-t 1")


class Terminal:
    def __init__(self, app, *flags):
        self._ours, theirs = pty.openpty()
        attach = "import os, sys; os.login_tty(os.open(sys.argv[1], os.O_RDWR)); "
        attach += "os.execvp(sys.argv[2], sys.argv[2:])"
        wrapper = [sys.executable, "-c", attach, os.ttyname(theirs)]
        self.worker, self._theirs, self.text = (
            app.worker(*flags, wait=False, wrapper=wrapper),
            theirs,
            "",
        )

    def type(self, text):
        os.write(self._ours, text.encode())

    def wait_for(self, text):
        def shown():
            while select.select([self._ours], [], [], 0)[0]:
                self.text += os.read(self._ours, 4096).decode()
            return text in self.text

        wait_until(shown, f"{text!r} on the terminal")
        self.text = self.text.partition(text)[2]

    def is_the_workers(self):
        return os.tcgetpgrp(self._ours) == self.worker.pid

    def close(self):
        os.close(self._ours)
        os.close(self._theirs)


@pytest.mark.parametrize("call", ["breakpoint()", "import pdb; pdb.set_trace()"])
def test_a_breakpoint_gives_a_prompt_on_a_terminal(project, request, call):
    source = f"""
        @task(timeout=0.5)
        def inspected(secret: int):
            {call}
            ledger.record("end", secret)
    """
    app = project(source)
    terminal = Terminal(app, "-t", 1)
    request.addfinalizer(terminal.close)
    terminal.wait_for("worker ready")
    app.run("inspected.delay(21)")
    terminal.wait_for("(Pdb)")
    holds_for(1, lambda: not app.ledger.count("end"))
    terminal.type("\x03")
    terminal.wait_for("KeyboardInterrupt")
    terminal.type("p secret * 2\n")
    terminal.wait_for("42")
    terminal.type("c\n")
    app.ledger.wait_for("end")
    wait_until(terminal.is_the_workers, "the terminal to be given back")

    app.run("inspected.delay(22)")
    terminal.wait_for("(Pdb)")
    os.kill(app.ledger.events("end")[0].pid, signal.SIGKILL)
    terminal.wait_for("(Pdb)")  # in the next process
    terminal.type("c\n")
    app.ledger.wait_for("end", 22)
    wait_until(terminal.is_the_workers, "the terminal to be given back")
    terminal.type("\x03")
    terminal.wait_for("worker stopped")


def test_a_task_that_the_worker_does_not_import_names_the_setting(project):
    views = "from django_integration import task\n@task\ndef hidden(): ..."
    app = project("", "django", files={"shop/views.py": views})
    worker = app.worker()
    app.run("from shop.views import hidden; hidden.delay()")
    worker.wait_for_output("'shop.views', isn't imported, add it to IMPORTS")


def test_a_worker_that_finds_no_task_says_so(project):
    app = project("", "django")
    app.write("shop/tasks.py", "")
    assert "found no task" in app.burst().stderr


def test_the_plain_command_in_a_django_project_names_manage_py(project):
    app = project("from django.contrib.auth.models import User")
    refusal = app.worker(wait=False)
    assert refusal.wait() == 1
    assert "manage.py runworker" in refusal.stderr
    assert "Traceback" not in refusal.stderr


@pytest.mark.parametrize("options", ["", "thread=False"])
def test_a_worker_refuses_an_app_that_gevent_has_patched(project, front_end, options):
    patch = f"from gevent import monkey; monkey.patch_all(ssl=False, {options})"
    app = project("", front_end, files={"site/sitecustomize.py": patch})
    app.env["PYTHONPATH"] += f":{app.directory / 'site'}"
    worker = app.worker(wait=False)
    assert worker.wait() == 1
    assert "Patch only the web process" in worker.stderr.splitlines()[-1]


def test_a_process_that_a_job_lets_gevent_patch_is_replaced(project):
    source = """
        @task
        def patching():
            from gevent import monkey

            monkey.patch_all(ssl=False)
            ledger.record("patched")
    """
    app = project(source)
    worker = app.worker()
    app.run("patching.delay()")
    [patched] = app.ledger.wait_for("patched")
    worker.wait_for_output("let gevent patch it")
    assert assert_runs(app).pid != patched.pid
    assert worker.stop() == 0


def test_a_task_may_raise_a_timeout_of_its_own(project, redis_server):
    app = project("@task(timeout=None)\ndef impatient():\n    raise redis_tasks.JobTimeout")
    app.run("impatient.delay()")
    app.burst()
    assert [job["error"] for job in app.json("jobs", "dead")] == ["JobTimeout"]
