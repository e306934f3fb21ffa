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
    """Return the function's signature, looking through decorators that pass arguments on."""

    def has_own_signature(wrapper: Any) -> bool:
        code = getattr(wrapper, "__code__", None)
        passes_on = not code or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        binds = inspect.ismethod(wrapper) or isinstance(wrapper, partial)
        return not passes_on or binds or hasattr(wrapper, "__signature__")

    options = {f"annotation_{name}": value for name, value in _UNEVALUATED.items()}
    found = inspect.unwrap(function, stop=has_own_signature)
    return inspect.signature(found, follow_wrapped=inspect.ismethod(found), **options)


def resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Evaluate an annotation. Return Any if that fails, as for a name only type checkers see."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
    except Exception:
        return Any


def annotations_of(cls: type) -> dict[str, Any]:
    return inspect.get_annotations(cls, **_UNEVALUATED)


def field_hints(cls: type) -> dict[str, Any]:
    """Return the evaluated annotations of a class and its bases."""
    hints = {}
    for base in reversed(cls.__mro__):
        namespace = {
            cls.__name__: cls,
            **getattr(sys.modules.get(base.__module__), "__dict__", {}),
        }
        for name, annotation in annotations_of(base).items():
            hints[name] = resolve(annotation, namespace)
    return hints
