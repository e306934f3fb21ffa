"""Loads what takes part in every send and every job: the `MIDDLEWARE` and `CARRY` settings."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from redis_tasks.app.framework import Framework
from redis_tasks.app.propagation import Propagator, load_propagator
from redis_tasks.config.settings import Settings
from redis_tasks.errors import ConfigurationError


@dataclass(slots=True, weakref_slot=True, eq=False)
class Hooks:
    """The methods that the middleware has for each hook, in the order of the setting."""

    before_send: list[Callable[..., Any]]
    around_run: list[Callable[..., Any]]
    on_start: list[Callable[..., Any]]
    on_stop: list[Callable[..., Any]]
    propagators: list[Propagator]


_NAMES = ("before_send", "around_run", "on_start", "on_stop")
_loaded: WeakSet[Hooks] = WeakSet()
_everywhere: list[Propagator] = []


def load_hooks(settings: Settings, framework: Framework) -> Hooks:
    middleware = list(map(_load_middleware, settings.middleware))
    methods = {name: [getattr(m, name) for m in middleware if hasattr(m, name)] for name in _NAMES}
    built_in = {each.name: each for each in framework.propagators()} if settings.carry else {}
    listed = [load_propagator(name, built_in) for name in settings.carry]
    hooks = Hooks(**methods, propagators=[*framework.unlisted_propagators(), *listed, *_everywhere])
    _loaded.add(hooks)
    return hooks


def carry_everywhere(propagator: Propagator) -> None:
    """Add a propagator to every app in the process, even one that has sent jobs already."""
    _everywhere.append(propagator)
    for hooks in list(_loaded):
        hooks.propagators.append(propagator)  # each `SendPlan` shares this list


def _load_middleware(path: str) -> object:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"MIDDLEWARE: can't import {path}: {error}") from error
    if not any(hasattr(found, name) for name in _NAMES):
        raise ConfigurationError(f"MIDDLEWARE: {path} has none of {', '.join(_NAMES)}")
    return found() if isinstance(found, type) else found
