"""What the page on deploying says of start-up, and of systems other than Linux."""

import signal

import pytest

from tests.support.faults import assert_runs, refusal_to_start
from tests.support.processes import is_alive
from tests.support.sources import program
from tests.support.waiting import wait_until

# Takes away what macOS lacks, and the signal with which Linux ends an orphaned child.
WITHOUT_LINUX = """
    import ctypes, os, select, socket

    LINUX_ONLY = {
        os: "memfd_create waitid pidfd_open eventfd pipe2 sched_getaffinity",
        select: "epoll",
        socket: "TCP_KEEPIDLE TCP_USER_TIMEOUT SOCK_CLOEXEC SOCK_NONBLOCK",
    }
    for module, names in LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    ctypes.CDLL.prctl = lambda *arguments: 0
"""


def test_a_worker_needs_nothing_that_only_linux_has(project):
    source = """
        @task
        async def look():
            ledger.record("linux", hasattr(os, "memfd_create"))
    """
    app = project(source, files={"site/sitecustomize.py": WITHOUT_LINUX})
    app.env["PYTHONPATH"] += f":{app.directory / 'site'}"
    worker = app.worker()
    app.run("look.delay()")
    assert app.ledger.wait_for("linux")[0].key is False
    assert worker.stop() == 0

    worker = app.worker()
    child = assert_runs(app).pid
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(child), "the child to end itself")


@pytest.mark.parametrize("front_end", ["django", "flask"])
def test_sigterm_while_the_framework_loads_ends_a_worker_that_holds_nothing(project, front_end):
    loading = """
        import os
        from tests.support import ledger

        if os.environ["TEST_WORKER"].startswith("worker"):
            ledger.record("loading")
            ledger.pass_gate("loaded")
    """
    app = project("", front_end, config=loading)
    app.run("work.delay('waiting')")
    worker = app.worker(wait=False)
    app.ledger.wait_for("loading")
    assert worker.stop() == -signal.SIGTERM
    assert app.counts()["ready"] == 1


# Takes away what Windows lacks. Third-party packages are loaded first, since they ask `os.name`.
WITHOUT_POSIX = program(__file__, "without_posix")


def test_all_but_the_worker_needs_nothing_that_windows_lacks(project, front_end):
    app = project("", front_end, files={"site/sitecustomize.py": WITHOUT_POSIX})
    eager = project("", front_end, EAGER=True)
    usual = app.env["PYTHONPATH"]
    app.env["PYTHONPATH"] = eager.env["PYTHONPATH"] = f"{usual}:{app.directory / 'site'}"
    assert app.run("hasattr(os, 'fork')") is False
    app.run("""
        work.delay("sent")
        with redis_tasks.testing.capture() as queue:
            work.delay("captured")
            queue.drain()
    """)
    eager.run("work.delay('eager')")
    assert app.ledger.keys("end") + eager.ledger.keys("end") == ["captured", "eager"]
    assert app.counts()["ready"] == 1
    assert "WSL" in refusal_to_start(app)
    assert "WSL" in refusal_to_start(app, "--reload")
