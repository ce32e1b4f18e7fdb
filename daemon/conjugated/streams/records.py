"""The records that change streams, as the journal stores them. Applying one reads no clock and no file.

Arrays are little-endian bytes: stream and label numbers as uint32, statistics and times as doubles.
"""

from typing import Any

from msgspec import Struct

from conjugated_client.messages import Settings


class Record(Struct, array_like=True):
    pass


class Define(Record, tag="define"):
    """The next kind of stream; kinds are numbered from 1."""

    settings: Settings


class Name(Record, tag="name"):
    """The next names, each followed by NUL; names are numbered from 1."""

    names: bytes


class Assign(Record, tag="assign"):
    """Makes streams empty ones of a kind, or deletes them (kind 0)."""

    streams: bytes
    kind: int
    time: float


class Write(Record, tag="write"):
    """Rows of one table as they now are, each with its stream and, in a table with labels, its label."""

    streams: bytes
    rows: bytes
    labels: bytes = b""  # Texts, each followed by NUL.
    label_codes: bytes = b""  # For each row, its position among `labels`.
    touched: bytes = b""  # For streams that expire, when each row's stream last took data.


class Override(Record, tag="override"):
    """What `configure` said about streams that are yet to come."""

    pattern: str
    changes: dict[str, Any]


StreamRecord = Define | Name | Assign | Write | Override
