import random

import numpy as np

from conjugated.streams.children import ChildIndex, first_seen, pairs_of


def codes(items):
    return np.array(list(items), np.uint32)


def test_the_index_agrees_with_a_dict_while_children_come_and_go():
    chance, index, plain = random.Random(5), ChildIndex(), {}
    index.reserve_parents(1, 8)
    every = [(parent, key) for parent in range(1, 8) for key in (*range(60), 2**32 - 1)]
    for _ in range(300):
        new = [pair for pair in chance.sample(every, 40) if pair not in plain]
        if new:
            plain |= dict(zip(new, index.add(pairs_of(*map(codes, zip(*new, strict=True)))).tolist(), strict=True))
        index.remove(codes(plain.pop(pair) for pair in chance.sample(list(plain), chance.randrange(len(plain)))))
        assert index.find(pairs_of(*map(codes, zip(*every, strict=True)))).tolist() == [plain.get(p, 0) for p in every]
        assert index.children(codes(range(1, 8)), by_key=True)[0].tolist() == [plain[pair] for pair in sorted(plain)]
        assert index.children(codes([3]))[0].tolist() == [child for (parent, _), child in plain.items() if parent == 3]
    assert index.end <= len(every)  # Numbers were used again.


def test_distinct_pairs_come_in_the_order_of_their_first_sight():
    firsts, places = first_seen(np.array([7, 0, 7, 3, 0]))
    assert (firsts.tolist(), places.tolist()) == ([0, 1, 3], [0, 1, 0, 2, 1])
