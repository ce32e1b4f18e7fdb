"""Cutting a message into chunks that NATS accepts, and putting it together again.

Each chunk starts with a header: a random id that the chunks of one message share, the chunk's index, and the number
of chunks. So the chunks of several messages may be interleaved, on a subject or in a log. Logs store these headers,
which makes them part of the stored format.
"""

import secrets
import struct
from collections.abc import Iterator

# NATS refuses a message over 1 MB by default. This leaves room for the headers that are put around a chunk.
CHUNK_BYTES = 900_000
# A sender that dies partway leaves a message that is never finished, so only the newest of those are kept.
MOST_UNFINISHED = 256
_HEADER = struct.Struct("<8sII")
HEADER_BYTES = _HEADER.size

# The parts received so far of each message that is not yet whole, by the message's id.
Unfinished = dict[bytes, list[bytes]]


def split(message: bytes, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Cut a message into chunks of at most `size` bytes and a header. An empty message gives one chunk."""
    message_id = secrets.token_bytes(8)
    starts = range(0, max(len(message), 1), size)
    for index, start in enumerate(starts):
        yield _HEADER.pack(message_id, index, len(starts)) + message[start : start + size]


def assemble(unfinished: Unfinished, chunk: bytes) -> bytes | None:
    """Add a chunk to `unfinished`, and return the whole message if the chunk completes one.

    A message that misses a chunk is dropped. Its sender gets no reply, and sends it again.
    """
    message_id, index, total = _HEADER.unpack_from(chunk)
    parts = [*unfinished.pop(message_id, ()), chunk[HEADER_BYTES:]]
    if len(parts) != index + 1:
        return None
    if len(parts) == total:
        return b"".join(parts)
    unfinished[message_id] = parts
    if len(unfinished) > MOST_UNFINISHED:
        oldest = next(iter(unfinished))
        del unfinished[oldest]
    return None
