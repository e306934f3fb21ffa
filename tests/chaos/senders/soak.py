"""One run: senders and faults side by side, then time for the relay, then the audit."""

import collections
import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import leftovers
from tests.chaos.senders import faults
from tests.chaos.senders.audit import Audit
from tests.chaos.senders.site import Site

_OUTBOX = "redis_tasks_outbox"
_PATIENCE = 40  # the relay should come for a row within 15 s


@dataclasses.dataclass(frozen=True)
class Trial:
    framework: str
    kinds: tuple[str, ...] = tuple(faults.FAULTS)
    seed: int = 1
    faults: int = 40
    gap: float = 1.4  # seconds from one fault to the next, on average
    sabotage: str | None = None


@dataclasses.dataclass
class Report:
    faults: collections.Counter
    audit: Audit
    relayed: int  # jobs that a worker took from the outbox
    problems: list  # everything that makes the run a failure
    seconds: float


def soak(trial, directory, progress=lambda: None, postgres=None):
    """Starts a PostgreSQL server of its own, unless it is given one."""
    started = time.monotonic()
    with Site(directory, trial) as site:
        site.open(postgres)
        inflicted = _storm(site, trial, progress)
        problems = list(_wind_down(site))
        rows = [key for (key,) in site.query("SELECT key FROM orders")]
        audit, relayed = Audit(rows, site.app.ledger.events()), site.count("relayed")
    problems = [*audit.problems(), *problems]
    return Report(inflicted, audit, relayed, problems, time.monotonic() - started)


def _storm(site, trial, progress):
    """Each fault strikes at its moment, or later if the one before it in its lane isn't over."""

    def inflict(lane):
        for moment, fault, rng in lane:
            time.sleep(max(0, started + moment - time.monotonic()))
            fault(site, rng)
            progress()
        return [fault.__name__ for _, fault, _ in lane]

    site.app.ledger.wait_for("ran")
    started = time.monotonic()
    lanes = faults.plan(trial.kinds, trial.faults, trial.gap, trial.seed)
    with ThreadPoolExecutor(len(lanes)) as threads:
        return collections.Counter(name for names in threads.map(inflict, lanes) for name in names)


def _wind_down(site):
    """Stop the senders, let the workers finish, and yield what is wrong with either."""
    site.app.ledger.open_gate("enough")
    for seat in site.seats:
        if code := seat.sender.wait():
            yield f"{seat.sender.name} exited with {code}"
    _drain(site)
    for worker in site.workers:
        if not worker.running:
            yield f"{worker.name} ended by itself"
        elif code := worker.stop():
            yield f"{worker.name} exited with {code}"
    for place, count in _left(site).items():
        if count:
            yield f"{count} job(s) are left in {place}"


def _drain(site):
    """Wait until no job is left, or until their number stops shrinking."""
    least, since = float("inf"), time.monotonic()
    while (left := sum(_left(site).values())) and time.monotonic() < since + _PATIENCE:
        if left < least:
            least, since = left, time.monotonic()
        time.sleep(0.25)


def _left(site):
    """The outbox is counted first, because jobs move from there to Redis."""
    return {"the outbox": site.count(_OUTBOX), "Redis": leftovers.work_left(site.store)}
