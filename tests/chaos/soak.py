"""One run: load and faults side by side, then time to drain, then the audit."""

import collections
import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import faults, leftovers
from tests.chaos.audit import Audit, in_failover
from tests.chaos.site import SHAPES, Site
from tests.chaos.terms import DISRUPTIVE, GUILTY, ORDINARY, TIMEOUT
from tests.support.waiting import wait_until

_PATIENCE = 120
_TIME_TO_CONVICT = TIMEOUT + 7  # a worker gives a job 5 s to obey its timeout
_EXPECTED_DEATHS = {"failing": "Planned", "guilty": "JobTimeout", "guilty_async": "JobTimeout"}


@dataclasses.dataclass(frozen=True)
class Trial:
    kinds: tuple[str, ...] = faults.possible_on("single")
    load: tuple[str, ...] = ORDINARY + GUILTY
    topology: str = "single"
    seed: int = 1
    jobs: int = 50_000  # at least: the load goes on until the last fault is over
    faults: int = 100
    rate: float = 500  # jobs a second, at most
    workers: int = len(SHAPES)
    front_end: str = "plain"
    sabotage: str | None = None

    @property
    def harmless(self):
        """Whether no job may be repeated."""
        return set(self.kinds) <= faults.HARMLESS and not set(self.load) & set(DISRUPTIVE)

    @property
    def lease(self):
        """The default; or one so short that freezes and partitions outlast it."""
        return 10 if set(self.kinds) <= faults.HARMLESS else 2


@dataclasses.dataclass
class Report:
    jobs: int
    faults: collections.Counter
    lost: list
    repeated: list
    guilty: int  # jobs that outlasted their timeout on purpose
    wrongly_dead: list
    problems: list  # everything that makes the run a failure
    seconds: float


def soak(trial, directory, progress=lambda: None):
    started = time.monotonic()
    with Site(directory, trial) as site:
        site.open()
        ledger = site.app.ledger
        site.shell.run(f"sender = Sender({trial.seed}, {trial.load}); sender.start_marathon()")
        ledger.wait_for("end", "marathon/0")
        inflicted = _storm(site, trial, progress)
        (directory / "spells.json").write_text(json.dumps(site.spells))
        _drain(site)
        audit, dead = Audit(ledger.events(), site.spells), site.shell.run("sender.dead()")
        wrongly_dead = list(_wrongly_dead(dead))
        problems = [*audit.problems(trial.harmless), *wrongly_dead]
        problems += [*_wrong_outcomes(site, dead), *_stop_workers(site, trial)]
        problems = problems or list(leftovers.problems(site))
        jobs, seconds = site.shell.run("sender.accepted"), time.monotonic() - started
    guilty = ledger.count("doomed")
    return Report(
        jobs, inflicted, audit.lost, audit.repeated, guilty, wrongly_dead, problems, seconds
    )


def _storm(site, trial, progress):
    """Each fault strikes in its own share of the load, or later if its target still suffers."""

    def inflict(fault, target, rng):
        try:
            if target in site.seats:
                wait_until(lambda: not _is_spared(target), timeout=_PATIENCE, interval=0.2)
            fault(target, rng)
        finally:
            target.busy.release()

    def wait_for_sender(condition):
        wait_until(lambda: site.shell.run(condition), condition, timeout=timeout, interval=0.05)

    inflicted, under_way = collections.Counter(), []
    share = trial.jobs / trial.faults
    timeout = _PATIENCE + share / trial.rate
    site.shell.run(f"sender.start({trial.rate})")
    with ThreadPoolExecutor(len(site.seats) + 2) as threads:
        plan = faults.plan(site, trial.kinds, trial.faults, trial.seed)
        for number, (fault, target, rng) in enumerate(plan):
            wait_for_sender(f"sender.progress() >= {(number + rng.random()) * share}")
            target.busy.acquire()
            under_way.append(threads.submit(inflict, fault, target, rng))
            inflicted[fault.__name__] += 1
            for future in under_way:
                if future.done():
                    future.result()
            progress()
    for future in under_way:
        future.result()
    site.shell.run(f"sender.stop_at({trial.jobs})")
    wait_for_sender("sender.has_stopped()")
    site.shell.run("sender.progress()")
    for client in (site.web, *site.seats):
        client.relay.reset()  # ends what is still silent
    return inflicted


def _is_spared(seat):
    """Whether the worker is running a guilty job that faults have already cut short twice.

    Such a job sits still for many seconds. Left to chance, the faults would sometimes kill it five
    times before its timeout could, and it would rightly be dead of the crashes.
    """
    runs = collections.defaultdict(list)
    with seat.site.reading:
        for event in seat.site.app.ledger.events("guilty"):
            runs[event.key].append(event)
    return any(
        last.worker == seat.worker.name and time.time() < last.time + _TIME_TO_CONVICT
        for *earlier, last in runs.values()
        if len(earlier) >= 2
    )


def _drain(site):
    """Wait until Redis has no work left."""
    for event in site.app.ledger.events("promised"):
        # Only sends wait for a replica, so a failover may forget a cancellation.
        if event.data["outcome"] == "cancelled" and in_failover(site.spells, event.time):
            site.shell.run(f"sender.cancel({event.key!r})")
    _wait_for_rest(site, but=1)
    site.app.ledger.open_gate("enough")  # ends the marathon
    _wait_for_rest(site)


def _wait_for_rest(site, but=0, patience=45):
    """Gives up once the work stops shrinking: the audit then says what is missing."""
    least, since, calm = float("inf"), time.monotonic(), 0
    while calm < 3 and time.monotonic() < since + patience:
        left = leftovers.work_left(site.store)
        if left < least:
            least, since = left, time.monotonic()
        calm = calm + 1 if left <= but else 0
        time.sleep(0.1)


def _wrongly_dead(dead):
    for job_id, task, error in dead:
        if error.partition(":")[0] != _EXPECTED_DEATHS.get(task.rpartition(".")[2]):
            yield f"{task} {job_id} is dead: {error}"


def _wrong_outcomes(site, dead):
    promised = {event.key: event.data["outcome"] for event in site.app.ledger.events("promised")}
    found = site.shell.run(f"[sender.outcome(each) for each in {list(promised)}]")
    for (job_id, expected), outcome in zip(promised.items(), found, strict=True):
        if outcome != expected:
            yield f"the outcome of {job_id} is {outcome!r}, not {expected!r}"
    for job_id in set(site.app.ledger.keys("doomed")) - {job_id for job_id, *_ in dead}:
        yield f"{job_id} outlasted its timeout, and isn't dead"


def _stop_workers(site, trial):
    for seat in site.seats:
        if not seat.worker.running:
            yield f"{seat.worker.name} ended by itself"
        elif code := seat.worker.stop():
            yield f"{seat.worker.name} exited with {code}"
    codes = {worker.wait(60) for worker in site.leaving}
    if trial.harmless and any(codes):
        yield f"graceful stops exited with {sorted(codes)}"
