"""Carrying out one round of a file's import, and storing how far it came."""

import sys

import click
import pyarrow as pa
from msgspec.structs import replace

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, BeginImport

from .blocks import Block, OpenQuote
from .last_line import summaries_of, undo_between
from .plan import Plan
from .progress import Applied, Counted, Ledger, Progress, Round, UnendedLine, new_name
from .recognising import Recogniser
from .rows import Converter, Period
from .sending import Feed, read_ahead
from .sources import Source
from .tally import Tally


class RoundSender:
    """Sends a claimed round in three steps, each of which may have nothing to do.

    1. It undoes the last line of the round before, if that turned out to be half written.
    2. If --until has moved later, it reads the old rows again for those that were skipped.
    3. It sends the new rows.
    """

    def __init__(
        self, claim: Progress, source: Source, plan: Plan, tally: Tally, asker: Client, producer: Client
    ) -> None:
        """`producer` sends the batches under the file's lasting id, so other requests go through `asker`."""
        assert claim.under_way is not None
        self._claim = claim
        self._work = claim.under_way
        self._source = source
        self._tally = tally
        self._asker = asker
        self._producer = producer
        self._is_for_all_streams = claim.scope == plan.scope
        self._start = claim.counted
        self._reached: Counted | None = None  # Known from step 3 on.
        self._counted_before = tally.counted
        self._refused_before = tally.refused

        fingerprint, self._numbers = claim.numbering()
        name, floor = asker.perform(BeginImport(fingerprint), giving(tuple[str, int]))
        producer.sender.adopt(name)
        self._converter = Converter(plan, claim.scope, asker, tally, self._start.decimal, self._start.date_orders)
        self._feed = Feed(producer, plan, tally, self._numbers[0], Applied(floor) | self._work.restored)
        self.until = self._work.until
        self.was_finished_by_old_version = floor == FINISHED
        self.has_ended = False  # Whether its outcome is stored.

    def run(self, recogniser: Recogniser) -> Refused | pa.ArrowException | None:
        """Sends the round and stores its outcome. Gives the error that stopped it, if one did."""
        stop = None
        try:
            self._send()
        except (Refused, pa.ArrowException) as error:
            stop = error
        self._producer.flush()
        while (work := self._stored_round(recogniser.ledger)) is not None:
            if stop is not None and not self._may_end_early(stop, work.shared):
                return stop
            if recogniser.ledger.save([self._outcome(recogniser, work.shared)]):
                self._feed.close(self._numbers[-1])
                break
        self.has_ended = True
        return stop

    def closing_fault(self) -> tuple[int, str] | None:
        """The line that closes the file and is no row, such as a total, if there is one."""
        return self._source.closing_fault(self._reached.end) if self._reached else None

    def _send(self) -> None:
        start = self._start
        until = self._work.until
        for request in self._work.undo:
            self._feed.undo(request, start.end.line + 1, is_due=self._claim.scope.has_stream(request.stream))

        if until != start.until:
            for block in read_ahead(self._source.blocks(self._source.first_row, start.end.offset)):
                self._feed.send(self._converter.batches(block, Period(until, since=start.until)))

        self._reached = replace(start, until=until)
        if start.unended is None:  # Otherwise all that follows is that line, which is counted.
            self._send_new_rows(self._reached)

    def _send_new_rows(self, reached: Counted) -> None:
        converter = self._converter
        end = self._claim.outline.size
        length = end - reached.end.offset
        is_hidden = not sys.stderr.isatty()
        with click.progressbar(length=length, label="importing", file=sys.stderr, hidden=is_hidden) as bar:
            for block in read_ahead(self._source.blocks(reached.end, end)):
                if block.end is None:
                    reached = replace(reached, unended=self._send_unended_line(block))
                else:
                    self._feed.send(converter.batches(block, Period(reached.until)))
                    bar.update(block.end.offset - reached.end.offset)
                    reached = Counted(block.end, reached.until, converter.numbers.decimal, converter.times.orders)
                self._reached = reached

    def _send_unended_line(self, block: Block) -> UnendedLine | None:
        """Sends the line alone, and notes how to undo it. Gives None if nothing of it counted."""
        batches = self._converter.batches(block, Period(self._work.until))
        streams = [stream for batch in batches for stream in batch.streams()]
        self._producer.flush()
        counted_before = self._tally.counted
        before = summaries_of(self._asker, streams)
        self._feed.send(batches)
        self._producer.flush()
        observations = self._tally.counted - counted_before
        if not observations:
            return None
        return UnendedLine(undo_between(before, summaries_of(self._asker, streams), observations))

    def _stored_round(self, ledger: Ledger) -> Round | None:
        """The round as the daemon has it now, or None if another run has ended it."""
        claim = self._claim
        while True:
            stored = ledger.current(claim)
            if stored is not None and stored.rounds != claim.rounds:
                return None
            # Only a restore takes streams away from a round, and some batches may have reached them after it.
            restored = claim.scope if stored is None else claim.scope - stored.scope
            if not restored or self._counted_nothing:
                return stored.under_way if stored and not restored else None
            cause = "they were restored while it was being imported"
            if ledger.save([replace(claim, name=new_name(), scope=restored).in_doubt(cause)]):
                raise Refused("streams were restored while this file was being imported: restore them once more")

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
        return self._tally.counted == self._counted_before and not self._work.undo

    def _outcome(self, recogniser: Recogniser, shared: bool) -> Progress:
        """The file's progress once this round has ended."""
        claim = self._claim
        # Rows of which none counted stay new, so that a corrected command or file is read afresh. But a round for
        # only some of the file's streams may just have had no row for them.
        had_no_rows = not self._is_for_all_streams and self._tally.refused == self._refused_before
        stays_new = self._counted_nothing and not shared and not had_no_rows
        counted = self._start if stays_new or self._reached is None else self._reached
        # A last line that gave nothing is no part of what was imported, so it may change in any way.
        end = claim.outline.size if counted.unended else counted.end.offset
        if end == self._source.first_row.offset:
            return claim.without_streams()
        return Progress(claim.name, recogniser.outline_to(end), claim.scope, counted, claim.rounds + 1)
