"""Large jobs reach Redis by a way of their own, which keeps the same promises."""

import pytest

from tests.support.project import SnippetError

TASKS = """
    @task
    def weigh(key: str, text: str):
        ledger.record("weighed", key, size=len(text))

    def send_large(*keys):
        enqueue_many(weigh.prepare(key, "x" * 50_000) for key in keys)
"""


@pytest.mark.parametrize("reset", [False, True], ids=["silent", "reset"])
def test_a_lost_reply_to_a_large_send_adds_no_job(project, relay, reset):
    app = project(TASKS, URL=relay.url, SEND_TIMEOUT=3)
    lost = relay.swallow_reply(request=b"second", reset=reset)
    app.run("send_large('first'); send_large('second', 'third'); send_large('fourth')")
    assert lost.is_set()
    app.burst("-t", 1)
    assert app.ledger.keys("weighed") == ["first", "second", "third", "fourth"]


def test_a_large_send_that_is_refused_says_so_and_spoils_no_later_one(project, redis_server):
    app, client = project(TASKS), redis_server.client
    app.run("send_large('first')")
    client.config_set("maxmemory", 1)
    with pytest.raises(SnippetError, match="out of memory"):
        app.run("send_large('full')")
    client.config_set("maxmemory", 0)
    client.rename("{rt:default}:ready", "aside")
    client.set("{rt:default}:ready", "a string")
    with pytest.raises(SnippetError, match="WRONGTYPE"):
        app.run("send_large('spoilt')")
    client.rename("aside", "{rt:default}:ready")
    app.run("send_large('last')")
    app.burst("-t", 1)
    assert app.ledger.keys("weighed") == ["first", "last"]


def test_more_bytes_than_one_exchange_moves_run_in_order(project):
    app = project(TASKS)
    app.run("for n in range(8): weigh.delay(str(n), 'x' * (3_000_000 if n % 4 else 1))")
    app.burst("-t", 1)
    assert app.ledger.keys("weighed") == list("01234567")
