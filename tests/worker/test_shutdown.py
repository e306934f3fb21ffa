"""A deploy repeats no job that ends within the grace, and hands back those that don't."""

import collections
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.processes import is_alive
from tests.support.waiting import holds_for, wait_until

BLOCK_SECONDS = 2
# With this lease, a job that comes back during a test was handed back and not swept.
ENDLESS_LEASE = 600

TICKING = """
    @task
    def tick_until(gate: str):
        ledger.record("start", attempt=current_job().attempt)
        while not ledger.gate_is_open(gate):
            ledger.record("tick")
            time.sleep(0.02)
        ledger.record("end")
"""


def start_busy_worker(app, *flags):
    """Return a worker that runs the job "held" until the gate "go" opens."""
    worker = app.worker(*flags)
    app.run("work.delay('held', gate='go')")
    app.ledger.wait_for("start", "held")
    return worker


def assert_drains(app, worker):
    """The worker stays for "held", finishes it and leaves nothing to repeat."""
    holds_for(0.5, lambda: worker.running, "the worker waits for its job")
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    assert [event.kind for event in app.ledger.events(key="held")] == ["start", "end"]
    counts = app.counts()
    assert (counts["ready"], counts["running"], counts["dead"]) == (0, 0, 0)


def test_an_idle_worker_does_not_wait_out_its_block(project, front_end, redis_server):
    worker = project("", front_end).worker(wait=False)
    wait_until(redis_server.blocked_clients, "the worker's first block")
    signalled = time.monotonic()
    assert worker.stop() == 0
    assert time.monotonic() - signalled < 0.8 * BLOCK_SECONDS
    assert "worker stopped" in worker.stderr.splitlines()[-1]
    wait_until(lambda: not worker.family(), "no process to be left")


def test_a_job_of_four_fifths_of_the_grace_finishes_once(project, front_end):
    app = project("", front_end)
    worker = app.worker("--grace", "5")
    app.run("work.delay('long', seconds=4, gate='go')")
    app.ledger.wait_for("start")
    app.ledger.open_gate("go")
    assert worker.stop() == 0
    assert app.ledger.keys("end") == ["long"]
    app.burst()
    assert app.ledger.keys("start") == ["long"]


def test_a_longer_job_is_handed_back_at_the_deadline(project, front_end):
    app = project(TICKING, front_end, LEASE=ENDLESS_LEASE)
    old = app.worker("--grace", "1")
    app.run("tick_until.delay('go')")
    app.ledger.wait_for("start")
    new = app.worker()

    signalled = time.time()
    assert old.stop() == 0
    _, again = app.ledger.wait_for("start", count=2)
    assert again.worker == new.name
    assert 1 <= again.time - signalled < 6
    assert again.data["attempt"] == 1
    old_ticks = [tick.time for tick in app.ledger.events("tick") if tick.worker == old.name]
    assert max(old_ticks) < again.time, "the job is stopped first and handed back second"
    assert "shop.tasks.tick_until" in old.stderr

    app.ledger.open_gate("go")
    assert [end.worker for end in app.ledger.wait_for("end")] == [new.name]


def test_ten_rolling_deploys_under_load_lose_and_repeat_nothing(project, front_end):
    app = project("", front_end)
    sender = app.shell()
    sender.begin("""
        sent = 0
        while not ledger.gate_is_open("deployed"):
            for queue, seconds in ("default", 0), ("default", 0.2), ("mail", 0), ("mail", 0.05):
                work.using(queue=queue).delay(sent, seconds)
                sent += 1
            time.sleep(0.04)
        sent
    """)

    def start_and_see_working():
        worker = app.worker("-Q", "default,mail")
        wait_until(lambda: any(e.worker == worker.name for e in app.ledger.events("start")))
        return worker

    old = start_and_see_working()
    for _ in range(10):
        new = start_and_see_working()
        assert old.stop() == 0
        old = new
    app.ledger.open_gate("deployed")
    sent = sender.result()
    assert old.stop() == 0
    app.burst()

    once_each = collections.Counter(range(sent))
    assert collections.Counter(app.ledger.keys("start")) == once_each
    assert collections.Counter(app.ledger.keys("end")) == once_each


@pytest.mark.smoke
def test_nothing_new_starts_after_sigterm(project):
    app = project()
    worker = start_busy_worker(app)
    worker.signal(signal.SIGTERM)
    wait_until(lambda: app.json("status")["workers"][0]["stopping"], "status to show the stop")
    app.run("work.delay('late')")
    app.wait_for_counts(ready=1, running=1)  # free for other workers while this one drains
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    assert app.ledger.keys("start") == ["held"]
    assert app.counts()["ready"] == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
