"""Redis URLs, as providers hand them out and as people mistype them. Nothing connects here."""

import traceback

import pytest
from redis.connection import SSLConnection, UnixDomainSocketConnection

from redis_tasks import ConfigurationError
from redis_tasks.settings import read_settings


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


def test_a_socket():
    location = read("unix:///run/redis.sock?db=1")
    assert location.connection_class is UnixDomainSocketConnection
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
    assert location.connection_class is SSLConnection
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
