"""Parses the options after the URL's `?`, in the same way for every version of redis-py.

Each option is read, ignored on purpose or rejected. No error message quotes a password.
"""

import re
import ssl
from typing import Any
from urllib.parse import unquote_plus

from redis_tasks.config.credentials import import_provider
from redis_tasks.utils import validators

# The library sets these options itself, because its guarantees depend on them.
_IGNORED = {
    "decode_responses",
    "encoding",
    "encoding_errors",
    "health_check_interval",
    "legacy_responses",
    "max_connections",
    "protocol",
    "retry",
    "retry_on_error",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_timeout",
    "timeout",
}
_ADVICE = {
    "ssl": "For TLS, begin the URL with rediss://.",
    "host": "Write the address as in redis://host:6379.",
    "port": "Write the address as in redis://host:6379.",
}
_LETTERS = {"t": "true", "y": "true", "f": "false", "n": "false"}
_TLS_VERSIONS = {
    spelling: version
    for version in ssl.TLSVersion
    for spelling in (str(version.value), version.name.lower())
}


def _switch(text: str) -> bool:
    return validators.switch(_LETTERS.get(text.lower(), text))


def _word(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("Redis allows only ASCII here, with no spaces")
    return text


def _verification(text: str) -> str:
    wanted = text.lower().removeprefix("ssl.").removeprefix("cert_")
    if wanted not in ("none", "optional", "required"):
        raise ValueError("expected none, optional or required")
    return wanted


def _tls_version(text: str) -> ssl.TLSVersion:
    name = text.lower().removeprefix("ssl.").removeprefix("tlsversion.").replace(".", "_")
    if name not in _TLS_VERSIONS:
        raise ValueError("expected a version such as TLSv1.2 or TLSv1.3")
    return _TLS_VERSIONS[name]


def _verify_flags(text: str) -> list[ssl.VerifyFlags]:
    try:
        return [ssl.VerifyFlags[name.strip()] for name in text.strip("[]").split(",")]
    except KeyError:
        raise ValueError("expected names such as VERIFY_X509_STRICT, with commas between") from None


def _ciphers(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers(text)
    except ssl.SSLError:
        raise ValueError("OpenSSL has none of these ciphers for TLS 1.2 or earlier") from None
    return text


def _certificates(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, TypeError):
        raise ValueError("expected PEM certificates, percent-encoded (+ is %2B)") from None
    return text


def _no_ocsp(text: str) -> bool:
    if _switch(text):
        raise ValueError("OCSP isn't supported, because redis-py waits for it with no timeout")
    return False


_VALIDATORS: dict[str, validators.Validator[Any]] = {
    "db": validators.integer(),
    "username": str,
    "password": str,
    "credential_provider": import_provider,
    "sentinel_username": str,
    "sentinel_password": str,
    "client_name": _word,
    "lib_name": _word,
    "lib_version": _word,
    "socket_read_size": validators.integer(1, 2**30),
    "ssl_ca_certs": str,
    "ssl_ca_data": _certificates,
    "ssl_ca_path": str,
    "ssl_cert_reqs": _verification,
    "ssl_certfile": str,
    "ssl_check_hostname": _switch,
    "ssl_ciphers": _ciphers,
    "ssl_exclude_verify_flags": _verify_flags,
    "ssl_include_verify_flags": _verify_flags,
    "ssl_keyfile": str,
    "ssl_min_version": _tls_version,
    "ssl_password": str,
    "ssl_validate_ocsp": _no_ocsp,
    "ssl_validate_ocsp_stapled": _no_ocsp,
}


def read_options(query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, text in _split(query).items():
        try:
            options[name] = _VALIDATORS[name](text)
        except ValueError as error:
            raise ValueError(f"the URL's {name}: {error}") from None
    return options


def _split(query: str) -> dict[str, str]:
    """Return the text of each option that has a validator. A blank option counts as absent."""
    texts: dict[str, str] = {}
    after_password = False
    for pair in filter(None, query.split("&")):
        name, equals, text = map(unquote_plus, pair.partition("="))
        if name in _IGNORED:
            continue
        if name not in _VALIDATORS:
            raise ValueError(_describe_unknown(name, after_password))
        if not equals:
            raise ValueError(f"the URL's {name} needs a value, as in {name}=...")
        if re.search(r"\?\w+=", pair):
            raise ValueError(f"the URL's {name} can't be read. Join options with &, after one ?")
        if text and texts.setdefault(name, text) != text:
            raise ValueError(f"the URL gives {name} twice")
        after_password |= name.endswith("password")
    return texts


def _describe_unknown(name: str, after_password: bool) -> str:
    hint = f" {_ADVICE[name]}" if name in _ADVICE else validators.suggestion(name, _VALIDATORS)
    if after_password:  # don't quote the name, which may be the rest of the password
        return f"an option after the URL's password is unknown. Write & in a password as %26.{hint}"
    return f"the URL's option {name!r} isn't supported.{hint}"
