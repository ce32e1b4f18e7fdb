"""Many texts without a Python object for each: one byte array, and where each begins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.encoding import Joined

from ..compiled.kernels import (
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
)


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
