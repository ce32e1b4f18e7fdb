"""How a stream remembers: everything, with a half-life, or within a window.

A stream that forgets keeps the time of its newest observation as the last number of each cell.
"""

from typing import Any

import numpy as np

from conjugated_client.errors import Refused

from ..models.coding import sequence
from ..models.compiled import ABSENT, Cells, Codes, CodesOut, Floats, FloatsOut, Rows, kernel
from ..models.statistic import COUNT, IMPOSSIBLE, Statistic

TIME = -1
PANES = 60


class Memory:
    """Remembers everything."""

    panes = 1
    forgets = False

    def __init__(self, statistic: Statistic) -> None:
        self.statistic = statistic
        self.cell_width = statistic.width + self.forgets
        self.row_width = self.panes * self.cell_width

    def cells(self, rows: Rows) -> Cells:
        return rows.reshape(-1, self.cell_width)

    def pane(self, time: float) -> int:
        """Which of a row's cells holds data of this time."""
        return 0

    def admit(self, cells: Cells, rows: Codes, codes: Codes, times: Any) -> tuple[Codes, Codes, Floats]:
        """Makes room for observation i, of `rows[codes[i]]`, at its time.

        Gives cells, codes into those, and a factor for each observation's weight.
        """
        return rows, codes, ABSENT

    def at(self, rows: Rows, time: Any) -> Rows:
        """A cell for each row, as of a time (or one for each row) that is not before its newest data."""
        return rows

    def subtract(self, row: Floats, summary: Floats) -> None:
        """Takes the observations in one row out of another."""
        width = self.statistic.width
        for cell, leaving in zip(self.cells(row), self.cells(summary), strict=True):
            if leaving[COUNT] and self._align(cell, leaving):
                cell[:width] = self.statistic.subtract(cell[:width], leaving[:width])

    def _align(self, cell: Floats, leaving: Floats) -> bool:
        """Brings what is leaving to the cell's time. Gives False if it is forgotten already."""
        return True

    def newest(self, rows: Rows) -> Floats:
        """The time of each row's newest observation."""
        cells = rows.reshape(len(rows), self.panes, self.cell_width)
        return np.asarray(np.where(cells[..., COUNT] > 0, cells[..., TIME], -np.inf).max(axis=1))

    def current(self, rows: Rows) -> Any:
        """For each cell, whether it holds data that counted when its row's newest observation came."""
        return self.cells(rows)[:, COUNT] > 0


class HalfLife(Memory):
    forgets = True

    def __init__(self, statistic: Statistic, seconds: float) -> None:
        super().__init__(statistic)
        self.seconds = seconds

    def admit(self, cells: Cells, rows: Codes, codes: Codes, times: Any) -> tuple[Codes, Codes, Floats]:
        """Whichever is older, the cell or the observation, is scaled down to the other's time."""
        one_time = np.isscalar(times)
        newest = np.full(rows.size, times if one_time else -np.inf)
        if not one_time:
            _newest_by_code(codes, times, newest)
        self.statistic.scale(cells, rows, self._decay(_advance(cells, rows, newest)))
        if not one_time:
            ages = newest.take(codes)
            return rows, codes, self._decay(np.subtract(ages, times, out=ages))
        return rows, codes, self._decay(newest - times).take(codes) if newest.max() > times else ABSENT

    def at(self, rows: Rows, time: Any) -> Rows:
        cells = rows.copy()
        self.statistic.scale(cells, sequence(len(cells)), self._decay(np.maximum(time - cells[:, TIME], 0)))
        return cells

    def _align(self, cell: Floats, leaving: Floats) -> bool:
        if leaving[TIME] > cell[TIME]:
            raise Refused(IMPOSSIBLE)
        leaving[:] = self.at(leaving[None], cell[TIME])[0]
        return True

    def _decay(self, ages: Floats) -> Floats:
        # Results that underflow are far slower to compute, and count for nothing either way.
        exponents = np.maximum(np.divide(ages, -self.seconds, out=ages), -1000, out=ages)
        faded = exponents <= -1000
        factors = np.exp2(exponents, out=exponents)
        factors[faded] = 0
        return np.asarray(factors)


