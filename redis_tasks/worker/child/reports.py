"""What a child tells its supervisor under `--http`, twice a second."""

import threading

import msgspec
from msgspec import Struct

from redis_tasks.worker.child.stats import Measures
from redis_tasks.worker.child.subscription import Subscription
from redis_tasks.worker.common import ipc

_EVERY = 0.5
_one_at_a_time = threading.Lock()


class Report(Struct):
    failing: list[str]  # the queues that it can't fetch from
    measured: list[tuple[str, Measures]]  # by queue, since the last report


def send_report(to: ipc.Channel, subscriptions: list[Subscription]) -> float:
    """Returns the seconds until the next."""
    report = Report(
        [subscription.queue for subscription in subscriptions if subscription.failing], []
    )
    with _one_at_a_time:  # the last one, before the exit, must wait for one that is under way
        for subscription in subscriptions:
            while subscription.stats.taken:
                report.measured.append((subscription.queue, subscription.stats.taken.popleft()))
        to.say(ipc.REPORT, msgspec.json.encode(report).hex())
    return _EVERY


def read_report(word: str) -> Report:
    return msgspec.json.decode(bytes.fromhex(word), type=Report)
