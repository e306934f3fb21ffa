"""One thread that watches the queues which are too many for a blocked connection each."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis_tasks.broker.connection.client import Client
from redis_tasks.errors import BrokerUnavailable

_EVERY = 0.5

Poll = Callable[[Client], bool]


class Poller:
    def __init__(self, client: Client, wake: Callable[[], None]) -> None:
        self._client, self._wake = client, wake
        self._polls: set[Poll] = set()
        threading.Thread(target=self._run, name="poller", daemon=True).start()

    def add(self, poll: Poll) -> None:
        """Call `poll` every half second until it returns True, and then wake the feeder."""
        self._polls.add(poll)

    def _run(self) -> None:
        while True:
            time.sleep(_EVERY)
            for poll in list(self._polls):
                self._polls.discard(poll)  # first, since the feeder may add it again at any moment
                with suppress(BrokerUnavailable):  # the supervisor reports an outage
                    if poll(self._client):
                        self._wake()
                        continue
                self._polls.add(poll)
