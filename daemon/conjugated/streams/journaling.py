"""From streams to the records that rebuild them, and back.

The journal holds results, not observations: a commit has the changes of structure in their order, and then each
changed row as it now is. A row that changed a thousand times is written once, and replaying needs no arithmetic.

Records name streams and specs by number, which replaying gives out in the same order. They name a row by its stream,
label and time, since the numbers of rows differ from one copy of the state to the next.
"""

from collections.abc import Iterator

import numpy as np

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..pacing import aside
from .records import Assign, Define, Drop, Name, Override, Retype, StreamRecord, Write, raw
from .rings import holds_rings, panes_in_rings
from .specs import StreamSpec
from .store import Streams
from .table import Table
from .texts import Texts

# Records are cut to about this size, so that none needs much memory to write or read.
RECORD_BYTES = 1 << 22
_NAMES_IN_A_RECORD = 1 << 16
_TABLE_BYTES = 100_000  # Copying this much takes as long as starting on another table.


def take_records(streams: Streams) -> list[StreamRecord]:
    """What changed since the last call. The rows come last, after the records that make their streams."""
    records = streams.records
    tables = streams.written
    streams.records = []
    streams.written = set()

    def copy_changed_rows() -> list[Write]:
        return [write for table in tables for write in _writes(streams, table, table.take_changes())]

    size = sum(table.changed_bytes + _TABLE_BYTES for table in tables)
    return records + aside(size, copy_changed_rows)


def forget_changes(streams: Streams) -> None:
    """Clears the records and the marks, where a snapshot or another log holds those changes."""
    streams.records = []
    while streams.written:
        streams.written.pop().take_changes()


def snapshot(streams: Streams, now: float) -> Iterator[StreamRecord]:
    """The records that rebuild everything, with the same numbers. Nothing may change until the last is taken."""
    end = streams.names.end
    spec_of = streams.spec_of[:end]
    yield from (Define(spec.settings) for spec in streams.specs.values())
    yield from (Override(override.pattern, override.changes) for override in streams.overrides)
    for first in range(1, end, _NAMES_IN_A_RECORD):
        yield streams.name_record(first, min(first + _NAMES_IN_A_RECORD, end))
    for spec, members in groups(spec_of):
        if spec:
            yield Assign(raw(members.astype(np.uint32)), spec, now)
    for table, living in streams.by_table(np.flatnonzero(spec_of).astype(np.uint32)):
        series, _ = table.series_of(streams.slot_of.take(living))
        rows, _ = table.rows_of(series)
        yield from _writes(streams, table, rows)


def _writes(streams: Streams, table: Table, all_rows: Codes) -> Iterator[Write]:
    """Copies of these rows, as records of about `RECORD_BYTES`."""
    step = max(RECORD_BYTES // table.row_bytes, 1)
    for start in range(0, all_rows.size, step):
        rows = all_rows[start : start + step]
        owners = table.streams_at(table.series_at(rows))
        if not owners.all():  # Their streams were deleted or emptied after they changed.
            has_owner = owners > 0
            rows = rows[has_owner]
            owners = owners[has_owner]
        if not rows.size:
            continue
        write = Write(raw(owners), raw(table.rows.take(rows, axis=0)))
        if table.by_label:
            labels, codes = table.distinct_labels(table.series_at(rows))
            write.labels = raw(labels.content)
            write.label_codes = raw(codes)
        if table.spec.settings.expire_after:
            write.touched = raw(streams.touched[owners])
        yield write


def replay(streams: Streams, record: StreamRecord) -> None:
    """Applies a stored record, through the same methods that made it."""
    match record:
        case Define():
            streams.define(StreamSpec(record.settings))
        case Name():
            streams.number(Texts.split(record.names))
        case Assign():
            streams.assign(_numbers(record.streams), record.spec, record.time)
        case Retype():
            streams.retype(_numbers(record.streams), record.spec)
        case Override():
            streams.override(record)
        case Write():
            _replay_write(streams, record)
        case Drop():
            _replay_drop(streams, record)
    streams.records.clear()  # Those methods have recorded the change again, but it is stored already.


def _numbers(content: bytes) -> Codes:
    return np.frombuffer(content, np.uint32).copy()


def _replay_write(streams: Streams, record: Write) -> None:
    owners = _numbers(record.streams)
    labels = Texts.split(record.labels)
    codes = _numbers(record.label_codes)
    table = streams.table(int(owners[0]))
    accumulators = np.frombuffer(record.rows).reshape(owners.size, -1)
    streams.touch(table, owners, np.frombuffer(record.touched))
    if holds_rings(table.spec, accumulators):  # A ring takes the place of all its series' panes.
        series = streams.find_series(table, owners, labels, codes)
        replaced, _ = table.rows_of(series[series > 0])
        streams.drop(table, replaced)
        accumulators, rings = panes_in_rings(accumulators)
        owners = owners[rings]
        if codes.size:
            codes = codes[rings]
    streams.write(table, owners, labels, codes, accumulators)


def _replay_drop(streams: Streams, record: Drop) -> None:
    owners = _numbers(record.streams)
    table = streams.table(int(owners[0]))
    series = streams.find_series(table, owners, Texts.split(record.labels), _numbers(record.label_codes))
    rows = streams.find_rows(table, series, np.frombuffer(record.times))
    streams.drop(table, rows[rows > 0])  # A row that came and went between two commits was never written.
