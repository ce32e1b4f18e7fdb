"""A compiled index of things that belong to a parent: a stream's labels, or a window's panes.

A child is known by a *pair*, which is its parent's number and a key of its own in one integer. The index gives each
pair a small number, which serves as a series or a row of a table. It answers two questions:

- Which child has this pair? A hash table with linear probing holds the children's numbers.
- Which children has this parent? A linked list, newest first, runs from `first[parent]` through `following[child]`.

The numbers of removed children form one more list through `following`, from which they are given out again. In the
kernels, `held[child]` is a child's pair and `pairs` are the ones asked for.
"""

import numpy as np

from ..compiled.codes import distinct
from ..compiled.kernels import Codes, CodesOut, Offsets, OffsetsOut, inlined, kernel, prefetch
from ..pacing import aside
from .columns import grown, slot_count, zeros
from .names import REHASH_WORK_BYTES, SEED

CHILD_BYTES = 28  # Its pair, its link, and up to four slots of the hash table.


def pairs_of(parents: Codes, keys: Codes) -> Offsets:
    """Each parent and key in one integer, with the parent in the high 32 bits."""
    pairs = parents.astype(np.int64)
    pairs <<= 32
    pairs |= keys
    return pairs


def first_seen(pairs: Offsets) -> tuple[Codes, Codes]:
    """Where each distinct pair first occurs, and for every pair its place in that list.

    For [7, 9, 7, 4] these are [0, 1, 3] and [0, 1, 0, 2]. Unlike `numpy.unique` it keeps the order, and needs no
    sort.
    """
    firsts = np.empty(pairs.size, np.uint32)
    codes = np.empty(pairs.size, np.uint32)
    found = _first_seen(np.zeros(slot_count(pairs.size), np.uint32), pairs, SEED, firsts, codes)
    return firsts[:found], codes


class ChildIndex:
    """Numbers (parent, key) pairs from 1, and gives the numbers of removed ones out again. 0 means none."""

    def __init__(self) -> None:
        self.end = 1  # Above every number given out so far.
        self._free = 0  # The first of the removed children, which are linked too.
        self._size = 0  # How many children there are.
        self._pairs = np.zeros(1, np.int64)  # For each child; 0 once it is removed.
        self._following = np.zeros(1, np.uint32)  # For each child, the next in its list.
        self._first = np.zeros(1, np.uint32)  # For each parent, its newest child.
        self._counts = np.zeros(1, np.uint32)  # For each parent, how many children it has.
        self._slots = np.zeros(slot_count(0), np.uint32)

    def reserve_parents(self, known: int, end: int) -> None:
        """Makes room for parents numbered below `end`, of which those below `known` were there before."""
        self._first = grown(self._first, known, end)
        self._counts = grown(self._counts, known, end)

    def counts(self, parents: Codes) -> Codes:
        """How many children each parent has."""
        return self._counts.take(parents)

    def parents(self, children: Codes) -> Codes:
        """The parent of each child."""
        return (self._pairs.take(children) >> 32).astype(np.uint32)

    def keys(self, children: Codes) -> Codes:
        """The key of each child."""
        return self._pairs.take(children).astype(np.uint32)

    def children(self, parents: Codes, by_key: bool = False) -> tuple[Codes, Codes]:
        """Each parent's children in turn, oldest first or by key, and the position in `parents` of each one's."""
        total = _total(self._counts, parents)
        children = np.empty(total, np.uint32)
        positions = np.empty(total, np.uint32)
        _follow(self._pairs, self._following, self._first, self._counts, parents, by_key, children, positions)
        return children, positions

    def find(self, pairs: Offsets) -> Codes:
        """The child that has each pair, or 0."""
        children = np.empty(pairs.size, np.uint32)
        _find(self._slots, self._pairs, pairs, SEED, children)
        return children

    def add(self, pairs: Offsets) -> Codes:
        """Numbers distinct pairs that are not there yet."""
        self._size += pairs.size
        end = max(self.end, self._size + 1)  # Free numbers are used up before any new one.
        self._pairs = grown(self._pairs, self.end, end)
        self._following = grown(self._following, self.end, end)
        if slot_count(end) > self._slots.size:
            self._slots = aside(REHASH_WORK_BYTES * self.end, lambda: self._rehashed(slot_count(end)))
        children = np.empty(pairs.size, np.uint32)
        lists = self._following, self._first, self._counts
        self._free = _add(self._slots, self._pairs, *lists, self.end, self._free, pairs, SEED, children)
        self.end = end
        return children

    def remove(self, children: Codes) -> None:
        """Removes distinct children, in a time that follows the number of their siblings."""
        parents = distinct(self.parents(children))
        _unhash(self._slots, self._pairs, children, SEED)
        self._free = _unlink(self._pairs, self._following, self._first, self._counts, parents, self._free)
        self._size -= children.size

    def _rehashed(self, size: int) -> Codes:
        slots = zeros((size,), np.uint32)
        _rehash(slots, self._pairs, self.end, SEED)
        return slots


@inlined
def _signed(number: int) -> int:
    """Numba's own `int` keeps a number unsigned, and would then mix it with signed ones as a float."""
    return int(np.int64(number))


@inlined
def _home(pair: int, seed: int, slots: int) -> int:
    """The slot at which the search for a pair starts. Two multiplications spread neighbouring pairs apart."""
    mixed = np.uint64(pair ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(32))) & (slots - 1)


