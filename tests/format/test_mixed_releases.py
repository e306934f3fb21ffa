"""The first release and today's code serve the same queues, as in a rolling deploy."""

import itertools

import pytest

from tests.conftest import _skip_if_missing
from tests.format import released, snapshot
from tests.support.project import ROOT
from tests.support.sources import program
from tests.support.waiting import wait_until

TASKS = program(__file__, "mixed_shop")
VERSIONS = ("old", "new")
# The steps that share a large result are in format 2, so the old worker leaves them to a new one.
# It defers them for 2 to 4 s, and may claim them again any number of times. So no test waits for
# such a step while the old worker runs.
_SHARING = tuple(f"large {step}" for step in (0, 1, 2, 3, "last"))
both_ways = pytest.mark.parametrize(("first", "second"), [VERSIONS, VERSIONS[::-1]])


class Deploy:
    """One app, with a sender of each version, and the work that they are owed."""

    def __init__(self, app, old_code):
        self.apps = {"old": released.running_on(old_code, app), "new": app}
        self.ledger = app.ledger
        self._code = {"old": str(old_code), "new": str(ROOT)}
        self._shells = {version: app.shell() for version, app in self.apps.items()}
        self._versions = {shell.process.name: version for version, shell in self._shells.items()}
        self.owed, self._results = {}, {}

    def run(self, version, source):
        return self._shells[version].run(source)

    def worker(self, version, *flags):
        worker = self.apps[version].worker("-t", 48, "--grace", 0.2, *flags)
        self._versions[worker.name] = version
        return worker

    def versions(self, kind):
        return {self._versions[event.worker] for event in self.ledger.events(kind)}

    def send_everything(self, tag):
        for version in VERSIONS:
            owed, results = self.run(version, f"send_everything('{tag} {version}')")
            self.owed |= owed
            self._results |= results

    def send_calls_that_merge(self):
        """Each version's call merges into the other's. No worker may be running."""
        for one, other in itertools.permutations(VERSIONS):
            call = f"unique.delay('unique {one}')"
            job_id = self.run(one, call)
            assert self.run(other, call) == job_id
            self._results[job_id] = f"unique {one}"
            for version in (one, other):
                self.run(version, f"debounced.delay('debounced {one}', {version!r})")
            self.owed |= {f"unique {one}": {}, f"debounced {one}": {"value": other}}

    def wait_until_held(self, worker):
        """Wait until the worker holds every job that can start before "go" is open."""
        names = ("awaiting", "resumable", "tracked")
        wanted = {key for key in self.owed if key.endswith(names) or "debounced" in key}
        wanted |= {key for key, data in self.owed.items() if "size" in data}

        def held():
            keys = {
                event.key for event in self.ledger.events("held") if event.worker == worker.name
            }
            return wanted <= keys and any("single" in key for key in keys)

        wait_until(held, f"{worker.name} to start its jobs")

    def wait_until_done(self, but=()):
        def missing():
            return {key for key in self.owed if not key.endswith(but)} - {*self.ledger.keys("done")}

        try:
            wait_until(lambda: not missing(), timeout=60)
        except AssertionError:
            pytest.fail(f"these never ran: {sorted(missing())}")

    def finish(self, worker):
        """Retry the dead jobs through the last worker's version, and check all that was owed."""
        version = self._versions[worker.name]
        self.ledger.open_gate("go")
        unfinished = ("failing", "resumed", *(_SHARING if version == "old" else ()))
        self.wait_until_done(but=unfinished)
        self.ledger.open_gate("mended")
        failing = sum(key.endswith("failing") for key in self.owed)
        assert self.run(version, "admin.retry(all=True)") == failing
        if version == "old" and self._has_shared_a_result():
            self.wait_until_done(but=_SHARING)
            self.worker("new")
            assert worker.stop() == 0
        self.wait_until_done()
        for reader in VERSIONS:
            found = self.run(reader, f"{{i: get_job(i).result(30) for i in {[*self._results]}}}")
            assert found == self._results
            wait_until(lambda reader=reader: self.run(reader, _IS_EMPTY), "empty queues")
        assert sorted(self.ledger.keys("done")) == sorted(self.owed)
        assert {event.key: event.data for event in self.ledger.events("done")} == self.owed
        self._check_limits()

    def check_versions(self):
        """Every process, child or supervisor, imported the library from where it should."""
        loaded = self.ledger.events("loaded")
        for event in loaded:
            assert event.data["code"] == self._code[self._versions[event.worker]]
        assert {event.worker for event in loaded} == self._versions.keys()
        assert {event.pid for event in self.ledger.events()} == {event.pid for event in loaded}

    def _has_shared_a_result(self):
        producers = [event for event in self.ledger.events("done") if event.key.endswith("large")]
        return any(self._versions[event.worker] == "new" for event in producers)

    def _check_limits(self):
        spans = sorted((event.data["began"], event.time) for event in self.ledger.events("single"))
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
        # A job writes to the ledger a moment after its start has been counted.
        starts = sorted(event.time for event in self.ledger.events("metered"))
        assert min(last - first for first, last in zip(starts, starts[3:], strict=False)) > 0.75


