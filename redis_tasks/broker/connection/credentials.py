"""Asks the URL's `credential_provider` for the password of each new connection."""

import threading
from typing import Any

from redis.exceptions import AuthenticationError, ConnectionError


class Credentials:
    """Wraps one provider. A class is instantiated on first use, in the process that connects."""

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
            # Raise an error that is retried, since the provider's secret store may be back soon.
            # Leave out the provider's message, which may hold a secret.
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
