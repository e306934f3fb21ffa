"""The command: `python -m benchmarks`."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.processes import BenchmarkError, run_command
from benchmarks.report import Results
from benchmarks.rows import ROWS, SECTIONS, Row
from benchmarks.trial import Lab


def select_rows(names: str) -> list[Row]:
    chosen = []
    for name in names.split(","):
        rows = SECTIONS.get(name) or [row for row in ROWS if f"{row.key}-".startswith(f"{name}-")]
        if not rows:
            known = ", ".join([*SECTIONS, *(row.key for row in ROWS)])
            raise argparse.ArgumentTypeError(f"no row is called {name!r}. Choose from: {known}")
        chosen += rows
    return chosen


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure this library and its peers in turn, on a Redis of its own.",
        epilog=" ".join(f"{n}: {', '.join(r.key for r in rows)}." for n, rows in SECTIONS.items()),
    )
    add = parser.add_argument
    add("--only", type=select_rows, default=ROWS, metavar="A,B", help="rows, or their first word")
    add("--ours-only", action="store_true", help="install and run no peer")
    add("--runs", type=int, default=3, help="runs per median (default 3)")
    add("--scale", type=float, default=1, help="multiply the numbers of jobs by this")
    add("--json", type=Path, metavar="FILE", help="save every sample")
    add("--load", type=Path, metavar="FILE", help="report saved samples instead of measuring")
    add("--chart", type=Path, metavar="FILE", help="draw the drain rates as SVG")
    add("--write-docs", action="store_true", help="rewrite the figures in docs/performance.md")
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    if options.load and not options.load.is_file():
        parser.error(f"--load: {options.load} is not a file")
    if options.write_docs and (options.only is not ROWS or options.ours_only):
        parser.error("--write-docs needs every row and every peer")
    return options


def measure(options: argparse.Namespace) -> Results:
    plan = {
        report.trial_key(case, contender): (case, contender)
        for row in options.only
        for case, contender in row.trials()
        if contender.ours or not options.ours_only
    }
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


def main() -> None:
    options = parse_arguments()
    results = Results(**json.loads(options.load.read_text())) if options.load else measure(options)
    print(results.setup, report.tables(options.only, results), sep="\n\n")
    if options.json:
        options.json.write_text(json.dumps(asdict(results), indent=1) + "\n")
    if options.chart:
        options.chart.write_text(report.chart(results))
    if results.errors:
        raise BenchmarkError(f"could not measure {'; '.join(results.errors)}")
    if options.write_docs:
        report.write_docs(options.only, results)


if __name__ == "__main__":
    run_command(main)
