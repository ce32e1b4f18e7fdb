"""One import, from opening its input to its closing count.

A pipe is simply sent as it arrives. A file is sent in rounds (see `progress`), until its streams have all its rows.
"""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from conjugated_client import Client, Refused
from conjugated_client.protocol.errors import BadRequest

from .legacy import find_old_import
from .plan import Plan
from .progress import Applied
from .recognising import AlreadyImported, Recogniser
from .rounds import RoundSender
from .rows import Converter, Period
from .sending import Feed, read_ahead
from .sources import PARQUET_MAGIC, Source, TextFile, pipe_blocks
from .tally import Tally

Connect = Callable[..., Client]


def run_import(connect: Connect, file: IO[bytes], plan: Plan) -> Tally:
    """Sends the rows that the daemon lacks, and prints what became of them."""
    tally = Tally()
    try:
        with connect() as asker:
            if plan.is_file:
                _import_file(connect, asker, file, plan, tally)
            else:
                _import_pipe(connect, asker, file, plan, tally)
    except AlreadyImported:
        raise
    except (Refused, pa.ArrowException) as error:
        tally.show_refusals()  # The next run goes on behind these lines, and will not show them.
        fate = f"{tally.sent} observations were sent before that" if tally.sent else "nothing was sent"
        raise Refused(f"{error} ({fate})") from None
    except BadRequest as error:
        if "floor" not in str(error):
            raise
        raise Refused("another import of this file is ahead of this one, and counts its rows") from None
    tally.report()
    return tally


def _import_pipe(connect: Connect, asker: Client, file: IO[bytes], plan: Plan, tally: Tally) -> None:
    converter = Converter(plan, plan.scope, asker, tally)
    with connect(on_refused=tally.on_refused) as producer:
        feed = Feed(producer, plan, tally, first_number=1, applied=Applied())
        for block in read_ahead(pipe_blocks(file.fileno(), plan)):
            feed.send(converter.batches(block, Period(plan.until)))


def _import_file(connect: Connect, asker: Client, file: IO[bytes], plan: Plan, tally: Tally) -> None:
    with contextlib.ExitStack() as stack:
        source = _open(file, plan, stack)
        tally.left_last_line = source.leaves_last_line
        old_import = functools.cache(lambda: find_old_import(asker, file.fileno(), plan))
        recogniser = Recogniser(source, os.path.abspath(str(file.name)), plan, asker, old_import)

        sender = None
        while (claim := recogniser.claim()) is not None:
            with connect(on_refused=tally.on_refused) as producer:
                sender = RoundSender(claim, source, plan, tally, asker, producer)
                stop = sender.run(recogniser)
            # A round that another run began may end before the file does, or have an earlier --until.
            is_behind = claim.outline.size < source.end or sender.until != plan.until
            if stop is not None and not (is_behind and sender.has_ended):
                raise stop
            if not is_behind:
                if sender.was_finished_by_old_version:
                    raise AlreadyImported
                recogniser.finish(claim)

        if sender is None:
            if source.end > source.first_row.offset and not source.leaves_last_line:
                raise AlreadyImported
        elif fault := sender.closing_fault():
            tally.refuse(*fault)


def _open(file: IO[bytes], plan: Plan, stack: contextlib.ExitStack) -> Source:
    if os.pread(file.fileno(), len(PARQUET_MAGIC), 0) != PARQUET_MAGIC:
        return TextFile(file.fileno(), plan)
    from .parquet import ParquetFile  # Arrow's Parquet reader is slow to import.

    return ParquetFile(file, plan, stack.enter_context(tempfile.TemporaryFile()))
