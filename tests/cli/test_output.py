"""The subcommands' output and exit codes. test_subcommands.py runs them through each front end."""

import io
import json
import os
import pty
import subprocess
import sys
import termios
from datetime import date
from decimal import Decimal

import pytest

from redis_tasks import ConfigurationError, NotTracked, admin, get_job, task
from redis_tasks.admin import lookup
from redis_tasks.execution.outcome import PLAIN_SUCCESS
from tests.support.job_states import bury, hold, ids_of, send_many
from tests.support.project import environment

pytestmark = pytest.mark.usefixtures("redis")


@pytest.fixture
def bill(redis):
    @task(name="shop.tasks.bill", queue="money")
    def bill(user_id: int, amount: Decimal = Decimal(0), day: date | None = None): ...


def refusal(outcome):
    [line] = outcome.err.splitlines()
    assert outcome.code == 1 and line.startswith("error: ")
    return line


def test_status_says_what_is_wrong_with_each_queue(verb, redis):
    for queue in ("lonely", "resting", "spoilt"):
        send_many(1, queue=queue)
    admin.pause("resting")
    assert verb("status").code == 0
    redis.set("{rt:spoilt}:ready", "a string")
    outcome = verb("status")
    rows = {line.split()[0]: line for line in outcome.out.splitlines() if line}
    assert rows["lonely"].endswith("no worker") and rows["resting"].endswith("paused")
    assert "queue spoilt" in refusal(outcome)


def test_json_lists_of_any_length_parse(verb):
    assert json.loads(verb("jobs", "dead", "--json").out) == []
    ids = bury(120)[::-1]
    assert [job["id"] for job in json.loads(verb("jobs", "DEAD", "--json").out)] == ids
    assert len(json.loads(verb("jobs", "dead", "--json", "--limit", " 1").out)) == 1
    assert "the first 100" in verb("jobs", "dead").out
    [group] = json.loads(verb("failures", "--json").out)
    assert (group["count"], group["type"]) == (120, "ValueError")


def test_text_from_jobs_cannot_steer_the_terminal(verb):
    bury(1, "shop.\x1b[2Jtask", ValueError("one\ntwo\x1b[2J"))
    for words in ["jobs", "dead"], ["failures"]:
        out = verb(*words).out
        assert "\x1b" not in out and len(out.splitlines()) == 2


def test_a_table_prints_in_any_locale(redis_server):
    bury(1, error=ValueError("Zoë"))
    env = environment(REDIS_TASKS_URL=redis_server.url, PYTHONIOENCODING="ascii")
    command = [sys.executable, "-m", "redis_tasks", "jobs", "dead"]
    assert rb"Zo\xeb" in subprocess.check_output(command, env=env)


def test_retry_does_what_it_can_and_fails_for_the_rest(verb):
    first, second, third = bury(3)
    outcome = verb("retry", f"{first}, {second}", first, "typo", "--json")
    assert json.loads(outcome.out) == {"retried": 2, "missing": ["typo"]}
    assert "typo" in refusal(outcome)
    assert ids_of(admin.jobs("dead")) == [third]


def test_retry_says_what_it_lacked(verb):
    bury(1, "shop.work")
    assert "`jobs dead` lists them" in refusal(verb("retry"))
    assert "Did you mean shop.work?" in verb("retry", "--all", "--task", "work").err
    assert not verb("retry", "--all", "--task", "shop.work", "--error", "another").err
    assert admin.count_dead() == 1


@pytest.mark.parametrize("flag", ["--queue", "--task", "--error"])
def test_an_unset_shell_variable_does_not_delete_everything(verb, flag):
    bury(1)
    assert flag in refusal(verb("delete", "--all", flag, ""))
    assert admin.count_dead() == 1


def test_pause_and_resume(verb):
    send_many(1, queue="mail")
    assert json.loads(verb("pause", " Mail ", "--json").out) == {"queue": "mail", "paused": True}
    assert admin.status()["queues"]["mail"]["paused"]
    assert verb("resume", "mail") == (0, "Resumed mail.\n", "")
    assert not admin.status()["queues"]["mail"]["paused"]
    assert "Did you mean mail?" in verb("pause", "mial").err
    assert "queue" in refusal(verb("pause", ""))


def test_cancel_is_honest(verb):
    [dead], [ready], [later] = bury(1), send_many(1), send_many(1, countdown=60)
    assert verb("cancel", ready, later) == (0, f"Cancelled {ready}.\nCancelled {later}.\n", "")
    assert list(admin.jobs("ready")) == list(admin.jobs("scheduled")) == []
    assert "already ended (dead)" in refusal(verb("cancel", dead))
    assert "already ended (cancelled)" in refusal(verb("cancel", ready))
    assert "no job with the id '17'" in refusal(verb("cancel", "17"))
    message = refusal(verb("cancel", f"default.{'0' * 20}"))
    assert "no job with the id" in message and "still open, the job won't run" in message

    deep = send_many(admin.LOOK_AHEAD + 10)[-1]
    outcome = verb("cancel", deep)
    assert outcome.code == 0 and outcome.out.startswith("Cancelled")
    assert deep not in ids_of(admin.jobs("ready"))


