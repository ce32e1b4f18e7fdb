"""Commands that feed, set up and read streams: `observe`, `query`, `create`, `configure` and `list`."""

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
    option_group,
    parse_value,
    print_json,
    print_result,
    print_table,
    prior_option,
    with_client,
)

# What `list` shows of each estimate unless it is given fields, chosen to keep a row on one line.
_MOST_PARAMETERS_SHOWN = 4
_DIGITS_SHOWN = 5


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
    # The client logs refusals, but `flush` raises them too, and they should be shown only once.
    logging.getLogger("conjugated_client").disabled = True
    if extras["features"] is not None:  # A batch has a row of features for each value.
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
    read = client.combine if combine else client.query
    print_result(read(stream, level, **options), as_json)


_setting_options = option_group(
    click.option("--prior", type=JSON, help="""Such as '{"alpha": 2, "beta": 8}'."""),
    click.option("--variance", type=float, help="For normal_known_variance."),
    click.option("--min", type=float, help="Refuse values below this."),
    click.option("--max", type=float, help="Refuse values above this."),
    click.option("--half-life", help="Halve the weight of data this old, such as 10m."),
    click.option("--window", help="Keep only data this recent, such as 1h."),
    click.option("--expire-after", help="Delete it after this long without data."),
)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that the user gave. Click passes None for an absent option, or () if it is repeatable."""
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
@click.option("--forget", is_flag=True, help="Drop what is remembered for this pattern, for streams yet to come.")
@_setting_options
@with_client
def configure(client: Client, pattern: str, **settings: Any) -> None:
    """Change the settings of matching streams, and of those yet to come, and keep their data."""
    count = client.configure(pattern, **_given(settings))
    click.echo(f"configured {count} streams")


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
    else:
        _print_default_table(columns)


def _print_default_table(columns: dict[str, list[Any]]) -> None:
    """Print each stream's estimates in a single column, since streams of different models have different parameters.

    `columns` has the stream, the model and the count, and then a column such as "mle.mean" for each parameter.
    """
    parameters = [printable(name.removeprefix("mle.")) for name in list(columns)[3:]]
    rows = (
        (stream, model, count, _describe_estimates(parameters, estimates))
        for stream, model, count, *estimates in zip(*columns.values(), strict=True)
    )
    print_table(["stream", "model", "count", "MLE"], rows)


def _describe_estimates(parameters: list[str], estimates: list[Any]) -> str | None:
    """Text such as "mean=1.5, variance=0.25" for the parameters that a stream has, or None if it has none."""
    described = [
        f"{parameter}={show(estimate, _DIGITS_SHOWN)}"
        for parameter, estimate in zip(parameters, estimates, strict=True)
        if estimate is not None
    ]
    if not described:
        return None
    if len(described) > _MOST_PARAMETERS_SHOWN:
        described = [*described[:_MOST_PARAMETERS_SHOWN], "..."]
    return ", ".join(described)


def _print_csv(columns: dict[str, list[Any]]) -> None:
    """Print a table as CSV, where an interval takes two columns."""
    flat: dict[str, list[Any]] = {}
    for name, column in columns.items():
        if name.startswith("interval."):
            flat[f"{name}.low"] = [interval[0] if interval else None for interval in column]
            flat[f"{name}.high"] = [interval[1] if interval else None for interval in column]
        else:
            flat[name] = column
    flat["stream"] = [_escape_formula(name) for name in flat["stream"]]
    writer = csv.writer(sys.stdout)
    writer.writerow(flat.keys())
    writer.writerows(zip(*flat.values(), strict=True))


def _escape_formula(name: str) -> str:
    """Put an apostrophe before a name such as =1+1, which a spreadsheet would otherwise run as a formula.

    A name that starts with an apostrophe gets one too, so that removing the first always gives the name back.
    """
    first_visible = name.lstrip()[:1]
    if first_visible in "=+-@'" or name[0] in "\t\r":
        return f"'{name}"
    return name
