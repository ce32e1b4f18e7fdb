"""Carrying out one round of a file's import, and storing how far it came."""

import sys

import click
import pyarrow as pa
from msgspec.structs import replace

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, BeginImport

from .blocks import OpenQuote
from .plan import Plan
from .progress import Counted, Ledger, Progress
from .recognising import Recogniser
from .rows import Period, retractions
from .sending import Feed, ahead
from .sources import Source
from .tally import Tally


class RoundSender:
    """Sends a claimed round in three steps, each of which may have nothing to do.

    1. It takes back the last line of the round before, if that had no line end and is to be read again.
    2. If --until has moved later, it reads the old rows again for those that were skipped.
    3. It sends the new rows.
    """

    def __init__(
        self, claim: Progress, source: Source, plan: Plan, tally: Tally, asker: Client, producer: Client
    ) -> None:
        assert claim.under_way is not None
        self._claim = claim
        self._work = claim.under_way
        self._source = source
        self._tally = tally
        self._producer = producer
        self._start = claim.counted
        self._reached: Counted | None = None  # Known from step 3 on.
        self._counted_before = tally.counted
        tally.last_refused = 0, set()  # This round may read that line again.

        fingerprint, self._numbers = claim.numbering()
        name, floor = asker.perform(BeginImport(fingerprint), giving(tuple[str, int]))
        producer.sender.adopt(name)
        self._feed = Feed(asker, producer, plan, tally, self._start.decimal, self._start.date_orders)
        self._feed.next_number = self._numbers[0]
        self._feed.floor = floor
        self.until = self._work.until
        self.was_finished_by_old_version = floor == FINISHED
        self.has_ended = False  # Its outcome is stored.

    def run(self, ledger: Ledger, recogniser: Recogniser) -> Refused | pa.ArrowException | None:
        """Sends the round and stores its outcome. Gives the error that stopped it, if one did."""
        stop = None
        try:
            self._send()
        except (Refused, pa.ArrowException) as error:
            stop = error
        self._producer.flush()
        while (work := ledger.round_of(self._claim)) is not None:
            if stop is not None and not self._may_end_early(stop, work.shared):
                return stop
            if ledger.save(self._claim.name, self._outcome(recogniser, work.shared)):
                self._feed.close(self._numbers[-1])
                break
        self.has_ended = True
        return stop

    def _send(self) -> None:
        start, until, feed = self._start, self._work.until, self._feed
        end = self._claim.outline.size
        for retraction in start.provisional:
            feed.take_back(retraction, start.end.line + 1)

        if until != start.until:
            for block in ahead(self._source.blocks(self._source.first_row, start.end.offset)):
                feed.send(block, Period(until, since=start.until))

        self._reached = replace(start, until=until, provisional=[])
        has_grown = self._claim.rounds > 0
        length = end - start.end.offset
        with click.progressbar(
            length=length, label="importing", file=sys.stderr, hidden=not sys.stderr.isatty()
        ) as bar:
            for block in ahead(self._source.blocks(start.end, end)):
                if block.end is None:
                    batches = feed.send(block, Period(until), may_be_cut=has_grown)
                    self._reached.provisional = [each for batch in batches for each in retractions(batch)]
                else:
                    feed.send(block, Period(until))
                    bar.update(block.end.offset - self._reached.end.offset)
                    self._reached = Counted(block.end, until, [], feed.numbers.decimal, feed.times.orders)

    def _may_end_early(self, stop: Exception, shared: bool) -> bool:
        """Whether a round that stopped can be cut short there, so that the line at fault may be corrected.

        That is safe only where no other run can have come further. Otherwise the next run takes the round up.
        """
        if self._reached is None:
            return not shared and self._counted_nothing
        next_row = self._source.content.next_line(self._reached.end.offset)
        is_at_last_row = next_row is None or next_row > self._claim.outline.size
        return not shared or is_at_last_row or isinstance(stop, OpenQuote)

    @property
    def _counted_nothing(self) -> bool:
        return self._tally.counted == self._counted_before and not self._start.provisional

    def _outcome(self, recogniser: Recogniser, shared: bool) -> Progress | None:
        progress, counted = self._claim, self._reached
        # Rows of which none counted stay new, so that a corrected command or file is read afresh.
        if counted is None or (self._counted_nothing and not shared):
            counted = self._start
        refused_line, refused_streams = self._tally.last_refused
        if refused_line == counted.end.line + 1:
            taken = [each for each in counted.provisional if each.stream not in refused_streams]
            counted = replace(counted, provisional=taken)
        # A last line that gave nothing is no part of what was imported, so it may change in any way.
        end = progress.outline.size if counted.provisional else counted.end.offset
        if end == self._source.first_row.offset:
            return None
        return Progress(progress.name, recogniser.outline_to(end), counted, progress.rounds + 1)

    def report_closing_line(self) -> None:
        """Refuses the line that closes the file, such as a total, if there is one."""
        if self._reached and (fault := self._source.closing_fault(self._reached.end)):
            self._tally.refuse(*fault)
