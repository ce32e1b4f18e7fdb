"""What the client commands share: the connection's options, values from text, and output."""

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


class _Json(click.ParamType[Any]):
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
# Lets negative numbers be arguments.
TAKES_NUMBERS = {"ignore_unknown_options": True}


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the connection's options, and passes the command a client as its first argument."""

    @functools.wraps(command)
    def connected(connect: Callable[[], Client], **rest: Any) -> None:
        with connect() as client:
            command(client, **rest)

    return with_connection(connected)


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """As `with_client`, but passes what makes clients."""

    @click.option("--endpoint", help=f"The daemon, or set CONJUGATED_ENDPOINT.  [default: {DEFAULT_ENDPOINT}]")
    @click.option("--key", metavar="FILE", help="This client's secret key, or set CONJUGATED_KEY.")
    @click.option("--server-key", metavar="FILE", help="The daemon's public key, or set CONJUGATED_SERVER_KEY.")
    @click.option("--timeout", default=10.0, type=click.FloatRange(0.001), show_default=True, help="In seconds.")
    @functools.wraps(command)
    def connected(endpoint: str | None, key: str | None, server_key: str | None, timeout: float, **rest: Any) -> None:
        gc.set_threshold(200_000)  # Walking a million rows again and again would double a command's time.
        command(functools.partial(Client, endpoint, timeout=timeout, key=key, server_key=server_key), **rest)

    return connected


def parse_value(text: str) -> Any:
    """A number, true or false, a JSON list, map or quoted text; anything else is a label as it stands."""
    if text.startswith("--"):
        raise click.NoSuchOption(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return json.loads(text) if text != "null" else text
    except ValueError:
        pass
    try:  # Such as .5 or nan; but 007 and 1_000 are labels.
        return text if text.isdigit() or "_" in text else float(text)
    except ValueError:
        return text


def print_json(value: Any) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value, enc_hook=lambda array: array.tolist()), ensure_ascii=False))


def print_result(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        click.echo(result)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    click.echo(Layout(headers, rows).text())
