"""Many texts without a Python object for each: one byte array, and where each begins.

A batch can name a million streams, and making a `str` of each would cost more than applying its values. So names and
labels stay as UTF-8 with a NUL after each, as they come over the wire, and kernels work on those bytes.
"""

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
        """The texts in bytes that have a NUL after each. The bytes are not copied."""
        content = np.frombuffer(joined, np.uint8)
        ends = np.flatnonzero(content == 0)
        starts = np.zeros(ends.size + 1, np.int64)
        np.add(ends, 1, out=starts[1:])
        return cls(content, starts)

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        """From strings. One that contains a NUL becomes two texts, which callers notice by the size."""
        return cls.split(Joined.of(texts))

    @classmethod
    def chain(cls, parts: Sequence["Texts"]) -> "Texts":
        """The texts of all the parts, one part after another."""
        return parts[0] if len(parts) == 1 else cls.split(b"".join(part.joined() for part in parts))

    @property
    def size(self) -> int:
        return self.starts.size - 1

    def lengths(self) -> Offsets:
        """The length of each text in bytes, without its NUL."""
        return np.diff(self.starts) - 1

    def take(self, chosen: Codes) -> "Texts":
        """A copy of the texts at these positions."""
        chosen = np.asarray(chosen, np.uint32)
        starts = np.empty(chosen.size + 1, np.int64)
        content = np.empty(_lay_out(self.starts, chosen, starts), np.uint8)
        _gather(self.content, self.starts, chosen, content)
        return Texts(content, starts)

    def order(self) -> Codes:
        """The positions that sort the texts by code point, which for UTF-8 is the order of their bytes.

        This is a radix sort from the front. Each pass looks only at the texts that are still tied with a neighbour.
        It gives each an integer key, made of its group of ties and its next few bytes, and lets NumPy sort those.
        """
        order = np.arange(self.size, dtype=np.uint32)
        tied = np.arange(self.size)  # Places in `order`.
        keys = np.zeros(self.size, np.int64)  # A pass starts with the number of each one's group, which rises.
        depth = _shared_prefix(self.content, self.starts)
        while tied.size > 1:
            all_tied = tied.size == order.size  # Then indexing by `tied` is spared.
            members = order if all_tied else order.take(tied)
            width = (63 - int(keys[-1]).bit_length()) // 8  # As many bytes as fit beside the highest group.
            _append_bytes(self.content, self.starts, members, depth, width, keys)
            rising = np.argsort(keys)
            order[slice(None) if all_tied else tied] = members.take(rising)
            keys = keys.take(rising)
            differs = np.concatenate(([True], keys[1:] != keys[:-1], [True]))  # From the key before.
            if differs.all():
                break
            is_alone = differs[1:] & differs[:-1]
            goes_on = keys & 0xFF != 0  # Tied texts that have reached their NUL are equal.
            still_tied = np.flatnonzero(~is_alone & goes_on)
            tied = tied[still_tied]
            keys = np.cumsum(differs[still_tied])
            depth += width
        return order

    def hashes(self) -> Codes:
        """A hash of each text. It is the same in every process and release, since partitions rest on it."""
        hashes = np.empty(self.size, np.uint32)
        _fixed_hashes(*self, hashes)
        return hashes

    def start_with(self, prefix: bytes, chosen: Codes) -> Mask:
        """Whether each of the chosen texts starts with the prefix."""
        found = np.empty(chosen.size, np.uint8)
        _start_with(*self, chosen, np.frombuffer(prefix, np.uint8), found)
        return found.view(bool)

    def joined(self) -> Joined:
        """All texts as bytes, with a NUL after each."""
        return Joined(self.content[self.starts[0] : self.starts[-1]].data)

    def tolist(self) -> list[str]:
        """All texts as strings."""
        return self.joined().names()

    def text(self, position: int) -> str:
        """One text as a string."""
        return self.content[self.starts[position] : self.starts[position + 1] - 1].tobytes().decode()


@inlined
def equal(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    """Whether two stretches of bytes are equal. It compares words of eight bytes, and never reads past an array."""
    if length < 8 and left_start + 8 <= left.size and right_start + 8 <= right.size:
        # One word holds either text and whatever follows it. Words are little-endian, so the text is the low bytes.
        differences = load_word(left, left_start) ^ load_word(right, right_start)
        within_text = (np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)
        return bool(differences & within_text == 0)
    if length < 8:
        for offset in range(length):  # noqa: SIM110 (Numba has no generators to give `all`)
            if left[left_start + offset] != right[right_start + offset]:
                return False
        return True
    for offset in range(0, length - 8, 8):
        if load_word(left, left_start + offset) != load_word(right, right_start + offset):
            return False
    # The last word ends where the text does, and may overlap the one before it.
    return bool(load_word(left, left_start + length - 8) == load_word(right, right_start + length - 8))


@kernel
def _shared_prefix(content: Bytes, starts: Offsets) -> int:
    """How many bytes all texts have in common at their start."""
    shared = starts[1] - starts[0] - 1 if starts.size > 1 else 0
    for i in range(1, starts.size - 1):
        is_long_enough = starts[i + 1] - starts[i] > shared
        if is_long_enough and equal(content, starts[i], content, starts[0], shared):
            continue
        length = 0
        while length < shared and content[starts[i] + length] == content[starts[0] + length]:
            length += 1
        shared = length
    return int(shared)


@kernel
def _append_bytes(content: Bytes, starts: Offsets, chosen: Codes, depth: int, width: int, keys: OffsetsOut) -> None:
    """Shifts `width` bytes of each chosen text, from `depth` on, into its key. A short text repeats its NUL."""
    for i in range(chosen.size):
        key = keys[i]
        start = starts[chosen[i]] + depth
        last = starts[chosen[i] + 1] - 1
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
    """Works out where the chosen texts start once they are gathered. Gives their total length."""
    filled = 0
    new_starts[0] = 0
    for i in range(chosen.size):
        filled += starts[chosen[i] + np.uint64(1)] - starts[chosen[i]]
        new_starts[i + 1] = filled
    return filled


@kernel
def _gather(content: Bytes, starts: Offsets, chosen: Codes, gathered: BytesOut) -> None:
    """Copies the chosen texts end to end."""
    filled = 0
    for position in chosen:
        start = starts[position]
        length = starts[position + np.uint64(1)] - start
        filled = copy_bytes(gathered, filled, content, start, length)
