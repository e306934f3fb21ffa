"""One run: load and faults side by side, then time to drain, then the audit."""

import collections
import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import faults, leftovers
from tests.chaos.audit import Audit
from tests.chaos.site import SHAPES, Site


@dataclasses.dataclass(frozen=True)
class Trial:
    kinds: tuple[str, ...] = tuple(faults.FAULTS)
    seed: int = 1
    jobs: int = 100_000
    faults: int = 200
    rate: float = 1000  # jobs a second, at most
    workers: int = len(SHAPES)
    front_end: str = "plain"
    sabotage: str | None = None

    @property
    def harmless(self):
        return set(self.kinds) <= faults.HARMLESS

    @property
    def lease(self):
        """The default; or one so short that freezes and partitions outlast it."""
        return 10 if self.harmless else 2


@dataclasses.dataclass
class Report:
    jobs: int
    faults: collections.Counter
    lost: list
    repeated: list
    revived: int  # kept as dead after five crashes, and then retried
    problems: list  # everything that makes the run a failure
    seconds: float


def soak(trial, directory, progress=lambda: None):
    started = time.monotonic()
    with Site(directory, trial) as site:
        site.open()
        site.shell.run(f"sender = Sender({trial.seed}); sender.start_marathon()")
        site.app.ledger.wait_for("end", "marathon/0")
        inflicted = _storm(site, trial, progress)
        revived = _drain(site)
        audit = Audit(site.app.ledger.events(), revived)
        problems = [*audit.problems(trial.harmless), *_wrong_outcomes(site)]
        problems += _stop_workers(site, trial)
        problems = problems or list(leftovers.problems(site))
        jobs, seconds = site.shell.run("sender.accepted"), time.monotonic() - started
    return Report(jobs, inflicted, audit.lost, audit.repeated, len(revived), problems, seconds)


def _storm(site, trial, progress):
    """Each fault strikes during its own share of the load, and may last into the next ones."""

    def inflict(fault, target, rng):
        try:
            fault(target, rng)
        finally:
            target.busy.release()

    inflicted, under_way = collections.Counter(), []
    share = trial.jobs / trial.faults
    with ThreadPoolExecutor(len(site.seats) + 2) as threads:
        plan = faults.plan(site, trial.kinds, trial.faults, trial.seed)
        for number, (fault, target, rng) in enumerate(plan, 1):
            target.busy.acquire()
            site.shell.begin(f"sender.send_until({round(number * share)}, {trial.rate})")
            time.sleep(rng.random() * share / trial.rate)
            under_way.append(threads.submit(inflict, fault, target, rng))
            inflicted[fault.__name__] += 1
            site.shell.result()
            progress()
    for future in under_way:
        future.result()
    for client in (site.web, *site.seats):
        client.relay.reset()  # ends what is still silent
    return inflicted


def _drain(site):
    """Wait until Redis has no work left. Returns the jobs that crashes made dead on the way."""
    revived = []
    _wait_for_rest(site, but=1)
    site.app.ledger.open_gate("enough")  # ends the marathon
    while True:
        _wait_for_rest(site)
        crashed = site.shell.run("sender.revive_crashed()")
        if not crashed:
            return revived
        revived += crashed


def _wait_for_rest(site, but=0, patience=30):
    """Gives up once the work stops shrinking: the audit then says what is missing."""
    least, since, calm = float("inf"), time.monotonic(), 0
    while calm < 3 and time.monotonic() < since + patience:
        left = leftovers.work_left(site.server.client)
        if left < least:
            least, since = left, time.monotonic()
        calm = calm + 1 if left <= but else 0
        time.sleep(0.1)


def _wrong_outcomes(site):
    promised = {event.key: event.data["outcome"] for event in site.app.ledger.events("promised")}
    found = site.shell.run(f"[sender.outcome(each) for each in {list(promised)}]")
    for (job_id, expected), outcome in zip(promised.items(), found, strict=True):
        if outcome != expected:
            yield f"the outcome of {job_id} is {outcome!r}, not {expected!r}"
    for job_id, task, error in site.shell.run("sender.dead()"):
        if not (task.endswith(".failing") and error.startswith("Planned")):
            yield f"{task} {job_id} is dead: {error}"


def _stop_workers(site, trial):
    for seat in site.seats:
        if not seat.worker.running:
            yield f"{seat.worker.name} ended by itself"
        elif code := seat.worker.stop():
            yield f"{seat.worker.name} exited with {code}"
    if trial.harmless and any(site.exit_codes):
        yield f"graceful stops exited with {sorted(set(site.exit_codes))}"
