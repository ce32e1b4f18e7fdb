"""Sending batches under numbers, so that the daemon applies each once however often it is sent."""

import queue
import threading
from collections.abc import Iterator

from msgspec.structs import replace

from conjugated_client import Client, ConjugatedError
from conjugated_client.calls import giving
from conjugated_client.outbox import Entry
from conjugated_client.protocol.errors import BadRequest, brief
from conjugated_client.protocol.messages import Flush, UndoImport

from .blocks import Block
from .column_types import ColumnType
from .plan import Plan
from .progress import Applied
from .rows import Batch
from .tally import Tally

_BLOCKS_AHEAD = 3


class Feed:
    """Numbers batches by their place, so that a run which sends the same blocks gives them the same numbers."""

    def __init__(self, producer: Client, plan: Plan, tally: Tally, first_number: int, applied: Applied) -> None:
        self._producer = producer
        self._is_ordered = bool(plan.features)
        self._tally = tally
        self._next_number = first_number
        self._applied = applied

    def send(self, batches: list[Batch]) -> None:
        """Sends one block's batches. A block takes one number for each column type, whether or not that occurs."""
        for batch in batches:
            entry = Entry.of(batch.request, len(batch.request.values), ordered=self._is_ordered)
            entry.describe = batch.describe
            number = self._next_number + batch.column_type
            if number in self._applied:
                self._tally.earlier += entry.observations
            else:
                self._producer.sender.add_numbered(entry, number)
                self._tally.sent += entry.observations
        self._next_number += len(ColumnType)

    def undo(self, request: UndoImport, line: int, is_due: bool) -> None:
        """Undoes what a half-written line did to a stream. A request that is not due still takes its number."""
        number = self._next_number
        self._next_number += 1
        if not is_due or number in self._applied:
            return
        entry = Entry.of(replace(request))  # A copy, since sending writes the number into it.
        self._producer.sender.add_numbered(entry, number)
        self._producer.flush()
        if isinstance(entry.outcome, BadRequest):
            raise entry.outcome
        if isinstance(entry.outcome, ConjugatedError) or not giving(bool)(entry.outcome):
            cause = f"what it gave {brief(request.stream)} while half written could not be undone: retract that value"
            self._tally.refuse(line, cause)
        else:
            self._tally.taken_back += 1

    def close(self, last_number: int) -> None:
        """Lets the daemon drop the replies that it kept for a run that might have resumed this one."""
        self._producer.sender.add_numbered(Entry.of(Flush()), last_number)


def read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same blocks, read on a thread while the caller converts earlier ones."""
    ready: queue.Queue[Block | Exception | None] = queue.Queue(_BLOCKS_AHEAD)

    def read() -> None:
        try:
            for block in blocks:
                ready.put(block)
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=read, daemon=True).start()
    while (item := ready.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item
