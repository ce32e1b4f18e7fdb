"""A block of rows, whatever the format that it was read from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from conjugated_client.errors import Refused, brief

BLOCK_BYTES = 1 << 21
BLOCK_VALUES = 1 << 17
LONGEST_ROW_BYTES = 1 << 21
TITLE_LINES = 100


class Block(NamedTuple):
    columns: dict[str, Any]  # Arrow arrays, by the names that were asked for.
    lines: Sequence[int]  # Of each row.
    faults: list[tuple[int, str]]  # Lines that are no rows.
    progress: float  # Bytes, or for Parquet the share of them, read so far.
    delimiter: str = ","


def find_columns(header: Sequence[Any], wanted: Sequence[str]) -> list[int] | None:
    """Where the columns are: by their exact names, or else whatever their case and padding."""
    positions = []
    for name in wanted:
        found = [i for i, title in enumerate(header) if title == name]
        found = found or [i for i, title in enumerate(header) if title.strip().casefold() == name.strip().casefold()]
        if len(found) > 1:
            raise Refused(f"{len(found)} columns are named {brief(name)}")
        if not found:
            return None
        positions += found
    return positions
