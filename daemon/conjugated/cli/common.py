"""What the subcommands that talk to a daemon share: options, the connection, reading values, and printing results."""

import contextlib
import functools
import gc
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec

from conjugated_client import Client
from conjugated_client.display import Layout
from conjugated_client.link import DEFAULT_ENDPOINT

# Garbage is collected far less often than by default, since walking a result of a million rows again and again would
# double a command's time.
_ALLOCATIONS_PER_COLLECTION = 200_000


class _Json(click.ParamType[Any]):
    """The type of an option or argument that is written as JSON."""

    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value)
        except ValueError as error:
            self.fail(f"{value!r} is not JSON: {error}")


JSON = _Json()
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
level_option = click.option("--level", default=0.95, show_default=True, help="Of the credible intervals.")
at_option = click.option("--at", type=float, help="For a stream that forgets: as of this time, in Unix seconds.")
prior_option = click.option(
    "--prior", type=JSON, help="""Answer under another prior, such as '{"alpha": 2, "beta": 8}'."""
)
# Settings for a command whose arguments may be negative numbers, which Click would otherwise reject as unknown options.
TAKES_NUMBERS = {"ignore_unknown_options": True}


def option_group(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Combine several options into one decorator. `--help` lists them in the order given."""

    def add_options(command: Any) -> Any:
        for option in reversed(options):  # Decorators apply from the bottom up.
            command = option(command)
        return command

    return add_options


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection's options to a command, which gets an open client as its first argument."""

    @functools.wraps(command)
    def connected(connect: Callable[[], Client], **rest: Any) -> None:
        with connect() as client:
            command(client, **rest)

    return with_connection(connected)


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection's options to a command, which gets a function that opens clients as its first argument."""

    @click.option("--endpoint", help=f"The daemon, or set CONJUGATED_ENDPOINT.  [default: {DEFAULT_ENDPOINT}]")
    @click.option("--key", metavar="FILE", help="This client's secret key, or set CONJUGATED_KEY.")
    @click.option("--server-key", metavar="FILE", help="The daemon's public key, or set CONJUGATED_SERVER_KEY.")
    @click.option("--timeout", default=10.0, type=click.FloatRange(0.001), show_default=True, help="In seconds.")
    @functools.wraps(command)
    def connected(endpoint: str | None, key: str | None, server_key: str | None, timeout: float, **rest: Any) -> None:
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        connect = functools.partial(Client, endpoint, timeout=timeout, key=key, server_key=server_key)
        command(connect, **rest)

    return connected


def parse_value(text: str) -> Any:
    """Read an argument as true or false, a number, or a JSON list, map or quoted text. Anything else is a label."""
    if text.startswith("--"):  # Under `TAKES_NUMBERS`, Click passes a mistyped option on as an argument.
        raise click.NoSuchOption(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text == "null":  # An observation cannot be null, so this is a label.
        return text
    with contextlib.suppress(ValueError):
        return json.loads(text)
    # `float` reads some numbers that JSON does not, such as .5 and nan. But it also reads the labels 007 and 1_000.
    if text.isdigit() or "_" in text:
        return text
    try:
        return float(text)
    except ValueError:
        return text


def print_json(value: Any) -> None:
    """Print a result as one line of JSON, with NumPy arrays as lists."""
    plain = msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())
    click.echo(json.dumps(plain, ensure_ascii=False))


def print_result(result: Any, as_json: bool) -> None:
    """Print a result as JSON, or else in the form that the client gives it for people to read."""
    if as_json:
        print_json(result)
    else:
        click.echo(result)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print rows in aligned columns."""
    click.echo(Layout(headers, rows).text())
