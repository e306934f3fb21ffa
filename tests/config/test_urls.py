"""Redis URLs, as providers hand them out and as people mistype them. Nothing connects here."""

import ssl
import traceback

import pytest
from redis.connection import SSLConnection, UnixDomainSocketConnection

from redis_tasks import ConfigurationError
from redis_tasks.broker.connection.topology import connection_class
from redis_tasks.config.settings import read_settings

HERE = __name__


class Provider:
    def get_credentials(self):
        return ("hunter2",)


class AsyncProvider:
    async def get_credentials(self):
        return ("hunter2",)


provider = Provider()


class ProviderWithArguments(Provider):
    def __init__(self, vault):
        self.vault = vault


def read(url):
    return read_settings({"URL": url}).url


@pytest.mark.parametrize(
    ("url", "addresses", "options"),
    [
        ("redis://", [("localhost", 6379)], {}),
        (" REDIS://Cache:7000/3/\n", [("cache", 7000)], {"db": 3}),
        ("redis://cache?db=2", [("cache", 6379)], {"db": 2}),
        ("redis://[::1]:7000/1", [("::1", 7000)], {"db": 1}),
        ("redis://:p%40ss%2F@cache", [("cache", 6379)], {"password": "p@ss/"}),
        ("redis://:p@ss:=+@cache", [("cache", 6379)], {"password": "p@ss:=+"}),
        ("redis://app:pw@cache", [("cache", 6379)], {"username": "app", "password": "pw"}),
        ("redis+cluster://a:1, b/0", [("a", 1), ("b", 6379)], {}),
        ("redis+cluster://a:1,b,", [("a", 1), ("b", 6379)], {}),
        ("redis+cluster://[::1]:1,[::1]:2", [("::1", 1), ("::1", 2)], {}),
        (
            "redis+sentinel://:pw@a,b:1/main/2",
            [("a", 26379), ("b", 1)],
            {"password": "pw", "db": 2},
        ),
    ],
)
def test_hosts_database_and_login(url, addresses, options):
    location = read(url)
    assert list(location.addresses) == addresses
    assert location.options == options


@pytest.mark.parametrize(
    ("query", "name", "value"),
    [
        ("ssl_check_hostname=off", "ssl_check_hostname", False),
        ("ssl_check_hostname=N", "ssl_check_hostname", False),
        ("ssl_check_hostname=", "ssl_check_hostname", True),
        ("ssl_validate_ocsp=false", "ssl_validate_ocsp", False),
        ("ssl_min_version=771", "ssl_min_version", ssl.TLSVersion.TLSv1_2),
        ("ssl_min_version=TLSv1.3", "ssl_min_version", ssl.TLSVersion.TLSv1_3),
        ("ssl_min_version=ssl.TLSVersion.TLSv1_3", "ssl_min_version", ssl.TLSVersion.TLSv1_3),
        ("ssl_ciphers=ECDHE%2BAESGCM", "ssl_ciphers", "ECDHE+AESGCM"),
        ("socket_read_size=4096", "socket_read_size", 4096),
        ("password=100%2541", "password", "100%41"),
        ("db=1&db=1", "db", 1),
    ],
)
def test_an_option_gets_its_type(query, name, value):
    found = read(f"rediss://cache?{query}").options[name]
    assert (found, type(found)) == (value, type(value))


def test_options_that_we_set_ourselves_are_ignored():
    query = "socket_timeout=1&retry=3&retry_on_error=TimeoutError&encoding=utf-16&protocol=3"
    assert read(f"redis://cache?{query}&socket_keepalive_options=x").options == {}


@pytest.mark.parametrize(
    ("path", "found"),
    [(".Provider", Provider), (".provider", provider), (":provider", provider)],
)
def test_a_credential_provider_is_a_class_or_an_instance(path, found):
    assert read(f"redis://cache?credential_provider={HERE}{path}").credential_provider is found


def test_a_socket():
    location = read("unix:///run/redis.sock?db=1")
    assert connection_class(location) is UnixDomainSocketConnection
    assert (str(location), location.options["db"]) == ("/run/redis.sock", 1)


def test_sentinels_have_a_login_of_their_own():
    location = read("redis+sentinel://:data@a/My%20Service?sentinel_password=watch")
    assert (location.kind, location.service) == ("sentinel", "My Service")
    assert (location.options["password"], location.sentinel_login["password"]) == ("data", "watch")


