"""Turns a benchmark's samples into Markdown tables and a chart, and puts those in the docs."""

import os
import platform
import re
import statistics
import subprocess
from dataclasses import dataclass, field
from html import escape

from benchmarks.contenders import HERE, PEERS, Contender
from benchmarks.rows import DRAIN, FRONT_ENDS, SECTIONS, Row
from benchmarks.trial import Case, Figures

DOCS_PAGE = HERE.parent / "docs" / "performance.md"
DOCS_CHART = DOCS_PAGE.with_suffix(".svg")
HEADER = "| | ours | beside | ratio | must | aim | |\n|---|--:|---|--:|--:|--:|---|"
TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass
class Results:
    setup: str
    samples: dict[str, list[Figures]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def median(self, case: Case, contender: Contender, figure: str) -> float | None:
        key = trial_key(case, contender)
        if key in self.errors or key not in self.samples:
            return None
        return statistics.median(sample[figure] for sample in self.samples[key])


def trial_key(case: Case, contender: Contender) -> str:
    return f"{case.name}: {contender.label}"


def describe_setup(redis_version: str, peers: list[Contender], runs: int) -> str:
    cpu = subprocess.check_output(["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"})
    model = re.search(r"Model name:\s*(.+)", cpu)
    versions = {peer.library: peer for peer in peers if not peer.ours}
    software = [
        f"Python {platform.python_version()}",
        f"Redis {redis_version}",
        *(f"{name} {peer.version()}" for name, peer in sorted(versions.items())),
    ]
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{platform.system()}, {', '.join(software)}. Runs per median: {runs}."
    )


def number(value: float) -> str:
    """Format a number to three significant digits, or in full from a million up."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{value:,.0f}"


def verdict(row: Row, score: float) -> str:
    def reaches(target: float) -> bool:
        return score <= target if row.less_is_better else score >= target

    if row.aim is not None and reaches(row.aim):
        return "pass, aim met"
    if row.must is not None:
        return "pass" if reaches(row.must) else "**miss**"
    return "" if row.aim is None else "short of aim"


def cells(row: Row, results: Results) -> list[str]:
    ours, *theirs = (results.median(case, who, row.figure) for case, who in row.trials())
    beside = [(v, p.label) for v, p in zip(theirs, row.peers, strict=True) if v is not None]
    complete = len(beside) == len(row.peers)  # a missing peer might have been the best
    beside.sort(reverse=not row.less_is_better)
    if row.ceiling:
        beside = [(row.ceiling, "the ceiling")]
    ratio = outcome = ""
    if ours is not None and complete:
        score = ours / beside[0][0] if beside else ours
        ratio = number(score) + TIMES if beside else ""
        outcome = verdict(row, score)
    sign = "≤" if row.less_is_better else "≥"
    target_unit = TIMES if row.peers or row.ceiling else row.unit
    return [
        row.title,
        "not measured" if ours is None else number(ours) + row.unit,
        "; ".join(f"{label} {number(value)}" for value, label in beside),
        ratio,
        *("" if t is None else f"{sign} {t:g}{target_unit}" for t in (row.must, row.aim)),
        outcome,
    ]


def tables(rows: list[Row], results: Results) -> str:
    parts = []
    for name, section in SECTIONS.items():
        if lines := [f"| {' | '.join(cells(row, results))} |" for row in section if row in rows]:
            parts.append("\n".join([f"### {name.capitalize()}\n", HEADER, *lines]))
    return "\n\n".join(parts)


def chart(results: Results) -> str:
    """Return an SVG bar chart of every contender's drain rate, on a linear scale from zero."""
    rates = [(results.median(DRAIN, c, "rate"), c) for c in (*FRONT_ENDS.values(), *PEERS)]
    bars = sorted(((rate, c.label, c.ours) for rate, c in rates if rate), reverse=True)
    title = "No-op jobs per second, one worker process"
    shapes = []
    for place, (rate, label, ours) in enumerate(bars):
        top, width = 48 + 28 * place, 460 * rate / bars[0][0]
        shapes += [
            f'<text x="170" y="{top + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="180" y="{top}" width="{width:.1f}" height="20" '
            f'fill="{"#1f6feb" if ours else "#8c959f"}"/>',
            f'<text x="{186 + width:.1f}" y="{top + 15}">{number(rate)}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{60 + 28 * len(bars)}" '
            f'role="img" aria-label="{title}" font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="16" y="28" font-weight="bold">{title}</text>',
            *shapes,
            "</svg>\n",
        ]
    )


def write_docs(rows: list[Row], results: Results) -> None:
    opening, closing = "<!-- results -->", "<!-- /results -->"
    before, _, rest = DOCS_PAGE.read_text().partition(opening)
    after = rest[rest.index(closing) :]
    image = f"![Drain rates of no-op jobs]({DOCS_CHART.name})"
    figures = "\n\n".join([results.setup, image, tables(rows, results)])
    DOCS_PAGE.write_text(f"{before}{opening}\n{figures}\n{after}")
    DOCS_CHART.write_text(chart(results))
