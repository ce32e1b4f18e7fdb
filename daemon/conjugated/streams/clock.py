"""What becomes of data when the daemon's own clock is set back.

Data that was stamped before then lies in the future, where it counts in full and does not age. The clock may be
wrong now and right again soon, so nothing is done for as long as that data would have counted anyway.
"""

from conjugated_client.protocol.limits import SECONDS_AHEAD

from ..compiled.codes import distinct
from ..compiled.kernels import Codes
from ..pacing import pause
from .retention import TIME
from .store import Streams
from .table import Table


class ClockWatch:
    """Notices leaps of the clock, from being told the time at least twice a second."""

    LEAP_SECONDS = 5.0  # Far longer than the usual gap between two calls.

    def __init__(self, now: float) -> None:
        self._last = now
        self._behind_since: float | None = None

    def note(self, streams: Streams, now: float) -> None:
        """Records a leap ahead, after which `windows.py` keeps old panes for a while in case it was a mistake."""
        if now > self._last + self.LEAP_SECONDS:
            streams.clock_leapt_at = now
        self._last = now

    def seconds_behind(self, streams: Streams, now: float) -> float:
        """For how long the clock has been behind the data. The count starts again if it is set back further."""
        if streams.latest <= now + SECONDS_AHEAD:
            self._behind_since = None
        elif self._behind_since is None or now < self._behind_since:
            self._behind_since = now
        return 0.0 if self._behind_since is None else now - self._behind_since


def overdue_tables(streams: Streams, now: float, seconds_behind: float) -> list[Table]:
    """The tables whose data has lain in the future for a whole window or half-life."""
    if not seconds_behind:
        return []
    return [
        table
        for table in streams.tables.values()
        if table.latest > now + SECONDS_AHEAD and table.spec.retention.seconds <= seconds_behind
    ]


def follow_clock(streams: Streams, now: float, seconds_behind: float) -> None:
    """In the overdue tables, panes from the future leave their windows, and other accumulators age from now on."""
    overdue = overdue_tables(streams, now, seconds_behind)
    if not overdue:
        return
    for table, living in streams.by_table(streams.select("*")):
        if table in overdue:
            _bring_back(streams, table, living, now)
            pause()
    for table in overdue:
        table.latest = now
    streams.latest = max(table.latest for table in streams.tables.values())


def _bring_back(streams: Streams, table: Table, living: Codes, now: float) -> None:
    """Leaves these streams of one table without a row in the future."""
    streams.edits += 1
    latest_allowed = now + SECONDS_AHEAD
    slots = streams.slot_of.take(living)
    series, _ = table.series_of(slots)
    rows, _ = table.rows_of(series)
    ahead = rows[table.rows[rows, TIME] > latest_allowed]
    if table.by_pane:
        streams.drop(table, ahead)
        slots_ahead = slots[table.newest.take(slots) > latest_allowed]
        table.newest[slots_ahead] = now
    else:
        streams.mark(table, ahead, distinct(table.streams_at(ahead)), now)
        table.rows[ahead, TIME] = now
