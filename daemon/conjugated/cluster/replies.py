"""Collecting and decoding the replies of several partitions. Replicas encode them as they would for a client."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

import msgspec

from conjugated_client.protocol.encoding import Reply, decode_reply


def result_of(reply: bytes | Reply, result_type: Any = Any) -> Any:
    """Decode a reply's result as `result_type`, or raise the error that the reply carries."""
    if isinstance(reply, bytes):
        reply = decode_reply(reply)
    if error := reply.failure():
        raise error
    return msgspec.msgpack.decode(reply.result, type=result_type)


async def wait_for_all(work: Iterable[Awaitable[Any]]) -> list[Any]:
    """Run work concurrently and return its results in order, or raise the first error.

    Unlike `asyncio.gather`, this raises only once all of the work has ended, so that none of it goes on unseen.
    """
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
