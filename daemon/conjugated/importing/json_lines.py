"""JSON Lines: an object on each line."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from conjugated_client.protocol.errors import Refused, brief

from .blocks import TITLE_LINES, Block, Position, folded

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class JsonLines:
    """Reads rows from any line on. No line is a header, so the text that was taken to recognise it is all `rest`."""

    first_row = Position(0, 0)

    def __init__(self, rest: bytes, wanted: list[str]) -> None:
        self.rest = rest
        self._wanted = wanted
        self.header: list[str] = []  # The keys of the first line, if that is an object.
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            self.header = list(_decode(rest.lstrip().partition(b"\n")[0]))

    def blocks(self, texts: Iterator[bytes], start: Position) -> Iterator[Block]:
        """The rows of texts that are cut at line ends, and begin at `start`."""
        # A key that the first lines all lack is probably misspelt. A few lines that were added later may lack it.
        unseen = set(self._wanted) if start == self.first_row else set()
        for text in texts:
            cells, lines, faults = self._parse(text, start.line)
            unseen -= {name for name, column in cells.items() if any(column)}
            if unseen and (len(lines) + len(faults) > TITLE_LINES or not lines):
                cause = f"no line has the key {brief(min(unseen))}"
                if not lines:
                    cause = f"line {faults[0][0]}: {faults[0][1]}"
                raise Refused(f"this is not JSON Lines with those columns; {cause}")
            columns = {name: pa.array(column, pa.string()) for name, column in cells.items()}
            start = Position(start.offset + len(text), start.line + len(lines) + len(faults))
            yield Block(columns, lines, faults, start if text.endswith(b"\n") else None)
        if unseen:
            raise Refused(f"no line has the key {brief(min(unseen))}")

    def _parse(self, text: bytes, line: int) -> tuple[dict[str, list[str]], list[int], list[tuple[int, str]]]:
        """The cells of each wanted column, the line of each row, and the lines that are no rows."""
        cells: dict[str, list[str]] = {name: [] for name in self._wanted}
        lines = []
        faults = []
        for content in text.decode().removesuffix("\n").split("\n"):
            line += 1
            try:
                row = _decode(content) if content.strip() else {}
            except (msgspec.DecodeError, RecursionError) as error:
                faults.append((line, f"it is no JSON object: {error}"))
                continue
            lines.append(line)
            for name, column in cells.items():
                value = row[name] if name in row else _by_folded_key(row, name)
                if type(value) is not str:
                    value = "" if value is None else repr(value)
                column.append(value)
        return cells, lines, faults


def _by_folded_key(row: dict[str, Any], name: str) -> Any:
    wanted = folded(name)
    return next((value for key, value in row.items() if folded(key) == wanted), None)
