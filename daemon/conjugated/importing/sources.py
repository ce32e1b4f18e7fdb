"""A file or a pipe as blocks of rows.

The same stretch of a file always gives the same blocks, which is how an import resumes.
"""

import itertools
import os
from collections.abc import Iterator
from typing import Protocol

from conjugated_client.protocol.errors import Refused

from .blocks import BLOCK_BYTES, Block, Position, whole_lines
from .content import Content, Decoder
from .delimited import BLANK, Delimited, total_row
from .json_lines import JsonLines
from .last_line import is_being_written
from .plan import Plan

PARQUET_MAGIC = b"PAR1"


class Source(Protocol):
    """A file whose rows can be read from any of them on."""

    content: Content
    header: list[str]
    first_row: Position
    end: int  # The offset behind the last row.
    leaves_last_line: bool  # Whether a line behind `end` is still being written.

    def blocks(self, start: Position, end: int) -> Iterator[Block]:
        """The rows from a position to an offset."""

    def cuts(self, end: int) -> list[int]:
        """The offsets before `end` that decide where blocks begin."""

    def closing_fault(self, after: Position) -> tuple[int, str] | None:
        """The line behind the last row that is left out, if there is one, and why."""


class TextFile:
    """A CSV or JSON Lines file."""

    def __init__(self, descriptor: int, plan: Plan) -> None:
        self.content = Content(descriptor, plan.encoding)
        self._format = _detect_format(whole_lines(self.content.pieces(0, self.content.size)), plan.columns)
        self.header = self._format.header
        self.first_row = self._format.first_row
        self.leaves_last_line = False
        self._closing: tuple[int, str] | None = None
        self.end = self._find_end(descriptor)

    def _find_end(self, descriptor: int) -> int:
        """What closes a file is no part of it, so that rows can be added above a total or above blank lines."""
        content = self.content
        start = max(content.size - BLOCK_BYTES, self.first_row.offset)
        ending = content.read(start, content.size)
        ended_lines = ending[: ending.rfind(b"\n") + 1]
        has_unended_line = bool(ending[len(ended_lines) :].strip(BLANK)) or content.ends_within_character
        if has_unended_line and is_being_written(descriptor, content.status):
            self.leaves_last_line = True
            ending = ended_lines
        elif content.ends_within_character:
            ending = ended_lines
            self._closing = start + len(ending), "it ends within a character: finish it, or pass --encoding"
        elif isinstance(self._format, Delimited) and (total := total_row(ending)) is not None:
            ending = ending[:total]
            self._closing = start + total, "it is a total, not an observation"
        last_line_end = ending.find(b"\n", len(ending.rstrip(BLANK)))
        if last_line_end < 0:
            return start + len(ending)
        return start + last_line_end + 1

    def blocks(self, start: Position, end: int) -> Iterator[Block]:
        return self._format.blocks(whole_lines(self.content.pieces(start.offset, end)), start)

    def cuts(self, end: int) -> list[int]:
        return self.content.cuts(end)

    def closing_fault(self, after: Position) -> tuple[int, str] | None:
        if self._closing is None:
            return None
        offset, cause = self._closing
        return after.line + self.content.lines_between(after.offset, offset) + 1, cause


def pipe_blocks(descriptor: int, plan: Plan) -> Iterator[Block]:
    """The rows of a pipe, as they arrive."""
    texts = whole_lines(_arrivals(descriptor, Decoder(plan.encoding)))
    reader = _detect_format(texts, plan.columns)
    yield from reader.blocks(itertools.chain([reader.rest], texts), reader.first_row)


def _arrivals(descriptor: int, decoder: Decoder) -> Iterator[bytes]:
    """A pipe's text, in the pieces in which it comes."""
    piece = os.read(descriptor, BLOCK_BYTES)  # Unbuffered: a buffer's lock would hold up the exit.
    if piece.startswith(PARQUET_MAGIC):
        raise Refused("Parquet cannot be read from a pipe: give the file's name")
    while piece:
        text = decoder.decode(piece)
        if b"\0" in text[:100]:
            raise decoder.refusal("it holds NUL bytes")
        yield text
        piece = os.read(descriptor, BLOCK_BYTES)
    if decoder.is_within_character:
        raise decoder.refusal("it ends within a character")
    yield decoder.decode(b"")


def _detect_format(texts: Iterator[bytes], wanted: list[str]) -> Delimited | JsonLines:
    """The reader for a text, by its first lines. It takes from `texts` as much as it needs to find the header."""
    first = next(texts, None)
    if first is None:
        raise Refused("the input is empty")
    opening = first[:10_000]
    if opening.lstrip().startswith((b"[{", b"[\n")):
        raise Refused("this is one JSON array, where JSON Lines has an object on each line: try jq -c '.[]'")
    if opening.startswith(b"{") or any(line.lstrip().startswith(b'{"') for line in opening.split(b"\n")[:5]):
        return JsonLines(first, wanted)
    return Delimited(itertools.chain([first], texts), wanted)
