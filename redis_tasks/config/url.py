"""Parses the Redis URL. No error message quotes the URL, since it may hold a password."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit

from redis_tasks.config.url_options import read_options

Address = tuple[str, int]
Kind = Literal["single", "sentinel", "cluster"]

LOOPBACK = ("localhost", "127.0.0.1", "::1")

_KINDS: dict[str, Kind] = {"redis": "single", "rediss": "single", "unix": "single"}
_KINDS |= {"redis+sentinel": "sentinel", "rediss+sentinel": "sentinel"}
_KINDS |= {"redis+cluster": "cluster", "rediss+cluster": "cluster"}
_ENCODING_HINT = "Percent-encode any / ? # or @ in the password."


@dataclass(frozen=True, slots=True)
class Location:
    """A parsed Redis URL. Its `str` and `repr` leave out the credentials."""

    kind: Kind
    addresses: tuple[Address, ...]
    service: str
    scheme: str  # "redis", "rediss" or "unix"
    options: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)
    credential_provider: Any = field(repr=False)  # a class, an instance or None

    def __str__(self) -> str:
        return self.options.get("path") or ",".join(f"{h}:{p}" for h, p in self.addresses)

    @property
    def is_cluster(self) -> bool:
        return self.kind == "cluster"

    @property
    def name(self) -> str:
        """The server and its database, without the credentials. Outbox rows store this."""
        hosts = (f"{'localhost' if h in LOOPBACK else h}:{p}" for h, p in self.addresses)
        server = self.options.get("path") or ",".join(sorted(hosts))
        return "/".join(filter(None, (server, self.service, str(self.options.get("db", 0)))))


def parse_location(url: Any) -> Location:
    if not isinstance(url, str):
        raise ValueError(f"expected a URL, got {type(url).__name__}")
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise ValueError(f"the URL can't be read. {_ENCODING_HINT}") from None
    if parts.scheme not in _KINDS or "://" not in url:
        raise ValueError(f"the URL must begin with one of {', '.join(s + '://' for s in _KINDS)}")
    kind, scheme = _KINDS[parts.scheme], parts.scheme.partition("+")[0]
    hosts = parts.netloc.rpartition("@")[2]
    addresses: tuple[Address, ...]
    if scheme == "unix":
        addresses, service, database = (("", 0),), "", ""
        if not parts.path or hosts not in ("", "localhost"):
            raise ValueError("the URL must name a socket, as in unix:///run/redis.sock")
    else:
        service, database = _read_path(kind, parts)
        port = 26379 if kind == "sentinel" else 6379
        addresses = tuple(_read_address(host, port) for host in hosts.rstrip(", ").split(","))
    if kind == "single" and len(addresses) > 1:
        raise ValueError("several hosts need redis+sentinel:// or redis+cluster://")
    if parts.query and "#" in url:  # a # would cut an option short
        raise ValueError("the URL can't be read. Write # in an option as %23.")

    options = read_options(parts.query)
    for name, text in (("username", parts.username), ("password", parts.password)):
        if text:
            options[name] = unquote(text)
    if database:
        options.setdefault("db", int(database))
    if scheme == "unix":
        options["path"] = unquote(parts.path)
    _refuse_contradictions(options, kind, scheme)
    sentinel_login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    provider = options.pop("credential_provider", None)
    if kind == "cluster":
        options.pop("db", None)
    if scheme == "rediss":
        _verify_by_default(options)
    return Location(kind, addresses, service, scheme, options, sentinel_login, provider)


def _refuse_contradictions(options: dict[str, Any], kind: Kind, scheme: str) -> None:
    for name in options:
        if name.startswith("ssl_") and scheme != "rediss":
            raise ValueError(f"the URL's {name} doesn't apply without TLS, which is rediss://")
        if name.startswith("sentinel_") and kind != "sentinel":
            raise ValueError(f"the URL's {name} doesn't apply without redis+sentinel://")
    if kind == "cluster" and options.get("db"):
        raise ValueError("Redis Cluster has only database 0")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise ValueError("the URL's ssl_keyfile needs an ssl_certfile")
    if "credential_provider" in options and options.keys() & {"username", "password"}:
        raise ValueError(
            "the URL's credential_provider gives the user name and password, so leave them out"
        )


def _read_path(kind: Kind, parts: SplitResult) -> tuple[str, str]:
    """Return the Sentinel service and the database in the URL's path. Either may be empty."""
    if "@" in parts.path + parts.fragment or "@" in parts.query.partition("=")[0]:
        raise ValueError(f"the URL can't be read. {_ENCODING_HINT}")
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
        raise ValueError(f"the URL's port must be a number up to 65535. {_ENCODING_HINT}") from None


def _verify_by_default(options: dict[str, Any]) -> None:
    """Verify the certificate and host name by default. redis-py 5 skips the host name."""
    verified = options.setdefault("ssl_cert_reqs", "required") != "none"
    options["ssl_check_hostname"] = verified and options.get("ssl_check_hostname", True)
