"""Plugs in what `App` can't import from the layers above it: EAGER's transport, and Sentry."""

import sys

from redis_tasks.app.application import App, connect_to_redis, set_transport_factory
from redis_tasks.broker import RedisBroker
from redis_tasks.protocol.transport import Transport
from redis_tasks.utils import directory  # noqa: F401  it must be imported before the app loads


def connect(app: App) -> tuple[RedisBroker, Transport]:
    broker, transport = connect_to_redis(app)
    if app.settings.eager:
        from redis_tasks.execution.eager import EagerTransport  # production has no use for it

        transport = EagerTransport(app)
    return broker, transport


class _SentryLoader:
    """Loads the integration once the app imports Sentry's SDK, so that no send has to check.

    It is an import finder that finds nothing.
    """

    is_done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not self.is_done and name.startswith("sentry_sdk."):
            self.load()

    def load(self) -> None:
        self.is_done = True
        from redis_tasks import sentry

        sentry.install()


set_transport_factory(connect)
if sys.modules.get("sentry_sdk"):
    _SentryLoader().load()
else:
    sys.meta_path.insert(0, _SentryLoader())
