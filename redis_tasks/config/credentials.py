"""Passwords that rotate: the URL's `credential_provider` is asked for each new connection."""

import inspect
import pkgutil
import re
import threading
from typing import Any

from redis.exceptions import AuthenticationError, ConnectionError


def import_provider(path: str) -> Any:
    """Return the class or instance that `path` names, if it can give credentials."""
    parts = re.split("[.:]", path)
    if len(parts) < 2 or not all(map(str.isidentifier, parts)):  # the text may be a secret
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


class Credentials:
    """Asks one provider. A class is instantiated on first use, in the process that connects."""

    def __init__(self, provider: Any) -> None:
        self._provider = provider
        self._instantiating = threading.Lock()

    def fetch(self) -> dict[str, Any]:
        """Return the current user name and password, as options for a connection."""
        try:
            with self._instantiating:
                if isinstance(self._provider, type):
                    self._provider = self._provider()
            answer = self._provider.get_credentials()
        except Exception as error:
            # Its store of secrets may be back soon. Its message may hold a secret.
            raise ConnectionError(f"credential_provider raised {type(error).__name__}") from error
        match answer:
            case [str() | bytes() as password]:
                return {"password": password}
            case [str() | bytes() | None as username, str() | bytes() as password]:
                return {"username": username, "password": password}
        raise AuthenticationError(
            "credential_provider's get_credentials() must return (password,) or "
            "(username, password)"
        )
