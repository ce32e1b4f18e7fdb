"""Following streams in a terminal."""

import contextlib
import sys
import time

import click

from conjugated_client import Alert, Client, Estimate
from conjugated_client.display import printable, show

from .common import json_option, print_json, with_client


def _row(estimate: Estimate) -> list[str]:
    name = "median" if "median" in estimate.mle and estimate.model == "lognormal" else next(iter(estimate.mle), "")
    if estimate.model == "categorical":
        name = max(estimate.mle, key=lambda label: estimate.mle[label] or 0, default="")
    figures = (estimate.mle.get(name), estimate.mean.get(name), estimate.interval.get(name))
    return [
        printable(estimate.stream),
        estimate.model,
        str(estimate.count),
        printable(name),
        *(show(x, 5) for x in figures),
    ]


def _line(alert: Alert) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(alert.time))
    return printable(f"{when}  {alert.state:7}  {alert.name}  {alert.stream}  {alert.message} ({show(alert.value, 5)})")


@click.command()
@click.argument("pattern", default="*")
@click.option("--alerts", is_flag=True, help="Follow alerts, not estimates.")
@json_option
@with_client
def watch(client: Client, pattern: str, alerts: bool, as_json: bool) -> None:
    """Follow the streams that match a shell glob, until interrupted."""
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            for item in client.alerts(pattern) if alerts else client.subscribe(pattern):
                print_json(item)
        elif alerts:
            for alert in client.alerts(pattern):
                click.echo(_line(alert))
        elif sys.stdout.isatty():
            _show_live(client, pattern)
        else:
            for estimate in client.subscribe(pattern):
                click.echo("\t".join(_row(estimate)))


def _show_live(client: Client, pattern: str) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    latest: dict[str, Estimate] = {}
    console = Console()

    def table() -> Table:
        names, room = sorted(latest.copy()), max(console.height - 4, 1)
        headers = "stream", "model", "count", "parameter", "MLE", "mean", "95% interval"
        shown = Table(*headers, box=None, caption=f"and {len(names) - room} more" if len(names) > room else None)
        for name in names[:room]:
            shown.add_row(*map(Text, _row(latest[name])))
        return shown

    with Live(get_renderable=table, console=console, refresh_per_second=4):
        for estimate in client.subscribe(pattern):
            latest[estimate.stream] = estimate