@kernel
def _newest_by_code(codes: Codes, times: Floats, newest: FloatsOut) -> None:
    for i in range(codes.size):
        newest[codes[i]] = max(newest[codes[i]], times[i])


@kernel
def _advance(cells: Cells, rows: Codes, newest: FloatsOut) -> Floats:
    """Moves each cell's time up to `newest`, and then `newest` up to the cell's. Gives the steps taken."""
    steps = np.empty(rows.size)
    for row in rows:
        if cells[row, COUNT] == 0:
            cells[row, TIME] = -np.inf
    for i in range(rows.size):
        steps[i] = max(newest[i] - cells[rows[i], TIME], 0.0)
        cells[rows[i], TIME] = max(newest[i], cells[rows[i], TIME])
    for i in range(rows.size):
        newest[i] = cells[rows[i], TIME]
    return steps


class Window(Memory):
    """A ring of panes, aligned to Unix time. Panes are merged when read, so nothing is ever subtracted."""

    panes = PANES
    forgets = True

    def __init__(self, statistic: Statistic, seconds: float) -> None:
        super().__init__(statistic)
        self.seconds = seconds

    def pane(self, time: float) -> int:
        return int(np.floor(time * PANES / self.seconds)) % PANES

    def admit(self, cells: Cells, rows: Codes, codes: Codes, times: Any) -> tuple[Codes, Codes, Floats]:
        if np.isscalar(times):
            times = np.full(rows.size, times)
        else:
            rows, codes = rows.take(codes), sequence(codes.size)
        targets = np.empty(rows.size, np.uint32)
        _enter_panes(cells, rows, times, self.seconds, targets)
        return targets, codes, ABSENT

    def at(self, rows: Rows, time: Any) -> Rows:
        inside = np.flatnonzero(self._inside(rows, time))
        merged = np.zeros((len(rows), self.cell_width))
        self.statistic.merge(merged, (inside // PANES).astype(np.uint32), self.cells(rows)[inside])
        return merged

    def current(self, rows: Rows) -> Any:
        return self._inside(rows, self.newest(rows)).reshape(-1)

    def _align(self, cell: Floats, leaving: Floats) -> bool:
        turns = round((cell[TIME] - leaving[TIME]) / self.seconds) if cell[COUNT] else -1
        if turns < 0:
            raise Refused(IMPOSSIBLE)
        return bool(turns == 0)

    def _inside(self, rows: Rows, time: Any) -> Any:
        cells = rows.reshape(len(rows), PANES, self.cell_width)
        last = np.floor(np.reshape(time, (-1, 1)) * PANES / self.seconds)
        return (cells[..., COUNT] > 0) & (np.floor(cells[..., TIME] * PANES / self.seconds) > last - PANES)


@kernel
def _enter_panes(cells: Cells, rows: Codes, times: Floats, seconds: float, targets: CodesOut) -> None:
    """An observation whose place in the ring holds a newer pane goes to cell 0, which is never read."""
    for i in range(rows.size):
        targets[i] = rows[i] * PANES + np.int64(np.floor(times[i] * PANES / seconds)) % PANES
        if cells[targets[i], COUNT] == 0:
            cells[targets[i], TIME] = -np.inf
    for i in range(rows.size):
        cell = targets[i]
        if times[i] > cells[cell, TIME]:
            if times[i] - cells[cell, TIME] > seconds / 2:
                for column in range(cells.shape[1]):
                    cells[cell, column] = 0.0
            cells[cell, TIME] = times[i]
    for i in range(rows.size):
        if cells[targets[i], TIME] - times[i] > seconds / 2:
            targets[i] = 0
