"""Commands that copy streams out of a running daemon, and into one."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from conjugated_client import Client, Refused
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import Backup, Configured, Load

from .common import with_client

if TYPE_CHECKING:
    from ..storage.portable import Contents
    from ..storage.state import State

file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
pattern_option = click.option("--pattern", default="*", help="Only the streams that match this shell glob.")
_anything = msgspec.msgpack.decode


def _fetch(client: Client) -> Iterator[bytes]:
    first = client.perform(Backup(), _anything)
    yield first["content"]
    for piece in range(1, first["pieces"]):
        yield client.perform(Backup(first["copy"], piece), _anything)["content"]


def _contents(state: "State", pattern: str) -> "Contents":
    from ..storage.portable import Contents
    from ..streams.stream_batches import each_stream_batch

    stream_batches = (
        stream_batch for stream_batch, _ in each_stream_batch(state.streams, state.streams.select(pattern))
    )
    return Contents(
        stream_batches, [Configured(override.pattern, override.changes) for override in state.streams.overrides]
    )


def _send(client: Client, contents: "Contents", pattern: str, replace: bool) -> int:
    from ..streams.packed import pack
    from ..streams.patterns import Glob

    stream_batches = [
        stream_batch.only(Glob(pattern).matches(stream_batch.names)) for stream_batch in contents.stream_batches
    ]
    names = {name for stream_batch in stream_batches for name in stream_batch.names.tolist()}
    if not names and pattern != "*":
        raise Refused(f"no stream in the file matches {brief(pattern)}")
    if not replace and (taken := names.intersection(client.table(pattern, [])["stream"])):
        raise Refused(
            f"{len(taken)} of the streams exist, such as {brief(min(taken))}: nothing was loaded; see --replace"
        )
    for stream_batch in stream_batches:
        for piece, continues in stream_batch.pieces():
            existing: Any = "continue" if continues else "replace" if replace else "refuse"
            client.perform(Load(parcel=pack(piece), existing=existing), _anything)
    if pattern == "*":
        client.perform(Load(configured=contents.configured), _anything)
    return len(names)


def _check_replaceable(file: Path) -> None:
    if Path(f"{file}-wal").exists() or Path(f"{file}-mark").exists():
        raise Refused(f"{file} is a daemon's own data file: choose another name")


@click.command()
@file_argument
@with_client
def backup(client: Client, file: Path) -> None:
    """Copy the whole state, as of one instant, to a file."""
    from ..storage.journal import write_data_file

    _check_replaceable(file)
    write_data_file(file, _fetch(client))
    click.echo(f"wrote {file}, {file.stat().st_size} bytes")


@click.command()
@file_argument
@pattern_option
@with_client
def restore(client: Client, file: Path, pattern: str) -> None:
    """Put streams back as they are in a backup. Other streams stay as they are."""
    from ..storage.journal import read_data_file

    click.echo(f"restored {_send(client, _contents(read_data_file(file), pattern), pattern, replace=True)} streams")


@click.command()
@file_argument
@pattern_option
@with_client
def export(client: Client, file: Path, pattern: str) -> None:
    """Write streams' settings and statistics as JSON Lines."""
    from ..storage.portable import write_portable
    from ..storage.state import State

    _check_replaceable(file)
    state = State((piece, True) for piece in _fetch(client))
    click.echo(f"exported {write_portable(file, _contents(state, pattern), time.time())} streams")


@click.command()
@file_argument
@pattern_option
@click.option("--replace", is_flag=True, help="Replace streams that exist, where otherwise nothing is loaded.")
@with_client
def load(client: Client, file: Path, pattern: str, replace: bool) -> None:
    """Create the streams in a file that `export` wrote."""
    from ..storage.portable import read_portable

    click.echo(f"loaded {_send(client, read_portable(file), pattern, replace)} streams")
