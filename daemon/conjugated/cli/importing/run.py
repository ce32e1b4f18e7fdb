"""One import, from its first block to its closing count."""

import hashlib
import heapq
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import click
import pyarrow as pa

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.display import printable
from conjugated_client.messages import FINISHED, BeginImport, Flush
from conjugated_client.outbox import Entry

from .blocks import BLOCK_BYTES, BLOCK_VALUES, Block
from .plan import Plan
from .rows import Converter
from .sorts import SORTS
from .sources import read_blocks
from .spelling import Numbers, Times

SHOWN_REFUSALS = 20


@dataclass
class Tally:
    sent: int = 0
    earlier: int = 0
    refused: int = 0
    refused_by_daemon: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def refuse(self, line: int, cause: str) -> None:
        with self.lock:
            self.refused += 1
            if len(self.first) < SHOWN_REFUSALS or line < self.first[-1][0]:
                self.first = heapq.nsmallest(SHOWN_REFUSALS, [*self.first, (line, cause)])

    def on_refused(self, error: Refused) -> None:
        self.refused_by_daemon += 1
        self.refuse(error.value.line, str(error))


def _fingerprint(file: Any, size: int, plan: Plan) -> str:
    """Of the file, by its size and both its ends, and of where its rows go. Not of its name, which may change."""
    identity = size, BLOCK_BYTES, BLOCK_VALUES, plan.values, plan.stream, plan.stream_column, plan.until
    ends = (os.pread(file.fileno(), 1 << 20, start) for start in (0, max(size - (1 << 20), 0)))
    return hashlib.sha256(b"".join([repr(identity).encode(), *ends])).hexdigest()[:32]


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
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


def run_import(
    connect: Callable[..., Client], file: Any, plan: Plan, numbers: Numbers, times: Times, encoding: str, again: bool
) -> Tally:
    tally, floor = Tally(), 0
    size = os.fstat(file.fileno()).st_size if plan.is_file else 0
    with connect() as asker, connect(on_refused=tally.on_refused) as producer:
        if plan.is_file:
            name, floor = asker.perform(BeginImport(_fingerprint(file, size, plan), again), giving(tuple[str, int]))
            if floor == FINISHED:
                raise Refused("this file was already imported into these streams: pass --again to count it once more")
            producer.sender.adopt(name)
        converter = Converter(plan, asker, numbers, times, tally.refuse)
        with click.progressbar(
            length=size, label="importing", file=sys.stderr, hidden=not (size and sys.stderr.isatty())
        ) as bar:
            try:
                for position, block in enumerate(_ahead(read_blocks(file, plan.columns, encoding))):
                    for sort, request, describe in list(converter.batches(block)):
                        entry = Entry.of(request, len(request.values), ordered=bool(plan.features))
                        entry.describe, number = describe, 1 + position * len(SORTS) + sort
                        if number < floor:
                            tally.earlier += entry.observations
                        else:
                            producer.sender.add_numbered(entry, number)
                            tally.sent += entry.observations
                    bar.update(max(int(block.progress) - bar.pos, 0))
            except (Refused, pa.ArrowException) as error:
                fate = f"{tally.sent} observations were sent before that" if tally.sent else "nothing was sent"
                raise Refused(f"{error} ({fate})") from None
        producer.flush()
        if tally.sent > tally.refused_by_daemon or tally.earlier:
            producer.sender.add_numbered(Entry.of(Flush()), FINISHED)
        elif plan.is_file:  # Nothing counted, so a corrected command starts afresh.
            asker.perform(BeginImport(_fingerprint(file, size, plan), again, afresh=True), bytes)
    _report(tally, converter)
    return tally


def _report(tally: Tally, converter: Converter) -> None:
    if converter.times.assumed_zone:
        click.echo(f"times without a zone were read as {converter.times.zone}; see --timezone", err=True)
    for line, cause in tally.first:
        click.echo(printable(f"line {line}: {cause}"), err=True)
    if tally.refused > len(tally.first):
        click.echo(f"and {tally.refused - len(tally.first)} more", err=True)
    remarks = {"sent by an earlier run": tally.earlier, "skipped by --until": converter.skipped_late}
    counts = [f"{tally.sent - tally.refused_by_daemon} observations taken", f"{tally.refused} refused"]
    click.echo(", ".join(counts + [f"{count} {what}" for what, count in remarks.items() if count]))
