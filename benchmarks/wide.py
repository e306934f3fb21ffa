"""`python -m benchmarks.wide` times each feature through each interface, at two sizes.

It also shows how a drain grows with workers and with shards. Each `Row` here is one cell of a
table, and the rows with the same title make one line.
"""

import argparse
from dataclasses import replace
from itertools import groupby

from benchmarks import measures, runner
from benchmarks.contenders import ADOPTED, ASYNC, DJANGO, FLASK, PLAIN, Contender
from benchmarks.processes import run_command
from benchmarks.report import TIMES, Results, number
from benchmarks.rows import BATCH_ORM, FEATURES, Row, cost, drain, feature
from benchmarks.trial import Case

GROWTH = 10
JOBS, CELERY_JOBS, STORED_JOBS = 400, 200, 2_000
INTERFACES = {"plain": PLAIN, "Django": DJANGO, "Flask": FLASK, "`async def`": ASYNC}
REDIS_CPU = cost("cpu", "\N{MICRO SIGN}s")
SHARD = ["Redis's CPU per job", "one shard's limit"]

PLAIN_JOBS = feature("plain", "no feature")
LARGE_ARGUMENTS = feature("arguments", "no feature, and ten times the order's lines")
RETRIES = feature("retries", "jobs that fail once, and are retried at once")
TITLES = {  # these replace the titles that give a size
    "chain": "chains of 10, or of 100",
    "group": "groups of 100, or of 1,000",
    "allow-failures": "the same groups, allowing failures",
    "chord": "chords of 100, or of 1,000",
    "schedules": "added schedules that are due together",
    "batch-orm": "batches of 500 that update rows on PostgreSQL",
}
# These run in order. apps/commands.py fills in the words in capitals.
COMMANDS = (
    "status",
    "failures",
    "stats",
    "metrics",
    "doctor",
    "jobs ready",
    "job ID",
    "jobs --search UUID",
    "jobs ready --json",
    "jobs dead --json",
    "schedules",
    "cancel READY_IDS",
    "purge default",
    "retry DEAD_IDS",
    "delete OTHER_DEAD_IDS",
    "retry --all --search Kraków",
    "delete --all --search Leeds",
    "retry --all",
)


def at_two_sizes(row: Row, ours: Contender, jobs: int) -> Row:
    """Return the row with realistic arguments, and with its larger case in a peer's place."""
    usual = replace(row.case, jobs=jobs, payload=3, realistic=True, once=False)
    larger = replace(usual, jobs=jobs * GROWTH, growth=GROWTH)
    if row is LARGE_ARGUMENTS:
        larger = replace(usual, payload=usual.payload * GROWTH)
    larger = replace(larger, name=f"{usual.name}, larger")
    title = TITLES.get(row.key, row.title)
    return replace(row, title=title, case=usual, ours=ours, peers=(ours,), peer_case=larger)


def shard_cells(row: Row) -> list[Row]:
    """Return the cells that show Redis's side of a row's last trial."""
    case, ours = row.trials()[-1]
    cell = Row(row.key, row.title, case, ours=ours)
    return [replace(cell, **REDIS_CPU), replace(cell, figure="shard_rate")]


def feature_line(row: Row) -> list[Row]:
    cells = [at_two_sizes(row, ours, JOBS) for ours in INTERFACES.values()]
    return [*cells, *shard_cells(cells[0])]


def celery_line(row: Row) -> list[Row]:
    cell = at_two_sizes(row, ADOPTED, CELERY_JOBS)
    return [replace(it, key=f"celery-{row.key}") for it in (cell, *shard_cells(cell))]


def command_line(line: str) -> list[Row]:
    case = Case("commands", measures.commands, feature="on_failure", commands=COMMANDS)
    return [
        at_two_sizes(Row("commands", f"`{line}`", case, **cost(line, "ms")), PLAIN, STORED_JOBS)
    ]


def workers_line(count: int) -> list[Row]:
    noop = drain(f"no-op, {count} workers", jobs=400_000, processes=count)
    nap = drain(f"10 ms, {count} workers", jobs=2_000 * count, body="nap", processes=count)
    cells = [Row(f"workers-{count}", str(count), case) for case in (nap, noop)]
    return [each for cell in cells for each in (cell, *shard_cells(cell))]


def shards_line(count: int) -> list[Row]:
    name = f"shards-{count}"
    case = Case(name, measures.drain_cluster, 300_000, feature="queues", processes=2, shards=count)
    cell = Row(name, str(count), case)
    return [cell, replace(cell, figure="share", unit="%"), *shard_cells(cell)]


EVERY_FEATURE = [
    PLAIN_JOBS,
    LARGE_ARGUMENTS,
    feature("enqueue_many", "no feature, sent by `enqueue_many`"),
    *(row for row in FEATURES if not row.case.postgres),
    RETRIES,
    feature("on_failure", "jobs that die, and their `on_failure` callbacks"),
]
CELERY_FEATURES = [
    PLAIN_JOBS,
    *(row for row in FEATURES if row.key in ("results", "delayed", "chain", "group")),
    feature("chord", ""),
    RETRIES,
]
# Each table has its header, and the cells of each line.
TABLES = {
    "features": (["", *INTERFACES, *SHARD], map(feature_line, EVERY_FEATURE)),
    "database": (["", "Django"], [[at_two_sizes(BATCH_ORM, DJANGO, 20 * JOBS)]]),
    "celery": (["", "adopted Celery app", *SHARD], map(celery_line, CELERY_FEATURES)),
    "commands": (["", "time"], map(command_line, COMMANDS)),
    "workers": (
        ["processes", "10 ms jobs", *SHARD, "no-op jobs", *SHARD],
        map(workers_line, (1, 2, 4)),
    ),
    "shards": (
        ["shards", "no-op jobs", "busiest shard's share", "its CPU per job", "the Cluster's limit"],
        map(shards_line, (1, 2, 3)),
    ),
}
SECTIONS = {name: [cell for line in lines for cell in line] for name, (_, lines) in TABLES.items()}


def cell_text(row: Row, results: Results) -> str:
    """Return a row's figure, and in brackets its ratio at the larger size if it has one."""
    figures = [results.median(case, ours, row.figure) for case, ours in row.trials()]
    if None in figures:
        return "not measured"
    usual, *larger = figures
    ratios = (f" ({each / usual:.2f}{TIMES})" for each in larger)
    return "".join([number(usual), row.unit, *ratios])


def table(name: str, chosen: list[Row], results: Results) -> str:
    header, rows = TABLES[name][0], [row for row in SECTIONS[name] if row in chosen]
    lines = [header, ["---", *["--:"] * (len(header) - 1)]]
    for title, cells in groupby(rows, lambda row: row.title):
        lines.append([title, *(cell_text(row, results) for row in cells)])
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"### {name.capitalize()}\n\n{text}" if rows else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    options = runner.parse_arguments(parser, SECTIONS, runs=1)
    results = runner.collect(options)
    tables = (table(name, options.only, results) for name in TABLES)
    print(results.setup, *filter(None, tables), sep="\n\n")
    runner.raise_errors(results)


if __name__ == "__main__":
    run_command(main)
