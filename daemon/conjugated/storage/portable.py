"""The portable file: JSON Lines, a heading and then a line for each stream. docs/storage.md describes it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Configured, ImportedFile, Settings, Summary

from ..streams.specs import StreamSpec
from ..streams.stream_batches import StreamBatch
from ..streams.summaries import parts_of, stream_batch_of
from .journal import StorageError, whole_file

_LINES_IN_BATCH = 10_000


class Contents(NamedTuple):
    """Streams, with what `configure` said and the files that were imported into them."""

    stream_batches: Iterable[StreamBatch]
    configured: list[Configured]
    imports: list[ImportedFile]


class _Heading(msgspec.Struct):
    format: Literal["conjugated"]
    version: Literal[1]
    configured: list[Configured] = []
    imports: list[ImportedFile] | msgspec.UnsetType = msgspec.UNSET


class _Line(Summary):
    stream: str


def write_portable(path: Path, contents: Contents, now: float) -> int:
    """Writes the whole file or none of it, and gives the number of streams."""
    encode = msgspec.json.Encoder().encode
    heading = _Heading("conjugated", 1, contents.configured, contents.imports or msgspec.UNSET)
    streams = 0
    with whole_file(path) as draft, draft.open("wb") as file:
        file.write(encode(heading) + b"\n")
        for stream_batch in contents.stream_batches:
            settings = msgspec.Raw(encode(stream_batch.spec.settings))
            for name, parts in zip(stream_batch.names.tolist(), parts_of(stream_batch, now), strict=True):
                file.write(encode({"stream": name, "settings": settings, "parts": parts}) + b"\n")
            streams += stream_batch.names.size
    return streams


def read_portable(path: Path) -> Contents:
    """Checks the whole file before it gives any of it."""
    # Streams with the same settings go into one batch. The key of both is the settings as JSON.
    specs: dict[bytes, StreamSpec] = {}
    waiting: dict[bytes, list[_Line]] = defaultdict(list)
    stream_batches: list[StreamBatch] = []
    names: set[str] = set()

    def seal(key: bytes) -> None:
        alike = waiting.pop(key)
        stream_batches.append(
            stream_batch_of(specs[key], [line.stream for line in alike], [line.parts for line in alike])
        )

    lines = _decoded(path)
    _, heading = next(lines, (0, None))
    if heading is None:
        raise StorageError(f"{path} is empty")
    for number, line in lines:
        key = msgspec.json.encode(line.settings)
        try:
            if line.stream in names or not is_name(line.stream):
                raise Refused(f"names are {NAME_RULE}, and each comes once; got {brief(line.stream)}")
            specs[key] = specs.get(key) or StreamSpec(msgspec.json.decode(key, type=Settings))
        except Refused as error:
            raise StorageError(f"{path}, line {number}: {error}") from None
        names.add(line.stream)
        waiting[key].append(line)
        if len(waiting[key]) == _LINES_IN_BATCH:  # As rows, they take a tenth of the memory.
            seal(key)
    for key in list(waiting):
        seal(key)
    return Contents(stream_batches, heading.configured, heading.imports or [])


def _decoded(path: Path) -> Iterator[tuple[int, Any]]:
    """The heading and then each stream, with their line numbers."""
    shape: Any = _Heading
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.strip():
                    yield number, msgspec.json.decode(text, type=shape)
                    shape = _Line
    except UnicodeDecodeError:
        raise StorageError(f"{path} is not UTF-8 text; `conjugated restore` is the command for a backup") from None
    except (msgspec.DecodeError, RecursionError) as error:
        what = "the heading that `conjugated export` writes" if shape is _Heading else "a stream"
        raise StorageError(f"{path}, line {number} is not {what}: {error}") from None
