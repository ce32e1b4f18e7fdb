"""A compiled hash index that numbers texts, such as the names of streams.

It does the job of a `dict` from text to number, but looks up a whole batch in one call and has no Python object for
a text. The texts lie end to end in one byte array, in the order of their numbers. They are never removed.

The hash table uses linear probing (Knuth, The Art of Computer Programming, section 6.4). Its size is a power of two,
so `hash & mask` is the slot where a search starts. It is at most half full, so every number fits within the mask
too. That leaves a slot's high bits free to hold those of the text's hash:

    entry = (hash & ~mask) | number

`entry ^ hash <= mask` then says that those bits agree, and only then are the texts compared. An empty slot is 0.

Indices in the kernels are cast to `np.uint64`, which spares Numba's test for a negative index.
"""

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
REHASH_WORK_BYTES = 64  # Moving an entry to a larger hash table takes as long as copying this much.
_CACHED_SLOTS = 1 << 15  # An index of up to this size stays in the processor's cache, and needs no prefetching.


class NameIndex:
    """Numbers texts from 1 in the order in which they are added. 0 stands for an unknown one."""

    def __init__(self) -> None:
        self.end = 1  # The next number.
        self._content = np.zeros(64, np.uint8)
        self._starts = np.array([0, 1], np.int64)  # Number 0 has the empty text.
        self._slots = np.zeros(slot_count(0), np.uint32)

    @property
    def texts(self) -> Texts:
        """All texts, indexed by number. Nothing in them changes later, so they serve as a copy."""
        return Texts(self._content, self._starts[: self.end + 1])

    @property
    def text_bytes(self) -> int:
        """The length of all texts together."""
        return int(self._starts[self.end])

    def lengths(self, numbers: Codes) -> Offsets:
        """The lengths of these texts in bytes, with the NUL that ends each."""
        return self._starts[1:].take(numbers) - self._starts.take(numbers)

    def find_one(self, text: str) -> int:
        """The number of a text, or 0."""
        encoded = np.frombuffer(text.encode(), np.uint8)
        return _find_one(self._slots, self._content, self._starts, encoded, SEED)

    def find(self, texts: Texts) -> Codes:
        """The number of each text, or 0."""
        return self._look_up(texts, add=False)

    def add(self, texts: Texts) -> Codes:
        """The number of each text, after numbering those that are new."""
        # The kernel cannot grow arrays, so room is made as if every text were new.
        used = int(self._starts[self.end])
        self._content = grown(self._content, used, used + int(texts.starts[-1] - texts.starts[0]))
        self._starts = grown(self._starts, self.end + 1, self.end + 1 + texts.size)
        if slot_count(self.end + texts.size) > self._slots.size:
            self._slots = aside(REHASH_WORK_BYTES * self.end, lambda: self._rehashed(slot_count(self.end + texts.size)))
        numbers = self._look_up(texts, add=True)
        self.end = max(self.end, int(numbers.max(initial=0)) + 1)
        return numbers

    def _rehashed(self, size: int) -> Codes:
        slots = zeros((size,), np.uint32)
        _rehash(slots, self._content, self._starts, self.end, SEED)
        return slots

    def _look_up(self, texts: Texts, add: bool) -> Codes:
        numbers = np.empty(texts.size, np.uint32)
        next_number = self.end if add else 0
        _look_up(self._slots, self._content, self._starts, next_number, texts.content, texts.starts, SEED, numbers)
        return numbers


@inlined
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    """Stirs a word into a hash. Multiplying by 2**64 / golden ratio spreads bits up, and the shift back down."""
    state = (state ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inlined
def _hash(text: Bytes, start: int, length: int, seed: int) -> int:
    """A 32-bit hash that reads eight bytes at a time. The last word may overlap the one before it."""
    state = np.uint64(seed + length)
    last = np.uint64(0)
    if length >= 8:
        for offset in range(start, start + length - 8, 8):
            state = _mix(state, load_word(text, offset))
        last = load_word(text, start + length - 8)
    else:
        for offset in range(start, start + length):
            last = (last << np.uint64(8)) | np.uint64(text[offset])
    state = _mix(state, last)
    state = _mix(state, np.uint64(seed))
    return int(np.int64(state >> np.uint64(32)))


@inlined
def _probe(slots: Codes, content: Bytes, starts: Offsets, text: Bytes, start: int, length: int, hashed: int) -> int:
    """The slot that holds the text, or the empty one where it belongs."""
    mask = slots.size - 1
    slot = hashed & mask
    while slots[np.uint64(slot)]:
        entry = slots[np.uint64(slot)]
        if entry ^ hashed <= mask:  # The high bits of the hashes agree.
            number = np.uint64(entry & mask)
            held_start = starts[number]
            held_length = starts[number + np.uint64(1)] - held_start - 1
            if held_length == length and equal(content, held_start, text, start, length):
                break
        slot = (slot + 1) & mask
    return slot


@kernel
def _find_one(slots: Codes, content: Bytes, starts: Offsets, text: Bytes, seed: int) -> int:
    slot = _probe(slots, content, starts, text, 0, text.size, _hash(text, 0, text.size, seed))
    return int(slots[slot] & (slots.size - 1))


@inlined
def _guess(slots: Codes, hashed: int) -> np.uint64:
    """The number that a hash probably leads to, or 0. It tries two slots without a branch, only to prefetch."""
    mask = slots.size - 1
    first = slots[np.uint64(hashed & mask)]
    second = slots[np.uint64((hashed + 1) & mask)]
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
    """Puts each text's number in `numbers`. Unless `end` is 0, unknown texts are added and numbered from it.

    A first pass leaves the hashes in `numbers`, so that the second knows which memory it will need next.
    """
    mask = slots.size - 1
    for i in range(numbers.size):
        numbers[i] = _hash(text, text_starts[i], text_starts[i + 1] - text_starts[i] - 1, seed)
    for i in range(numbers.size):
        # A look-up is three dependent cache misses: the slot, the text's start, and the text.
        # Each is started eight names before the next one needs it, so that their waits overlap.
        if slots.size > _CACHED_SLOTS and i + 24 < numbers.size:
            prefetch(slots, numbers[i + 24] & mask)
            prefetch(starts, _guess(slots, numbers[i + 16]))
            prefetch(content, starts[_guess(slots, numbers[i + 8])])
        hashed = numbers[i]
        start = text_starts[i]
        length = text_starts[i + 1] - start - 1
        slot = np.uint64(_probe(slots, content, starts, text, start, length, hashed))
        if end and not slots[slot]:
            starts[end + 1] = copy_bytes(content, starts[end], text, start, length + 1)
            slots[slot] = (hashed & ~mask) | end
            end += 1
        numbers[i] = slots[slot] & mask


@kernel
def _rehash(slots: CodesOut, content: Bytes, starts: Offsets, end: int, seed: int) -> None:
    """Fills an empty hash table. The texts are distinct, so each takes the first free slot without a comparison."""
    mask = slots.size - 1
    hashes = np.empty(end, np.uint32)
    for number in range(1, end):
        hashes[number] = _hash(content, starts[number], starts[number + 1] - starts[number] - 1, seed)
    for number in range(1, end):
        prefetch(slots, hashes[min(number + 16, end - 1)] & mask)
        slot = hashes[number] & mask
        while slots[np.uint64(slot)]:
            slot = (slot + 1) & mask
        slots[np.uint64(slot)] = (hashes[number] & ~mask) | number
