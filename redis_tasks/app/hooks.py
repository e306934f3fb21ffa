"""Loads the `MIDDLEWARE` setting, and sorts its methods by hook."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from redis_tasks.errors import ConfigurationError


@dataclass(slots=True)
class Hooks:
    """The methods that the middleware has for each hook, in the order of the setting."""

    before_send: list[Callable[..., Any]]
    around_run: list[Callable[..., Any]]
    on_start: list[Callable[..., Any]]
    on_stop: list[Callable[..., Any]]


_NAMES = [field.name for field in fields(Hooks)]


def load_hooks(paths: Iterable[str]) -> Hooks:
    middleware = list(map(_load_middleware, paths))
    return Hooks(*([getattr(m, name) for m in middleware if hasattr(m, name)] for name in _NAMES))


def _load_middleware(path: str) -> object:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"MIDDLEWARE: can't import {path}: {error}") from error
    if not any(hasattr(found, name) for name in _NAMES):
        raise ConfigurationError(f"MIDDLEWARE: {path} has none of {', '.join(_NAMES)}")
    return found() if isinstance(found, type) else found
