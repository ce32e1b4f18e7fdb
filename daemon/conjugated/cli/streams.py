"""Commands that feed and read streams."""

import logging
from typing import Any

import click
import msgspec

from conjugated_client import Client, Estimate

from .common import (
    TAKES_NUMBERS,
    json_option,
    level_option,
    parse_value,
    print_json,
    print_table,
    printable,
    show,
    with_client,
)


@click.command(context_settings=TAKES_NUMBERS)
@click.argument("stream")
@click.argument("values", nargs=-1, required=True)
@click.option("--weight", type=float, help="How many times each value counts.")
@click.option("--at", type=float, help="When they happened, in Unix seconds.")
@click.option("--trials", type=int, help="For bernoulli: each value is the successes among this many.")
@click.option("--exposure", type=float, help="For poisson: the time or amount that each count covers.")
@json_option
@with_client
def observe(client: Client, stream: str, values: tuple[str, ...], as_json: bool, **extras: Any) -> None:
    """Send values to a stream, and wait until they are on disk."""
    logging.getLogger("conjugated_client").disabled = True  # The flush reports what it would log.
    client.observe_many(stream, [parse_value(text) for text in values], **extras)
    client.flush()
    if as_json:
        print_json({"stream": stream, "accepted": len(values)})


@click.command()
@click.argument("stream")
@level_option
@click.option("--at", type=float, help="For a stream that forgets: as of this time, in Unix seconds.")
@json_option
@with_client
def query(client: Client, stream: str, level: float, at: float | None, as_json: bool) -> None:
    """Show a stream's estimates."""
    estimate = client.query(stream, level, at=at)
    if as_json:
        print_json(msgspec.to_builtins(estimate))
    else:
        print_estimate(estimate)


def print_estimate(estimate: Estimate) -> None:
    click.echo(
        f"{printable(estimate.stream)}: {estimate.model}, count {estimate.count}, weight {show(estimate.weight)}\n"
    )
    figures = (estimate.mle, estimate.standard_error, estimate.map, estimate.mean, estimate.interval)
    headers = ["parameter", "MLE", "std. error", "MAP", "mean", f"{100 * estimate.level:g}% interval"]
    print_table(headers, ([name, *(figure[name] for figure in figures)] for name in estimate.mle))
    click.echo(f"\nposterior: {estimate.posterior.family}({show(estimate.posterior.params)})")
    for reason in dict.fromkeys(estimate.undefined.values()):
        click.echo(f"-: {reason}")
    for note in estimate.notes:
        click.echo(f"note: {note}")


@click.command("list")
@click.argument("pattern", default="*")
@click.option("--field", "fields", multiple=True, help="A column to show, such as mle or interval.mean; repeatable.")
@level_option
@json_option
@with_client
def list_streams(client: Client, pattern: str, fields: tuple[str, ...], level: float, as_json: bool) -> None:
    """List the streams that match a shell glob."""
    columns = client.table(pattern, fields or ("model", "count", "mle"), level)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if as_json:
        print_json(rows)
    elif fields:
        print_table(list(columns), (list(row.values()) for row in rows))
    else:  # Streams of different models share one column of estimates.
        print_table(
            ["stream", "model", "count", "MLE"],
            ([row["stream"], row["model"], row["count"], _mle(row)] for row in rows),
        )


def _mle(row: dict[str, Any]) -> str | None:
    figures = [(key[4:], figure) for key, figure in row.items() if key.startswith("mle.") and figure is not None]
    return show(dict(figures[:4]), 5) + ", ..." * (len(figures) > 4) or None
