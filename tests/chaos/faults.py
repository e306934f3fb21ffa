"""What can go wrong. A fault takes a target and a random source, and returns once it is over."""

import contextlib
import random
import signal
import time

import psutil


def sigterm(seat, rng):
    """A deploy: to the supervisor, to its group, or to every process."""
    old = seat.worker
    rng.choice([old.signal, old.signal_group, old.signal_all])(signal.SIGTERM)
    seat.fill()
    seat.site.exit_codes.append(old.wait(60))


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
    server = redis.site.server
    rng.choice([server.kill, server.kill, server.stop])()
    if rng.random() < 0.3:
        _last_a_while(redis, rng)
    with redis.site.starting:
        server.start()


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
_WEIGHTS = _OF_WORKERS | _OF_CLIENTS | {redis_restart: 1}
FAULTS = {fault.__name__: fault for fault in _WEIGHTS}
# While the lease is long, no mix of these may repeat a job.
HARMLESS = {"sigterm", "reset", "lost_reply", "redis_restart"}


def plan(site, names, count, seed):
    """Yield (fault, target, random source). Every named fault comes once before any comes twice."""
    rng = random.Random(seed)
    faults = [FAULTS[name] for name in names]
    rng.shuffle(faults)
    faults += rng.choices(faults, [_WEIGHTS[fault] for fault in faults], k=count)
    recent = []
    for fault in faults[:count]:
        targets = [site.redis] if fault is redis_restart else list(site.seats)
        targets += [site.web] * (fault in _OF_CLIENTS)
        # One that was just hit is probably still suffering, and the soak would wait for it.
        target = rng.choice([other for other in targets if other not in recent] or targets)
        recent = [*recent[-1:], target]
        yield fault, target, random.Random(rng.random())
