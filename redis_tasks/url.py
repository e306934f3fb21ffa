"""Reads the Redis URL. No message here repeats it, since it may hold a password."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit

from redis.connection import Connection, parse_url

Address = tuple[str, int]
Kind = Literal["single", "sentinel", "cluster"]

_KINDS: dict[str, Kind] = {"redis": "single", "rediss": "single", "unix": "single"}
_KINDS |= {"redis+sentinel": "sentinel", "rediss+sentinel": "sentinel"}
_KINDS |= {"redis+cluster": "cluster", "rediss+cluster": "cluster"}
_QUOTE = "Percent-encode any / ? # or @ in the password."


@dataclass(frozen=True, slots=True)
class Location:
    kind: Kind
    addresses: tuple[Address, ...]
    service: str
    connection_class: type[Connection]
    options: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return self.options.get("path") or ",".join(f"{h}:{p}" for h, p in self.addresses)


def parse_location(url: Any) -> Location:
    if not isinstance(url, str):
        raise ValueError(f"expected a URL, got {type(url).__name__}")
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise ValueError(f"the URL can't be read. {_QUOTE}") from None
    if parts.scheme not in _KINDS or "://" not in url:
        raise ValueError(f"the URL must begin with one of {', '.join(s + '://' for s in _KINDS)}")
    kind, scheme = _KINDS[parts.scheme], parts.scheme.partition("+")[0]
    login, at, hosts = parts.netloc.rpartition("@")
    addresses: tuple[Address, ...]
    if scheme == "unix":
        addresses, service, rest = (("", 0),), "", parts.path
        if not rest or hosts not in ("", "localhost"):
            raise ValueError("the URL must name a socket, as in unix:///run/redis.sock")
    else:
        service, database = _read_path(kind, parts)
        rest = f"localhost/{database}"
        port = 26379 if kind == "sentinel" else 6379
        addresses = tuple(_read_address(host, port) for host in hosts.rstrip(", ").split(","))
    if kind == "single" and len(addresses) > 1:
        raise ValueError("several hosts need redis+sentinel:// or redis+cluster://")

    options = parse_url(f"{scheme}://{login}{at}{rest}?{parts.query}")
    connection_class = options.pop("connection_class", Connection)
    sentinel_login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    for unwanted in ("host", "max_connections", "timeout", "legacy_responses"):
        options.pop(unwanted, None)
    if kind == "cluster" and options.pop("db", 0):
        raise ValueError("Redis Cluster has only database 0")
    if scheme == "rediss":
        _verify_by_default(options)
    try:
        connection_class(**options)
    except TypeError as error:
        raise ValueError(f"the URL has an option that doesn't apply: {error}") from None
    return Location(kind, addresses, service, connection_class, options, sentinel_login)


def _read_path(kind: Kind, parts: SplitResult) -> tuple[str, str]:
    if "@" in parts.path + parts.fragment or "@" in parts.query.partition("=")[0]:
        raise ValueError(f"the URL can't be read. {_QUOTE}")
    service, database = "", parts.path.strip("/")
    if kind == "sentinel":
        service, _, database = database.partition("/")
        if not service:
            raise ValueError("the URL must name the service, as in redis+sentinel://host/mymaster")
    if database and not database.isdecimal():
        raise ValueError("the URL's database must be a number")
    return unquote(service), database


def _read_address(host: str, default_port: int) -> Address:
    try:
        parts = urlsplit(f"//{host.strip()}")
        return parts.hostname or "localhost", parts.port or default_port
    except ValueError:
        raise ValueError(f"the URL's port must be a number up to 65535. {_QUOTE}") from None


def _verify_by_default(options: dict[str, Any]) -> None:
    wanted = options.get("ssl_cert_reqs", "required").lower()
    options["ssl_cert_reqs"] = wanted = wanted.removeprefix("ssl.").removeprefix("cert_")
    if wanted not in ("none", "optional", "required"):
        raise ValueError("ssl_cert_reqs must be none, optional or required")
    # redis-py 5 checks no name by default, and leaves the version a string.
    options["ssl_check_hostname"] = wanted != "none" and options.get("ssl_check_hostname", True)
    if "ssl_min_version" in options:
        options["ssl_min_version"] = int(options["ssl_min_version"])
