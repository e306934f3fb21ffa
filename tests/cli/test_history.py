"""The subcommands that find jobs, purge queues, edit schedules and serve metrics."""

import io
import json
import re

import pytest

from redis_tasks import admin, send, task
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.utils.masking import Mask
from tests.support.job_states import bury, finish, get, hold, send_many

pytestmark = pytest.mark.usefixtures("redis")


@pytest.fixture
def answer(monkeypatch):
    """`answer("y")` makes standard input a terminal on which that is typed."""

    def type_in(text):
        monkeypatch.setattr("sys.stdin", terminal := io.StringIO(text))
        terminal.isatty = lambda: True

    return type_in


def test_a_search_needs_no_state_and_leads_to_the_story(verb):
    done = finish(20, first=4700)[11]
    [_, row] = verb("jobs", "--search", "n=4711").out.splitlines()
    assert row.split()[:3] == [done, "shop.work", "succeeded"]
    assert re.search(r"state +succeeded.*args +n=4711.* 1 +succeeded", verb("job", done).out, re.S)
    assert json.loads(verb("job", done, "--json").out)["story"][0]["kind"] == "succeeded"
    assert "The history reaches back to" in verb("jobs", "-s", "nothing").out
    assert "already ended (succeeded)" in verb("cancel", done).err
    assert "No worker serves" in verb("job", send_many(1)[0]).out


def test_secrets_are_masked_for_people_and_kept_for_scripts(verb):
    job = send("shop.sync", {"api_key": "hunter2222"})
    hold(1, error=ValueError("hunter2222 was refused. Authorization: Token abc123def456"))
    for words in (["jobs", "dead"], ["job", job.id], ["failures"]):
        assert not re.search("hunter|abc123", out := verb(*words).out) and "was refused" in out
        assert "hunter2222" in verb(*words, "--json").out


@pytest.mark.parametrize(
    ("words", "question"),
    [
        (["delete", "--all", "--error", "declined"], "Delete 2 dead jobs for good?"),
        (["purge", "default"], "Cancel the 2 jobs waiting in default?"),
    ],
)
def test_a_terminal_is_asked_first(verb, answer, words, question):
    def fill():
        bury(2, queue="mail"), bury(1, queue="mail", error=KeyError()), send_many(2)

    fill()
    for refusal in ("\n", "no\n", ""):
        answer(refusal)
        code, _, said = verb(*words)
        assert (code, said) == (1, f"{question} [y/N] error: nothing was changed\n")
    assert [q["ready"] + q["dead"] for q in admin.status()["queues"].values()] == [2, 3]
    answer(" Y\n")
    assert " 2 jobs" in verb(*words).out
    fill()
    outcome = verb(*words, "--yes")
    assert " 2 jobs" in outcome.out and not outcome.err


def test_schedules_are_edited_and_show_their_last_run(verb):
    @task(name="shop.report")
    def report(customer: int, token: str = ""): ...

    add = (
        "schedules",
        "add",
        "acme",
        "shop.report",
        '{"token": "s3cret99", "customer": 7}',
        "--cron",
        "0 9 * * *",
    )
    assert verb(*add).out == "Added acme.\n"
    first = verb("schedules", "run", "acme").out.strip()
    hold(1, error=ValueError("no data for s3cret99"))
    assert "dead: ValueError: no data for ••••••" in verb("schedules").out
    assert (admin.job(first).schedule, admin.job(first).args["customer"]) == ("acme", 7)
    second = admin.run_schedule("acme")
    hold(1, outcome=Outcome(Kind.SUCCEEDED))
    assert verb("schedules", "PAUSE", "acme").out == "Paused acme.\n"
    [listed] = json.loads(verb("schedules", "list", "AC", "--json").out)
    assert listed["paused"] and listed["last_run"].items() >= {
        ("job_id", second),
        ("state", "succeeded"),
    }
    assert [verb("schedules", "remove", "acme").code for _ in range(2)] == [0, 1]
    assert "schedules add NAME TASK" in verb("schedules", "add", "acme").err


def test_metrics_are_served_with_no_worker(project, front_end, redis_server):
    app = project(front_end=front_end)
    send_many(3)
    expected = 'redis_tasks_queue_jobs{queue="default",state="ready"} 3.0'
    assert expected in app.verb("metrics").stdout
    server = app.start("metrics", [*app.front_end.verbs, "metrics", "--http", "0"])
    server.wait_for_output("/metrics is at")
    url = re.search(r"http://\S+", server.output)[0]
    assert expected in get(f"{url}/metrics")[1]
    redis_server.kill()
    assert get(f"{url}/metrics")[0] == 503


@pytest.mark.parametrize("options", [{}, {"priority": 1}])
@pytest.mark.parametrize("secret", ["hunter2222", "hunter" + "2" * 300, "hunter" + "2" * 3000])
@pytest.mark.parametrize("before", [0, 192])
def test_a_secret_is_masked_in_a_large_job_and_where_it_is_cut_off(verb, options, secret, before):
    job = send("shop.sync", {"api_key": secret, "blob": "x" * 20_000}, **options)
    hold(1, error=ValueError("." * before + secret))
    assert "hunter" not in verb("job", job.id).out
    assert "hunter" not in admin.failures()[0].message
    assert "hunter" not in Mask(admin.job(job.id).args).text(admin.job(job.id).story[0].detail)
