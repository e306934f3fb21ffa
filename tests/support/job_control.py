"""What the tests of job control share."""

import re
import textwrap

import pytest

from tests.support.project import SnippetError
from tests.support.waiting import wait_until

TASKS = """
from redis_tasks import Cancelled, Failure, JobFailed, chain, get_job, group

async def hold(gate):
    while gate and not ledger.gate_is_open(gate):
        await asyncio.sleep(0.02)

@task
async def alarm(failure: Failure):
    ledger.record("alarm", failure.job_id, task=failure.task, type=failure.type,
                  message=failure.message, args=repr(failure.args))
"""

# One entry for each worker process, or one in all; `once` holds markers that lapse.
_BOOKKEEPING = {
    "queues",
    "leases",
    "renewed",
    "versions",
    "workers",
    "departed",
    "gates:turn",
    "once",
}


def source_for(source, is_async):
    """Tasks are written with `async def`. This gives them, or their plain twins."""
    source = TASKS + textwrap.dedent(source)
    if is_async:
        return source
    source = re.sub(r"\.a(checkpoint|step|report|delay)\(", r".\1(", source)
    return re.sub(r"\b(async|await) ", "", source).replace("asyncio.sleep", "time.sleep")


def error_of(app, snippet):
    with pytest.raises(SnippetError) as raised:
        app.run(snippet)
    return raised.value


def wait_for_status(app, job_id, status):
    wait_until(lambda: app.run(f"get_job({job_id!r}).status()") == status, f"{job_id}: {status}")


def lasting_keys(server):
    """The keys that never expire, other than the workers' own.

    A key that vanishes before its TTL is read counts too: its job may have moved to a new key.
    """
    keys = [key.decode() for key in server.client.keys("*")]
    about_jobs = [key for key in keys if key.partition("}:")[2] not in _BOOKKEEPING]
    return sorted(key for key in about_jobs if server.client.pttl(key) < 0)


def assert_nothing_left(*servers):
    """Wait until every job is over, and has taken all that was stored for it along."""
    try:
        wait_until(lambda: not any(map(lasting_keys, servers)))
    except AssertionError:
        pytest.fail(f"left in Redis: {[key for s in servers for key in lasting_keys(s)][:20]}")


def most_at_once(events):
    running = most = 0
    for event in events:
        running += {"start": 1, "end": -1, "abort": -1}.get(event.kind, 0)
        most = max(most, running)
    return most


def commands_run(server):
    return server.client.info("stats")["total_commands_processed"]
