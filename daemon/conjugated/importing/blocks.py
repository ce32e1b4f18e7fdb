"""A block of rows, whatever the format that it was read from."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from conjugated_client.protocol.errors import Refused, brief

BLOCK_BYTES = 1 << 21
BLOCK_VALUES = 1 << 17
LONGEST_ROW_BYTES = 1 << 21
TITLE_LINES = 100  # How far down the header may be.


class Position(NamedTuple):
    """A place between two rows."""

    offset: int
    line: int  # The number of lines before it.


class Block(NamedTuple):
    """Some thousands of rows, as columns."""

    columns: dict[str, Any]  # Arrow arrays, by the names that were asked for.
    lines: Sequence[int]  # Of each row.
    faults: list[tuple[int, str]]  # Lines that are no rows, and why.
    # Where the next row begins. None for a last line that has no line end, since its writer may yet add to it.
    end: Position | None
    delimiter: str = ","


class OpenQuote(Refused):
    """The input ends inside a quoted field, which its writer may yet close."""


def folded(title: str) -> str:
    """A column's name without its case and padding."""
    return title.strip().casefold()


def find_columns(header: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where the columns are: by their exact names, or else whatever their case and padding. None if one is missing."""
    positions = []
    for name in wanted:
        found = [position for position, title in enumerate(header) if title == name]
        if not found:
            found = [position for position, title in enumerate(header) if folded(title) == folded(name)]
        if len(found) > 1:
            raise Refused(f"{len(found)} columns are named {brief(name)}")
        if not found:
            return None
        positions += found
    return positions


def whole_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The same text, cut only at line ends. A last line that has none comes alone."""
    rest = b""
    for piece in pieces:
        end = piece.rfind(b"\n") + 1
        if end:
            yield rest + memoryview(piece)[:end]
            rest = b""
        rest += piece[end:]
        if len(rest) > LONGEST_ROW_BYTES:
            raise Refused(f"a line is longer than the limit of {LONGEST_ROW_BYTES} bytes")
    if rest:
        yield rest
