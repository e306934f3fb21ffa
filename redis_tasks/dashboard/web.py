"""The dashboard's request and response types, which depend on neither Django nor Flask."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Content-Type": "text/html; charset=utf-8",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, slots=True)
class Request:
    """A request that the framework has authorised. A POST has passed its CSRF check too."""

    method: str
    root: str  # the dashboard's own URL, with a slash at the end
    path: str  # what follows the root
    params: Mapping[str, str]  # the query, or a POST's form
    can_change: bool
    csrf_field: str
    csrf_token: str
    user: str  # for the log of changes
    admin_url: str = ""

    def get(self, name: str) -> str:
        return self.params.get(name, "").strip()

    def given(self, *names: str) -> dict[str, Any]:
        """Return the named parameters that aren't blank."""
        return {name: value for name in names if (value := self.get(name))}

    def required(self, name: str) -> str:
        if value := self.get(name):
            return value
        raise Refusal(400, "That can't be done", f"The request has no {name}.")

    def number(self, name: str, default: int | None = None) -> int:
        if default is not None and not self.get(name):
            return default
        if (value := self.required(name)).isdecimal() and len(value) <= 16:
            return int(value)
        raise Refusal(400, "That can't be done", f"The request's {name} must be a whole number.")

    @property
    def span(self) -> str:
        """The period that a page's statistics cover."""
        return self.get("span").lower() or "hour"

    @property
    def query(self) -> dict[str, str]:
        """The parameters, without those of a notice."""
        return {k: v for k, v in self.params.items() if k not in ("done", "count", "about")}

    @property
    def here(self) -> str:
        """This page's path and query, for the `back` parameter of a change."""
        return f"{self.path}?{urlencode(self.query, errors='replace')}"

    def url_with(self, **changed: object) -> str:
        """Return this page's URL with some parameters changed."""
        return self.url(self.path, **{**self.query, **changed})

    def url(self, path: str = "", /, **query: object) -> str:
        """Return the URL of a dashboard page, leaving out empty parameters."""
        given = urlencode({k: v for k, v in query.items() if v not in (None, "")}, errors="replace")
        return f"{self.root}{path}{'/' if path else ''}{'?' if given else ''}{given}"


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes
    status: int = 200
    extra_headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, str]:
        return {**_HEADERS, **self.extra_headers}


class Refusal(Exception):
    """Ends a request with a page that says why."""

    def __init__(self, status: int, title: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.title, self.detail = status, title, detail


def redirect(url: str) -> Response:
    return Response(b"", 303, {"Location": url})
