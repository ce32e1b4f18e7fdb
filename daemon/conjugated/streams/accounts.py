"""Counting the memory that streams take, so that a change which would not fit is refused before it starts.

There are two counts. *Live* bytes are what the streams that exist need. They are worked out from those streams
alone, and never measured, so every copy of the state agrees on them and refuses the same changes. *Held* bytes also
include what deleted streams, labels and panes have left behind. The difference is garbage, which a compaction frees.
"""

import math
from collections import Counter

from conjugated_client.protocol.errors import OverLimit, brief

from ..compiled.kernels import Codes
from .catalog import Catalog
from .overrides import Overrides
from .specs import StreamSpec
from .table import TEXT_BYTES, Table

# A stream's place in the index of names, and its spec (4), slot (4), time of last data (8) and dirty flags (1).
STREAM_BYTES = TEXT_BYTES + 17
NO_MEMORY = "the daemon's streams fill their share of its memory (limits.megabytes)"
# New streams and labels stop here, so that a flood of them leaves room for the windows that exist to fill.
_SHARE_FOR_NEW = 0.9
# A full daemon's backup must fit again, though the ceiling differs a little from one start to the next.
_SHARE_FOR_LOADS = 1.05
SPEC_WORK_BYTES = 50_000  # Copying this much takes as long as starting on the streams of another spec.


class AccountedCatalog(Catalog):
    """A catalog that knows how much memory its streams take, and how much more they may take."""

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes = 0
        self.ceiling_bytes = math.inf  # The limit on `live_bytes`, which the service sets.
        self._overrides = Overrides()
        self._held_bytes = 0  # Of all specs and tables, whether in use or not.
        self._held_by_table: Counter[Table] = Counter()  # Each table's part of that, when it was last counted.
        self._members: Counter[int] = Counter()  # How many streams each spec has.

    @property
    def garbage_bytes(self) -> int:
        """What a compaction would free."""
        for_names = self.names.text_bytes + (self.names.end - 1) * STREAM_BYTES
        return self._held_bytes + for_names + self._overrides.held_bytes - self.live_bytes

    @property
    def held_work(self) -> int:
        """What going through all streams takes, as the bytes that could be copied in that time."""
        return self.live_bytes + SPEC_WORK_BYTES * len(self.specs)

    def room(self, for_new: bool) -> float:
        """How many more bytes new streams and labels may take, or else the panes of those that exist."""
        share = _SHARE_FOR_NEW if for_new else 1
        return max(self.ceiling_bytes * share - self.live_bytes, 0)

    def check_room(self, name: str, size: int, for_new: bool = True) -> None:
        """Refuses a change to the named stream if `size` more bytes do not fit."""
        if size > self.room(for_new):
            raise OverLimit(f"stream {brief(name)} needs more memory, and {NO_MEMORY}")

    def check_room_to_load(self, name: str, size: int) -> None:
        """As `check_room`, with the wider limit for loading a backup."""
        if size > max(self.ceiling_bytes * _SHARE_FOR_LOADS - self.live_bytes, 0):
            raise OverLimit(f"stream {brief(name)} needs more memory, and {NO_MEMORY}")

    def bytes_to_define(self, spec: StreamSpec) -> int:
        """What the first stream of a spec adds for the spec itself."""
        number = self._spec_numbers.get(spec.key, 0)
        return 0 if self._members[number] else spec.held_bytes

    def bytes_to_undefine(self, spec: int, leaving: int) -> int:
        """What is freed of a spec itself if so many of its streams leave it."""
        return self.specs[spec].held_bytes if self._members[spec] == leaving else 0

    def bytes_of(self, table: Table, streams: Codes) -> int:
        """What these streams of one table add to `live_bytes`."""
        size = int(self.names.lengths(streams).sum()) + streams.size * (STREAM_BYTES + table.slot_bytes)
        series, _ = table.series_of(self.slot_of.take(streams))
        if table.by_label:
            size += table.bytes_of_labels(series)
        if table.by_pane:
            size += int(table.by_pane.counts(series).sum()) * table.pane_bytes
        return size

    def _count_growth(self, table: Table, live_bytes: int) -> None:
        """Updates both counts after something of `live_bytes` was added to a table."""
        self.live_bytes += live_bytes
        held = table.held_bytes
        self._held_bytes += held - self._held_by_table[table]
        self._held_by_table[table] = held

    def _count_members(self, spec: int, joining: int) -> None:
        """Notes that streams join a spec, or leave it if the number is negative. A spec is live while it has any."""
        was_used = self._members[spec] > 0
        self._members[spec] += joining
        is_used = self._members[spec] > 0
        if is_used and not was_used:
            self.live_bytes += self.specs[spec].held_bytes
        elif was_used and not is_used:
            self.live_bytes -= self.specs[spec].held_bytes
