"""How a file is known again: by a few hundred checksums of its text, whatever its size or name.

One checksum covers all that was imported, and a file that begins with exactly that text is the same file, grown.
The others only tell a different file, which counts in full, from an edited or shortened one, which stops the
import with a question.
"""

import bisect
import itertools
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from .blocks import BLOCK_BYTES, whole_lines
from .content import Content

SAMPLES = 32
LONGEST_PASSAGE_BYTES = 512
_SHORTEST_MOVABLE_BYTES = 48  # A shorter passage of zeros and ones would be found nearby by chance.


class Sample(NamedTuple):
    """A row, and the passage of several rows that begins with it."""

    offset: int
    row: int
    passage_bytes: int
    passage: int


class Outline(Struct, array_like=True):
    """The checksums of a file's text, up to `size`."""

    path: int
    size: int
    checksum: int
    prefixes: list[int]  # One for each of the offsets that `_marks` gives.
    early_rows: int  # Of the rows just behind the first, to find a copy whose first row or title was edited.
    samples: list[Sample]

    @property
    def clues(self) -> list[int]:
        """What the daemon finds related files by. A file has no clue in common with one that shares only its header."""
        return list(filter(None, [self.path, self.checksum, self.early_rows, *self.prefixes]))

    def is_start_of(self, content: Content) -> bool:
        """Whether this is the outline of that text, or of what it grew from."""
        return self.size <= content.size and content.checksum(self.size) == self.checksum


class Kinship(Enum):
    """What a file seems to be to an imported one that it did not grow from."""

    UNRELATED = auto()
    SHORTER_COPY = auto()
    EDITED = auto()


def outline_of(content: Content, path: int, start: int, end: int) -> Outline:
    """The outline of a file whose rows lie between two offsets."""
    marks = _marks(content, start, end)
    early_rows = content.read(start, min(start + 10_000, end)).split(b"\n")[1:-1][:3]
    return Outline(
        path=path,
        size=end,
        checksum=content.checksum(end),
        prefixes=[content.checksum(mark) for mark in marks],
        early_rows=zlib.crc32(b"\n".join(early_rows)),
        samples=_samples(content, start, end),
    )


def _marks(content: Content, start: int, end: int) -> list[int]:
    """The ends of the first rows, and then of rows that are each about an eighth further on."""
    marks = []
    mark = content.next_line(start)
    while mark is not None and mark <= end:
        marks.append(mark)
        mark = content.next_line(mark + (mark - start) // 8)
    return marks


def _samples(content: Content, start: int, end: int) -> list[Sample]:
    """Rows from all over the file, at even distances."""
    samples: list[Sample] = []
    passage_bytes = min((end - start) // SAMPLES, LONGEST_PASSAGE_BYTES)
    for number in range(SAMPLES):
        offset = start
        if target := (end - start) * number // SAMPLES:
            offset = content.next_line(start + target - 1) or end
        if offset >= end or (samples and samples[-1].offset == offset):
            continue
        row = content.read(offset, min(content.next_line(offset) or end, end))
        passage = content.read(offset, min(offset + max(passage_bytes, len(row)), end))
        samples.append(Sample(offset, zlib.crc32(_bare_rows(row + b"\n")[0]), len(passage), zlib.crc32(passage)))
    return samples


def kinships(content: Content, start: int, own: Outline, others: list[Outline]) -> list[Kinship]:
    """What a file, whose rows begin at `start`, seems to be to each of some imported ones."""
    if not others:
        return []
    marks = _marks(content, start, own.size)
    wanted = {sample.row for other in others for sample in other.samples}
    reach = max(BLOCK_BYTES, max(other.size for other in others) // 10)
    # Looking at every row of a large file takes longer than importing it. An edited one has old rows near an end.
    if own.size > 2 * reach:
        ends = itertools.chain(content.pieces(0, reach), content.pieces(own.size - reach, own.size))
        if len(_lines_of_unique_rows(ends, wanted)) < 2:
            wanted = set()
    lines = _lines_of_unique_rows(content.pieces(0, own.size), wanted) if wanted else {}
    return [_kinship(content, start, marks, lines, own, other) for other in others]


def _kinship(
    content: Content, start: int, marks: list[int], lines: dict[int, int], own: Outline, other: Outline
) -> Kinship:
    """Files that merely open alike, as daily files may, are unrelated. Under the same path, less is suspicious."""
    same_path = own.path == other.path
    pairs = zip(own.prefixes, other.prefixes, strict=False)
    common_marks = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if own.size < other.size and 0 < common_marks == len(marks):
        return Kinship.SHORTER_COPY

    opening = marks[common_marks - 1] - start if common_marks else 0
    if opening and opening >= 0.85 * (min(own.size, other.size) - start):
        return Kinship.EDITED
    if opening and same_path and opening >= 0.5 * (other.size - start):
        return Kinship.EDITED

    # Rows that tell themselves apart, as by a time, are found wherever they have moved.
    found = [lines.get(sample.row) for sample in other.samples]
    in_order = _longest_rising([line for line in found if line is not None])
    goes_on_after_change = any(before is None and after is not None for before, after in itertools.pairwise(found))
    if in_order >= 0.5 * len(found) and (same_path or goes_on_after_change):
        return Kinship.EDITED

    # Rows that repeat, such as bare zeros and ones, are told apart by the rows behind them.
    passages = sum(_has_passage(content, sample) for sample in other.samples)
    if passages >= (0.65 if same_path else 0.9) * len(other.samples):
        return Kinship.EDITED
    return Kinship.UNRELATED


def _bare_rows(text: bytes) -> list[bytes]:
    """Lines without what another program may save differently: separators, quotes, and a whole number's ".0"."""
    return text.replace(b".0,", b",").replace(b".0\n", b"\n").translate(None, b"\"',;.\t ").splitlines()


def _lines_of_unique_rows(pieces: Iterator[bytes], wanted: set[int]) -> dict[int, int]:
    """For each of some rows' checksums that occurs exactly once in the file, its line."""
    lines: dict[int, int] = {}
    lines_before = 0
    for text in whole_lines(pieces):
        rows = _bare_rows(text)
        present = wanted.intersection(map(zlib.crc32, rows))
        if present:
            checksums = np.fromiter(map(zlib.crc32, rows), np.uint32)
            for checksum in present:
                positions = np.flatnonzero(checksums == checksum)
                if positions.size == 1 and checksum not in lines:
                    lines[checksum] = lines_before + int(positions[0])
                else:
                    lines.pop(checksum, None)
                    wanted = wanted - {checksum}
        lines_before += len(rows)
    return lines


def _longest_rising(numbers: list[int]) -> int:
    """The length of the longest increasing subsequence, by patience sorting."""
    tops: list[int] = []
    for number in numbers:
        pile = bisect.bisect_left(tops, number)
        tops[pile : pile + 1] = [number]
    return len(tops)


def _has_passage(content: Content, sample: Sample) -> bool:
    """Whether the passage is in its old place, or as near to it as an edit of a few rows would leave it."""
    size = sample.passage_bytes
    reach = min(size, sample.offset) if size >= _SHORTEST_MOVABLE_BYTES else 0
    nearby = content.read(sample.offset - reach, sample.offset + size + reach)
    return any(zlib.crc32(nearby[shift : shift + size]) == sample.passage for shift in range(2 * reach + 1))
