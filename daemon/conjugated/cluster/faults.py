"""Records that raise an exception when they are applied, and how replicas agree to refuse them.

Such a record, often called a poison message, would block its partition for good. When a record fails, the replica
rebuilds its state and tries once more. After a second failure it still must not simply skip the record: the fault may
be its own, and another replica may have applied and acknowledged the record.

So the decision goes through the log. A replica refuses a record only if a later `Void` record says so, and it appends
a `Void` only if no other replica is known to have applied the record. Otherwise it keeps trying, and serves nothing
until it succeeds.
"""

import asyncio
import logging
from collections import Counter

import msgspec

from conjugated_client.protocol.errors import Unavailable

from ..logs import log
from ..service.changes import cause_of
from .chunks import assemble
from .log import Log
from .members import Members
from .records import Record, Void

# A first failure may be a passing one, such as a lack of memory.
TRIES = 2
# How long the other replicas get to show, in their heartbeats, that they can apply the record.
WAIT_FOR_OTHERS_SECONDS = 1.0
# The pause between further tries, each of which rebuilds the partition's state.
RETRY_SECONDS = 5.0
# A `Void` holds only a position and a short cause, so a search for one need not decode longer chunks.
_LONGEST_VOID_BYTES = 1000


def _as_void(chunk: bytes | None) -> Void | None:
    if chunk is None or len(chunk) > _LONGEST_VOID_BYTES:
        return None
    encoded = assemble({}, chunk)
    if not encoded:
        return None
    body = msgspec.msgpack.decode(encoded, type=Record).body
    return body if isinstance(body, Void) else None


class Faults:
    """What one replica knows about the failing records of its partition, by their positions in the log."""

    def __init__(self, partition_log: Log, members: Members) -> None:
        self._log = partition_log
        self._members = members
        self._failures: Counter[int] = Counter()
        self._void_causes: dict[int, str] = {}
        self._last_cause = ""

    def add_failure(self, position: int, error: Exception) -> None:
        """Log and count a failure to apply the record at this position."""
        log(logging.ERROR, "internal_error", partition=self._log.partition, position=position, exc_info=error)
        self._failures[position] += 1
        self._last_cause = cause_of(error)

    def add_void(self, void: Void) -> bool:
        """Remember that a record is void, and return whether that was unknown until now.

        The first `Void` for a record stands, so that all replicas give the same cause.
        """
        if void.position in self._void_causes:
            return False
        self._void_causes[void.position] = void.cause
        return True

    async def refusal(self, position: int) -> str | None:
        """Return why the record at this position must be refused, or None if it should be tried.

        Raise `Unavailable`, after a pause, if it keeps failing here but may not be made void.
        """
        if self._failures[position] < TRIES:
            return self._void_causes.get(position)
        if position not in self._void_causes:
            await self._try_to_void(position)
        self._failures[position] = TRIES - 1  # This allows the record one more try.
        if position in self._void_causes:
            return self._void_causes[position]
        await asyncio.sleep(RETRY_SECONDS)
        raise Unavailable(f"record {position} of partition {self._log.partition} fails here: {self._last_cause}")

    async def _try_to_void(self, position: int) -> None:
        await asyncio.sleep(WAIT_FOR_OTHERS_SECONDS)
        await self._search_for_void(position)
        if position in self._void_causes:
            return
        if not self._members.is_connected or await self._is_applied_elsewhere(position):
            return
        await self._log.append(Void(position, self._last_cause))
        await self._search_for_void(position)  # Another replica's `Void` may have reached the log before this one.

    async def _is_applied_elsewhere(self, position: int) -> bool:
        snapshot_positions = await self._log.snapshots.positions()
        furthest_replica = self._members.furthest_other_position(self._log.partition)
        return max([furthest_replica, *snapshot_positions]) >= position

    async def _search_for_void(self, position: int) -> None:
        """Read ahead in the log, remembering each `Void`, until one is found for this position or the log ends."""
        extent = await self._log.extent()
        for later in range(position + 1, extent.last + 1):
            void = _as_void(await self._log.fetch(later))
            if void is not None:
                self.add_void(void)
            if position in self._void_causes:
                return
