"""Records that make a replica raise, and how its holders agree to refuse them.

A holder whose replica fails rebuilds it and tries the record again. After a second failure it must not simply skip
the record: the fault may be its own, and the record acknowledged by another holder. It skips only a record that
the log calls void, and it adds that to the log only if no other holder has got past the record.
"""

import asyncio
import logging
from collections import Counter

import msgspec

from conjugated_client.protocol.errors import Unavailable

from ..logs import log
from ..service.changes import cause_of
from .bus import assemble
from .log import Log
from .members import Members
from .records import Record, Void

TRIES = 2
OTHERS_SECONDS = 1.0  # How long the other holders get to show that they can apply the record.
RETRY_SECONDS = 5.0
_LONGEST_VOID_BYTES = 1000


class Faults:
    """Of one partition, at one holder."""

    def __init__(self, partition_log: Log, members: Members) -> None:
        self._log, self._members = partition_log, members
        self._failures: Counter[int] = Counter()  # By position, as are the causes of those that are void.
        self._void: dict[int, str] = {}
        self._last_cause = ""

    def failed(self, position: int, error: Exception) -> None:
        log(logging.ERROR, "internal_error", partition=self._log.partition, position=position, exc_info=error)
        self._failures[position] += 1
        self._last_cause = cause_of(error)

    def learn(self, void: Void) -> bool:
        """Gives whether it is news."""
        is_news = void.position not in self._void
        self._void.setdefault(void.position, void.cause)
        return is_news

    async def refusal(self, position: int) -> str | None:
        """Why the record at this position is to be refused, or None if it is to be tried."""
        if self._failures[position] < TRIES:
            return self._void.get(position)
        if position not in self._void:
            await asyncio.sleep(OTHERS_SECONDS)
            await self._read_voids_after(position)
        if position not in self._void and self._members.in_touch and not await self._is_applied_elsewhere(position):
            await self._log.append(Void(position, self._last_cause))
            await self._read_voids_after(position)  # The first in the log stands, so that all give the same cause.
        self._failures[position] = TRIES - 1
        if position in self._void:
            return self._void[position]
        await asyncio.sleep(RETRY_SECONDS)
        raise Unavailable(f"record {position} of partition {self._log.partition} fails here: {self._last_cause}")

    async def _is_applied_elsewhere(self, position: int) -> bool:
        snapshots = await self._log.snapshots.positions()
        return max([self._members.furthest_other(self._log.partition), *snapshots]) >= position

    async def _read_voids_after(self, position: int) -> None:
        for later in range(position + 1, (await self._log.extent())[1] + 1):
            chunk = await self._log.fetch(later)
            if chunk is not None and len(chunk) <= _LONGEST_VOID_BYTES and (content := assemble({}, chunk)):
                body = msgspec.msgpack.decode(content, type=Record).body
                if isinstance(body, Void):
                    self.learn(body)
                if position in self._void:
                    return
