"""The compiled index of labels and panes, checked against a dict."""

import random

import numpy as np

from conjugated.streams.children import ChildIndex, first_seen, pairs_of


def codes(items):
    return np.array(list(items), np.uint32)


def packed(pairs):
    """Tuples of a parent and a key, as the index takes them."""
    return pairs_of(codes(parent for parent, _ in pairs), codes(key for _, key in pairs))


def test_the_index_agrees_with_a_dict_while_children_come_and_go():
    chance = random.Random(5)
    index = ChildIndex()
    index.reserve_parents(1, 8)
    expected = {}  # Each pair's child, in the order in which they were added.
    every = [(parent, key) for parent in range(1, 8) for key in (*range(60), 2**32 - 1)]
    for _ in range(300):
        new = [pair for pair in chance.sample(every, 40) if pair not in expected]
        if new:
            expected |= dict(zip(new, index.add(packed(new)).tolist(), strict=True))
        leaving = chance.sample(list(expected), chance.randrange(len(expected)))
        index.remove(codes(expected.pop(pair) for pair in leaving))

        assert index.find(packed(every)).tolist() == [expected.get(pair, 0) for pair in every]
        by_key, _ = index.children(codes(range(1, 8)), by_key=True)
        assert by_key.tolist() == [expected[pair] for pair in sorted(expected)]
        oldest_first, _ = index.children(codes([3]))
        assert oldest_first.tolist() == [child for (parent, _), child in expected.items() if parent == 3]
    assert index.end <= len(every)  # Numbers were used again.


def test_distinct_pairs_come_in_the_order_of_their_first_sight():
    firsts, places = first_seen(np.array([7, 0, 7, 3, 0]))
    assert (firsts.tolist(), places.tolist()) == ([0, 1, 3], [0, 1, 0, 2, 1])
