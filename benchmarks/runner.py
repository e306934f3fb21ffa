"""What the commands that measure rows share: their flags, and the loop over the trials."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import Contender
from benchmarks.processes import BenchmarkError
from benchmarks.report import Results
from benchmarks.rows import Row
from benchmarks.trial import Case, Lab

Sections = dict[str, list[Row]]


def select_rows(sections: Sections, names: str) -> list[Row]:
    every, chosen = [row for rows in sections.values() for row in rows], []
    for name in names.split(","):
        rows = sections.get(name) or [row for row in every if f"{row.key}-".startswith(f"{name}-")]
        if not rows:
            known = ", ".join(dict.fromkeys([*sections, *(row.key for row in every)]))
            raise argparse.ArgumentTypeError(f"no row is called {name!r}. Choose from: {known}")
        chosen += rows
    return chosen


def parse_arguments(
    parser: argparse.ArgumentParser, sections: Sections, runs: int
) -> argparse.Namespace:
    """Add the shared flags to a command's own, and parse them all."""
    keys = {name: dict.fromkeys(row.key for row in rows) for name, rows in sections.items()}
    parser.epilog = " ".join(f"{name}: {', '.join(each)}." for name, each in keys.items())
    add, select = parser.add_argument, partial(select_rows, sections)
    every = ",".join(sections)
    add("--only", type=select, default=every, metavar="A,B", help="rows, or their first word")
    add("--runs", type=int, default=runs, help=f"runs per median (default {runs})")
    add("--scale", type=float, default=1, help="multiply the numbers of jobs by this")
    add("--json", type=Path, metavar="FILE", help="save every sample")
    about = "report saved samples instead of measuring"
    add("--load", type=Path, nargs="+", default=[], metavar="FILE", help=about)
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    for path in options.load:
        if not path.is_file():
            parser.error(f"--load: {path} is not a file")
    return options


def collect(options: argparse.Namespace, ours_only: bool = False) -> Results:
    """Measure the chosen rows or load their samples, and save those if that was asked for."""
    trials = [it for row in options.only for it in row.trials() if it[1].ours or not ours_only]
    results = load(options.load) if options.load else measure(trials, options)
    if options.json:
        options.json.write_text(json.dumps(asdict(results), indent=1) + "\n")
    return results


def raise_errors(results: Results) -> None:
    if results.errors:
        raise BenchmarkError(f"could not measure {'; '.join(results.errors)}")


def load(paths: list[Path]) -> Results:
    """Return the files' results together. Of two that have the same trial, the later one wins."""
    results, *others = (Results(**json.loads(path.read_text())) for path in paths)
    for other in others:
        results.samples |= other.samples
        results.errors = {k: v for k, v in results.errors.items() if k not in other.samples}
        results.errors |= other.errors
    return results


def measure(trials: list[tuple[Case, Contender]], options: argparse.Namespace) -> Results:
    plan = {report.trial_key(*trial): trial for trial in trials}
    contenders = [contender for _, contender in plan.values()]
    for contender in contenders:
        contender.install()
    with Lab(options.scale) as lab:
        results = Results(report.describe_setup(lab.redis_version, contenders, options.runs))
        # Contenders take turns within each run, so that a slow period doesn't affect just one.
        for run in range(1, options.runs + 1):
            for key, (case, contender) in plan.items():
                if key in results.errors or (case.once and run > 1):
                    continue
                started = time.monotonic()
                try:
                    figures = lab.measure(case, contender)
                except BenchmarkError as error:
                    outcome = results.errors[key] = str(error)
                else:
                    results.samples.setdefault(key, []).append(figures)
                    outcome = ", ".join(f"{k} {report.number(v)}" for k, v in figures.items())
                took = time.monotonic() - started
                print(f"run {run}, {key} ({took:.1f} s): {outcome}", file=sys.stderr)
    return results
