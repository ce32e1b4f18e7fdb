"""What the client commands share: the connection's options, values from text, and output."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec

from conjugated_client import Client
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

    @click.option("--endpoint", help=f"The daemon, or set CONJUGATED_ENDPOINT.  [default: {DEFAULT_ENDPOINT}]")
    @click.option("--key", metavar="FILE", help="This client's secret key, or set CONJUGATED_KEY.")
    @click.option("--server-key", metavar="FILE", help="The daemon's public key, or set CONJUGATED_SERVER_KEY.")
    @click.option("--timeout", default=10.0, type=click.FloatRange(0.001), show_default=True, help="In seconds.")
    @functools.wraps(command)
    def connected(endpoint: str | None, key: str | None, server_key: str | None, timeout: float, **rest: Any) -> None:
        with Client(endpoint, timeout=timeout, key=key, server_key=server_key) as client:
            command(client, **rest)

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


def printable(text: str) -> str:
    """Names and labels come from producers, and must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def show(figure: Any, digits: int = 7) -> str:
    if isinstance(figure, list):
        return "-" if all(item is None for item in figure) else f"[{', '.join(show(item, digits) for item in figure)}]"
    if isinstance(figure, dict):
        return ", ".join(f"{printable(name)}={show(item, digits)}" for name, item in figure.items())
    if isinstance(figure, float):
        # Large numbers keep some decimals, or 1e9 + 4 and 1e9 + 7 would look alike.
        return f"{figure:.2f}" if 1e5 <= abs(figure) < 1e14 else f"{figure:.{digits}g}"
    return "-" if figure is None else printable(str(figure))


def print_remarks(undefined: dict[str, str], notes: Sequence[str] = ()) -> None:
    for reason in dict.fromkeys(undefined.values()):
        click.echo(f"-: {reason}")
    for note in notes:
        click.echo(f"note: {note}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The first column is aligned left, and the rest right. Nothing is cut to fit the terminal."""
    from rich.cells import cell_len

    lines = [list(map(printable, headers)), *([show(figure) for figure in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [line[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], line[1:], strict=True))]
        return "  ".join(cells).rstrip()

    click.echo("\n".join([click.style(aligned(lines[0]), bold=True), *map(aligned, lines[1:])]))
