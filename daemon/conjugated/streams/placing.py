"""Finding each observation's row, and making the rows of new labels and panes as far as the limits allow.

The search goes down a table's levels: from streams to their series, and from series to their panes. At each level
`codes` points into a list of *targets*, first streams, then series and at last rows. Many items can share a target,
which is then looked up only once. For a stream without labels or a window, the slot is already the row.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import compress, sequence
from ..compiled.kernels import Codes, Floats, Mask
from ..observations.columns import Encoded, Observations
from ..pacing import pause
from .accounts import NO_MEMORY
from .children import first_seen, pairs_of
from .names import NameIndex
from .retention import Window
from .store import Streams
from .table import TEXT_BYTES, Table
from .texts import Texts
from .windows import advance


@dataclass(slots=True)
class Placement:
    """Observations for one table, on their way to their rows. Item i is for the stream `owners[codes[i]]`.

    Locating drops the items that are refused or too old, and makes `codes` point into the rows that it gives.
    """

    streams: Streams
    table: Table
    observations: Observations
    encoded: Encoded
    owners: Codes
    codes: Codes

    def part(self, chosen: NDArray[np.intp]) -> "Placement":
        """A placement of only the chosen items."""
        part = replace(self)
        used = part._keep(chosen, self.owners.size)
        part.owners = self.owners.take(used)
        return part

    def locate(self, most_labels: int, now: float) -> Codes:
        """Gives the rows, so that item i goes to `rows[self.codes[i]]`."""
        if isinstance(window := self.table.spec.retention, Window):
            self._move_windows(window, most_labels, now)
        if not len(self.observations):
            return self.codes  # It is empty, as the rows are.
        series = self._locate_labels(most_labels) if self.table.by_label else self.streams.slot_of.take(self.owners)
        return self._locate_panes(window, series) if isinstance(window, Window) else series

    def _keep(self, chosen: NDArray[np.intp], targets: int) -> Codes:
        """Keeps only some items. Gives which of the targets of `codes` are still in use, and renumbers to those."""
        self.observations = self.observations.take(chosen)
        self.encoded = self.encoded.take(chosen)
        used, self.codes = compress(self.codes[chosen], targets)
        return used

    def _keep_accepted(self, targets: int) -> Codes:
        """As `_keep`, for the items that have not been refused."""
        accepted = self.observations.accepted()
        return sequence(targets) if accepted is None else self._keep(accepted, targets)

    def _move_windows(self, window: Window, most_labels: int, now: float) -> None:
        """Moves the streams' windows on to the new data, and leaves out the items that are too old for them."""
        times = self.observations.times
        self.observations.note_late(window.has_left(times, now))
        too_old = advance(self.streams, self.table, self.owners, self.codes, times, now, most_labels)
        if too_old.any():
            used = self._keep(np.flatnonzero(~too_old), self.owners.size)
            self.owners = self.owners.take(used)

    def _locate_labels(self, most_labels: int) -> Codes:
        """Recodes the items from their streams to their streams' labels, and gives the series of those."""
        labels = Texts.of(self.encoded.labels or [])
        label_codes = self.encoded.values
        if self.owners.size * labels.size <= self.codes.size:  # Pairs repeat, so each is looked up once.
            pairs = self.codes * np.uint32(labels.size) + label_codes
            pairs, self.codes = compress(pairs, self.owners.size * labels.size)
            owners = self.owners.take(pairs // labels.size)
            label_codes = pairs % labels.size
        else:
            owners = self.owners.take(self.codes)
            self.codes = sequence(self.codes.size)
        series = self.streams.find_series(self.table, owners, labels, label_codes)
        if series.all():
            return series
        pause()
        self._refuse_new_labels(series == 0, owners, labels, label_codes, most_labels)
        kept = self._keep_accepted(series.size)
        pause()
        return self.streams.locate_series(self.table, owners[kept], labels, label_codes[kept])

    def _refuse_new_labels(self, is_new: Mask, owners: Codes, labels: Texts, codes: Codes, most_labels: int) -> None:
        """Refuses the new labels beyond a stream's limit or the room that is left. Those that came first are taken."""
        table = self.table
        slots = self.streams.slot_of.take(owners[is_new])
        codes = codes[is_new]
        held = table.series_counts(slots)
        bytes_beside_text = table.label_bytes + table.pane_bytes + TEXT_BYTES + 1
        room = self.streams.room(for_new=True)
        # Mostly even the worst case fits, which spares the exact count.
        most_held = int(held.max()) + codes.size
        if most_held <= most_labels and codes.size * (bytes_beside_text + int(labels.lengths().max())) <= room:
            return
        # A label can stand twice in the list, as the number 1 and the text "1".
        label_numbers = NameIndex().add(labels).take(codes)
        firsts, places = first_seen(pairs_of(slots, label_numbers))
        too_many = held[firsts] + _earlier_alike(slots[firsts]) >= most_labels
        sizes = bytes_beside_text + labels.lengths()[codes[firsts]]
        too_large = np.cumsum(sizes * ~too_many) > room
        self._refuse(is_new, too_many[places], f"has its limit of {most_labels} labels (limits.labels)")
        self._refuse(is_new, too_large[places], f"cannot take another label: {NO_MEMORY}")

    def _locate_panes(self, window: Window, series: Codes) -> Codes:
        """Recodes the items from their series to their series' panes, and gives the rows of those."""
        streams = self.streams
        table = self.table
        times = self.observations.times
        if np.isscalar(times):  # All items of a series go to one pane, so the codes can stay.
            times = np.full(series.size, times)
        else:
            series = series.take(self.codes)
            self.codes = sequence(self.codes.size)
        if series.size * table.pane_bytes <= streams.room(for_new=False):  # It fits even if every pane is new.
            return streams.locate_rows(table, series, times)
        self._refuse_new_panes(window, series, times)
        kept = self._keep_accepted(series.size)
        rows = streams.locate_rows(table, series[kept], times[kept])
        streams.drop_unused_labels(table, series)  # A label that was just made may have been refused its only pane.
        return rows

    def _refuse_new_panes(self, window: Window, series: Codes, times: Floats) -> None:
        """Refuses the new panes beyond the room that is left. Those that came first are taken."""
        is_new = self.streams.find_rows(self.table, series, times) == 0
        _, places = first_seen(pairs_of(series[is_new], window.keys(times[is_new])))
        fitting = self.streams.room(for_new=False) // self.table.pane_bytes
        self._refuse(is_new, places >= fitting, f"cannot add a pane to its window: {NO_MEMORY}")

    def _refuse(self, is_new: Mask, refused: Mask, reason: str) -> None:
        """Refuses the items of some new targets. `is_new` has an entry for each target, `refused` for each new one."""
        targets = np.zeros(is_new.size, bool)
        targets[is_new] = refused
        self.observations.refuse(targets.take(self.codes), reason)


def _earlier_alike(keys: Codes) -> NDArray[Any]:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    earlier = np.empty(keys.size, np.int64)
    # In sorted order, that is a key's distance from the first of its run.
    earlier[order] = np.arange(keys.size) - np.searchsorted(ordered, ordered)
    return earlier
