"""Whether a file that did not grow from an imported one is a different file, or that one changed.

A different file counts in full, and a changed one stops the import. Two independent logs of the same source can
look much alike, above all if their rows take few values. So a likeness is evidence only if chance would hardly
produce it.
"""

import functools
import itertools
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from .blocks import BLOCK_BYTES, whole_lines
from .content import Content
from .outline import Outline, Sample, marks_of, row_checksums, samples_of

_NEGLIGIBLE_CHANCE = 1e-5
_CONVINCING_BITS = 24  # Independent files share a text with this much information about once in 2 ** 24 tries.
_CONTROL_SAMPLES = 256
_SHORTEST_MOVABLE_BYTES = 48  # A shorter passage of zeros and ones would be found nearby by chance.


class Kinship(Enum):
    """What a file seems to be to an imported one that it did not grow from."""

    UNRELATED = auto()
    SHORTER_COPY = auto()
    REORDERED = auto()
    EDITED = auto()


class Comparison:
    """Compares a file, whose rows begin at `start`, with some imported ones. It reads the file once for all."""

    def __init__(self, content: Content, start: int, own: Outline, others: list[Outline]) -> None:
        self._content = content
        self._start = start
        self._own = own
        self._others = others

    def kinship(self, other: Outline) -> Kinship:
        """What the file is to one of the others. Under the same path, less likeness is suspicious."""
        own = self._own
        pairs = zip(own.prefixes, other.prefixes, strict=False)
        common_marks = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if own.size < other.size and 0 < common_marks == len(own.prefixes):
            is_rotated = own.path == other.path and self._is_monotonous()
            return Kinship.UNRELATED if is_rotated else Kinship.SHORTER_COPY
        if own.all_rows == other.all_rows and self._has_telling_frequencies():
            return Kinship.REORDERED
        if self._opens_alike(other, common_marks) or self._has_rows_of(other) or self._has_passages_of(other):
            return Kinship.EDITED
        return Kinship.UNRELATED

    def _is_monotonous(self) -> bool:
        """Whether this file is nearly all one row, as any log of rare events begins."""
        rows = _whole_rows(self._content.read(self._start, min(self._start + BLOCK_BYTES, self._own.size)))
        return 2 * len(set(rows)) <= len(rows) and _information_bits(rows) < _CONVINCING_BITS

    def _has_telling_frequencies(self) -> bool:
        """Whether an independent file would hardly have each distinct row just as often as this one."""
        # The whole file's counts are larger than the sample's, and so even less likely to be matched.
        _, occurrences = np.unique([sample.row for sample in self._controls], return_counts=True)
        if occurrences.max() == 1:
            return True  # No row repeats, so none would be expected in another file.
        # Two Poisson counts of mean n are equal with probability about 1 / sqrt(4 pi n). The commonest row's count
        # follows from the others'.
        free_counts = np.sort(occurrences)[:-1]
        log_chance = -0.5 * np.log(4 * np.pi * free_counts).sum()
        return bool(log_chance < math.log(_NEGLIGIBLE_CHANCE))

    def _opens_alike(self, other: Outline, common_marks: int) -> bool:
        """Whether most of one file is the start of the other. Daily files may share a shorter opening."""
        if not common_marks:
            return False
        start = self._start
        opening = marks_of(self._content, start, self._own.size)[common_marks - 1] - start
        is_most_of_either = opening >= 0.85 * (min(self._own.size, other.size) - start)
        is_half_of_old = opening >= 0.5 * (other.size - start)
        if not (is_most_of_either or (is_half_of_old and self._own.path == other.path)):
            return False
        text = self._content.read(start, start + min(opening, BLOCK_BYTES))
        return _information_bits(_whole_rows(text)) >= _CONVINCING_BITS

    def _has_rows_of(self, other: Outline) -> bool:
        """Whether many of the other file's sampled rows are here, in any order, and more than chance would bring."""
        found = [self._occurrences[sample.row] > 0 for sample in other.samples]
        if not any(found) or sum(found) < 0.5 * len(found):
            return False
        # An independent row occurs in this file about as often as one of its own rows occurs a second time
        # (the Good-Turing estimate).
        repeats = [self._occurrences[sample.row] > 1 for sample in self._controls]
        chance_for_each = sum(repeats) / len(repeats)
        if _binomial_tail(sum(found), len(found), chance_for_each) > _NEGLIGIBLE_CHANCE:
            return False
        goes_on_after_change = any(after and not before for before, after in itertools.pairwise(found))
        return self._own.path == other.path or goes_on_after_change or sum(found) >= 0.85 * len(found)

    @functools.cached_property
    def _controls(self) -> list[Sample]:
        """A sample of this file's own rows."""
        return samples_of(self._content, self._start, self._own.size, _CONTROL_SAMPLES)

    @functools.cached_property
    def _occurrences(self) -> Counter[int]:
        """How often this file has each row that was sampled, from the others or from itself."""
        content, size = self._content, self._own.size
        wanted = {sample.row for other in self._others for sample in other.samples}
        # Looking at every row of a large file takes longer than importing it. A changed one has old rows near an end.
        reach = max(BLOCK_BYTES, max(other.size for other in self._others) // 10)
        if size > 2 * reach:
            ends = itertools.chain(content.pieces(0, reach), content.pieces(size - reach, size))
            if list(_count_rows(ends, wanted).values()).count(1) < 2:
                return Counter()
        wanted.update(sample.row for sample in self._controls)
        return _count_rows(content.pieces(self._start, size), wanted)

    def _has_passages_of(self, other: Outline) -> bool:
        """Whether most sampled passages are still there. They tell apart rows that repeat, such as zeros and ones."""
        found = [match for sample in other.samples if (match := self._find_passage(sample))]
        needed_share = 0.65 if self._own.path == other.path else 0.9
        if len(found) < needed_share * len(other.samples):
            return False
        # An edit moves all that follows it by the same distance, whereas chance matches each have their own.
        rows_by_shift: dict[int, list[bytes]] = defaultdict(list)
        for shift, passage in found:
            rows_by_shift[shift] += _whole_rows(passage)
        return any(_information_bits(rows) >= _CONVINCING_BITS for rows in rows_by_shift.values())

    def _find_passage(self, sample: Sample) -> tuple[int, bytes] | None:
        """How far the passage has moved, and its text. It is sought as far as an edit of a few rows would move it."""
        size = sample.passage_bytes
        reach = min(size, sample.offset) if size >= _SHORTEST_MOVABLE_BYTES else 0
        nearby = self._content.read(sample.offset - reach, sample.offset + size + reach)
        for shift in sorted(range(-reach, reach + 1), key=abs):
            text = nearby[reach + shift : reach + shift + size]
            if zlib.crc32(text) == sample.passage:
                return shift, text
        return None


def _whole_rows(text: bytes) -> list[bytes]:
    return text.split(b"\n")[:-1]


def _information_bits(rows: list[bytes]) -> float:
    """Shannon's information in these rows, by their own frequencies. Rows that are all the same have none."""
    return sum(count * math.log2(len(rows) / count) for count in Counter(rows).values())


def _binomial_tail(successes: int, trials: int, chance: float) -> float:
    """The probability of at least so many successes."""
    return sum(
        math.comb(trials, count) * chance**count * (1 - chance) ** (trials - count)
        for count in range(successes, trials + 1)
    )


def _count_rows(pieces: Iterator[bytes], wanted: set[int]) -> Counter[int]:
    """How often each of some rows' checksums occurs in a text."""
    sought = np.array(list(wanted), np.uint32)
    counts: Counter[int] = Counter()
    for text in whole_lines(pieces):
        checksums = np.sort(row_checksums(text))
        occurrences = checksums.searchsorted(sought, "right") - checksums.searchsorted(sought, "left")
        counts.update(dict(zip(sought.tolist(), occurrences.tolist(), strict=True)))
    return counts
