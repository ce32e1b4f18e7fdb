"""A file's text as it was at one moment, however the file grows meanwhile.

The text is UTF-8 with "\\n" between lines, whatever the file's own encoding and line ends. Every offset in this
package counts bytes of that text.
"""

import bisect
import codecs
import functools
import io
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from .blocks import BLOCK_BYTES

PAGE_BYTES = BLOCK_BYTES // 16

# The state of a decoder of characters, and that of a decoder of line ends.
_State = tuple[tuple[bytes, int], tuple[bytes, int]]
_BETWEEN_CHARACTERS: _State = (b"", 0), (b"", 0)


class Decoder:
    """Turns a file's bytes into text, piece by piece."""

    def __init__(self, encoding: str, state: _State | None = None) -> None:
        self._encoding = encoding
        self._is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
        self._characters = codecs.getincrementaldecoder(encoding)()
        self._line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        if state is not None:
            self._characters.setstate(state[0])
            self._line_ends.setstate(state[1])

    @property
    def state(self) -> _State:
        """With this, a new decoder goes on from here."""
        return self._characters.getstate(), self._line_ends.getstate()

    @property
    def is_within_character(self) -> bool:
        """Whether the last piece ended with only some of a character's bytes."""
        return bool(self._characters.getstate()[0])

    def decode(self, piece: bytes) -> bytes:
        """The text of the next piece. An empty piece ends the input."""
        if self._is_utf8 and self.state == _BETWEEN_CHARACTERS and piece.isascii() and b"\r" not in piece:
            return piece  # Decoding would change nothing, and take several times as long as these checks.
        try:
            return self._line_ends.decode(self._characters.decode(piece), final=not piece).encode()
        except UnicodeError as error:
            raise self.refusal(str(error)) from None

    def refusal(self, cause: str) -> Refused:
        """The error for input that is not in this encoding."""
        return Refused(f"the input is not {self._encoding} text ({cause}): pass --encoding, such as cp1252 or utf-16")


class _Page(NamedTuple):
    """A stretch of the file, with what is needed to read it again alone."""

    file_offset: int
    file_bytes: int
    state: _State
    offset: int  # In the text.
    checksum_before: int  # Of all the text before it.
    checksum_after: int
    pair_sum_before: int
    byte_before: bytes


def changed_meanwhile() -> Refused:
    """The error for a file that is cut short or rewritten while it is being read."""
    return Refused("the file was cut short or rewritten while it was being imported")


