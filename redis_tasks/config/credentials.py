"""Imports and checks the `credential_provider` that a URL names."""

import inspect
import pkgutil
import re
from typing import Any


def import_provider(path: str) -> Any:
    """Return the class or instance that `path` names, if it can give credentials."""
    parts = re.split("[.:]", path)
    # Don't quote the text in this error, because it may be a secret.
    if len(parts) < 2 or not all(map(str.isidentifier, parts)):
        raise ValueError("expected an import path, such as shop.secrets.Provider")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"can't import {path}: {error}") from None
    method = getattr(found, "get_credentials", None)
    if not callable(method) or inspect.iscoroutinefunction(method):
        raise ValueError(
            f"{path} must be a class or an instance with a synchronous get_credentials() method"
        )
    if isinstance(found, type):
        try:
            inspect.signature(found).bind()
        except TypeError:
            raise ValueError(f"{path} needs arguments, so name an instance of it") from None
    return found
