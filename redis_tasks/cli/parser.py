"""Defines the subcommands' arguments, and runs a parsed command line."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from io import TextIOWrapper

from redis_tasks import admin
from redis_tasks.app.application import App, activate
from redis_tasks.cli import actions, job_reports, reports, schedules, worker
from redis_tasks.cli.arguments import ParsedArgs
from redis_tasks.cli.output import print_problem
from redis_tasks.errors import BrokerUnavailable, ConfigurationError, InvalidArguments, NotTracked

_SUBCOMMANDS: dict[str, tuple[Callable[[ParsedArgs], int], str]] = {
    "status": (reports.status, "Show the queues and the workers."),
    "jobs": (job_reports.jobs, "List the jobs in one state, or search them all."),
    "job": (job_reports.job, "Show one job."),
    "failures": (reports.failures, "Group the dead jobs by task and type of error."),
    "stats": (reports.stats, "Show each task's counts, run time and wait time."),
    "metrics": (reports.metrics, "Print the queues' Prometheus metrics, or serve them."),
    "doctor": (reports.doctor, "Check Redis and the workers, and name remedies."),
    "retry": (partial(actions.repair, admin.retry, "retried"), "Send dead jobs again."),
    "delete": (partial(actions.repair, admin.delete, "deleted"), "Delete dead jobs."),
    "cancel": (actions.cancel, "Cancel jobs, whether they wait or run."),
    "purge": (actions.purge, "Cancel every job that waits in a queue."),
    "pause": (partial(actions.set_paused, True), "Start no more of a queue's jobs."),
    "resume": (partial(actions.set_paused, False), "Undo pause."),
    "send": (actions.send_job, "Send a job, and print its id."),
    "schedules": (schedules.run, "List, add, remove, pause, resume or run schedules."),
}


def add_subcommands(parser: ArgumentParser) -> dict[str, ArgumentParser]:
    """Add every subcommand and return their parsers, so that an entry point can add flags."""
    subcommands = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
    summaries = {"worker": worker.HELP} | {name: about for name, (_, about) in _SUBCOMMANDS.items()}
    parsers = {
        n: subcommands.add_parser(n, help=about, description=about)
        for n, about in summaries.items()
    }
    worker.add_worker_flags(parsers["worker"])

    def adder(*names: str) -> Callable[..., object]:
        """Return an `add_argument` that adds to each of the named subcommands."""
        return lambda *flags, **how: [parsers[name].add_argument(*flags, **how) for name in names]

    adder("jobs")("state", nargs="?", default="all", metavar="STATE", help=", ".join(admin.STATES))
    adder("jobs")("--limit", metavar="N", help="default: 100 in a table, all in JSON")
    adder("job")("id", metavar="ID", help="its own, or the one that Celery gave it")
    adder("stats")("--span", default="hour", help=f"{' or '.join(admin.SPANS)} (default: hour)")
    adder("cancel")("ids", nargs="+", metavar="ID")
    adder("pause", "resume", "purge")("queue", metavar="QUEUE")
    adder("delete", "purge")("-y", "--yes", action="store_true", help="don't ask first")
    adder("metrics")("--http", metavar="[HOST:]PORT", help="serve them at /metrics, until stopped")
    schedules.add_arguments(parsers["schedules"])
    repair, send = adder("retry", "delete"), adder("send")
    repair("ids", nargs="*", metavar="ID")
    repair("--all", action="store_true", help="every dead job that matches")
    send("task", metavar="TASK", help="its full name")
    send(
        "json_args", nargs="?", default="{}", metavar="JSON", help="arguments by name; - for stdin"
    )
    send("-Q", "--queue", help="instead of the task's own; needed if the task isn't imported")
    send("--countdown", metavar="SECONDS", help="wait this long first")
    send("--priority", metavar="N", help="-100 to 100, higher first")
    filtered = ("jobs", "retry", "delete")
    adder(*filtered, "failures", "stats")("-Q", "--queue", help="only in this queue")
    adder(*filtered, "failures", "purge")("--task", help="only of the task with this name")
    adder(*filtered)("--error", help="only if the error contains this text")
    adder(*filtered)("-s", "--search", help="only if its id, task, arguments or errors have this")
    adder(*_SUBCOMMANDS.keys() - {"metrics"})("--json", action="store_true", help="print JSON")
    return parsers


def execute(find_app: Callable[[], App], options: ParsedArgs) -> int:
    """Run the subcommand that `options` names, and return the exit code."""

    def load() -> App:
        activate(loaded := find_app())
        loaded.settings  # noqa: B018  report a bad setting before any other error
        loaded.import_tasks()
        return loaded

    try:
        if options["subcommand"] == "worker":
            return worker.run(load, options)
        load()
        if isinstance(sys.stdout, TextIOWrapper):  # a job's text may not fit the locale
            sys.stdout.reconfigure(errors="backslashreplace")
        code = _SUBCOMMANDS[options["subcommand"]][0](options)
        sys.stdout.flush()
        return code
    except (ConfigurationError, BrokerUnavailable, InvalidArguments, NotTracked) as error:
        print_problem("error", error)
        return 1
    except BrokenPipeError:  # as under `| head`
        # Point stdout at /dev/null, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print_problem("error", "interrupted; what was done so far stays done")
        return 130
