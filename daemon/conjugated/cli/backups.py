"""Commands that copy streams out of a running daemon, and into one.

`backup` and `restore` use a data file, and `export` and `load` the portable file. Either holds the streams, what
`configure` said, and the progress of the imports that fed the streams. The engine takes long to import, so this
module imports it only once one of these commands runs.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click
import msgspec

from conjugated_client import Client, Refused
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import Backup, Configured, Load

from .common import with_client

if TYPE_CHECKING:
    from ..importing.transfer import Imports
    from ..storage.portable import Contents
    from ..storage.state import State
    from ..streams.stream_batches import StreamBatch

file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
pattern_option = click.option("--pattern", default="*", help="Only the streams that match this shell glob.")
_any_result = msgspec.msgpack.decode
_CLUSTER_TRIES = 3


@click.command()
@file_argument
@with_client
def backup(client: Client, file: Path) -> None:
    """Copy the whole state, as of one instant, to a file."""
    from ..storage.journal import write_data_file

    _check_replaceable(file)
    write_data_file(file, _fetch_state(client))
    click.echo(f"wrote {file}, {file.stat().st_size} bytes")


@click.command()
@file_argument
@pattern_option
@with_client
def restore(client: Client, file: Path, pattern: str) -> None:
    """Put streams back as they are in a backup. Other streams stay as they are."""
    from ..importing.transfer import Imports
    from ..storage.journal import read_data_file

    state = read_data_file(file)
    imports = Imports.of_records(state.producers.snapshot())
    count = _put_back(client, _contents_of(state, "*"), imports, pattern, replace=True)
    click.echo(f"restored {count} streams")


@click.command()
@file_argument
@pattern_option
@with_client
def export(client: Client, file: Path, pattern: str) -> None:
    """Write streams' settings and statistics as JSON Lines."""
    from ..importing.transfer import Imports
    from ..storage.portable import write_portable
    from ..storage.state import State

    _check_replaceable(file)
    state = State((piece, True) for piece in _fetch_state(client))
    imports = Imports.of_records(state.producers.snapshot())
    if pattern != "*":
        exported = _names_in(state, pattern)
        imports.narrow(exported, others=_names_in(state, "*") - exported)
    contents = _contents_of(state, pattern)._replace(imports=imports.as_messages())
    count = write_portable(file, contents, time.time())
    click.echo(f"exported {count} streams")


@click.command()
@file_argument
@pattern_option
@click.option("--replace", is_flag=True, help="Replace streams that exist, where otherwise nothing is loaded.")
@with_client
def load(client: Client, file: Path, pattern: str, replace: bool) -> None:
    """Create the streams in a file that `export` wrote."""
    from ..importing.transfer import Imports
    from ..storage.portable import read_portable

    contents = read_portable(file)
    count = _put_back(client, contents, Imports(contents.imports), pattern, replace)
    click.echo(f"loaded {count} streams")


def _check_replaceable(file: Path) -> None:
    if Path(f"{file}-wal").exists() or Path(f"{file}-mark").exists():
        raise Refused(f"{file} is a daemon's own data file: choose another name")


def _fetch_state(client: Client) -> Iterator[bytes]:
    """The pieces of a data file with the state of a daemon or a cluster."""
    if "cluster" in client.status():
        return _fetch_cluster_state(client)
    return _fetch_copy(client)


def _fetch_copy(client: Client, partition: int | None = None) -> Iterator[bytes]:
    first = client.perform(Backup(partition=partition), _any_result)
    yield first["content"]
    for piece in range(1, first["pieces"]):
        yield client.perform(Backup(first["copy"], piece), _any_result)["content"]


def _fetch_parts(client: Client) -> Iterator["State"]:
    """A daemon's state, or that of each partition in turn, since no daemon may have room for all of a cluster's."""
    from ..storage.state import State

    cluster = client.status().get("cluster")
    partitions = [each["partition"] for each in cluster["partitions"]] if cluster else [None]
    for partition in partitions:
        yield State((piece, True) for piece in _fetch_copy(client, partition))


