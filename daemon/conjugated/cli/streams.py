"""Commands that feed and read streams."""

import csv
import logging
import sys
from typing import Any

import click

from conjugated_client import Client
from conjugated_client.display import printable, show

from .common import (
    JSON,
    TAKES_NUMBERS,
    at_option,
    json_option,
    level_option,
    parse_value,
    print_json,
    print_result,
    print_table,
    prior_option,
    with_client,
)


@click.command(context_settings=TAKES_NUMBERS)
@click.argument("stream")
@click.argument("values", nargs=-1, required=True)
@click.option("--weight", type=float, help="How many times each value counts.")
@click.option("--at", type=float, help="When they happened, in Unix seconds.")
@click.option("--trials", type=int, help="For bernoulli: each value is the successes among this many.")
@click.option("--exposure", type=float, help="For poisson: the time or amount that each count covers.")
@click.option("--features", type=JSON, help="""For a regression, such as '{"size": 72}'.""")
@json_option
@with_client
def observe(client: Client, stream: str, values: tuple[str, ...], as_json: bool, **extras: Any) -> None:
    """Send values to a stream, and wait until they are on disk."""
    logging.getLogger("conjugated_client").disabled = True  # The flush reports what it would log.
    if extras["features"] is not None:
        extras["features"] = [extras["features"]] * len(values)
    client.observe_many(stream, [parse_value(text) for text in values], **extras)
    client.flush()
    if as_json:
        print_json({"stream": stream, "accepted": len(values)})


@click.command()
@click.argument("stream")
@level_option
@at_option
@prior_option
@click.option("--combine", is_flag=True, help="Read STREAM as a shell glob, and merge the data of all that match.")
@json_option
@with_client
def query(client: Client, stream: str, level: float, combine: bool, as_json: bool, **options: Any) -> None:
    """Show a stream's estimates."""
    print_result((client.combine if combine else client.query)(stream, level, **options), as_json)


def _setting_options(command: Any) -> Any:
    for option in (
        click.option("--expire-after", help="Delete it after this long without data."),
        click.option("--window", help="Keep only data this recent, such as 1h."),
        click.option("--half-life", help="Halve the weight of data this old, such as 10m."),
        click.option("--max", type=float, help="Refuse values above this."),
        click.option("--min", type=float, help="Refuse values below this."),
        click.option("--variance", type=float, help="For normal_known_variance."),
        click.option("--prior", type=JSON, help="""Such as '{"alpha": 2, "beta": 8}'."""),
    ):
        command = option(command)
    return command


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value not in (None, ())}


@click.command()
@click.argument("stream")
@click.argument("model")
@_setting_options
@click.option("--category", "categories", multiple=True, help="For categorical: one of the labels; repeatable.")
@click.option("--feature", "features", multiple=True, help="For a regression: one of the features; repeatable.")
@with_client
def create(client: Client, stream: str, model: str, **settings: Any) -> None:
    """Create a stream with a model and its settings."""
    client.create(stream, model, **_given(settings))


@click.command()
@click.argument("pattern")
@click.option("--model", help="Another model with the same statistic.")
@_setting_options
@with_client
def configure(client: Client, pattern: str, **settings: Any) -> None:
    """Change the settings of matching streams, and of those yet to come, and keep their data."""
    click.echo(f"configured {client.configure(pattern, **_given(settings))} streams")


@click.command("list")
@click.argument("pattern", default="*")
@click.option("--field", "fields", multiple=True, help="A column to show, such as mle or interval.mean; repeatable.")
@level_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@with_client
def list_streams(
    client: Client, pattern: str, fields: tuple[str, ...], level: float, as_json: bool, as_csv: bool
) -> None:
    """List the streams that match a shell glob."""
    columns = client.table(pattern, fields or ("model", "count", "mle"), level)
    rows = zip(*columns.values(), strict=True)
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif as_csv:
        _print_csv(columns)
    elif fields:
        print_table(list(columns), rows)
    else:  # Streams of different models share one column of estimates.
        parameters = [printable(name.removeprefix("mle.")) for name in list(columns)[3:]]
        print_table(["stream", "model", "count", "MLE"], ((*row[:3], _mle(parameters, row[3:])) for row in rows))


def _print_csv(columns: dict[str, list[Any]]) -> None:
    flat: dict[str, list[Any]] = {}
    for name, column in columns.items():
        if name.startswith("interval."):
            flat |= {f"{name}.{end}": [ends and ends[i] for ends in column] for i, end in enumerate(("low", "high"))}
        else:
            flat[name] = column
    # A spreadsheet would run a name such as =1+1; the apostrophe makes it text.
    flat["stream"] = ["'" * (name.lstrip()[:1] in "=+-@'" or name[0] in "\t\r") + name for name in flat["stream"]]
    csv.writer(sys.stdout).writerows([flat, *zip(*flat.values(), strict=True)])


def _mle(parameters: list[str], figures: tuple[Any, ...]) -> str | None:
    shown = [
        f"{name}={show(figure, 5)}" for name, figure in zip(parameters, figures, strict=True) if figure is not None
    ]
    return ", ".join(shown[:4]) + ", ..." * (len(shown) > 4) or None
