"""Names without a Python object for each: one byte array, and a compiled hash index over it."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conjugated_client.wire import Joined

from ..models.compiled import (
    Bytes,
    BytesOut,
    Codes,
    CodesOut,
    Mask,
    Offsets,
    OffsetsOut,
    copy_bytes,
    inlined,
    kernel,
    load_word,
    prefetch,
)
from .columns import grown, slot_count, zeros

# Unknown to senders, so that they cannot choose names that collide.
SEED = secrets.randbits(62)


class Texts(NamedTuple):
    """Text i is `content[starts[i] : starts[i + 1] - 1]`; a NUL ends each."""

    content: Bytes
    starts: Offsets

    @classmethod
    def split(cls, joined: bytes) -> "Texts":
        content = np.frombuffer(joined, np.uint8)
        ends = np.flatnonzero(content == 0)
        starts = np.zeros(ends.size + 1, np.int64)
        np.add(ends, 1, out=starts[1:])
        return cls(content, starts)

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        return cls.split(Joined.of(texts))

    @classmethod
    def chain(cls, parts: Sequence["Texts"]) -> "Texts":
        return parts[0] if len(parts) == 1 else cls.split(b"".join(part.joined() for part in parts))

    @property
    def size(self) -> int:
        return self.starts.size - 1

    def lengths(self) -> Offsets:
        return np.diff(self.starts) - 1

    def take(self, chosen: Codes) -> "Texts":
        chosen, starts = np.asarray(chosen, np.uint32), np.empty(chosen.size + 1, np.int64)
        content = np.empty(_lay_out(self.starts, chosen, starts), np.uint8)
        _gather(self.content, self.starts, chosen, content)
        return Texts(content, starts)

    def order(self) -> Codes:
        """The positions by code point. Each pass sorts what is still tied by its next few bytes."""
        order, tied = np.arange(self.size, dtype=np.uint32), np.arange(self.size)
        groups, depth = np.zeros(self.size, np.int64), _shared_prefix(*self)
        while tied.size > 1:
            whole = tied.size == order.size
            width, members = (63 - int(groups[-1]).bit_length()) // 8, order if whole else order.take(tied)
            _append_bytes(*self, members, depth, width, groups)
            rising = np.argsort(groups)
            order[slice(None) if whole else tied], keys = members.take(rising), groups.take(rising)
            differs = np.concatenate(([True], keys[1:] != keys[:-1], [True]))
            if differs.all():
                break
            still = np.flatnonzero(~(differs[1:] & differs[:-1]) & (keys & 0xFF != 0))
            tied, groups, depth = tied[still], np.cumsum(differs[still]), depth + width
        return order

    def hashes(self) -> Codes:
        """The same in every process and release, since a cluster's partitions rest on them."""
        hashes = np.empty(self.size, np.uint32)
        _fixed_hashes(*self, hashes)
        return hashes

    def start_with(self, prefix: bytes, chosen: Codes) -> Mask:
        found = np.empty(chosen.size, np.uint8)
        _start_with(*self, chosen, np.frombuffer(prefix, np.uint8), found)
        return found.view(bool)

    def joined(self) -> Joined:
        return Joined(self.content[self.starts[0] : self.starts[-1]].data)

    def tolist(self) -> list[str]:
        return self.joined().names()

    def text(self, position: int) -> str:
        return self.content[self.starts[position] : self.starts[position + 1] - 1].tobytes().decode()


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
            self._slots = zeros((slot_count(self.end + texts.size),), np.uint32)
            _rehash(self._slots, self._content, self._starts, self.end, SEED)
        numbers = self._look_up(texts, add=True)
        self.end = max(self.end, int(numbers.max(initial=0)) + 1)
        return numbers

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
def equal(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    if length < 8 and left_start + 8 <= left.size and right_start + 8 <= right.size:
        differences = load_word(left, left_start) ^ load_word(right, right_start)
        return bool(differences & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)) == 0)  # Little-endian.
    if length < 8:
        for offset in range(length):  # noqa: SIM110 (Numba has no generators to give `all`)
            if left[left_start + offset] != right[right_start + offset]:
                return False
        return True
    for offset in range(0, length - 8, 8):
        if load_word(left, left_start + offset) != load_word(right, right_start + offset):
            return False
    return bool(load_word(left, left_start + length - 8) == load_word(right, right_start + length - 8))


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


@kernel
def _shared_prefix(content: Bytes, starts: Offsets) -> int:
    shared = starts[1] - starts[0] - 1 if starts.size > 1 else 0
    for i in range(1, starts.size - 1):
        length = (
            shared
            if starts[i + 1] - starts[i] > shared and equal(content, starts[i], content, starts[0], shared)
            else 0
        )
        while length < shared and content[starts[i] + length] == content[starts[0] + length]:
            length += 1
        shared = length
    return int(shared)


@kernel
def _append_bytes(content: Bytes, starts: Offsets, chosen: Codes, depth: int, width: int, keys: OffsetsOut) -> None:
    for i in range(chosen.size):
        key, start, last = keys[i], starts[chosen[i]] + depth, starts[chosen[i] + 1] - 1
        for offset in range(start, start + width):
            key = (key << 8) | content[np.uint64(min(offset, last))]
        keys[i] = key


@kernel
def _start_with(content: Bytes, starts: Offsets, chosen: Codes, prefix: Bytes, found: BytesOut) -> None:
    for i in range(chosen.size):
        start = starts[chosen[i]]
        found[i] = starts[chosen[i] + 1] - start > prefix.size and equal(content, start, prefix, 0, prefix.size)


@kernel
def _fixed_hashes(content: Bytes, starts: Offsets, hashes: CodesOut) -> None:
    """FNV-1a, with its high bits mixed into the low ones that a remainder uses."""
    for i in range(hashes.size):
        state = np.uint64(0xCBF29CE484222325)
        for offset in range(starts[i], starts[i + 1] - 1):
            state = (state ^ np.uint64(content[offset])) * np.uint64(0x100000001B3)
        hashes[i] = ((state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)


@kernel
def _lay_out(starts: Offsets, chosen: Codes, new_starts: OffsetsOut) -> int:
    filled = new_starts[0] = 0
    for i in range(chosen.size):
        filled += starts[chosen[i] + np.uint64(1)] - starts[chosen[i]]
        new_starts[i + 1] = filled
    return filled


@kernel
def _gather(content: Bytes, starts: Offsets, chosen: Codes, gathered: BytesOut) -> None:
    filled = 0
    for position in chosen:
        filled = copy_bytes(
            gathered, filled, content, starts[position], starts[position + np.uint64(1)] - starts[position]
        )
