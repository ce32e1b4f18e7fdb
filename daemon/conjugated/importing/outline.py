"""How a file is known again: by a few hundred checksums of its text, whatever its size or name.

One checksum covers all that was imported, and a file that begins with exactly that text is the same file, grown.
The others let the daemon find files that may be related, and let `kinship` judge whether they are.
"""

import zlib
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from .content import Content

SAMPLES = 32
LONGEST_PASSAGE_BYTES = 512
# Hashing every row of a large file would take longer than importing it, so only this much of each end is hashed.
HASHED_END_BYTES = 1 << 18
_ROW_CLUES = 6  # From each end.


class Sample(NamedTuple):
    """The checksums of a row, and of the passage of several rows that begins with it."""

    offset: int
    row: int
    passage_bytes: int
    passage: int


class Outline(Struct, array_like=True):
    """The checksums of a file's text, up to `size`."""

    path: int
    size: int
    checksum: int
    prefixes: list[int]  # Of the text up to each of the offsets that `marks_of` gives.
    early_rows: int  # Of the rows just behind the first, to find a copy whose first row or title was edited.
    rare_rows: list[int]  # Of some rows that occur once, to find a copy in another order.
    all_rows: int  # A checksum that the rows' order does not change.
    samples: list[Sample]

    @property
    def clues(self) -> list[int]:
        """What the daemon finds related files by. A header that two files share is no clue."""
        clues = [self.path, self.checksum, self.early_rows, self.all_rows, *self.rare_rows, *self.prefixes]
        return [clue for clue in clues if clue]

    def is_start_of(self, content: Content) -> bool:
        """Whether this is the outline of that text, or of what it grew from."""
        return self.size <= content.size and content.checksum(self.size) == self.checksum


def outline_of(content: Content, path: int, start: int, end: int) -> Outline:
    """The outline of a file whose rows lie between two offsets. `path` is the checksum of its path."""
    early_rows = content.read(start, min(start + 10_000, end)).split(b"\n")[1:-1][:3]
    if end - start <= 2 * HASHED_END_BYTES:
        checksums = row_checksums(content.read(start, end))
        rare_rows = _smallest_unique(checksums)
        all_rows = int(checksums.sum(dtype=np.uint32))
    else:
        head = row_checksums(content.read(start, start + HASHED_END_BYTES))
        tail = row_checksums(content.read(end - HASHED_END_BYTES, end))
        rare_rows = _smallest_unique(head) + _smallest_unique(tail)
        all_rows = content.unordered_checksum(end)
    return Outline(
        path=path,
        size=end,
        checksum=content.checksum(end),
        prefixes=[content.checksum(mark) for mark in marks_of(content, start, end)],
        early_rows=zlib.crc32(b"\n".join(early_rows)),
        rare_rows=rare_rows,
        all_rows=all_rows,
        samples=samples_of(content, start, end, SAMPLES),
    )


def marks_of(content: Content, start: int, end: int) -> list[int]:
    """The ends of the first rows, and then of rows that are each about an eighth further on."""
    marks = []
    mark = content.next_line(start)
    while mark is not None and mark <= end:
        marks.append(mark)
        mark = content.next_line(mark + (mark - start) // 8)
    return marks


def samples_of(content: Content, start: int, end: int, most: int) -> list[Sample]:
    """Rows from all over the file, at even distances."""
    samples: list[Sample] = []
    passage_bytes = min((end - start) // most, LONGEST_PASSAGE_BYTES)
    for number in range(most):
        offset = start
        if distance := (end - start) * number // most:
            offset = content.next_line(start + distance - 1) or end
        if offset >= end or (samples and samples[-1].offset == offset):
            continue
        row = content.read(offset, min(content.next_line(offset) or end, end))
        passage = content.read(offset, min(offset + max(passage_bytes, len(row)), end))
        samples.append(Sample(offset, int(row_checksums(row)[0]), len(passage), zlib.crc32(passage)))
    return samples


def row_checksums(text: bytes) -> NDArray[np.uint32]:
    """For each line, without what another program may save differently: separators, quotes, a whole number's ".0"."""
    if text and not text.endswith(b"\n"):
        text += b"\n"
    bare = text.replace(b".0,", b",").replace(b".0\n", b"\n").translate(None, b"\"',;.\t ")
    checksums = np.fromiter(map(zlib.crc32, bare.splitlines()), np.uint32)
    # A CRC is linear, so sums of the CRCs of similar rows often coincide. This scrambles each, one to one.
    checksums *= np.uint32(0x9E3779B1)
    checksums ^= checksums >> np.uint32(15)
    return checksums


def _smallest_unique(checksums: NDArray[np.uint32]) -> list[int]:
    """Two files with many rows in common probably share one of these, whatever the rows' order (MinHash)."""
    distinct, occurrences = np.unique(checksums, return_counts=True)
    smallest: list[int] = distinct[occurrences == 1][:_ROW_CLUES].tolist()
    return smallest
