"""What becomes of data when the daemon's own clock is set back.

Data that was stamped before then lies in the future, where it counts in full and does not age. The clock may be
wrong now and right again soon, so nothing is done for as long as that data would have counted anyway.
"""

from conjugated_client.protocol.limits import SECONDS_AHEAD

from ..compiled.codes import distinct
from ..pacing import pause
from .retention import TIME
from .store import Streams
from .table import Table


class ClockWatch:
    """Notices leaps of the clock, from being told the time at least twice a second."""

    LEAP_SECONDS = 5.0

    def __init__(self, now: float) -> None:
        self._last = now
        self._behind_since: float | None = None

    def note(self, streams: Streams, now: float) -> None:
        if now > self._last + self.LEAP_SECONDS:
            streams.clock_leapt_at = now
        self._last = now

    def seconds_behind(self, streams: Streams, now: float) -> float:
        """For how long the clock has been behind the data."""
        if streams.latest <= now + SECONDS_AHEAD:
            self._behind_since = None
        elif self._behind_since is None or now < self._behind_since:
            self._behind_since = now
        return 0.0 if self._behind_since is None else now - self._behind_since


def overdue_tables(streams: Streams, now: float, seconds_behind: float) -> list[Table]:
    """Those whose data has lain in the future for a whole window or half-life."""
    tables = streams.tables.values() if seconds_behind else ()
    return [t for t in tables if t.latest > now + SECONDS_AHEAD and t.spec.retention.seconds <= seconds_behind]


def follow_clock(streams: Streams, now: float, seconds_behind: float) -> None:
    """In the overdue tables, panes from the future leave their windows, and other accumulators age from now on."""
    overdue = overdue_tables(streams, now, seconds_behind)
    for table, living in streams.by_table(streams.select("*")) if overdue else ():
        if table not in overdue:
            continue
        streams.edits += 1
        slots = streams.slot_of.take(living)
        rows, _ = table.rows_of(table.series_of(slots)[0])
        ahead = rows[table.rows[rows, TIME] > now + SECONDS_AHEAD]
        if table.by_pane:
            streams.drop(table, ahead)
            table.newest[slots[table.newest.take(slots) > now + SECONDS_AHEAD]] = now
        else:
            streams.mark(table, ahead, distinct(table.streams_at(ahead)), now)
            table.rows[ahead, TIME] = now
        pause()
    for table in overdue:
        table.latest = now
    if overdue:
        streams.latest = max(table.latest for table in streams.tables.values())
