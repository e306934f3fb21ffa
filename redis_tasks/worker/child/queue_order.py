"""Decides in which order a child serves its queues. It does no I/O."""

from typing import Generic, TypeVar

T = TypeVar("T")


class QueueOrder(Generic[T]):
    """Round robin, or with `strict` the order in which the queues were added."""

    def __init__(self, strict: bool) -> None:
        self.queues: list[T] = []  # other threads read it, so it is replaced and never changed
        self.sharing = 0  # how many queues still share the free slots in this turn
        self._strict = strict
        self._last_served: T | None = None

    def add(self, queue: T) -> None:
        self.queues = [*self.queues, queue]

    def begin_turn(self, ready: int) -> list[T]:
        """Return the queues in the order for this turn. `ready` of them may have jobs."""
        if self._last_served is not None and len(self.queues) > 1:
            first = self.queues.index(self._last_served) + 1
            self.queues = self.queues[first:] + self.queues[:first]
        self._last_served = None
        self.sharing = 1 if self._strict else ready
        return self.queues

    def note_served(self, queue: T, has_more: bool) -> None:
        """Record a claim. In strict order, a queue that still has jobs shuts the later ones out."""
        if not self._strict:
            self.sharing -= 1
            self._last_served = queue
        elif has_more:
            self.sharing = 0