def stamp_of(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is written to."""
    return status.st_size, status.st_mtime_ns


class Content:
    """Reads a file through once, and can then give any part of its text, or the checksum of any prefix."""

    def __init__(self, descriptor: int, encoding: str) -> None:
        self._descriptor = descriptor
        self._encoding = encoding
        self._pages: list[_Page] = []
        self._text_of = functools.lru_cache(maxsize=2)(self._read_pages)
        self.size = 0
        self.status = os.fstat(descriptor)  # Of the file as it is read.

        decoder = Decoder(encoding)
        file_size = self.status.st_size
        checksum = 0
        pair_sum = 0
        last_byte = b""
        for file_offset in [*range(0, file_size, PAGE_BYTES), file_size]:  # The last page is empty, and ends the input.
            file_bytes = min(PAGE_BYTES, file_size - file_offset)
            state = decoder.state
            text = decoder.decode(self._read_exactly(file_offset, file_bytes))
            checksum_after = zlib.crc32(text, checksum)
            self._pages.append(
                _Page(file_offset, file_bytes, state, self.size, checksum, checksum_after, pair_sum, last_byte)
            )
            self.size += len(text)
            checksum = checksum_after
            pair_sum += _pair_sum(last_byte, text)
            last_byte = text[-1:] or last_byte
        self._offsets = [page.offset for page in self._pages]
        self.ends_within_character = decoder.is_within_character
        if b"\0" in self.read(0, 100):
            raise decoder.refusal("it holds NUL bytes")

    def _read_exactly(self, file_offset: int, file_bytes: int) -> bytes:
        piece = os.pread(self._descriptor, file_bytes, file_offset)
        if len(piece) < file_bytes:
            raise changed_meanwhile()
        return piece

    def _read_pages(self, first: _Page, last: _Page) -> bytes:
        """The text of some pages in a row, which must still be what it was."""
        decoder = Decoder(self._encoding, first.state)
        file_bytes = last.file_offset + last.file_bytes - first.file_offset
        text = decoder.decode(self._read_exactly(first.file_offset, file_bytes))
        if file_bytes and not last.file_bytes:  # The empty last page stands for the end of the input.
            text += decoder.decode(b"")
        if zlib.crc32(text, first.checksum_before) != last.checksum_after:
            raise changed_meanwhile()
        return text

    def _pages_between(self, start: int, end: int) -> list[_Page]:
        first = bisect.bisect_right(self._offsets, start) - 1
        return self._pages[first : bisect.bisect_left(self._offsets, end)]

    def read(self, start: int, end: int) -> bytes:
        """The text between two offsets."""
        return b"".join(self.pieces(max(start, 0), end))

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        """The text between two offsets, cut where each block of the file begins."""
        for _, group in itertools.groupby(self._pages_between(start, end), _block_number):
            pages = list(group)
            offset = pages[0].offset
            yield self._text_of(pages[0], pages[-1])[max(start - offset, 0) : end - offset]

    def cuts(self, end: int) -> list[int]:
        """The offsets before `end` at which `pieces` cuts."""
        return [page.offset for page in self._pages_between(0, end) if page.file_offset % BLOCK_BYTES == 0]

    def checksum(self, end: int) -> int:
        """The CRC-32 of the text up to an offset."""
        page = self._pages[bisect.bisect_right(self._offsets, end) - 1]
        return zlib.crc32(self._text_of(page, page)[: end - page.offset], page.checksum_before)

    def unordered_checksum(self, end: int) -> int:
        """32 bits for the lines up to an offset, which stay the same if all but the first change places.

        They are the text's size and a sum over each pair of neighbouring bytes. That is weaker than hashing each
        line, but far quicker.
        """
        page = self._pages[bisect.bisect_right(self._offsets, end) - 1]
        text = self._text_of(page, page)[: end - page.offset]
        if (text[-1:] or page.byte_before) != b"\n":
            text += b"\n"
        size = page.offset + len(text)
        pair_sum = page.pair_sum_before + _pair_sum(page.byte_before, text)
        return (size % (1 << 16)) << 16 | pair_sum % (1 << 16)

    def next_line(self, offset: int) -> int | None:
        """The offset behind the first line end at `offset` or later."""
        for page in self._pages_between(offset, self.size):
            found = self._text_of(page, page).find(b"\n", max(offset - page.offset, 0))
            if found >= 0:
                return page.offset + found + 1
        return None

    def lines_between(self, start: int, end: int) -> int:
        """The number of line ends between two offsets."""
        return sum(piece.count(b"\n") for piece in self.pieces(start, end))

    def end_of_line(self, line: int) -> int | None:
        """The offset behind a line, where the first is line 1."""
        for page in self._pages:
            text = self._text_of(page, page)
            line_ends = text.count(b"\n")
            if line_ends >= line:
                behind_it = text.split(b"\n", line)[-1]
                return page.offset + len(text) - len(behind_it)
            line -= line_ends
        return None


def _pair_sum(byte_before: bytes, text: bytes) -> int:
    """The sum of the products of neighbouring bytes. Both wrap around, since narrow numbers are quick."""
    if not text:
        return 0
    values = np.frombuffer(text, np.uint8)
    across_pages = byte_before[0] * text[0] % 256 if byte_before else 0
    return across_pages + int((values[:-1] * values[1:]).sum(dtype=np.uint16))


def _block_number(page: _Page) -> int:
    return page.file_offset // BLOCK_BYTES
