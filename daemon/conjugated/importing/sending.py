"""Sending blocks of rows as numbered batches."""

import queue
import threading
from collections.abc import Iterator

from conjugated_client import Client, ConjugatedError
from conjugated_client.outbox import Entry
from conjugated_client.protocol.errors import BadRequest
from conjugated_client.protocol.messages import Flush, Retract

from .blocks import Block
from .column_types import SORTS
from .locale_parsing import Numbers, Times
from .plan import Plan
from .rows import Batch, Converter, Period
from .tally import Tally


class Feed:
    """Numbers batches by their place, so that a run which sends the same blocks gives them the same numbers."""

    def __init__(
        self,
        asker: Client,
        producer: Client,
        plan: Plan,
        tally: Tally,
        decimal: str | None = None,
        date_orders: list[str] | None = None,
    ) -> None:
        """`decimal` and `date_orders` are what the file's earlier rows showed. The options come before them."""
        self.numbers = Numbers(plan.decimal or decimal)
        self.times = Times(plan.timezone, [plan.date_order] if plan.date_order else date_orders, plan.unix_time)
        self.next_number = 1
        self.floor = 0  # The daemon has applied all lower numbers.
        self._producer = producer
        self._ordered = bool(plan.features)
        self._tally = tally
        self._converter = Converter(plan, asker, self.numbers, self.times, tally)

    def send(self, block: Block, period: Period, may_be_cut: bool = False) -> list[Batch]:
        """Sends the block's rows that lie within the period; or raises, and sends none."""
        batches = list(self._converter.batches(block, period, may_be_cut))
        for batch in batches:
            entry = Entry.of(batch.request, len(batch.request.values), ordered=self._ordered)
            entry.describe = batch.describe
            number = self.next_number + batch.sort
            if number < self.floor:
                self._tally.earlier += entry.observations
            else:
                self._producer.sender.add_numbered(entry, number)
                self._tally.sent += entry.observations
        self.next_number += len(SORTS)
        if self.times.assumed_zone:
            self._tally.assumed_zone = self.times.zone
        return batches

    def take_back(self, retraction: Retract, line: int) -> None:
        """Takes back what a line gave while it was half written."""
        number = self.next_number
        self.next_number += 1
        if number < self.floor:
            return
        entry = Entry.of(retraction)
        self._producer.sender.add_numbered(entry, number)
        self._producer.flush()
        if isinstance(entry.outcome, BadRequest):
            raise entry.outcome
        if isinstance(entry.outcome, ConjugatedError):
            cause = f"{retraction.value!r} was counted while the line was unfinished, and cannot be taken back"
            self._tally.refuse(line, f"{cause}: {entry.outcome}")
        else:
            self._tally.taken_back += 1

    def close(self, last_number: int) -> None:
        """Lets the daemon drop the replies that it kept for a run that might have resumed this one."""
        self._producer.sender.add_numbered(Entry.of(Flush()), last_number)


def ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Reads on a thread, a few blocks ahead."""
    ready: queue.Queue[Block | Exception | None] = queue.Queue(3)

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
