"""What the fault tests share."""

import contextlib
import itertools
import json
import re

from tests.support.project import ROOT
from tests.support.sources import program
from tests.support.waiting import wait_until

READY = "{rt:default}:ready"

# Tasks and senders, to add to an app's source.
TASKS = program(__file__, "senders")


def documented_user():
    """The ACL rule that the manual gives."""
    [rule] = re.findall(r"^ACL SETUSER (.+)$", (ROOT / "docs/deploying.md").read_text(), re.M)
    return rule


def held(server, queue="default"):
    """The jobs in the queue's processing lists."""
    lists = server.client.keys(f"{{rt:{queue}}}:processing:*")
    return [json.loads(body) for key in lists for body in server.client.lrange(key, 0, -1)]


def wait_until_empty(*servers):
    """Until no job waits or is held anywhere, so that none can run again."""

    def places():
        keys = [key.decode() for server in servers for key in server.client.keys("{rt:*")]
        lists = ("ready", "inbox", "processing", "suspect", "parked")
        return [key for key in keys if key.split(":")[2] in lists]

    wait_until(lambda: not places(), "Redis to hold no job")


def wait_for_dead(app, server, count=1):
    wait_until(lambda: server.client.zcard("{rt:default}:dead") >= count, "dead jobs", timeout=60)
    return app.json("jobs", "dead")


def wait_until_idle(server, waiters=1):
    wait_until(lambda: server.blocked_clients() >= waiters, "the workers to wait for jobs")


def assert_runs(app, key="probe", queue="default"):
    """Send a job, and return the event of its end."""
    app.run(f"work.using(queue={queue!r}).delay({key!r})")
    return app.ledger.wait_for("end", key)[0]


def more(app, kind, count=30):
    """Wait for that many further events."""
    app.ledger.wait_for(kind, count=app.ledger.count(kind) + count, timeout=60)


@contextlib.contextmanager
def load(app, queues=("default",)):
    """Send jobs before, during and after the block. Every one that is accepted must run."""
    sender = app.shell()
    sender.begin(f"keep_sending({list(queues)})")
    more(app, "end")
    yield
    more(app, "accepted")
    app.ledger.open_gate("enough")
    sender.result()
    accepted = set(app.ledger.keys("accepted"))
    with contextlib.suppress(AssertionError):
        wait_until(lambda: accepted <= set(app.ledger.keys("end")))
    assert accepted - set(app.ledger.keys("end")) == set(), "these were lost"


def repeats(app):
    starts = app.ledger.keys("start")
    return len(starts) - len(set(starts))


def refusal_to_start(app, *flags):
    """The one line with which a worker refuses to start."""
    worker = app.worker(*flags, wait=False)
    assert worker.wait() != 0
    [line] = worker.stderr.splitlines()
    return line


def longest_gap(app):
    """The longest time in which no job ended."""
    ends = [event.time for event in app.ledger.events("end")]
    return max(later - earlier for earlier, later in itertools.pairwise(ends))
