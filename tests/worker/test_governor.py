"""When a child runs its jobs on one thread."""

import pytest

from redis_tasks.worker.child.governor import MAX_SOLO, MAX_WAIT, Governor

STEP = 0.005


class Load:
    """Plays a backlog to a governor, with one rate on all threads and another on one."""

    def __init__(self, on_all, on_one, cpu=1.0, quick=True):
        self.rates, self.cpu, self.quick, self.now = {False: on_all, True: on_one}, cpu, quick, 1.0
        self.governor = Governor(lambda: self.now * self.cpu)

    def share_on_one_thread(self, seconds):
        steps = [self.step() for _ in range(round(seconds / STEP))]
        return sum(steps) / len(steps)

    def step(self, longest_wait=0.0):
        self.now += STEP
        finished = round(self.rates[self.governor.solo] * STEP)
        self.governor.update(self.now, finished, self.quick, longest_wait)
        assert self.governor.rest(0) is not self.governor.solo
        return self.governor.solo


def test_one_thread_runs_the_jobs_if_that_is_faster():
    assert Load(on_all=1200, on_one=2000).share_on_one_thread(60) > 0.98


@pytest.mark.parametrize("on_one", [400, 2000])
def test_one_thread_is_seldom_tried_if_it_is_no_faster(on_one):
    assert Load(on_all=2000, on_one=on_one).share_on_one_thread(60) < 0.01


@pytest.mark.parametrize("load", [{"cpu": 0.3}, {"quick": False}])
def test_one_thread_is_never_tried_for_jobs_that_wait(load):
    assert Load(on_all=1200, on_one=2000, **load).share_on_one_thread(5) == 0


def test_every_thread_runs_as_soon_as_a_job_is_kept_waiting():
    load = Load(on_all=1200, on_one=2000)
    load.share_on_one_thread(1)
    assert load.step()
    assert not load.step(longest_wait=2 * MAX_WAIT)


def test_a_change_in_the_jobs_is_noticed():
    load = Load(on_all=1200, on_one=2000)
    load.share_on_one_thread(1)
    load.rates[False] = 8000  # these jobs release the GIL
    load.share_on_one_thread(MAX_SOLO)
    assert load.share_on_one_thread(30) < 0.02


def test_long_jobs_behind_a_backlog_of_short_ones_get_every_thread(project):
    source = """
        @task
        def contend():
            for _ in range(20):
                os.stat(".")
    """
    app = project(source)
    app.run("""
        enqueue_many(contend.prepare() for _ in range(20_000))
        enqueue_many(work.prepare(n, gate="go") for n in range(8)) and None
    """)
    worker = app.worker()
    app.ledger.wait_for("start", count=8, timeout=60)
    app.ledger.open_gate("go")
    assert worker.stop() == 0


def test_the_other_threads_rest_while_one_runs_the_jobs(project):
    source = """
        from redis_tasks.worker.child.governor import Governor

        Governor.update = lambda self, now, *_: self._begin_solo(now, rate_to_beat=0)

        @task
        def note_thread():
            time.sleep(0.001)
            ledger.record("ran", threading.current_thread().name)
    """
    app = project(source)
    app.run("enqueue_many(note_thread.prepare() for _ in range(100)) and None")
    app.burst("-t", "4")
    # Each of the others may take a job of the first claim, and then one that it was waiting for.
    assert app.ledger.keys("ran").count("job:0") >= 100 - 4 - 3
