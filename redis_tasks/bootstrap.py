"""Chooses each app's transport from its settings. `App` can't, since EAGER is a layer above it."""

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


set_transport_factory(connect)
