"""`App` ties one app's settings, framework and transport together. `current_app()` finds it."""

import os
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from redis_tasks.app.framework import Framework
from redis_tasks.app.hooks import Hooks, load_hooks
from redis_tasks.app.plugins import Plugin, each_plugin, plugins
from redis_tasks.app.transactions import Transactions
from redis_tasks.broker import RedisBroker
from redis_tasks.broker.connection.topology import check_options
from redis_tasks.config.options import Options
from redis_tasks.config.settings import DEFAULT_URL, Settings, read_settings
from redis_tasks.config.url import parse_location
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.protocol.transport import NO_MERGES, MergedIds, Transport


class _Connected(NamedTuple):
    """The parts of an app that one process can't share with another."""

    broker: RedisBroker
    transport: Transport
    transactions: Transactions


class App:
    """One Django project, one Flask app, or a program with no framework. It is set up lazily."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self._overrides: dict[str, Any] = {}
        # uWSGI forks without running Python's hooks, so only the pid shows that a fork happened.
        self._by_pid: dict[int, _Connected] = {}
        _apps.add(self)

    @cached_property
    def settings(self) -> Settings:
        config = self.framework.config()
        if self._overrides:
            config = {key.strip().lower(): value for key, value in config.items()} | self._overrides
        defaults = filter(None, (plugin.default_url() for plugin in each_plugin()))
        settings = read_settings(config, self.framework.url_setting(), defaults)
        check_options(settings.url)
        return settings

    @cached_property
    def hooks(self) -> Hooks:
        # From Python 3.12 on, several threads may get here at once. All must get the same hooks.
        hooks: Hooks = vars(self).setdefault("hooks", load_hooks(self.settings, self.framework))
        return hooks

    @property
    def transport(self) -> Transport:
        """Where this app's jobs go."""
        return self._connected().transport

    @property
    def broker(self) -> RedisBroker:
        """The Redis that workers and `admin` use. It is also the transport, except under EAGER."""
        return self._connected().broker

    @property
    def transactions(self) -> Transactions:
        return self._connected().transactions

    def send(self, jobs: Sequence[OutgoingJob], options: Options) -> MergedIds:
        """Deliver the jobs now, or after the commit if the caller is in a transaction."""
        transactions = (self._by_pid.get(os.getpid()) or self._connected()).transactions
        if transactions.defer(jobs, options):
            return NO_MERGES
        return transactions.send_now(jobs, options)

    def outbox_databases(self) -> Sequence[OutboxDatabase]:
        return self.framework.outbox_databases() if self.settings.outbox else ()

    def import_tasks(self) -> None:
        self.framework.import_tasks(self.settings)
        for plugin in each_plugin():
            plugin.import_tasks()

    def select(self) -> "App":
        """Return the app that the calling code belongs to. Only Flask can have several."""
        return self

    def override(self, **settings: Any) -> None:
        """Let these settings, whose keys are in lower case, take precedence over the app's own."""
        self._overrides |= settings
        self.reset()

    def reset(self) -> None:
        """Forget the settings and all that was made from them."""
        for name in ("settings", "hooks"):
            vars(self).pop(name, None)
        if connected := self._by_pid.pop(os.getpid(), None):
            connected.broker.close()

    def _connected(self) -> _Connected:
        if connected := self._by_pid.get(pid := os.getpid()):
            return connected
        for parent in self._by_pid.keys() - {pid}:
            self._by_pid.pop(parent, None)
        broker, transport = _transport_factory(self)
        transactions = self.framework.transactions(self.settings, transport)
        return self._by_pid.setdefault(pid, _Connected(broker, transport, transactions))


TransportFactory = Callable[[App], tuple[RedisBroker, Transport]]


def connect_to_redis(app: App) -> tuple[RedisBroker, Transport]:
    """The `TransportFactory` that sends every job to Redis."""
    broker = RedisBroker(app.settings)
    return broker, broker


_transport_factory: TransportFactory = connect_to_redis
_apps: "weakref.WeakSet[App]" = weakref.WeakSet()
_active = App(Framework())


def current_app() -> App:
    return _active.select()


def activate(app: App) -> App:
    """Make this the process's app, and return the one that it replaces."""
    global _active
    previous, _active = _active, app
    return previous


def set_transport_factory(factory: TransportFactory) -> TransportFactory:
    """Choose the transport of every app in the process, and return the previous factory."""
    global _transport_factory
    previous, _transport_factory = _transport_factory, factory
    for app in _apps if factory != previous else ():
        app.reset()
    return previous


def add_plugin(name: str, plugin: Plugin) -> None:
    plugins[name] = plugin
    for app in _apps:  # the plug-in may have a better default than the one that an app has taken
        if "settings" in vars(app) and app.settings.url == parse_location(DEFAULT_URL):
            app.reset()


def configure(**settings: Any) -> None:
    """Set up the library in a program without Django or Flask. The keys are in lower case."""
    app = App(Framework(settings))
    app.settings  # noqa: B018  a mistake should fail here
    # Django imports its settings and some apps before it imports `django_integration`.
    in_django = "django.conf" in sys.modules and os.environ.get("DJANGO_SETTINGS_MODULE")
    if in_django or type(_active.framework) is not Framework:
        raise ConfigurationError(
            "configure() can't be used with Django or Flask: jobs would ignore the app's "
            "transactions. Remove the call, and set REDIS_TASKS in Django's settings (with "
            '"django_integration" in INSTALLED_APPS) or in the config of the Flask app.'
        )
    activate(app)


def refuse_configured(framework: str, place: str) -> None:
    """Raise if `configure()` has been called. A framework calls this before it takes over."""
    if type(_active.framework) is Framework and _active.framework.config():
        raise ConfigurationError(
            f"configure() has been called, but {framework} would ignore its settings. "
            f"Remove the call, and set REDIS_TASKS in {place}."
        )
