import json
import subprocess
import time
import traceback
from datetime import date
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy
from urllib3 import HTTPHeaderDict
from werkzeug.datastructures import Headers

from redis_tasks.utils.masking import MASK, Mask

SECRET = "hunter2hunter2"
SECRET_NAMES = """
    password new_password1 PASSWD db_pass clientSecret api_key APIKey apikey stripe_key
    refresh_token Authorization auth X-Api-Key card_number otp refresh_tokens tokens api_keys
    secret_project_key signing_key
"""
ORDINARY_NAMES = """
    author passenger key shipping max_tokens keyword idempotency_key Idempotency-Key cache_key
    sort_key primary_key object_keys s3_key routingKey prompt_tokens token_count tokenizer secretary
"""


def everything_shown(arguments):
    mask = Mask(arguments)
    return f"{mask.line(arguments, 1000)} {mask.each(arguments)}"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_is_known_by_its_name_at_any_depth(name):
    for arguments in (
        {name: SECRET},
        {name: {"value": [SECRET.encode()]}},
        {"options": [{"deep": {name: SECRET}}]},
        {"headers": [(name, SECRET)]},
        {"headers": {name.encode(): SECRET.encode()}},
        {"command": ["deploy", f"--{name}", SECRET, "now"]},
    ):
        shown = everything_shown(arguments)
        assert SECRET not in shown
        assert MASK in shown


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_an_ordinary_name_is_not_masked(name):
    assert Mask().line({name: "plain"}) == f"{name}='plain'"
    assert Mask().text(f"{name}=plain") == f"{name}=plain"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"postgres://shop:{SECRET}@db/shop", f"postgres://shop:{MASK}@db/shop"),
        (f"redis://:a@{SECRET}@cache", f"redis://:{MASK}@cache"),
        (f"/hook?id=7&access_token={SECRET}&x=1", f"/hook?id=7&access_token={MASK}&x=1"),
        (f"next=/login?token={SECRET}", f"next=/login?token={MASK}"),
        (f'{{"password": "two {SECRET}", "a": 1}}', f'{{"password": "{MASK}", "a": 1}}'),
        (f"sent Bearer {SECRET}", f"sent Bearer {MASK}"),
        (f"bad key sk_live_{SECRET}", f"bad key {MASK}"),
        (f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}", MASK),
        ("charge(order, token=token)", "charge(order, token=token)"),
        ("http://example.com:8000/ada@home", "http://example.com:8000/ada@home"),
    ],
)
def test_a_secret_is_known_by_its_shape(text, shown):
    assert Mask().text(text) == shown


# Each § stands for a secret.
TEMPLATES = r"""
    password: §
    login failed with password: § for ada
    password:§
    api_key = "§"
    api_key = §
    :password => "§"
    Authorization: §
    X-Api-Key: §
    sent X-Api-Key: § twice
    Cookie: §
    b'GET / HTTP/1.1\r\nCookie: §\r\nHost: shop\r\n'
    {b'authorization': b'§', b'host': b'shop'}
    [(b'host', b'shop'), (b'x-api-key', b'§')]
    headers["Authorization"] = "§"
    sent bearer § twice
    deploy --password § --now
    deploy --api-key=§ now
    deploy --token '§' now
    mysqldump -u ada -p§ shop
    curl -u ada:§ -H 'Authorization: §' https://shop.example
    redis-cli -h cache -a § ping
    /maps?key=§&zoom=3
    /blob?a=1&sig=§
    /login?next=%2Fa%3Ftoken%3D§
    user[password]=§&a=1
    {\"password\": \"§\", \"a\": 1}
    {"password": §, "a": 1}
    {"a": 1, "password": "§
    Server=db;Pwd=§;Database=shop
    PGPASSWORD=§ psql
    amqp://ada@corp:§@queue/shop
    Key (api_key)=(§) already exists.
    ALTER ROLE ada PASSWORD '§'
    <password>§</password>
"""


