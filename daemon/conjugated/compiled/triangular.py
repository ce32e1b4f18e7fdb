"""Triangular factors, which grow a row at a time by Givens rotations (Golub and Van Loan, section 5.1).

The factor R of some rows X has R'R = X'X. Rotations, unlike Householder reflections, do not mind rows of very
different sizes. A packed factor is the upper triangle row by row, followed by as many low doubles, which hold what
rounding took from each item.
"""

import numpy as np

from .kernels import Accumulators, Floats, FloatsOut, Rows, inlined, kernel, two_sum


def triangular(*blocks: Rows) -> Rows:
    """The R of the QR decomposition of the blocks' rows, stacked."""
    rows = np.vstack(blocks).astype(float, order="C")
    dimension = rows.shape[1]
    packed = np.zeros((1, dimension * (dimension + 1)))
    _rotate_rows(packed, rows)
    factor = np.zeros((dimension, dimension))
    factor[np.triu(np.ones(factor.shape, bool))] = packed[0, : packed.size // 2]
    return factor


def singular(factor: Rows, rounding: Floats) -> bool:
    """Whether some combination of the columns vanishes, given how much of each column may be rounding."""
    scaled = factor / rounding
    if not np.isfinite(scaled).all():
        return True
    return not np.linalg.svd(scaled, compute_uv=False).min(initial=np.inf) > 1


@inlined
def rotate_in(accumulators: Accumulators, target: int, start: int, row: FloatsOut) -> None:
    """Takes a row, which is used up, into the packed factor that begins at `accumulators[target, start]`."""
    to_low = row.size * (row.size + 1) // 2
    for i in range(row.size):
        diagonal = accumulators[target, np.uint64(start)]
        length = np.sqrt(diagonal * diagonal + row[i] * row[i])
        if row[i] != 0.0 and length > 0.0:
            cosine = diagonal / length
            sine = row[i] / length
            # The cosine is split as kept + turned. A slight turn is then added as a small step, so that its
            # rounding can be kept in the low double.
            if cosine > 0.7:
                kept, turned = 1.0, -sine * sine / (1 + cosine)
            else:
                kept, turned = 0.0, cosine
            for j in range(i, row.size):
                # Unsigned indices spare Numba its test for negative ones.
                high = np.uint64(start + j - i)
                low = np.uint64(start + j - i + to_low)
                item = np.uint64(j)
                held = accumulators[target, high]
                step = (turned * held + sine * row[item]) + cosine * accumulators[target, low]
                accumulators[target, high], accumulators[target, low] = two_sum(kept * held, step)
                row[item] = cosine * row[item] - sine * held
        start += row.size - i


@kernel
def _rotate_rows(packed: Accumulators, rows: Accumulators) -> None:
    for i in range(len(rows)):
        rotate_in(packed, 0, 0, rows[i])