_IS_EMPTY = """
    states = "ready", "scheduled", "running", "dead"
    not any(counts[s] for counts in admin.status()["queues"].values() for s in states)
"""


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    with _skip_if_missing():
        return released.extract(tmp_path_factory.mktemp("released"))


@pytest.fixture
def deploy(project, old_code):
    deploy = Deploy(project(TASKS, LEASE=3), old_code)
    yield deploy
    deploy.check_versions()


@both_ways
def test_both_serve_every_feature_and_then_one_does_alone(deploy, first, second):
    deploy.send_calls_that_merge()
    deploy.run(first, "admin.pause('default')")
    leaving, staying = (deploy.worker(version, "--grace", 30) for version in (first, second))
    deploy.ledger.open_gate("go")
    deploy.run(second, "admin.resume('default')")
    rounds = itertools.count()

    def both_have_worked():
        deploy.send_everything(f"round {next(rounds)}")
        deploy.wait_until_done(but=("failing", "resumed", *_SHARING))
        return deploy.versions("done") == set(VERSIONS)

    wait_until(both_have_worked)
    deploy.send_everything("during")
    assert leaving.stop() == 0
    deploy.send_everything("after")
    deploy.finish(staying)


@both_ways
@pytest.mark.parametrize("end", ["stopped", "killed", "killed twice"])
def test_one_finishes_what_the_other_began(deploy, first, second, end):
    deploy.send_calls_that_merge()
    deploy.send_everything("before")
    worker = deploy.worker(first)
    deploy.wait_until_held(worker)
    deploy.ledger.wait_for("failed", count=2)
    wait_until(lambda: deploy.run(first, _ONLY_HELD_JOBS_ARE_LEFT), "quick jobs to be settled")
    if end == "killed twice":  # which makes its jobs suspects
        worker.kill()
        worker = deploy.worker(first)
        deploy.wait_until_held(worker)
    if end == "stopped":
        assert worker.stop() == 0
    worker.kill()
    deploy.ledger.open_gate("go")
    deploy.finish(deploy.worker(second, "--grace", 30))


# A kill would repeat a quick job that has run and isn't yet acknowledged.
_ONLY_HELD_JOBS_ARE_LEFT = """
    quick = {t.name for t in (plain, metered, unique, produce, failing, alarm)}
    states = "scheduled", "ready", "running", "scheduled", "ready", "running"
    not any(job.task in quick for state in states for job in admin.jobs(state))
"""


@both_ways
@pytest.mark.parametrize("size", [10, 1_000_000])
def test_one_delivers_a_result_that_the_other_left_for_another_queue(
    deploy, redis_server, first, second, size
):
    job_id = deploy.run(
        first,
        f"""
        members = [measure.using(queue="other").prepare(str(n)) for n in range(3)]
        chain(produce.prepare("first", {size}), group(members, then=gather.prepare("last"))).delay()
        """,
    )
    with snapshot.refusing(redis_server.client, "{rt:other}:blocked"):
        worker = deploy.worker(first, "-Q", "default")
        wait_until(lambda: redis_server.client.keys("{rt:default}:outgoing*"), "the result")
        worker.kill()
    deploy.ledger.open_gate("go")
    worker = deploy.worker(second, "--grace", 30)
    if second == "old" and size > 1000:  # only today's code can deliver a shared result
        deploy.worker(first)
        assert worker.stop() == 0
    assert deploy.run(second, f"get_job({job_id!r}).result(30)") == [size] * 3


@both_ways
def test_one_cancels_jobs_that_the_other_sent_and_runs(deploy, first, second):
    deploy.worker(first)
    ids = deploy.run(
        first,
        """
        running = endless.delay("running")
        later = endless.using(countdown=600).delay("scheduled")
        step = endless.using(queue="other").prepare("blocked")
        last = chain(endless.prepare("first step"), step).delay()
        [running, later, last]
        """,
    )
    deploy.ledger.wait_for("held", count=2)
    deploy.run(second, f"[get_job(id).cancel() for id in {ids[:2]}]")
    deploy.run(second, "[admin.cancel(j.id) for j in admin.jobs('running') if 'key' in j.args]")
    wait_until(lambda: deploy.run(second, _IS_EMPTY), "the jobs to end")
    for reader in VERSIONS:
        assert deploy.run(reader, f"[get_job(id).status() for id in {ids}]") == ["cancelled"] * 3
    assert sorted(deploy.ledger.keys("held")) == ["first step", "running"]


@both_ways
def test_a_schedule_ticks_once_for_both_and_goes_on_with_one(deploy, first, second):
    leaving, _ = deploy.worker(first), deploy.worker(second)
    deploy.ledger.wait_for("tick", count=6)
    assert leaving.stop() == 0
    ticks = deploy.ledger.wait_for("tick", count=deploy.ledger.count("tick") + 2)
    began = deploy.ledger.events("loaded")[len(VERSIONS)].time  # the first worker's start
    assert len(ticks) <= (ticks[-1].time - began) / 0.5