@pytest.mark.parametrize("secret", ["x", "swordfish", "Zq9/x+Y_7=="])
@pytest.mark.parametrize("template", [line.strip() for line in TEMPLATES.strip().splitlines()])
def test_only_the_secret_is_masked(template, secret):
    assert Mask().text(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Authorization: §\nHost: shop", "Token abc"),
        ("Authorization: §\nHost: shop", 'Digest username="ada", response="abc"'),
        ("Set-Cookie: §\r\nHost: shop", "a=b; session=c"),
        ("db:\n  password: §\n  host: db", "correct horse battery"),
        ("host=db password=§ user=ada", "a;b&c,d'e"),
        ("host=db password='§' user=ada", r"a \' b"),
        ("Pwd=§;Database=shop", "{a;b c}"),
        ("postgres://ada:§@db/shop", "12/a@b#c"),
        ("redis://cache:6379/0?password=§", "a@b"),
        ("{'refresh_tokens': §, 'a': 1}", "['a]', 'b']"),
        ('{"credentials": §, "a": 1}', '{"user": "a",\n "value": ["b"]}'),
        ("Login(password=§, a=1)", "Secret('a b')"),
        ("password=§ user=ada", "[a]!b'#c"),
        ("Pwd=§;Database=shop", "{swordfish}"),
        ("sent Basic §", "YWRhOng="),
    ],
)
def test_a_secret_of_several_parts_is_masked_whole(template, secret):
    assert Mask().text(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize("secret", ["QQ QQ", 'QQ"QQ', "QQ'QQ\"QQ", "QQ\\", "QQ\nQQ"])
def test_json_is_masked_however_it_is_escaped_or_cut_off(secret):
    text = {"password": secret, "user": "ada"}
    for _ in range(4):
        text = json.dumps(text)
        assert "ada" in Mask().text(text)
        for form in (text, repr(text.encode())):
            assert not any("Q" in Mask().text(form[:end]) for end in range(len(form) + 1))


def test_dumps_of_real_headers_are_masked():
    sent = {"Authorization": f"Token {SECRET}", "Cookie": f"a=b; c={SECRET}", "Host": "shop"}
    for headers in (sent, Headers(sent), HTTPHeaderDict(sent), list(sent.items())):
        for dump in (str(headers), repr(headers), repr(str(headers))):
            shown = Mask().text(dump)
            assert (SECRET in shown, "shop" in shown) == (False, True), shown


def test_a_failed_command_is_masked():
    command = ["false", "--password", f"two {SECRET}", f"--token={SECRET}", "--no-auth", "shop"]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        subprocess.run(command, check=True)
    assert Mask().text(str(failure.value)) == (
        f"Command '['false', '--password', '{MASK}', '--token={MASK}', '--no-auth', 'shop']' "
        "returned non-zero exit status 1."
    )


def test_real_database_errors_are_masked():
    with pytest.raises(psycopg.ProgrammingError) as bad_url:
        psycopg.conninfo.conninfo_to_dict(f"postgresql+psycopg://ada:a/{SECRET}@db/shop")
    query = sqlalchemy.text("UPDATE users SET password = :password")
    engine = sqlalchemy.create_engine("sqlite://", paramstyle="named")
    with pytest.raises(sqlalchemy.exc.OperationalError) as bad_query, engine.begin() as connection:
        connection.execute(query, {"password": SECRET})
    engine.dispose()
    assert Mask().text(str(bad_url.value)) == str(bad_url.value).replace(f"a/{SECRET}", MASK)
    assert Mask().text(str(bad_query.value)) == str(bad_query.value).replace(SECRET, MASK)
    assert SECRET in str(bad_url.value) and SECRET in str(bad_query.value)


PROSE = """
    FATAL:  password authentication failed for user "ada"
    fe_sendauth: no password supplied
    Access denied for user 'ada'@'db' (using password: YES)
    jwt.exceptions.InvalidSignatureError: Signature verification failed
    InvalidToken: Token is blacklisted
    NoCredentialsError: Unable to locate credentials
    Could not refresh the token: connection refused
    Invalid token: expired
    shop.tasks.reset_password: timed out
    KeyError: 'password'
    {'password': ['This field is required.']}
    {"max_tokens": 100, "remaining_tokens": 7, "token": null, "token_type": "jwt"}
    The bearer token is missing, and Basic authentication is off.
    Use --password to set it, or --password-file secrets.txt
    cat: /run/secrets/db_password: Permission denied
    http://auth:8000/users/@me
    sorted(rows, key=len)
    columns ['token', 'user', 'day']
    UPDATE users SET password=%(password)s WHERE token = $1
    token = fetch_token(user)
"""


@pytest.mark.parametrize("text", [line.strip() for line in PROSE.strip().splitlines()])
def test_prose_stays_readable(text):
    assert Mask().text(text) == text


@pytest.mark.parametrize(
    "source",
    [
        "token = response.token",
        "connect(password=settings.PASSWORD, auth=(user, word))",
        'get(url, headers={"Authorization": f"Bearer {token}", "Cookie": jar})',
        'get(f"https://{user}:{word}@shop/?key={key}", "token=" + token)',
        'password = input("Password: ") or os.environ["PASSWORD"]',
        "if token == other: check(token)",
        'connect("host=db password=§", api_key="§")',
        'assert password == "§"',
    ],
)
def test_only_literals_are_masked_in_a_tracebacks_source(source):
    def report(secret):
        frame = ("shop.py", 1, "work", source.replace("§", secret))
        return "".join(traceback.format_list([frame, frame])) + f"ValueError: token={secret}"

    assert Mask().text(report(SECRET)) == report(MASK)


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "A", " ", "\\", "-", '"', "://a:", "://a:1/", "bearer ", "bearer .", "Basic a"),
        *("token=", "token=)", "token=(", 'token="', "token=\\'", "token: ", "('token', ", "eyJ"),
        *("--token ", "mysql ", "curl -u ", "<token>", "token=,", '  File "a", line 1\n    "'),
    ],
)
def test_the_time_taken_is_linear(piece):
    def seconds(size):
        run = piece * (size // len(piece))
        started = time.process_time()
        for start in ("", "password=", "password: '", "Cookie: ", '  File "a", line 1\n    '):
            Mask().text(start + run, 2 * size)
        return time.process_time() - started

    assert seconds(40_000) < 30 * seconds(4_000) + 0.05


def test_a_long_secret_at_the_limit_is_masked_and_what_precedes_it_is_kept():
    secret = "z" * 2000
    assert Mask({"token": secret}).text(f"refused {secret}", 50) == f"refused {MASK}…"
    assert Mask().text(f"refused token={secret}", 50) == f"refused token={MASK}…"


def test_a_number_of_tokens_is_shown():
    assert Mask().line({"spent_tokens": 1234, "pin": 1234}) == f"spent_tokens=1234, pin={MASK}"


def test_an_error_that_repeats_a_secret_argument_is_masked():
    mask = Mask({"ids": list(range(10_000)), "password": "tab\tbed", "pin": 4711})
    assert mask.text("tab\tbed, 'tab\\tbed' and 4711") == f"{MASK}, '{MASK}' and {MASK}"


def test_cutting_a_text_short_uncovers_no_secret():
    text = f"redis://:{SECRET}@cache " * 100
    for limit in range(1, 80):
        assert "hu" not in Mask().text(text, limit)


def test_values_read_as_they_would_be_written():
    arguments = {"day": date(2030, 1, 2), "price": Decimal("1.50"), "to": ["a"], "token": None}
    assert Mask().line(arguments) == "day=2030-01-02, price=1.50, to=['a'], token=None"


def test_huge_values_are_cut_short():
    arguments = {"text": "x" * 4_000_000, "ids": list(range(500_000)), "big": 10**10_000}
    shown = Mask(arguments).each(arguments)
    assert len(str(shown)) < 10_000
    assert shown["ids"].endswith("499,500 more]")
    assert len(Mask().line(arguments)) <= 121


def test_a_key_may_be_a_tuple_or_a_frozenset():
    keyed = {(1, ("a", 2)): 3, frozenset([4]): 5}
    assert Mask().line({"counts": keyed}) == "counts={(1, ('a', 2)): 3, (4,): 5}"
