"""The total of counts of events, and of the exposures that they were counted over."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel
from ..distributions.undefined import Real
from .base import COUNT, WEIGHT, Field, Sums

EVENTS, EXPOSURE, LOG_BASE, SQUARES = range(2, 6)
# Looking a small count up is much faster than calling lgamma.
_LOG_FACTORIALS = gammaln(np.arange(1 << 14) + 1.0)


class Events(NamedTuple):
    events: Real
    exposure: Real
    log_base: Real  # The part of the log likelihood that no parameter enters.


class EventSums(Sums):
    """Takes values that are counts, with their exposures as the sizes."""

    def __init__(self) -> None:
        fields = [
            Field("events", 1),
            Field("exposure", 1),
            Field("log_base", 1, signed=True),
            Field("squares", 1, signed=True, optional=True),  # Of count² / exposure, only for the check of fit.
        ]
        super().__init__("events", fields)

    def read(self, accumulators: Floats) -> Events:
        columns = accumulators.T
        return Events(columns[EVENTS], columns[EXPOSURE], columns[LOG_BASE])

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, sizes, weights, _LOG_FACTORIALS)

    def possible(self, accumulators: Rows) -> Mask:
        data = self.read(accumulators)
        return np.asarray(super().possible(accumulators) & ((data.exposure > 0) | (data.events == 0)))


@kernel
def _update(
    accumulators: Accumulators,
    targets: Codes,
    codes: Codes,
    values: Floats,
    sizes: Floats,
    weights: Floats,
    log_factorials: Floats,
) -> None:
    for i in range(codes.size):
        target = targets[codes[i]]
        events = values[i]
        weight = weights[i] if weights.size else 1.0
        log_base = -log_factorials[np.uint32(events)] if events < log_factorials.size else -math.lgamma(events + 1)
        exposure = 1.0
        rate = events
        if sizes.size:
            exposure = sizes[i]
            rate = events / exposure
            log_base += events * math.log(exposure)
        accumulators[target, COUNT] += 1.0
        accumulators[target, WEIGHT] += weight
        accumulators[target, EVENTS] += weight * events
        accumulators[target, EXPOSURE] += weight * exposure
        accumulators[target, LOG_BASE] += weight * log_base
        accumulators[target, SQUARES] += weight * events * rate
