"""Copies what Redis holds to JSON, and back as if it had been written a given time ago."""

import contextlib
import json
import re

HOUR, DAY = 3600, 86400
_PERIOD = 2 * HOUR  # the longest period of the statistics


def take(client):
    read = {
        "string": client.get,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "hash": client.hgetall,
        "zset": lambda key: {m: int(s) for m, s in client.zrange(key, 0, -1, withscores=True)},
        "stream": lambda key: [fields for _, fields in client.xrange(key)],
    }
    kinds = {key: client.type(key).decode() for key in sorted(client.keys())}
    return {
        "taken": client.time()[0],
        "redis": _text({key: {kind: read[kind](key)} for key, kind in kinds.items()}),
        "ttls": _text({key: ttl for key in kinds if (ttl := client.ttl(key)) > 0}),
    }


def write(client, keys):
    writers = {
        "string": client.set,
        "list": lambda key, items: client.rpush(key, *items),
        "set": lambda key, members: client.sadd(key, *members),
        "hash": lambda key, fields: client.hset(key, mapping=fields),
        "zset": client.zadd,
        "stream": lambda key, entries: [client.xadd(key, fields) for fields in entries],
    }
    for key, content in keys.items():
        [(kind, value)] = content.items()
        writers[kind](key, value)


def restore(client, snapshot, age):
    """Write the snapshot as if it were `age` seconds old. Only its times change."""
    seconds = client.time()[0] - age - snapshot["taken"]
    keys, ttls = json.loads(_moved(json.dumps([snapshot["redis"], snapshot["ttls"]]), seconds))
    write(client, keys)
    for key, ttl in ttls.items():
        client.expire(key, ttl - age)


@contextlib.contextmanager
def refusing(client, key):
    """Make Redis refuse writes to a key, by giving it the wrong type for a while."""
    saved = client.dump(key)
    client.set(key, "")
    yield
    client.delete(key)
    if saved:
        client.restore(key, 0, saved)


def _moved(text, seconds):
    """Move each time. It has 13 digits in milliseconds, and 16 in microseconds."""

    def time(match):
        return str(int(match[0]) + seconds * 10 ** (len(match[0]) - 10))

    def period(match):
        length = int(match[1])
        return f"stats:{length}:{int(match[2]) + seconds // _PERIOD * _PERIOD // length}"

    text = re.sub(r"\b1\d{12}(\d{3})?\b", time, text)
    return re.sub(r"stats:(\d+):(\d+)", period, text)


def _text(value):
    if isinstance(value, dict):
        return {_text(key): _text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_text(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
