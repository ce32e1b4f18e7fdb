"""The `watch` command, which follows estimates or alerts through a subscription.

On a terminal, estimates are shown as a table that is redrawn in place. Otherwise each update is printed as a line, for
another program to read.
"""

import contextlib
import sys
import time

import click

from conjugated_client import Alert, Client, Estimate
from conjugated_client.display import printable, show

from .common import json_option, print_json, with_client

_DIGITS_SHOWN = 5
_HEADERS = ("stream", "model", "count", "parameter", "MLE", "mean", "95% interval")
# The lines of the terminal that are left free for the table's header, its caption and the cursor.
_SPARE_LINES = 4


def _main_parameter(estimate: Estimate) -> str:
    """The one parameter that a stream's row shows. For most models it is the first."""
    if estimate.model == "lognormal" and "median" in estimate.mle:
        return "median"
    if estimate.model == "categorical":  # Its parameters are its labels, and the commonest is shown.
        return max(estimate.mle, key=lambda label: estimate.mle[label] or 0, default="")
    return next(iter(estimate.mle), "")


def _estimate_row(estimate: Estimate) -> list[str]:
    parameter = _main_parameter(estimate)
    return [
        printable(estimate.stream),
        estimate.model,
        str(estimate.count),
        printable(parameter),
        show(estimate.mle.get(parameter), _DIGITS_SHOWN),
        show(estimate.mean.get(parameter), _DIGITS_SHOWN),
        show(estimate.interval.get(parameter), _DIGITS_SHOWN),
    ]


def _alert_line(alert: Alert) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(alert.time))
    value = show(alert.value, _DIGITS_SHOWN)
    return printable(f"{when}  {alert.state:7}  {alert.name}  {alert.stream}  {alert.message} ({value})")


@click.command()
@click.argument("pattern", default="*")
@click.option("--alerts", is_flag=True, help="Follow alerts, not estimates.")
@json_option
@with_client
def watch(client: Client, pattern: str, alerts: bool, as_json: bool) -> None:
    """Follow the streams that match a shell glob, until interrupted."""
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            updates = client.alerts(pattern) if alerts else client.subscribe(pattern)
            for update in updates:
                print_json(update)
        elif alerts:
            for alert in client.alerts(pattern):
                click.echo(_alert_line(alert))
        elif sys.stdout.isatty():
            _show_live(client, pattern)
        else:
            for estimate in client.subscribe(pattern):
                click.echo("\t".join(_estimate_row(estimate)))


def _show_live(client: Client, pattern: str) -> None:
    """Keep a table of each stream's latest estimate on the screen, with as many rows as fit."""
    # These are imported here to keep the other commands quick to start.
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    latest: dict[str, Estimate] = {}
    console = Console()

    def draw() -> Table:
        names = sorted(latest.copy())  # Rich calls this on its own thread, while updates keep arriving.
        most_rows = max(console.height - _SPARE_LINES, 1)
        hidden = len(names) - most_rows
        caption = f"and {hidden} more" if hidden > 0 else None
        table = Table(*_HEADERS, box=None, caption=caption)
        for name in names[:most_rows]:
            # As plain strings, the square brackets in names and intervals could be taken for Rich's markup.
            cells = [Text(cell) for cell in _estimate_row(latest[name])]
            table.add_row(*cells)
        return table

    with Live(get_renderable=draw, console=console, refresh_per_second=4):
        for estimate in client.subscribe(pattern):
            latest[estimate.stream] = estimate
