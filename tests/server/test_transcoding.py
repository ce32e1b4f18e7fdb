import json

import msgpack
from hypothesis import given
from hypothesis import strategies as st

from conjugated.server.http.transcoding import PIECE_BYTES, json_pieces

LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    LEAVES | st.text(),
    lambda items: (
        st.lists(items)
        | st.dictionaries(st.text(), items)
        | items.map(lambda item: [item] * 70 if len(repr(item)) < 500 else item)
        | items.map(lambda item: dict.fromkeys(map(str, range(70)), item) if len(repr(item)) < 500 else item)
    ),
    max_leaves=12,
)


@given(VALUES)
def test_the_pieces_are_the_values_json(value):
    assert json.loads(b"".join(json_pieces(msgpack.packb(value)))) == value


def test_a_large_reply_comes_in_small_pieces_and_whole_over_http(daemon):
    names = [f'stream "{number:06}" é' for number in range(100_000)]
    pieces = list(json_pieces(msgpack.packb({"ok": True, "result": {"stream": names, "count": [1] * len(names)}})))
    assert max(map(len, pieces)) < 4 * PIECE_BYTES
    with daemon.client() as client:
        client.observe_many(names, [1.0] * len(names))
    status, text = daemon.http("/v1/table", {"fields": ["count"]})
    assert (status, json.loads(text)) == (200, json.loads(b"".join(pieces)))
