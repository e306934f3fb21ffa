from datetime import date
from decimal import Decimal

import pytest

from redis_tasks.dashboard.masking import MASK, Mask

SECRET = "hunter2hunter2"
SECRET_NAMES = """
    password new_password1 PASSWD db_pass clientSecret api_key APIKey apikey stripe_key
    refresh_token Authorization auth X-Api-Key card_number otp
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
    ):
        shown = everything_shown(arguments)
        assert SECRET not in shown
        assert MASK in shown


@pytest.mark.parametrize(
    "name", ["author", "passenger", "key", "shipping", "max_tokens", "keyword"]
)
def test_an_ordinary_name_is_not_masked(name):
    assert Mask().line({name: "plain"}) == f"{name}='plain'"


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
