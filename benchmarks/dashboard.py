"""`python -m benchmarks.dashboard` times the dashboard's pages and the search on a full Redis.

It runs in the development environment, because it makes its jobs with the tests' helpers.
"""

import argparse
import logging
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from flask import Flask
from flask.testing import FlaskClient

from benchmarks import report, servers
from benchmarks.processes import BenchmarkError, run_command
from benchmarks.trial import Lab
from flask_integration import RedisTasks, dashboard
from redis_tasks import admin, group, task
from redis_tasks.dashboard.pages import PAGES
from tests.admin.test_stats import ran, record
from tests.support.job_states import bury, finish, send_many

JOBS, READY, QUEUES, TASKS = 100_000, 1_000_000, 500, 200
FILLERS = {
    "ready": send_many,
    "scheduled": partial(send_many, countdown=86_400),
    "dead": bury,
    "succeeded": finish,
}
# Each state has its own range of arguments, so that a number names one job.
FIRST_NUMBERS = {state: 10**8 * place for place, state in enumerate(FILLERS, 1)}
SLOWLOG_FLOOR = 1_000  # microseconds

Timed = tuple[str, Callable[[], object]]


@task(name="shop.step")
def step(n: int) -> None:
    pass


def fill_states(count: int) -> dict[str, list[str]]:
    """Put this many jobs into each state, on a queue named after it, and return their ids."""
    return {
        state: make(count, queue=state, first=FIRST_NUMBERS[state])
        for state, make in FILLERS.items()
    }


def fill_queues(queues: int, tasks: int) -> None:
    """Give each queue a few jobs and an hour of statistics, and give each task a schedule."""
    draw = random.Random(1)
    names = {f"q{number}": f"shop.task{number % tasks}" for number in range(queues)}
    for number, (queue, name) in enumerate(names.items()):
        finish(3, name, queue=queue)
        if number % 5 == 0:
            bury(1, name, queue=queue)
        send_many(2, name, queue=queue)
    # This comes second, because `ran` declares each task with parameters that no job here fits.
    for queue, name in names.items():
        runs = [ran(name, draw.lognormvariate(-2, 1), draw.random()) for _ in range(10)]
        for ago in range(0, 3600, 60):
            record(runs, queue, ago)
    for number in range(tasks):
        admin.add_schedule(f"daily-{number}", step, "@daily", args={"n": number})


def pages(client: FlaskClient, ids: dict[str, list[str]]) -> Iterator[Timed]:
    def get(path: str, query: dict[str, str]) -> None:
        answer = client.get(f"/{path}/" if path else "/", query_string=query)
        if answer.status_code != 200:
            raise BenchmarkError(f"{answer.request.full_path} answered {answer.status}")

    flow = group([step.prepare(n) for n in range(99)], step.prepare(99)).delay()
    variants: dict[str, dict[str, dict[str, str]]] = {
        "jobs": {state: {"state": state} for state in (*admin.STATES, "all")},
        "search": {"its first stretch, with no match": {"q": "no such text"}},
        "job": {"dead": {"id": ids["dead"][0]}},
        "workflow": {"100 steps": {"id": flow.id}},
        "task": {"": {"name": "shop.task0"}},
    }
    for path in PAGES:
        for variant, query in variants.get(path, {"": {}}).items():
            yield ", ".join(filter(None, (f"`/{path}`", variant))), partial(get, path, query)


def searches(ids: dict[str, list[str]]) -> Iterator[Timed]:
    def by_id(wanted: str) -> None:
        if not admin.job(wanted):
            raise BenchmarkError(f"{wanted} was not found by its id")

    def by_argument(wanted: str, number: int, state: str = "all", **filters: str) -> None:
        if wanted not in [job.id for job in admin.jobs(state, search=str(number), **filters)]:
            raise BenchmarkError(f"{wanted} was not found by its argument")

    for state, jobs in ids.items():
        middle = len(jobs) // 2
        wanted, number = jobs[middle], FIRST_NUMBERS[state] + middle
        title = f"find one of {len(jobs):,} {state} jobs"
        yield f"{title} by its id", partial(by_id, wanted)
        yield f"{title} by an argument", partial(by_argument, wanted, number, state, queue=state)
    yield "search every job in every state", partial(by_argument, wanted, number)


def table_row(lab: Lab, title: str, action: Callable[[], object], runs: int) -> str:
    lab.redis.slowlog_reset()
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    calls = [entry["duration"] for entry in lab.redis.slowlog_get(-1)]
    slowest = report.number(max(calls) / 1000) if calls else f"< {SLOWLOG_FLOOR / 1000:g}"
    return f"| {title} | {report.number(statistics.median(times))} ms | {slowest} ms |"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.dashboard",
        description="Time the dashboard's pages and the search, on a full Redis of its own.",
    )
    parser.add_argument("--runs", type=int, default=3, help="runs per median (default 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiply every count by this")
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    jobs, ready, queues, tasks = (
        max(1, round(count * options.scale)) for count in (JOBS, READY, QUEUES, TASKS)
    )
    logging.getLogger("redis_tasks").setLevel(logging.CRITICAL)  # each death would be logged

    with Lab() as lab:
        app = Flask(__name__)
        app.config.update(SECRET_KEY="benchmark", REDIS_TASKS={"URL": servers.redis_url(lab.port)})
        RedisTasks(app)
        app.register_blueprint(dashboard(authorize=lambda: True))
        with app.app_context():
            ids = fill_states(jobs)
            send_many(ready - jobs, queue="backlog")
            fill_queues(queues, tasks)
            timed = [*pages(app.test_client(), ids), *searches(ids)]
            lab.redis.config_set("slowlog-log-slower-than", SLOWLOG_FLOOR)
            lab.redis.config_set("slowlog-max-len", 100_000)
            print(report.describe_setup(lab.redis_version, [], options.runs))
            print(
                f"{ready:,} ready jobs, {jobs:,} each of scheduled, dead and succeeded ones, "
                f"{queues} queues, and {tasks} tasks with an hour of statistics.\n"
            )
            print("| | time | slowest Redis call |\n|---|--:|--:|")
            for title, action in timed:
                print(table_row(lab, title, action, options.runs), flush=True)


if __name__ == "__main__":
    run_command(main)
