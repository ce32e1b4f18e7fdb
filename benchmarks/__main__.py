"""Runs the benchmarks, and prints each figure's median with its ratio to the peer's."""

import os
import statistics
import sys

import click

from . import (
    cluster,
    feeding,
    inference,
    ingest,
    interfaces,
    large_requests,
    models,
    operations,
    queries,
    scale,
    watchers,
)
from .measure import BENCHMARKS, Row

__all__ = [
    "cluster",
    "feeding",
    "inference",
    "ingest",
    "interfaces",
    "large_requests",
    "models",
    "operations",
    "queries",
    "scale",
    "watchers",
]


def report(runs: tuple[Row, ...]) -> bool:
    """Prints a row of a Markdown table. Each ratio is from one run; the medians are taken afterwards."""
    row = runs[0]
    ours, theirs = (statistics.median(getattr(run, side) for run in runs) for side in ("ours", "theirs"))
    ratio = statistics.median(run.ours / run.theirs for run in runs)
    met = (row.at_least is None or ratio >= row.at_least) and (row.at_most is None or ratio <= row.at_most)
    target = f"≥ {row.at_least:.3g}" if row.at_least else f"≤ {row.at_most:.3g}" if row.at_most else ""
    peer = f"{row.against}, {_rounded(theirs)} | {_rounded(ratio)}" if row.against else " | "
    print(f"| {row.work} | {_rounded(ours)} {row.unit} | {peer} | {target}{'' if met else ' **missed**'} |", flush=True)
    return met


def _rounded(figure: float) -> str:
    return f"{float(f'{figure:.3g}'):g}"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", default=5, show_default=True)
def main(names: tuple[str, ...], runs: int) -> None:
    """Run the named benchmarks, or all. Exits 1 if a target is missed."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, median of {runs} runs\n")
    print("| work | conjugated | against | ratio | target |\n|---|---|---|---|---|")
    verdicts = [
        report(rows)
        for name in names or BENCHMARKS
        for rows in zip(*(list(BENCHMARKS[name]()) for _ in range(runs)), strict=True)
    ]
    sys.exit(not all(verdicts))


main()
