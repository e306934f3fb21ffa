"""Reads signatures and annotations, some of whose names exist only for type checkers."""

import inspect
import sys
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

# From 3.14, annotations are evaluated as they are read, and a name may be missing.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["format"] = Format.FORWARDREF


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Looks through the decorators that pass on whatever they are given."""

    def has_its_own(wrapper: Any) -> bool:
        code = getattr(wrapper, "__code__", None)
        passes_on = not code or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        binds = inspect.ismethod(wrapper) or isinstance(wrapper, partial)
        return not passes_on or binds or hasattr(wrapper, "__signature__")

    options = {f"annotation_{name}": value for name, value in _UNEVALUATED.items()}
    found = inspect.unwrap(function, stop=has_its_own)
    return inspect.signature(found, follow_wrapped=inspect.ismethod(found), **options)


def resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Evaluate one annotation. One that exists only for type checkers counts as none."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
    except Exception:
        return Any


def annotations_of(kind: type) -> dict[str, Any]:
    return inspect.get_annotations(kind, **_UNEVALUATED)


def field_hints(kind: type) -> dict[str, Any]:
    hints = {}
    for base in reversed(kind.__mro__):
        namespace = {
            kind.__name__: kind,
            **getattr(sys.modules.get(base.__module__), "__dict__", {}),
        }
        for name, annotation in annotations_of(base).items():
            hints[name] = resolve(annotation, namespace)
    return hints
