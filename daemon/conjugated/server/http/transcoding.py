"""A msgpack reply as JSON, a piece at a time.

Decoding a large reply at once would take twenty times its size in Python objects, and hold up every other HTTP
request meanwhile. So a long list or map is read and written in pieces.
"""

import io
from collections.abc import Iterator
from typing import Any

import msgpack
import msgspec

PIECE_BYTES = 1 << 16
# A container with few items may have huge ones, such as a table's columns, so each of those is opened in turn.
_FEW_ITEMS = 64
_DEEPEST_OPENED = 4

# The first bytes that msgpack gives to maps and to arrays.
_MAP_MARKERS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAY_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])


def json_pieces(content: bytes) -> Iterator[bytes]:
    """Pieces of about `PIECE_BYTES`, which together are the JSON for one msgpack value."""
    unpacker = msgpack.Unpacker(
        io.BytesIO(content), read_size=min(len(content), PIECE_BYTES), max_buffer_size=len(content)
    )
    piece = bytearray()
    for fragment in _value(content, unpacker, depth=0):
        piece += fragment
        if len(piece) >= PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _value(content: bytes, unpacker: Any, depth: int) -> Iterator[bytes]:
    marker = content[unpacker.tell()]
    is_map = marker in _MAP_MARKERS
    if depth > _DEEPEST_OPENED or not (is_map or marker in _ARRAY_MARKERS):
        yield msgspec.json.encode(unpacker.unpack())
        return
    size = unpacker.read_map_header() if is_map else unpacker.read_array_header()
    yield b"{" if is_map else b"["
    if size > _FEW_ITEMS:
        yield from _many_items(unpacker, size, is_map)
    else:
        for position in range(size):
            if position:
                yield b","
            if is_map:
                yield msgspec.json.encode(unpacker.unpack()) + b":"
            yield from _value(content, unpacker, depth + 1)
    yield b"}" if is_map else b"]"


def _many_items(unpacker: Any, size: int, is_map: bool) -> Iterator[bytes]:
    """The inside of a long list or map. Each step takes as many items as made up a piece in the step before."""
    step = 1
    while size:
        start = unpacker.tell()
        step = min(step, size)
        size -= step
        if is_map:
            items: Any = {unpacker.unpack(): unpacker.unpack() for _ in range(step)}
        else:
            items = [unpacker.unpack() for _ in range(step)]
        yield msgspec.json.encode(items)[1:-1] + (b"," if size else b"")
        fitting = step * PIECE_BYTES // (unpacker.tell() - start)
        step = max(min(fitting, 8 * step), 1)
