"""Every key in Redis.

A queue's keys share the hash tag `{prefix:queue}`, and a script touches one queue.

    ready                  list    LPUSH in, taken from the right
    inbox:<consumer>       list    where a blocked wait lands a job
    processing:<consumer>  list    what one process holds, oldest first
    versions               hash    consumer -> the version of its processing list
    leases                 zset    consumer -> deadline
    renewed                string  when a lease was last renewed
    departed               zset    consumer -> when it left or was swept
    workers                hash    consumer -> a description of its process
    ready:<priority>       list    like `ready`, for a priority other than 0
    priorities             zset    those that have jobs
    paused                 string  exists while the queue is paused
    parked, routes         hash    id -> a job that waits in one of the next three; id -> its route
    scheduled              zset    id -> when it is due
    blocked                zset    id -> how many steps of its workflow it still waits for
    unconfirmed            zset    id -> when it was sent, until the rest of its workflow has been
    gate:line:<gate>       zset    id -> its turn at a rate or concurrency limit
    gate:held:<gate>       zset    ids that the gate has admitted -> whether they have started
    gate:starts:<gate>     zset    recent starts -> when they leave the window; expires
    gates:limits, :due     hash, zset   gates with a line -> their limits; -> when they reopen
    gates:turn             string  a counter
    unique                 hash    key -> the id of the job that waits under it
    cancelled              zset    id -> when it was cancelled
    job:<id>               hash    a tracked job's status, progress and outcome; expires.
                                   For django.tasks, also the job and its history
    ended                  stream  ids of tracked jobs that someone was waiting for; expires
    state:<id>             hash    a job's cursor and steps
    inputs:<id>            hash    position -> the result of a step before it
    outgoing               list    messages on their way to other queues
    tick:<schedule>        string  its last tick; expires
    stats:<length>:<n>     hash    counts and timings for one period (statistics.py); expires
    suspect                list    jobs that were held in two crashes
    dead                   zset    id -> time of death
    dead:jobs, dead:errors hash    id -> the job; id -> why it died
    dead:kind              hash    id -> its kind of failure: task and type of error
    dead:kinds             set     the kinds that have dead jobs
    dead:of:<kind>         zset    id -> time of death
    dead:farewells         hash    id -> what to send if it is deleted
    sent:<producer>        string  the producer's last sequence number; expires
    once                   zset    id -> until when a repeated send is ignored

`{prefix}:queues` is the set of queues that have been used. Times are Redis's, in microseconds.
"""

from typing import NamedTuple

WAKE = b'{"wake":true}'  # wakes a blocked worker; lib/base.lua has it too


class Keys(NamedTuple):
    """Scripts get `base` and `ready` as KEYS, and derive the rest from `base`.

    No key is named `base`. Redis Cluster refuses a command with a missing key while its slot
    moves, so a script never runs with half of a queue on each shard.
    """

    base: bytes
    ready: bytes

    def __call__(self, name: str) -> bytes:
        return self.base + name.encode()


def queue_keys(prefix: str, queue: str) -> Keys:
    base = f"{{{prefix}:{queue}}}:".encode()
    return Keys(base, base + b"ready")


def registry_key(prefix: str) -> bytes:
    return f"{{{prefix}}}:queues".encode()
