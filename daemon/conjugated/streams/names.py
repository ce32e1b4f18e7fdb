"""A compiled hash index that numbers texts."""

import secrets

import numpy as np

from ..compiled.kernels import (
    Bytes,
    BytesOut,
    Codes,
    CodesOut,
    Offsets,
    OffsetsOut,
    copy_bytes,
    inlined,
    kernel,
    load_word,
    prefetch,
)
from ..pacing import aside
from .columns import grown, slot_count, zeros
from .texts import Texts, equal

# Unknown to senders, so that they cannot choose names that collide.
SEED = secrets.randbits(62)


class NameIndex:
    """Numbers texts from 1 in the order in which they are added. 0 stands for an unknown one.

    A slot holds a number in its low bits, and in the rest the text's hash, which spares most comparisons.
    """

    def __init__(self) -> None:
        self.end = 1  # The next number.
        self._content = np.zeros(64, np.uint8)
        self._starts = np.array([0, 1], np.int64)
        self._slots = np.zeros(slot_count(0), np.uint32)

    @property
    def texts(self) -> Texts:
        """Indexed by number. Nothing in it changes later, so it serves as a copy."""
        return Texts(self._content, self._starts[: self.end + 1])

    @property
    def text_bytes(self) -> int:
        return int(self._starts[self.end])

    def lengths(self, numbers: Codes) -> Offsets:
        """In bytes, with the NUL that ends each text."""
        return self._starts[1:].take(numbers) - self._starts.take(numbers)

    def find_one(self, text: str) -> int:
        encoded = np.frombuffer(text.encode(), np.uint8)
        return _find_one(self._slots, self._content, self._starts, encoded, SEED)

    def find(self, texts: Texts) -> Codes:
        return self._look_up(texts, add=False)

    def add(self, texts: Texts) -> Codes:
        used = int(self._starts[self.end])
        self._content = grown(self._content, used, used + int(texts.starts[-1] - texts.starts[0]))
        self._starts = grown(self._starts, self.end + 1, self.end + 1 + texts.size)
        if slot_count(self.end + texts.size) > self._slots.size:
            self._slots = aside(64 * self.end, lambda: self._rehashed(slot_count(self.end + texts.size)))
        numbers = self._look_up(texts, add=True)
        self.end = max(self.end, int(numbers.max(initial=0)) + 1)
        return numbers

    def _rehashed(self, size: int) -> Codes:
        slots = zeros((size,), np.uint32)
        _rehash(slots, self._content, self._starts, self.end, SEED)
        return slots

    def _look_up(self, texts: Texts, add: bool) -> Codes:
        numbers = np.empty(texts.size, np.uint32)
        _look_up(self._slots, self._content, self._starts, self.end if add else 0, *texts, SEED, numbers)
        return numbers


@inlined
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inlined
def _hash(text: Bytes, start: int, length: int, seed: int) -> int:
    state = np.uint64(seed + length)
    last = np.uint64(0)
    if length >= 8:
        for offset in range(start, start + length - 8, 8):
            state = _mix(state, load_word(text, offset))
        last = load_word(text, start + length - 8)
    else:
        for offset in range(start, start + length):
            last = (last << np.uint64(8)) | np.uint64(text[offset])
    return int(np.int64(_mix(_mix(state, last), np.uint64(seed)) >> np.uint64(32)))


@inlined
def _probe(slots: Codes, content: Bytes, starts: Offsets, text: Bytes, start: int, length: int, hashed: int) -> int:
    """The slot that holds the text, or the empty one where it belongs."""
    mask = slots.size - 1
    slot = hashed & mask
    while slots[np.uint64(slot)]:
        entry = slots[np.uint64(slot)]
        if entry ^ hashed <= mask:
            number = np.uint64(entry & mask)
            held = starts[number]
            if starts[number + np.uint64(1)] - held - 1 == length and equal(content, held, text, start, length):
                break
        slot = (slot + 1) & mask
    return slot


@kernel
def _find_one(slots: Codes, content: Bytes, starts: Offsets, text: Bytes, seed: int) -> int:
    slot = _probe(slots, content, starts, text, 0, text.size, _hash(text, 0, text.size, seed))
    return int(slots[slot] & (slots.size - 1))


@inlined
def _guess(slots: Codes, hashed: int) -> np.uint64:
    """The number that a hash probably leads to, or 0, without a branch."""
    mask = slots.size - 1
    first, second = slots[np.uint64(hashed & mask)], slots[np.uint64((hashed + 1) & mask)]
    entry = first if first ^ hashed <= mask else second
    return np.uint64((entry & mask) * (entry ^ hashed <= mask))


@kernel
def _look_up(
    slots: CodesOut,
    content: BytesOut,
    starts: OffsetsOut,
    end: int,
    text: Bytes,
    text_starts: Offsets,
    seed: int,
    numbers: CodesOut,
) -> None:
    """With `end`, the next number, unknown texts are added."""
    mask = slots.size - 1
    for i in range(numbers.size):
        numbers[i] = _hash(text, text_starts[i], text_starts[i + 1] - text_starts[i] - 1, seed)
    for i in range(numbers.size):
        # A look-up is three dependent cache misses; each is started some names ahead.
        if slots.size > 1 << 15 and i + 24 < numbers.size:
            prefetch(slots, numbers[i + 24] & mask)
            prefetch(starts, _guess(slots, numbers[i + 16]))
            prefetch(content, starts[_guess(slots, numbers[i + 8])])
        hashed, start, length = numbers[i], text_starts[i], text_starts[i + 1] - text_starts[i] - 1
        slot = np.uint64(_probe(slots, content, starts, text, start, length, hashed))
        if end and not slots[slot]:
            starts[end + 1] = copy_bytes(content, starts[end], text, start, length + 1)
            slots[slot] = (hashed & ~mask) | end
            end += 1
        numbers[i] = slots[slot] & mask


@kernel
def _rehash(slots: CodesOut, content: Bytes, starts: Offsets, end: int, seed: int) -> None:
    mask, hashes = slots.size - 1, np.empty(end, np.uint32)
    for number in range(1, end):
        hashes[number] = _hash(content, starts[number], starts[number + 1] - starts[number] - 1, seed)
    for number in range(1, end):
        prefetch(slots, hashes[min(number + 16, end - 1)] & mask)
        slot = hashes[number] & mask
        while slots[np.uint64(slot)]:
            slot = (slot + 1) & mask
        slots[np.uint64(slot)] = (hashes[number] & ~mask) | number
