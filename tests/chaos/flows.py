"""Random workflows across the queues, in which each step is told what it must be given."""

from redis_tasks import chain, group
from tests.chaos import tasks
from tests.chaos.terms import QUEUES, describe


class Flow:
    """Each method takes what comes `before`, and returns a part with what comes out of it.

    What comes out of a step is its key, and out of a group the list of its last steps' keys.
    """

    def __init__(self, key, rng, size=0):
        self.keys = []
        self._key, self._rng, self._size = key, rng, size

    def step(self, before):
        key = f"{self._key}.{len(self.keys)}"
        self.keys.append(key)
        after = _listed(before)
        results = [describe(each.ljust(self._size)) for each in after]
        expected = results if isinstance(before, list) else next(iter(results), None)
        task = tasks.link.using(queue=self._rng.choice(QUEUES))
        return task.prepare(key, self._size, after, expected), key

    def chain(self, before, depth, most):
        parts = []
        for _ in range(self._rng.randint(2, most)):
            part, before = self._any(before, depth - 1, most)
            parts.append(part)
        return chain(*parts), before

    def group(self, before, depth, most):
        parts, keys = self._members(before, depth, most)
        return group(parts), keys

    def gathered(self, before, depth, most):
        parts, keys = self._members(before, depth, most)
        then, key = self.step(keys)
        return group(parts, then=then), key

    def fanned_out(self, before, depth, most):
        first, key = self.step(before)
        rest, key = self.gathered(key, depth, most)
        return chain(first, rest), key

    def _members(self, before, depth, most):
        members = [self._any(before, depth - 1, most) for _ in range(self._rng.randint(2, most))]
        return [part for part, _ in members], [key for _, out in members for key in _listed(out)]

    def _any(self, before, depth, most):
        if not depth or self._rng.random() < 0.4:
            return self.step(before)
        return self._rng.choice([self.chain, self.group, self.gathered])(before, depth, most)


def _listed(keys):
    return [keys] if isinstance(keys, str) else keys or []
