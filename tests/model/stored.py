"""What Redis holds for one queue, and what must be true of that whatever has happened."""

import collections
import functools

import msgspec

from redis_tasks.protocol import message
from redis_tasks.protocol.keys import WAKE

DOOMED = "ready:1000"

DUMP = """
local readers = {
  list = { 'LRANGE', 0, -1 }, hash = { 'HGETALL' }, zset = { 'ZRANGE', 0, -1, 'WITHSCORES' },
}
local dump = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  local kind = redis.call('TYPE', key).ok
  local how = readers[kind]
  local content = how and redis.call(how[1], key, unpack(how, 2)) or { '' }
  dump[key:sub(#ARGV[1] + 1)] = { kind, redis.call('TTL', key) ~= -1, content }
end
return cjson.encode(dump)
"""


@functools.lru_cache(1000)
def decode(body):
    return message.decode(body.encode())


def identity(job):
    """A job from another language has no id at first, but has a number."""
    return f"foreign {number_of(job)}" if job.task == "foreign" else job.id


def number_of(job):
    return msgspec.json.decode(job.args)["number"]


class Stored:
    def __init__(self, dump=b"{}"):
        self.dump, self.keys, self.expiring = dump, {}, set()
        for name, (kind, expires, content) in sorted(msgspec.json.decode(dump).items()):
            if kind in ("hash", "zset"):
                content = dict(zip(content[::2], content[1::2], strict=True))
            self.keys[name] = content
            if expires:
                self.expiring.add(name)

    def __getitem__(self, name):
        return self.keys.get(name, {})

    def named(self, prefix):
        """The keys that begin so, by the rest of their names."""
        return {n.removeprefix(prefix): v for n, v in self.keys.items() if n.startswith(prefix)}

    @functools.cached_property
    def jobs(self):
        """Identity -> (place, job). Fails unless each job is in exactly one place."""
        found = collections.defaultdict(list)
        for name, content in self.keys.items():
            kind = name.partition(":")[0]
            if kind in ("ready", "inbox", "processing", "suspect"):
                bodies = [body for body in content if body != WAKE.decode()]
            elif kind in ("scheduled", "blocked") or name.startswith("gate:line:"):
                bodies = [self["parked"][job_id] for job_id in content]
            else:
                bodies = [self["dead:jobs"][job_id] for job_id in content if name == "dead"]
            for job in map(decode, bodies):
                found[identity(job)].append((name, job))
        for job, places in found.items():
            assert len(places) == 1, f"{job} is in {[place for place, _ in places]}"
        return {job: places[0] for job, places in found.items()}

    def ids_in(self, *places):
        return {job.id for place, job in self.jobs.values() if place.startswith(places)}

    def check(self, now):
        self._check_reachable()
        self._check_nothing_outlives_its_job()
        self._check_gates(now)

    def _check_reachable(self):
        """Whatever holds a job is listed where a worker will look."""
        assert self.named("processing:").keys() <= self["leases"].keys()
        assert self.named("inbox:").keys() <= {*self["leases"], *self["departed"]}
        assert self.named("ready:").keys() <= self["priorities"].keys()
        parked = self.ids_in("scheduled", "blocked", "gate:line:")
        assert self["parked"].keys() == self["routes"].keys() == parked
        assert not parked & self["cancelled"].keys(), "a cancelled job still waits"
        assert self.named("gate:line:").keys() == self["gates:limits"].keys()
        assert all(int(missing) > 0 for missing in self["blocked"].values())

    def _check_nothing_outlives_its_job(self):
        everywhere, dead = self.ids_in(""), self.ids_in("dead")
        assert set(self["unique"].values()) <= everywhere - dead, "a lock outlived its job"
        assert {*self.named("state:"), *self.named("inputs:")} <= everywhere
        assert self["dead:jobs"].keys() == self["dead:errors"].keys() == dead
        assert {job for kind in self.named("dead:of:").values() for job in kind} == dead
        assert self["dead:farewells"].keys() <= dead
        keep_dedupe_marker = {
            job for job in self.named("job:") if f"job:{job}" not in self.expiring
        }
        assert keep_dedupe_marker == self.named("job:").keys() & everywhere - dead, (
            "a record's TTL is wrong"
        )

    def _check_gates(self, now):
        out = self.ids_in("ready", "inbox", "processing", "suspect")
        limiters = {job.id: job.control and job.control.limiter for _, job in self.jobs.values()}
        deleted = "".join(self["outgoing"])  # a deleted dead job's key is released by a follow-up
        for name, held in self.named("gate:held:").items():
            for job_id in held.keys() - out:
                keeps = (own := limiters.get(job_id)) and own.ordered and own.name == name
                assert keeps or job_id in deleted, "a slot outlived its job"
        for job_id in out - self["cancelled"].keys():
            for each in _with_permits(limiters[job_id]):
                assert job_id in self[f"gate:held:{each.name}"], f"{job_id} got past its gate"
        for name, limits in self["gates:limits"].items():
            limiter = msgspec.json.decode(limits, type=message.Limiter)
            turns = [at for at, lines in self.named("gate:turns:").items() if name in lines]
            parts = [part for part in limiter.parts if part.name in turns]
            will_open = "" in turns or any(self._will_open(each, now) for each in (limiter, *parts))
            assert will_open, f"nothing will open gate {name}"

    def _will_open(self, limiter, now):
        """Whether a job's settlement or start, or else the time, will have the limiter served."""
        held = list(self[f"gate:held:{limiter.name}"].values())
        if len(held) == limiter.concurrency or held.count("0") == limiter.rate:
            return True
        starts = map(float, self[f"gate:starts:{limiter.name}"].values())
        due = self["gates:due"].get(limiter.name)
        return due is not None and float(due) <= max(now, min(starts, default=0))


def _with_permits(limiter):
    return [it for it in (limiter, *limiter.parts) if it.concurrency or it.rate] if limiter else []
