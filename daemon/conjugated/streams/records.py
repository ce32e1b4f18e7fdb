"""The records that change streams, as the journal stores them. Applying one reads no clock and no file.

A record is stored as a msgpack array of its tag and its fields, so tags and the order of fields are part of the
format. Arrays are little-endian bytes: stream and label numbers as uint32, statistics and times as doubles.
"""

from typing import Any

from msgspec import Struct, msgpack

from conjugated_client.protocol.messages import Settings

# Times lie within this many seconds of 1970, about 3,000 years. Today's time in milliseconds is well beyond it.
FARTHEST_TIME = 1e11


class Record(Struct, array_like=True):
    """The base of everything that the journal stores."""


class Define(Record, tag="define"):
    """Adds the next stream spec; specs are numbered from 1."""

    settings: Settings


class Name(Record, tag="name"):
    """Adds the next names, each followed by NUL; names are numbered from 1."""

    names: bytes


class Assign(Record, tag="assign"):
    """Makes streams empty ones of a spec, or deletes them (spec 0)."""

    streams: bytes
    spec: int
    time: float


class Retype(Record, tag="retype"):
    """Gives streams another spec that shares their table, and keeps their rows."""

    streams: bytes
    spec: int


class Write(Record, tag="write"):
    """Rows of one table as they now are, each with its stream and, in a table with labels, its label.

    Under a window a row is one pane, and its time says which.
    """

    streams: bytes
    rows: bytes
    labels: bytes = b""  # Texts, each followed by NUL.
    label_codes: bytes = b""  # For each row, its position among `labels`.
    touched: bytes = b""  # For streams that expire, when each row's stream last took data.


class Drop(Record, tag="drop"):
    """Removes rows of labels or panes from one table. They are named as in `Write`, a pane by a time within it."""

    streams: bytes
    times: bytes
    labels: bytes = b""
    label_codes: bytes = b""


class Override(Record, tag="override"):
    """What `configure` said about streams that are yet to come. Without changes, it forgets the pattern."""

    pattern: str
    changes: dict[str, Any]

    @property
    def held_bytes(self) -> int:
        """About what it takes as Python objects. A prior can name thousands of labels."""
        return 500 + 8 * len(msgpack.encode(self))


StreamRecord = Define | Name | Assign | Retype | Write | Drop | Override


def raw(column: Any) -> bytes:
    """An array that nothing changes any more, in a form that msgpack writes without another copy."""
    return memoryview(column.reshape(-1).view("u1"))  # type: ignore[return-value]