@inlined
def _probe(slots: Codes, held: Offsets, pair: int, slot: int) -> int:
    """The slot that holds the pair, or the empty one where it belongs."""
    while slots[slot] and held[slots[slot]] != pair:
        slot = (slot + 1) & (slots.size - 1)
    return slot


@kernel
def _find(slots: Codes, held: Offsets, pairs: Offsets, seed: int, children: CodesOut) -> None:
    """A first pass leaves the home slots in `children`, so that the second knows which memory it will need next."""
    for i in range(pairs.size):
        children[i] = _home(pairs[i], seed, slots.size)
    for i in range(pairs.size):
        # A look-up is two dependent cache misses, and each is started some pairs ahead.
        if i + 32 < pairs.size:
            prefetch(slots, children[i + 32])
            prefetch(held, slots[children[i + 16]])
        children[i] = slots[_probe(slots, held, pairs[i], _signed(children[i]))]


@kernel
def _first_seen(slots: CodesOut, pairs: Offsets, seed: int, firsts: CodesOut, codes: CodesOut) -> int:
    """Gives how many pairs are distinct. A slot holds a place in `firsts` plus 1, so that 0 means empty."""
    found = 0
    for i in range(pairs.size):
        slot = _home(pairs[i], seed, slots.size)
        while slots[slot] and pairs[firsts[slots[slot] - 1]] != pairs[i]:
            slot = (slot + 1) & (slots.size - 1)
        if not slots[slot]:
            firsts[found] = i
            found += 1
            slots[slot] = found
        codes[i] = slots[slot] - 1
    return found


@kernel
def _add(
    slots: CodesOut,
    held: OffsetsOut,
    following: CodesOut,
    first: CodesOut,
    counts: CodesOut,
    end: int,
    free: int,
    pairs: Offsets,
    seed: int,
    children: CodesOut,
) -> int:
    """Puts each pair in the hash table and at the head of its parent's list. Gives the first number still free."""
    for i in range(pairs.size):
        if free:
            child = free
            free = _signed(following[child])
        else:
            child = end
            end += 1
        parent = pairs[i] >> 32
        slots[_probe(slots, held, pairs[i], _home(pairs[i], seed, slots.size))] = child
        held[child] = pairs[i]
        following[child] = first[parent]
        first[parent] = child
        counts[parent] += 1
        children[i] = child
    return free


@kernel
def _rehash(slots: CodesOut, held: Offsets, end: int, seed: int) -> None:
    """Fills an empty hash table with the children that have not been removed."""
    for child in range(1, end):
        if held[child]:
            slots[_probe(slots, held, held[child], _home(held[child], seed, slots.size))] = child


@kernel
def _unhash(slots: CodesOut, held: OffsetsOut, children: Codes, seed: int) -> None:
    """Takes children out of the hash table, and clears their pairs.

    A search ends at an empty slot, so each gap is closed by moving later entries back (Knuth, The Art of Computer
    Programming, section 6.4, algorithm R).
    """
    mask = slots.size - 1
    for child in children:
        gap = _probe(slots, held, held[child], _home(held[child], seed, slots.size))
        slot = (gap + 1) & mask
        while slots[slot]:
            home = _home(held[slots[slot]], seed, slots.size)
            past_home = (slot - home) & mask
            past_gap = (slot - gap) & mask
            if past_home >= past_gap:  # The search for this entry passes through the gap.
                slots[gap] = slots[slot]
                gap = slot
            slot = (slot + 1) & mask
        slots[gap] = 0
        held[child] = 0


@kernel
def _unlink(held: Offsets, following: CodesOut, first: CodesOut, counts: CodesOut, parents: Codes, free: int) -> int:
    """Moves these parents' removed children to the list of free numbers, and gives its new start."""
    for parent in parents:
        previous = 0
        child = _signed(first[parent])
        while child:
            after = _signed(following[child])
            if held[child]:
                previous = child
            else:
                if previous:
                    following[previous] = after
                else:
                    first[parent] = after
                counts[parent] -= 1
                following[child] = free
                free = child
            child = after
    return free


@kernel
def _total(counts: Codes, parents: Codes) -> int:
    """How many children these parents have together."""
    total = 0
    for parent in parents:
        total += _signed(counts[parent])
    return total


@inlined
def _sort_by_key(held: Offsets, children: CodesOut, start: int, end: int) -> None:
    """Shell's sort, which needs no memory of its own and compiles far sooner than NumPy's."""
    stride = end - start
    while stride > 1:
        stride = stride // 3 + 1 if stride > 2 else 1
        for next_place in range(start + stride, end):
            child = children[next_place]
            place = next_place
            while place - stride >= start and held[children[place - stride]] > held[child]:
                children[place] = children[place - stride]
                place -= stride
            children[place] = child


@kernel
def _follow(
    held: Offsets,
    following: Codes,
    first: Codes,
    counts: Codes,
    parents: Codes,
    by_key: bool,
    children: CodesOut,
    positions: CodesOut,
) -> None:
    """Walks each parent's list, and fills its stretch of `children` from the back, so that the oldest is first.

    Panes mostly come in the order of time, so a stretch is sorted only if it turns out not to be in order.
    """
    end = 0
    for position in range(parents.size):
        start = end
        end += _signed(counts[parents[position]])
        child = first[parents[position]]
        in_order = True
        for place in range(end - 1, start - 1, -1):  # The list starts with the newest.
            children[place] = child
            positions[place] = position
            if by_key and place + 1 < end and held[child] > held[children[place + 1]]:
                in_order = False
            child = following[child]
        if not in_order:
            _sort_by_key(held, children, start, end)
