"""What can go wrong. A fault takes the site and a random source, and returns once it is over."""

import collections
import random
import signal
import time

from tests.support.ports import free_port
from tests.support.waiting import wait_until

_SEND_TIMEOUT = 5  # the default


def sender_killed(site, rng):
    seat = rng.choice(site.seats)
    assert seat.sender.running, f"{seat.sender.name} ended by itself:\n{seat.sender.output}"
    seat.sender.kill()
    seat.fill()


def redis_killed(site, rng):
    site.redis.kill()
    _wait_for_commits(site)
    time.sleep(rng.uniform(1, 2.5))
    _start_redis(site)


def redis_frozen(site, rng):
    """Sends time out. Redis then wakes up and runs them, or dies and never does."""
    site.redis.process.signal(signal.SIGSTOP)
    time.sleep(_SEND_TIMEOUT + rng.uniform(0.5, 2))
    if rng.random() < 0.75:
        site.redis.process.signal(signal.SIGCONT)
    else:
        site.redis.kill()
        _start_redis(site)


def lost_reply(site, rng):
    """Redis takes a job, and the sender hears of it only by sending again."""
    _swallow_reply(rng.choice(site.seats).relay, reset=rng.random() < 0.7)


def cut_off(site, rng):
    """Redis takes a job, and the sender can't reach it again to find out."""
    relay = rng.choice(site.seats).relay
    _swallow_reply(relay, reset=False)
    relay.target_port = free_port()  # nothing listens there
    relay.reset()
    time.sleep(rng.uniform(1, 2))
    relay.target_port = site.redis.port


def _swallow_reply(relay, reset):
    lost = relay.swallow_reply(request=b'"task"', reset=reset)
    wait_until(lost.is_set, "a reply to lose", timeout=60)


def _wait_for_commits(site):
    """Make sure that the outage meets some commits, however slow the machine is."""
    enough = site.count("orders") + 10
    wait_until(lambda: site.count("orders") >= enough, "commits without Redis", interval=0.2)


def _start_redis(site):
    with site.starting:
        site.redis.start()


# Each fault's lane, and how often it comes in a round. Only faults in different lanes overlap.
_ROUND = {
    sender_killed: ("senders", 5),
    redis_killed: ("redis", 1),
    redis_frozen: ("redis", 1),
    lost_reply: ("network", 1),
    cut_off: ("network", 2),
}
FAULTS = {fault.__name__: fault for fault in _ROUND}


def plan(names, count, gap, seed):
    """Return the lanes, each a list of (seconds from the start, fault, random source)."""
    rng = random.Random(seed)
    a_round = [FAULTS[name] for name in names for _ in range(_ROUND[FAULTS[name]][1])]
    faults = []
    while len(faults) < count:
        faults += rng.sample(a_round, len(a_round))
    lanes = collections.defaultdict(list)
    for number, fault in enumerate(faults[:count]):
        moment = (number + rng.random()) * gap
        lanes[_ROUND[fault][0]].append((moment, fault, random.Random(rng.random())))
    return list(lanes.values())
