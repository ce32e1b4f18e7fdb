"""`conjugated import`: its options and their checks. The work is done in the package `importing`."""

import codecs
import os
import stat
import zoneinfo
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from conjugated_client import Client

from ..importing.plan import Plan
from .common import with_connection


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--value", "values", required=True, multiple=True, metavar="COLUMN", help="Repeat it for a wide table.")
@click.option("--stream", metavar="NAME", help="The stream that every row goes to.")
@click.option("--stream-column", metavar="COLUMN", help="The column that names each row's stream.")
@click.option("--time", "at", metavar="COLUMN")
@click.option("--weight", metavar="COLUMN")
@click.option("--trials", metavar="COLUMN")
@click.option("--exposure", metavar="COLUMN")
@click.option("--feature", "features", multiple=True, metavar="COLUMN", help="For a regression; repeatable.")
@click.option("--model", help="Of the streams that it creates.")
@click.option("--timezone", default="UTC", show_default=True, help="Of times that name none, such as Europe/Paris.")
@click.option("--until", metavar="TIME", help="Skip rows from this time on, such as 2026-03-01T12:00.")
@click.option("--again", is_flag=True, help="Count every row, even of a file that was imported before.")
@click.option(
    "--from-line",
    type=click.IntRange(1),
    metavar="LINE",
    help="For a file that is not recognised: the rows above this line were counted before.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="Where the file cannot tell.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Where the file cannot tell.")
@click.option("--unix-time", is_flag=True, help="Times that are small numbers are Unix seconds.")
@click.option("--exact-names", is_flag=True, help="Names or labels that differ only in case are different ones.")
@click.option("--encoding", default="utf-8-sig", help="[default: UTF-8]")
@with_connection
def import_file(
    connect: Callable[..., Client], file: Any, values: list[str], features: list[str], **given: Any
) -> None:
    """Send the rows of a CSV, TSV, JSON Lines or Parquet file, or of standard input (-). Exits 1 if any is refused."""
    if given["stream"] and given["stream_column"]:
        raise click.UsageError("give --stream or --stream-column, not both")
    if not (given["stream"] or given["stream_column"] or len(values) > 1):
        raise click.UsageError("give --stream NAME or --stream-column COLUMN")
    if len(set(values)) < len(values):
        raise click.UsageError("give each --value column once")
    if given["until"] and not given["at"]:
        raise click.UsageError("--until needs --time")
    is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    if given["from_line"] and (given["again"] or not is_file):
        raise click.UsageError("--from-line needs a file, and cannot go with --again")
    try:
        codecs.lookup(given["encoding"])
        until = _moment(given["until"], zoneinfo.ZoneInfo(given["timezone"]))
    except (LookupError, ValueError) as error:
        raise click.UsageError(f"check --encoding, --timezone and --until: {error}") from None

    from ..importing.run import run_import  # Arrow is slow to import.

    extras = {key: given[key] for key in ("at", "weight", "trials", "exposure") if given[key]}
    plan = Plan(
        values=list(values),
        stream=given["stream"],
        stream_column=given["stream_column"],
        extras=extras,
        features=list(features),
        model=given["model"],
        exact_names=given["exact_names"] or not is_file,  # A live pipe is not stopped for a doubt.
        until=until,
        is_file=is_file,
        encoding=given["encoding"],
        timezone=given["timezone"],
        unix_time=given["unix_time"],
        decimal=given["decimal"],
        date_order=given["date_order"],
        again=given["again"],
        from_line=given["from_line"],
    )
    if run_import(connect, file, plan).refused:
        raise SystemExit(1)


def _moment(text: str | None, zone: zoneinfo.ZoneInfo) -> float | None:
    """Unix seconds from a number of them, or from an ISO 8601 time that is in `zone` unless it names its own."""
    if text is None:
        return None
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
