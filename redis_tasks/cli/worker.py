"""The `worker` subcommand."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from redis_tasks.app.application import App
from redis_tasks.cli.arguments import ParsedArgs, read_flag
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

HELP = "Run jobs until told to stop."
_LEVELS = ("debug", "info", "warning", "error", "critical")


def _queues(given: Any) -> tuple[str, ...]:
    text = given if isinstance(given, str) else ",".join(given)
    names = validators.several(validators.key_part)(text)
    if not names:
        raise ValueError("expected the name of a queue")
    return names


def _level(given: Any) -> str:
    level = validators.text(given).lower()
    if (level := "warning" if level == "warn" else level) not in _LEVELS:
        raise ValueError(f"expected one of {', '.join(_LEVELS)}, got {given!r}")
    return level


def read_address(given: Any) -> tuple[str, int]:
    host, _, port = str(given).strip().rpartition(":")
    try:
        return host.strip("[] ") or "127.0.0.1", validators.integer(0, 65535)(port)
    except ValueError:
        raise ValueError(f"expected PORT or HOST:PORT, got {given!r}") from None


_VALIDATORS: dict[str, validators.Validator[Any]] = {
    "queues": _queues,
    "strict": validators.switch,
    "processes": validators.integer(1, 256),
    "threads": validators.integer(1, 2000),
    "coroutines": validators.integer(1, 20000),
    "grace": validators.seconds(0),
    "burst": validators.switch,
    "reload": validators.switch,
    "http": read_address,
    "max_jobs": validators.integer(1),
    "max_memory": validators.integer(1),
    "log_level": _level,
}


def add_worker_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-Q", "--queues", action="append", metavar="A,B", help="the queues to serve (default: all)")
    add("--strict", action="store_true", help="serve the queues in order, not in turns")
    add("-p", "--processes", metavar="N", help="processes that run jobs (default: 1)")
    add("-t", "--threads", metavar="N", help="per process (default: 8); 1 uses the main thread")
    add("--coroutines", metavar="N", help="async jobs at once, per process (default: 100)")
    add("--grace", metavar="SECONDS", help="time for running jobs after SIGTERM (default: 25)")
    add("--burst", action="store_true", help="exit once nothing is ready or running")
    add("--reload", action="store_true", help="restart gracefully when source files change")
    add("--http", metavar="[HOST:]PORT", help="serve /health and /metrics (host: 127.0.0.1)")
    add("--max-jobs", metavar="N", help="replace a process after this many jobs")
    add("--max-memory", metavar="MB", help="replace a process that has grown past this")
    add("-l", "--log-level", metavar="LEVEL", help=f"{', '.join(_LEVELS)} (default: info)")


def run(load: Callable[[], App], options: ParsedArgs) -> int:
    """Validate the flags, run the worker, and return its exit code."""
    from redis_tasks.worker.main import run_worker

    given = {name: read_flag(options, name, validator) for name, validator in _VALIDATORS.items()}
    clean = {name: value for name, value in given.items() if value is not None}
    if clean.get("strict") and "queues" not in clean:
        raise ConfigurationError("--strict needs --queues, to give the order")
    if clean.get("reload") and clean.get("burst"):
        raise ConfigurationError("--reload never exits, so it can't go with --burst")
    return run_worker(load, clean, list(options.get("modules", ())))