@pytest.mark.parametrize("start", ["rediss://a", "rediss+cluster://a", "rediss+sentinel://a/main"])
@pytest.mark.parametrize(
    ("query", "verified"),
    [("", True), ("?ssl_cert_reqs=CERT_REQUIRED", True), ("?ssl_cert_reqs=ssl.CERT_NONE", False)],
)
def test_tls_verifies_unless_told_not_to(start, query, verified):
    location = read(start + query)
    assert connection_class(location) is SSLConnection
    assert location.options["ssl_cert_reqs"] == ("required" if verified else "none")
    assert location.options["ssl_check_hostname"] is verified


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (":hunter2@cache:6379", "must begin with one of redis://"),
        ("amqp://app:hunter2@cache", "must begin with"),
        ("'redis://:hunter2@cache'", "must begin with"),
        ("sentinel://:hunter2@a;sentinel://b", "redis+sentinel://"),
        (b"redis://:hunter2@cache", "expected a URL, got bytes"),
        ("redis://:hunter2/x@cache", "Percent-encode"),
        ("redis://:hunter2#x@cache", "Percent-encode"),
        ("redis://:hunter2?x@cache", "Percent-encode"),
        ("redis://:hunter2?x=y@cache", "Percent-encode"),
        ("redis://:[hunter2@cache", "Percent-encode"),
        ("redis://app:hunter2", "port must be a number"),
        ("redis://:hunter2@cache:70000", "port must be a number"),
        ("redis://:hunter2@cache/jobs", "database must be a number"),
        ("redis://:hunter2@a,b", "several hosts need"),
        ("redis://:hunter2@cache?db=x", "db"),
        ("redis://:hunter2@cache?ssl_cert_reqs=none", "doesn't apply"),
        ("rediss://:hunter2@cache?ssl_cert_reqs=off", "none, optional or required"),
        ("rediss://:hunter2@cache?ssl_check_hostname=nope", "expected True or False"),
        ("rediss://:hunter2@cache?ssl_check_hostname", "needs a value"),
        ("rediss://:hunter2@cache?ssl_min_version=12", "such as TLSv1.2"),
        ("rediss://:hunter2@cache?ssl_ciphers=nonsense", "none of these ciphers"),
        ("rediss://:hunter2@cache?ssl_ca_data=/etc/ca.pem", "expected PEM"),
        ("rediss://:hunter2@cache?ssl_keyfile=key.pem", "needs an ssl_certfile"),
        ("rediss://:hunter2@cache?ssl_validate_ocsp=true", "OCSP isn't supported"),
        ("rediss://:hunter2@cache?ssl_include_verify_flags=STRICT", "VERIFY_X509_STRICT"),
        ("rediss://:hunter2@cache?ssl_ocsp_context=a.b", "'ssl_ocsp_context' isn't supported"),
        ("rediss://:hunter2@cache?ssl_ca_cert=ca.pem", "Did you mean ssl_ca_certs?"),
        ("rediss://:hunter2@cache?ssl_ca_certs=ca.pem?ssl_cert_reqs=none", "Join options with &"),
        ("redis://:hunter2@cache?ssl=true", "begin the URL with rediss://"),
        ("redis://:hunter2@cache?port=7000", "redis://host:6379"),
        ("redis://:hunter2@cache?host=other", "redis://host:6379"),
        ("redis://:hunter2@cache?db=-1", "at least 0"),
        ("redis://:hunter2@cache?db=1&db=2", "gives db twice"),
        ("redis://:hunter2@cache?client_name=my+shop", "no spaces"),
        ("redis://:hunter2@cache?socket_read_size=0", "socket_read_size"),
        ("redis://:hunter2@cache?socket_type=2", "'socket_type' isn't supported"),
        ("redis://:hunter2@cache?redis_connect_func=a.b", "'redis_connect_func' isn't supported"),
        ("redis://:hunter2@cache?command_packer=a.b", "'command_packer' isn't supported"),
        ("redis://:hunter2@cache?parser_class=a.b", "'parser_class' isn't supported"),
        ("redis://:hunter2@cache?connection_class=a.b", "'connection_class' isn't supported"),
        ("redis://:hunter2@cache?event_dispatcher=a.b", "'event_dispatcher' isn't supported"),
        ("redis://cache?sentinel_password=hunter2", "without redis+sentinel://"),
        ("redis+sentinel://a/main?sentinel_password=x&hunter2", "%26"),
        ("redis+sentinel://a/main?sentinel_password=x#hunter2", "%23"),
        ("redis://cache?credential_provider=nowhere.Provider", "can't import nowhere.Provider"),
        ("redis://cache?credential_provider=hunter2", "expected an import path"),
        (f"redis://cache?credential_provider={HERE}.read", "get_credentials() method"),
        (f"redis://cache?credential_provider={HERE}.AsyncProvider", "synchronous"),
        (f"redis://cache?credential_provider={HERE}.ProviderWithArguments", "name an instance"),
        (f"redis://:hunter2@cache?credential_provider={HERE}.provider", "leave them out"),
        ("redis+sentinel://:hunter2@a", "must name the service"),
        ("redis+cluster://:hunter2@a/1", "only database 0"),
        ("unix://:hunter2@", "must name a socket"),
        ("unix://run/redis.sock", "unix:///run/redis.sock"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(url, said):
    with pytest.raises(ConfigurationError, match=r"^REDIS_TASKS: URL: ") as caught:
        read(url)
    assert said in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_settings_can_be_printed():
    url = "redis+sentinel://:hunter2@a/main?sentinel_password=hunter2"
    assert "hunter2" not in f"{read_settings({'URL': url})!r} {read(url)}"
