"""How a stream remembers: everything, with a half-life, or within a window.

A stream that forgets keeps the time of its newest observation as the last number of each accumulator. Reads are as of
the daemon's clock, never as of that time, so data from a clock that runs ahead cannot age the rest.
"""

from typing import Any

import numpy as np

from conjugated_client.protocol.limits import SECONDS_AHEAD

from ..compiled.codes import sequence
from ..compiled.kernels import ABSENT, Accumulators, Codes, Floats, FloatsOut, Mask, Rows, kernel
from ..statistics.base import COUNT, Statistic

TIME = -1  # The column of an accumulator that holds its time.
PANES = 60  # In a window. Data leaves a pane at a time, so a window's length is exact to a sixtieth.
_FADED_HALF_LIVES = 1000  # Older data has no weight. A double underflows soon after, at 2**-1022.


class Retention:
    """Remembers everything. The subclasses forget, through `admit` when data comes and `at` when it is read."""

    forgets = False
    has_panes = False
    seconds = np.inf

    def __init__(self, statistic: Statistic) -> None:
        self.statistic = statistic
        self.accumulator_width = statistic.width + self.forgets  # With a column for the time, if it forgets.

    def admit(self, accumulators: Accumulators, rows: Codes, codes: Codes, times: Any, now: float) -> Floats:
        """Readies `accumulators[rows[codes[i]]]` for observation i. Gives a factor for each one's weight, or ABSENT."""
        return ABSENT

    def at(self, rows: Rows, series: Codes, size: int, time: float) -> Rows:
        """An accumulator for each of `size` series, as of a time. `series` says which one each row belongs to."""
        return rows


class HalfLife(Retention):
    """Exponential decay: an observation's weight is multiplied by 2 ** (-age / half-life).

    An accumulator's weights hold as of its time, and are scaled down from there when it is read. So nothing needs
    doing while a stream is idle.
    """

    forgets = True

    def __init__(self, statistic: Statistic, seconds: float) -> None:
        super().__init__(statistic)
        self.seconds = seconds
        # A time this far ahead is kept exactly, since it takes only about 1% from the other observations' weight.
        self._lead = min(seconds / 60, SECONDS_AHEAD)

    def admit(self, accumulators: Accumulators, rows: Codes, codes: Codes, times: Any, now: float) -> Floats:
        """Whichever is older, the accumulator or the observation, is scaled down to the other's time."""
        latest = now + self._lead
        if np.max(times) > latest:
            times = np.where(times > latest, now, times)[()]  # `[()]` leaves a single time a scalar.
        newest = newest_by_code(codes, times, rows.size)
        elapsed = _advance(accumulators, rows, newest)
        self.statistic.scale(accumulators, rows, self._decay(elapsed))
        if newest.max() > latest:  # The daemon's clock was set back, which must not make new data look old.
            newest[newest > latest] = now
        if np.ndim(times):
            ages = newest.take(codes)
            return self._decay(np.subtract(ages, times, out=ages))
        if newest.max() > times:
            return self._decay(newest - times).take(codes)
        return ABSENT

    def at(self, rows: Rows, series: Codes, size: int, time: float) -> Rows:
        return self.decayed(rows, time)

    def decayed(self, rows: Rows, time: Any) -> Rows:
        """A copy of the rows with the weights that they have at a later time."""
        accumulators = rows.copy()
        factors = self._decay(time - accumulators[:, TIME])
        self.statistic.scale(accumulators, sequence(len(accumulators)), factors)
        return accumulators

    def _decay(self, ages: Floats) -> Floats:
        """The factor for each age, in place. What lies ahead has its full weight."""
        # Results that underflow are far slower to compute, and count for nothing either way.
        exponents = np.divide(ages, -self.seconds, out=ages).clip(-_FADED_HALF_LIVES, 0, out=ages)
        faded = exponents <= -_FADED_HALF_LIVES
        factors = np.exp2(exponents, out=exponents)
        factors[faded] = 0
        return np.asarray(factors)


class Window(Retention):
    """Panes of a sixtieth of its length, aligned to Unix time. Reads merge them, so nothing is ever subtracted."""

    forgets = True
    has_panes = True

    def __init__(self, statistic: Statistic, seconds: float) -> None:
        super().__init__(statistic)
        self.seconds = seconds

    def pane(self, times: Any) -> Any:
        """The number of the pane that holds each time, as a float."""
        return np.floor(times * PANES / self.seconds)

    def keys(self, times: Any) -> Codes:
        """The number of each time's pane in 32 bits, which is plenty to tell the panes of one series apart."""
        return np.asarray(self.pane(times)).astype(np.int64).astype(np.uint32)

    def has_left(self, times: Any, as_of: Any) -> Mask:
        """Whether data of these times is too old for the window that ends at `as_of`."""
        return np.asarray(self.pane(times) <= self.pane(as_of) - PANES)

    def admit(self, accumulators: Accumulators, rows: Codes, codes: Codes, times: Any, now: float) -> Floats:
        """A pane keeps the time of its newest observation. Weights stay as they are."""
        raise_to(accumulators.reshape(-1), rows, self.accumulator_width, newest_by_code(codes, times, rows.size))
        return ABSENT

    def at(self, rows: Rows, series: Codes, size: int, time: float) -> Rows:
        """Merges the panes of each series that hold data and have not left the window."""
        inside = (rows[:, COUNT] > 0) & ~self.has_left(rows[:, TIME], time)
        if not inside.all():
            rows = rows[inside]
            series = series[inside]
        merged = np.zeros((size, self.accumulator_width))
        self.statistic.merge(merged, series, rows)
        return merged


def newest_by_code(codes: Codes, times: Any, size: int) -> Floats:
    """The latest time for each code below `size`. `times` is one for all, or one for each item of `codes`."""
    if np.isscalar(times):
        return np.full(size, times)
    newest = np.full(size, -np.inf)
    raise_to(newest, codes, 1, times)
    return newest


@kernel
def raise_to(numbers: FloatsOut, rows: Codes, width: int, times: Floats) -> None:
    """Raises the last number of row `rows[i]` to at least `times[i]`, where `numbers` holds rows of `width`."""
    for i in range(rows.size):
        last = (np.int64(rows[i]) + 1) * width - 1
        numbers[last] = max(numbers[last], times[i])


@kernel
def _advance(accumulators: Accumulators, rows: Codes, newest: FloatsOut) -> Floats:
    """Moves the time of each accumulator up to `newest`, and then `newest` up to that. Gives the steps taken."""
    steps = np.empty(rows.size)
    for row in rows:
        if accumulators[row, COUNT] == 0:  # The time of an empty accumulator means nothing.
            accumulators[row, TIME] = -np.inf
    for i in range(rows.size):
        steps[i] = max(newest[i] - accumulators[rows[i], TIME], 0.0)
        accumulators[rows[i], TIME] = max(newest[i], accumulators[rows[i], TIME])
    for i in range(rows.size):
        # This takes a pass of its own, since a row may be listed more than once.
        newest[i] = accumulators[rows[i], TIME]
    return steps
