"""The command: `python -m benchmarks`."""

import argparse
from pathlib import Path

from benchmarks import report, runner
from benchmarks.processes import run_command
from benchmarks.rows import ROWS, SECTIONS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure this library and its peers in turn, on a Redis of its own.",
    )
    add = parser.add_argument
    add("--ours-only", action="store_true", help="install and run no peer")
    add("--chart", type=Path, metavar="FILE", help="draw the drain rates as SVG")
    add("--write-docs", action="store_true", help="rewrite the figures in docs/performance.md")
    options = runner.parse_arguments(parser, SECTIONS, runs=3)
    if options.write_docs and (options.only != ROWS or options.ours_only):
        parser.error("--write-docs needs every row and every peer")
    return options


def main() -> None:
    options = parse_arguments()
    results = runner.collect(options, options.ours_only)
    print(results.setup, report.tables(options.only, results), sep="\n\n")
    if options.chart:
        options.chart.write_text(report.chart(results))
    runner.raise_errors(results)
    if options.write_docs:
        report.write_docs(options.only, results)


if __name__ == "__main__":
    run_command(main)
