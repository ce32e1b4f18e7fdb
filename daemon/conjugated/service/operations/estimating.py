"""Reading estimates, of one stream or of many.

A read of one stream hands `answer` a function of the stream's sufficient statistics. `answer` decides whether that is
quick enough for the daemon's thread, or must run on a copy.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import Refused

from ...budget import claim
from ...distributions.undefined import Undefined
from ...inference.arms import Arms
from ...inference.estimates import all_estimates, number, plain
from ...inference.tables import DEFAULT_FIELDS, check_fields, tabulate
from ...streams.merging import combined
from ...streams.specs import SufficientStatistics
from ...streams.stream_batches import extract
from ..engine import Engine, Lane, Later, Right, operation

# Above this many numbers (labels, or a matrix), a stream's answers take more than a millisecond or so.
_QUICK_NUMBERS = 1000
# As seconds this is past the year 5000, and as milliseconds it is in 1973, so it tells the two apart.
_LATEST_TIME = 1e11
# About what the estimates of combined streams take as Python objects.
_BYTES_PER_NUMBER = 300
_BYTES_PER_LABEL = 1500


def checked_time(at: float | None) -> float | None:
    """Gives `at` back, unless it cannot be a time in Unix seconds."""
    if at is not None and not abs(at) <= _LATEST_TIME:  # Written with `not`, so that NaN is refused too.
        raise Refused(f"at= takes Unix seconds, and this looks like milliseconds or finer; got {at}")
    return at


def answer(
    engine: Engine, request: Any, now: float, compute: Callable[[SufficientStatistics], Any], quick: bool = True
) -> Any:
    """What `compute` makes of the request's stream: at once, or as a `Later` if it is large or `quick` is false."""
    streams = engine.streams
    at = checked_time(request.at)
    prior = getattr(request, "prior", None)  # Only some requests can replace the stream's prior.
    stream = streams.find(request.stream)
    if quick and streams.size(stream) <= _QUICK_NUMBERS:
        return compute(streams.sufficient_statistics(stream, at, now, prior))
    ((stream_batch, _),) = extract(streams, np.array([stream], np.uint32))

    def compute_on_copy() -> Any:
        claim(stream_batch.answer_bytes)
        with_prior = replace(stream_batch, spec=stream_batch.spec.with_prior(prior))
        stats = next(with_prior.per_stream(at, now))
        return compute(stats)

    return Later(compute_on_copy)


@operation(Right.READ)
def mle(engine: Engine, request: messages.Mle, now: float) -> Any:
    """The maximum-likelihood estimate of each parameter."""
    return answer(engine, request, now, lambda stats: plain(stats.spec.model.mle(stats.data), "", {}))


@operation(Right.READ)
def map_estimate(engine: Engine, request: messages.Map, now: float) -> Any:
    """The joint mode of the posterior."""
    return answer(engine, request, now, lambda stats: plain(stats.spec.model.map(stats.posterior), "", {}))


@operation(Right.READ)
def posterior(engine: Engine, request: messages.GetPosterior, now: float) -> Any:
    """The conjugate posterior's family and params."""

    def describe(stats: SufficientStatistics) -> dict[str, Any]:
        model = stats.spec.model
        return {"family": model.family, "params": plain(model.params(stats.posterior), "", {})}

    return answer(engine, request, now, describe)


@operation(Right.READ)
def query(engine: Engine, request: messages.Query, now: float) -> Any:
    """Every estimate of one stream."""
    return answer(engine, request, now, lambda stats: all_estimates(stats, request.stream, request.level))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def table(engine: Engine, request: messages.Table, now: float) -> Later:
    """Estimates of many streams as columns: by name for a glob, in the order given for a list."""
    fields = DEFAULT_FIELDS if request.fields is None else list(dict.fromkeys(request.fields))  # Without repeats.
    check_fields(fields)
    chosen = engine.streams.select(request.pattern)
    arms = Arms.of(engine.streams, chosen, checked_time(request.at), now)
    return Later(lambda: tabulate(arms, fields, request.level, by_name=isinstance(request.pattern, str)))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def combine(engine: Engine, request: messages.Combine, now: float) -> Later:
    """As `query`, over the merged data of streams with like settings."""
    at = checked_time(request.at)
    chosen = engine.streams.select(request.pattern)
    stream_batches = [stream_batch for stream_batch, _ in extract(engine.streams, chosen)]
    name = request.pattern if isinstance(request.pattern, str) else f"{len(set(request.pattern))} streams"

    def compute() -> dict[str, Any]:
        total = combined(stream_batches, at, now, request.prior)
        claim(_BYTES_PER_NUMBER * total.accumulators.size + _BYTES_PER_LABEL * len(total.labels))
        return all_estimates(total, name, request.level)

    return Later(compute)


@operation(Right.READ)
def log_likelihood(engine: Engine, request: messages.LogLikelihood, now: float) -> Any:
    """Of the stream's data, at these values of the parameters."""

    def compute(stats: SufficientStatistics) -> Any:
        estimate = stats.spec.model.log_likelihood(stats.data, request.params)
        if estimate == -math.inf:
            return Undefined("the data is impossible under these params")
        return number(estimate)

    return answer(engine, request, now, compute)
