from redis_tasks import Failure, Limit, admin, current_job, group, task
from tests.support import ledger

partner = Limit("partner", "100/s", 1, key="{name}")


def do(name):
    if name == "dies" and not ledger.gate_is_open("later"):
        raise ValueError(name)
    ledger.record("done", name)
    return name


plain = task(do, name="plain", rerun=False)
shared = task(do, name="shared", limits=[partner])
fair = task(do, name="fair", fair=True, key="{name}")
ordered = task(do, name="ordered", ordered=True, queue="served")


@task(batch=3, batch_wait=60)
def batch(names: list[str]):
    ledger.record("done", "+".join(names))


@task(queue="served")
def wait(timeout: float | None):
    current_job().sleep("nap", 0 if timeout != 60 else 60)
    do(current_job().wait_for("go", timeout))


@task
def summary():
    do(" ".join(it.type if isinstance(it, Failure) else it for it in current_job().previous))


def send_everything():
    """Send jobs of each kind. A worker for the queue `served` then runs until it is idle."""
    ids = {"keyed": plain.using(idempotency_key="k").delay("keyed").id}
    for _ in range(2):
        shared.delay("shared")
        fair.delay("fair")
        batch.delay("item")
    ordered.delay("dies")
    ordered.delay("next")
    ids |= {f"waits {timeout}": wait.delay(timeout).id for timeout in (None, 86_400)}
    wait.delay(60).notify("go", "early")
    members = [plain.using(queue="served").prepare("dies"), plain.prepare("member")]
    group(members, summary.prepare(), allow_failures=True).delay()
    for name in ("added", "paused"):
        admin.add_schedule(name, plain, every=3000, args={"name": name})
    admin.pause_schedule("paused")
    return ids
