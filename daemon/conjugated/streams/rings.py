"""Reading windows as format 1 stored them: a row held a ring of all 60 panes, whether they were used or not."""

import numpy as np

from ..compiled.kernels import Codes, Rows
from ..statistics.base import COUNT
from .retention import PANES
from .specs import StreamSpec


def holds_rings(spec: StreamSpec, rows: Rows) -> bool:
    """Whether stored rows are rings, which shows in their width."""
    return spec.retention.has_panes and rows.shape[1] == PANES * spec.retention.accumulator_width


def panes_in_rings(rings: Rows) -> tuple[Rows, Codes]:
    """The panes that hold data, and the position of each one's ring."""
    panes = rings.reshape(len(rings) * PANES, rings.shape[1] // PANES)
    used = np.flatnonzero(panes[:, COUNT] > 0)
    return panes[used], (used // PANES).astype(np.uint32)