def test_cancel_stores_nothing_for_a_mistyped_queue(verb, redis_server):
    [job_id] = send_many(1)
    message = refusal(verb("cancel", job_id.replace("default", "defualt")))
    assert "no job with the id" in message and "won't run" not in message
    assert not redis_server.client.keys("*defualt*")


def test_cancelling_text_that_is_no_id_raises_unless_it_is_one_of_many():
    [job_id] = send_many(1)
    with pytest.raises(NotTracked):
        admin.cancel("order 4711")
    assert admin.cancel_each(["order 4711", job_id]) == [None, "ready"]


def test_cancel_reads_a_long_queue_once_for_many_ids(verb, monkeypatch):
    [dead], [later] = bury(1), send_many(1, countdown=60)
    ready = send_many(admin.LOOK_AHEAD + 100)
    named, searched, find = ready[-60::2], [], lookup.find
    monkeypatch.setattr(lookup, "find", lambda *args: searched.append(args[0]) or find(*args))
    outcome = verb("cancel", *named, dead, later, ready[0].upper(), "--json")
    assert json.loads(outcome.out) == {"cancelled": 32, "missing": [dead]}
    assert set(ids_of(admin.jobs("ready"))) == set(ready[1:]) - set(named)
    assert set(searched) & set(named) == {named[0]}


def test_cancelling_many_notices_a_job_that_ends_meanwhile(verb, monkeypatch):
    ready, find_each = send_many(admin.LOOK_AHEAD + 20), lookup.find_each

    def end_the_last_once_it_is_found(ids):
        for job_id, stored in zip(ids, find_each(ids), strict=True):
            if job_id == ready[0]:
                hold(13, outcome=PLAIN_SUCCESS)  # the cancelled jobs are claimed first
            yield stored

    monkeypatch.setattr(lookup, "find_each", end_the_last_once_it_is_found)
    assert admin.cancel_each([*ready[-12:], ready[0]]) == [*["ready"] * 12, None]


def test_cancelling_many_takes_any_iterable_but_a_single_id(verb):
    ready = send_many(2)
    with pytest.raises(ConfigurationError, match="list of ids"):
        admin.cancel_each(ready[0])
    assert admin.cancel_each(iter(ready)) == ["ready", "ready"]


def test_cancelling_many_takes_jobs_and_listed_jobs():
    first, second = send_many(2)
    assert admin.cancel_each([get_job(first), admin.job(second)]) == ["ready", "ready"]


def test_send_checks_and_converts_the_arguments(verb, bill):
    outcome = verb(
        "send", "shop.tasks.bill", '{"user_id": 7, "amount": "0.10", "day": "2024-02-29"}'
    )
    job = admin.job(outcome.out)
    assert (outcome.code, outcome.err, job.queue, job.state) == (0, "", "money", "ready")
    assert str(job.args["amount"]) == "0.10" and str(job.args["day"]) == "2024-02-29"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_send_reads_standard_input(verb, bill, monkeypatch, encoding):
    text = '{\r\n  "user_id": 7\r\n}\r\n'.encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    sent = json.loads(verb("send", "shop.tasks.bill", "-", "--countdown", "60", "--json").out)
    assert (admin.job(sent["id"]).args, admin.job(sent["id"]).state) == (
        {"user_id": 7},
        "scheduled",
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["bill", "{}"], "Did you mean shop.tasks.bill?"),
        (["shop.tasks.bill"], "user_id"),
        (["shop.tasks.bill", '{"user_id": "7"}'], "expected int"),
        (["shop.tasks.bill", "{'user_id': 7}"], "must be JSON"),
        (["shop.tasks.bill", '{"user_id": 7, "amount": 1234567890123456.789}'], "quote it"),
        (["shop.tasks.bill", "[7]"], "by name"),
        (["shop.tasks.bill", '{"user_id": 7, "user_id": 8}'], "twice"),
        (["shop.tasks.bill", "[" * 100_000], "must be JSON"),
        (["shop.tasks.bill", '{"user_id": 7}', "--priority", "high"], "priority"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1][:20],
)
def test_a_mistaken_send_sends_nothing(verb, bill, words, cause):
    assert cause in refusal(verb("send", *words))
    assert list(admin.jobs("ready")) == []


def test_a_task_of_another_app_is_sent_to_its_queue(verb, bill):
    outcome = verb("send", "other.task", '{"a": 1}', "-Q", "money")
    assert outcome.code == 0 and "isn't imported here" in outcome.err
    assert admin.job(outcome.out).args == {"a": 1}


def test_bulk_work_draws_a_bar_on_a_terminal_only(redis_server):
    at_once = "from redis_tasks import cli; cli.output._BAR_AFTER = 0; cli.main()"
    command = [sys.executable, "-c", at_once, "delete", "--all"]
    how = {"env": environment(REDIS_TASKS_URL=redis_server.url), "stdout": subprocess.PIPE}
    bury(150)
    assert subprocess.run(command, stderr=subprocess.PIPE, **how).stderr == b""
    bury(150)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    assert subprocess.run(command, stderr=terminal, **how).stdout == b"Deleted 150 jobs.\n"
    drawn = os.read(screen, 65536)
    os.close(screen), os.close(terminal)
    assert b"150/150" in drawn