@pytest.mark.smoke
def test_a_signal_to_the_process_group_is_a_graceful_stop(project, front_end, number):
    app = project("", front_end)
    worker = start_busy_worker(app)
    worker.signal_group(number)
    assert_drains(app, worker)


def test_sigterm_to_every_process_again_and_again_is_one_graceful_stop(project):
    app = project()
    worker = start_busy_worker(app, "-p", "2")
    worker.signal_all(signal.SIGTERM)
    worker.wait_for_output("stopping")
    worker.signal_all(signal.SIGTERM)
    assert_drains(app, worker)


def test_a_signal_to_the_group_spares_a_jobs_subprocess(project):
    app = project("""
        import subprocess

        @task
        def convert():
            source = "from tests.support import ledger as l; l.record('start'); l.pass_gate('go')"
            ledger.record("exit", subprocess.run([sys.executable, "-c", source]).returncode)
    """)
    worker = app.worker()
    app.run("convert.delay()")
    app.ledger.wait_for("start")
    worker.signal_group(signal.SIGTERM)
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    assert app.ledger.keys("exit") == [0]


@pytest.mark.parametrize(
    "numbers", [[signal.SIGINT, signal.SIGINT], [signal.SIGQUIT]], ids=["ctrl-c-twice", "sigquit"]
)
def test_an_impatient_stop_hands_back_now(project, numbers):
    app = project(LEASE=ENDLESS_LEASE)
    worker = start_busy_worker(app, "--grace", "600")
    for number in numbers:
        worker.signal_group(number)
        worker.wait_for_output("stop")
    assert worker.wait() == 0
    assert "worker stopped" in worker.stderr.splitlines()[-1]
    assert app.counts()["ready"] == 1

    app.ledger.open_gate("go")
    app.burst()
    assert [start.data["attempt"] for start in app.ledger.events("start")] == [1, 1]
    assert app.ledger.count("end") == 1


def test_a_hand_back_takes_the_jobs_subprocesses_along(project):
    app = project("""
        import subprocess

        @task
        def convert():
            with subprocess.Popen(["sleep", "600"]) as converter:
                ledger.record("spawned", converter.pid)
    """)
    worker = app.worker("--grace", "0.2")
    app.run("convert.delay()")
    [spawned] = app.ledger.wait_for("spawned")
    assert worker.stop() == 0
    wait_until(lambda: not is_alive(spawned.key), "the subprocess to be killed")


def test_leases_go_on_while_a_worker_drains(project):
    lease = 1.5
    app = project(LEASE=lease)
    old = start_busy_worker(app)
    app.worker()
    old.signal(signal.SIGTERM)
    holds_for(3 * lease, lambda: app.ledger.count("start") == 1)
    assert_drains(app, old)


@pytest.mark.parametrize("front_end", ["plain", "django"])  # Flask imports before we are called
def test_sigterm_while_the_tasks_are_imported_starts_no_job(project, front_end):
    app = project("", front_end)
    app.run("work.delay('waiting')")
    app.write_tasks("ledger.record('importing'); ledger.pass_gate('imported')")
    worker = app.worker(wait=False)
    app.ledger.wait_for("importing")
    worker.signal(signal.SIGTERM)
    app.ledger.open_gate("imported")
    assert worker.wait() == 0
    assert app.ledger.keys("start") == []


def test_sigterm_while_a_child_is_starting_is_graceful(project, front_end):
    source = """
        try:
            open("supervisor-has-imported", "x").close()
        except FileExistsError:
            ledger.record("importing")
            ledger.pass_gate("imported")
    """
    app = project(source, front_end)
    worker = app.worker(wait=False)
    app.ledger.wait_for("importing")
    worker.signal_all(signal.SIGTERM)
    app.ledger.open_gate("imported")
    assert worker.wait() == 0
    assert "Traceback" not in worker.stderr
    assert "worker stopped" in worker.stderr.splitlines()[-1]


@pytest.fixture
def as_pid_1():
    command = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs Linux's `unshare`, and the right to make a user namespace")
    return command


def test_as_pid_1_it_reaps_orphans_and_drains(project, as_pid_1):
    app = project("""
        import subprocess

        @task
        def leave_an_orphan():
            subprocess.run("sleep 600 &", shell=True, check=True)
    """)
    worker = app.worker(wrapper=as_pid_1)
    [supervisor] = psutil.Process(worker.pid).children()
    app.run("leave_an_orphan.delay()")
    [orphan] = wait_until(lambda: [p for p in supervisor.children() if p.name() == "sleep"])
    orphan.kill()
    wait_until(lambda: not psutil.pid_exists(orphan.pid), "the orphan to be reaped")

    app.run("work.delay('held', gate='go')")
    app.ledger.wait_for("start", "held")
    supervisor.terminate()
    assert_drains(app, worker)
