"""The portable file: JSON Lines, a heading and then a line for each stream. docs/storage.md describes it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Configured, Settings, Summary

from ..streams.specs import Kind
from ..streams.stream_batches import Parcel
from ..streams.summaries import parcel_of, parts_of
from .journal import StorageError, whole_file


class Contents(NamedTuple):
    parcels: Iterable[Parcel]
    configured: list[Configured]


class _Heading(msgspec.Struct):
    format: Literal["conjugated"]
    version: Literal[1]
    configured: list[Configured] = []


class _Line(Summary):
    stream: str


def write_portable(path: Path, contents: Contents, now: float) -> int:
    """Gives the number of streams."""
    encode, streams = msgspec.json.Encoder().encode, 0
    with whole_file(path) as draft, draft.open("wb") as file:
        file.write(encode(_Heading("conjugated", 1, contents.configured)) + b"\n")
        for parcel in contents.parcels:
            settings = msgspec.Raw(encode(parcel.kind.settings))
            for name, parts in zip(parcel.names.tolist(), parts_of(parcel, now), strict=True):
                file.write(encode({"stream": name, "settings": settings, "parts": parts}) + b"\n")
            streams += parcel.names.size
    return streams


def read_portable(path: Path) -> Contents:
    """Checks the whole file before it gives any of it."""
    kinds: dict[bytes, Kind] = {}
    waiting: dict[bytes, list[_Line]] = defaultdict(list)
    parcels: list[Parcel] = []
    names: set[str] = set()

    def seal(key: bytes) -> None:
        alike = waiting.pop(key)
        parcels.append(parcel_of(kinds[key], [line.stream for line in alike], [line.parts for line in alike]))

    lines = _decoded(path)
    _, heading = next(lines, (0, None))
    if heading is None:
        raise StorageError(f"{path} is empty")
    for number, line in lines:
        key = msgspec.json.encode(line.settings)
        try:
            if line.stream in names or not is_name(line.stream):
                raise Refused(f"names are {NAME_RULE}, and each comes once; got {brief(line.stream)}")
            kinds[key] = kinds.get(key) or Kind(msgspec.json.decode(key, type=Settings))
        except Refused as error:
            raise StorageError(f"{path}, line {number}: {error}") from None
        names.add(line.stream)
        waiting[key].append(line)
        if len(waiting[key]) == 10_000:  # As rows, they take a tenth of the memory.
            seal(key)
    for key in list(waiting):
        seal(key)
    return Contents(parcels, heading.configured)


def _decoded(path: Path) -> Iterator[tuple[int, Any]]:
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