def _fetch_cluster_streams(client: Client) -> list[bytes]:
    """The pieces of a data file with the streams of all partitions, and what `configure` said."""
    from ..storage.state import State
    from ..streams.installing import install
    from ..streams.records import Override

    whole = State()
    now = time.time()
    for part in _fetch_parts(client):
        contents = _contents_of(part, "*")
        for stream_batch in contents.stream_batches:
            install(whole.streams, stream_batch, now)
        for configured in contents.configured:
            whole.streams.override(Override(*configured))
    return whole.snapshot(now)


def _fetch_cluster_state(client: Client) -> Iterator[bytes]:
    """A cluster's copy has only its streams. The imports fit them if they were the same before and after it."""
    from ..importing.transfer import Imports
    from ..storage.state import in_pieces

    for attempt in range(_CLUSTER_TRIES):
        time.sleep(attempt)  # This gives a running import the time to end.
        earlier = Imports.fetch(client)
        pieces = _fetch_cluster_streams(client)
        imports = Imports.fetch(client)
        if not imports.doubt_what_moved(earlier):
            break
    else:
        click.echo(
            "an import is unfinished, so its file cannot go on from this copy: let it finish, and copy again", err=True
        )
    yield from pieces
    yield from in_pieces(imports.as_records())


def _names_in(state: "State", pattern: str) -> set[str]:
    return set(state.streams.names.texts.take(state.streams.select(pattern)).tolist())


def _contents_of(state: "State", pattern: str) -> "Contents":
    """The matching streams and what `configure` said, without the imports."""
    from ..storage.portable import Contents
    from ..streams.stream_batches import each_stream_batch

    chosen = state.streams.select(pattern)
    stream_batches = (stream_batch for stream_batch, _ in each_stream_batch(state.streams, chosen))
    configured = [Configured(override.pattern, override.changes) for override in state.streams.overrides]
    return Contents(stream_batches, configured, imports=[])


def _put_back(client: Client, contents: "Contents", imports: "Imports", pattern: str, replace: bool) -> int:
    """Loads the matching streams and then their imports' progress. Gives the number of streams."""
    from ..importing.transfer import Restoration
    from ..streams.patterns import Glob

    glob = Glob(pattern)
    chosen: list[StreamBatch] = []
    names_in_file: set[str] = set()
    for stream_batch in contents.stream_batches:
        names_in_file.update(stream_batch.names.tolist())
        chosen.append(stream_batch.only(glob.matches(stream_batch.names)))
    names = {name for stream_batch in chosen for name in stream_batch.names.tolist()}
    is_whole = pattern == "*"
    if not names and not is_whole:
        raise Refused(f"no stream in the file matches {brief(pattern)}")
    # From a copy, for which a daemon always has room. A full one may refuse a table of all its streams.
    existing = {name for part in _fetch_parts(client) for name in _names_in(part, "*")}
    if not replace and (taken := names & existing):
        raise Refused(
            f"{len(taken)} of the streams exist, such as {brief(min(taken))}: nothing was loaded; see --replace"
        )

    restoration = Restoration(client, imports, names, (existing | names_in_file) - names, is_whole)
    for stream_batch in chosen:
        _load_streams(client, stream_batch, "replace" if replace else "refuse")
    if is_whole:
        client.perform(Load(configured=contents.configured), _any_result)
    if not restoration.finish():
        raise Refused(
            "a file was imported while the streams were being put back, so its rows may be miscounted: "
            "pause the imports and run this again, with --replace if it is `load`"
        )
    return len(names)


def _load_streams(client: Client, stream_batch: "StreamBatch", existing: Literal["replace", "refuse"]) -> None:
    from ..streams.packed import pack

    for piece, continues in stream_batch.pieces():
        client.perform(Load(parcel=pack(piece), existing="continue" if continues else existing), _any_result)
