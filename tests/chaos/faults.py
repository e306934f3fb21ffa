"""What can go wrong. A fault takes a target and a random source, and returns once it is over."""

import contextlib
import random
import signal
import time

import psutil

from tests.chaos.terms import QUEUES


def sigterm(seat, rng):
    """A deploy: to the supervisor, to its group, or to every process."""
    old = seat.worker
    rng.choice([old.signal, old.signal_group, old.signal_all])(signal.SIGTERM)
    seat.site.leaving.append(old)
    seat.fill()


def sigkill(seat, rng):
    """The loss of a machine."""
    seat.worker.kill()
    seat.fill()


def sigkill_child(seat, rng):
    _signal(_some_child(seat, rng), signal.SIGKILL)


def sigstop(seat, rng):
    """The whole worker, its supervisor alone or one child is frozen, often beyond its lease."""
    family = seat.worker.family()
    frozen = rng.choice([family, family, family[:1], _some_child(seat, rng)])
    with seat.site.spell([process.pid for process in frozen]):
        _signal(frozen, signal.SIGSTOP)
        _last_a_while(seat, rng)
        _signal(frozen, signal.SIGCONT)


def silent_drop(client, rng):
    """Its open connections drop every byte from now on."""
    client.relay.silence()


def partition(client, rng):
    """New connections do so too, often beyond the lease."""
    client.relay.silence(new=True)
    _last_a_while(client, rng)
    client.relay.restore()


def reset(client, rng):
    client.relay.reset()


def lost_reply(client, rng):
    """Redis runs a script that has a job in its request or reply, and the client never hears."""
    where = "request" if client is client.site.web else "reply"
    client.relay.swallow_reply(**{where: b'"task"'}, reset=rng.random() < 0.7)


def redis_restart(redis, rng):
    """A crash or a clean stop, and a start from the append-only file."""
    server = redis.site.store.primary(QUEUES[0])
    rng.choice([server.kill, server.kill, server.stop])()
    if rng.random() < 0.3:
        _last_a_while(redis, rng)
    redis.site.restart(server)


def forced_failover(redis, rng):
    """An operator's command, while the primary is well."""
    store, queue = redis.site.store, rng.choice(QUEUES)
    primary = store.primary(queue)
    with redis.site.spell() if store.forcing_forgets else contextlib.nullcontext():
        store.force_failover(queue)
        store.wait_for_successor(queue, primary)
        store.wait_until_whole()
    _let_senders_notice()


def primary_killed(redis, rng):
    """It comes back, with its old data, once a replica has taken its place."""
    store, queue = redis.site.store, rng.choice(QUEUES)
    primary = store.primary(queue)
    with redis.site.spell():
        primary.kill()
        store.wait_for_successor(queue, primary)
        redis.site.restart(primary)
        store.wait_until_whole()
    _let_senders_notice()


def primary_frozen(redis, rng):
    """It wakes up after a replica has taken its place, and still believes that it leads."""
    store, queue = redis.site.store, rng.choice(QUEUES)
    primary = store.primary(queue)
    with redis.site.spell():
        primary.process.signal(signal.SIGSTOP)
        store.wait_for_successor(queue, primary)
        primary.process.signal(signal.SIGCONT)
        store.wait_until_whole()
    _let_senders_notice()


def replica_restart(redis, rng):
    store = redis.site.store
    replica = store.replica(rng.choice(QUEUES))
    replica.kill()
    _last_a_while(redis, rng)
    redis.site.restart(replica)
    store.wait_until_whole()
    _let_senders_notice()


def slot_move(redis, rng):
    redis.site.store.move_queue(rng.choice(QUEUES), rng)
    redis.site.store.wait_until_whole()


def _let_senders_notice():
    """Sends go unconfirmed for up to a second after a replica returns, and so may be forgotten."""
    time.sleep(1.5)


def _last_a_while(target, rng):
    time.sleep(target.site.lease * rng.uniform(0.1, 1.8))


def _some_child(seat, rng):
    children = seat.worker.family()[1:]
    return rng.sample(children, min(1, len(children)))


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


_OF_WORKERS = {sigterm: 3, sigkill: 3, sigkill_child: 2, sigstop: 3}
_OF_CLIENTS = {silent_drop: 2, partition: 1, reset: 2, lost_reply: 3}
_OF_FAILOVERS = {forced_failover: 1, primary_killed: 1, primary_frozen: 1, replica_restart: 0.5}
_OF_REDIS = {
    "single": {redis_restart: 1},
    "sentinel": _OF_FAILOVERS,
    "cluster": _OF_FAILOVERS | {slot_move: 1},
}
_WEIGHTS = _OF_WORKERS | _OF_CLIENTS | _OF_REDIS["single"] | _OF_REDIS["cluster"]
FAULTS = {fault.__name__: fault for fault in _WEIGHTS}
# While the lease is long, no mix of these may repeat a job.
HARMLESS = {"sigterm", "reset", "lost_reply", "redis_restart", "replica_restart"}


def possible_on(topology):
    return tuple(fault.__name__ for fault in _OF_WORKERS | _OF_CLIENTS | _OF_REDIS[topology])


def plan(site, names, count, seed):
    """Yield (fault, target, random source). Every named fault comes once before any comes twice."""
    rng = random.Random(seed)
    faults = [FAULTS[name] for name in names]
    rng.shuffle(faults)
    faults += rng.choices(faults, [_WEIGHTS[fault] for fault in faults], k=count)
    recent = []
    for fault in faults[:count]:
        targets = list(site.seats) if fault in _OF_WORKERS | _OF_CLIENTS else [site.redis]
        targets += [site.web] * (fault in _OF_CLIENTS)
        # One that was just hit is probably still suffering, and the soak would wait for it.
        target = rng.choice([other for other in targets if other not in recent] or targets)
        recent = [*recent[-1:], target]
        yield fault, target, random.Random(rng.random())
