"""Questions that are put to posteriors.

Each handler checks the request's size, and leaves the mathematics to `inference`. A small question is answered at
once, and a larger one on a worker, from a copy of the streams.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import OverLimit, Refused

from ...budget import claim
from ...distributions.undefined import Undefined
from ...inference import decisions, predictions
from ...inference.arms import Arms, proper_posterior, scalar
from ...inference.estimates import number
from ...inference.mcmc import mcmc as run_chains
from ...inference.packing import pack_numbers
from ...inference.pooling.pool import pool as fit_pool
from ...streams.specs import SufficientStatistics
from ..engine import Engine, Lane, Later, Right, operation
from .estimating import answer, checked_time

MOST_COMPARED = 1000
MOST_DRAWN_NUMBERS = 10_000_000


def _arms(engine: Engine, pattern: messages.Pattern, at: float | None, now: float, least: int, most: float) -> Arms:
    """Copies of the streams that match. A list keeps its order, and a glob's few matches are sorted by name."""
    chosen = engine.streams.select(pattern)
    if chosen.size < least:
        raise Refused(f"this needs at least {least} streams, and {chosen.size} match")
    if chosen.size > most:
        raise OverLimit(f"this takes at most {most} streams, and {chosen.size} match")
    if isinstance(pattern, str) and chosen.size <= MOST_COMPARED:
        chosen = chosen[engine.streams.names.texts.take(chosen).order()]
    return Arms.of(engine.streams, chosen, checked_time(at), now)


def _now_or_later(quick: bool, compute: Callable[[], Any]) -> Any:
    return compute() if quick else Later(compute)


def _check_draws(numbers: int) -> None:
    if numbers > MOST_DRAWN_NUMBERS:
        raise OverLimit(f"that would draw {numbers} numbers; the limit is {MOST_DRAWN_NUMBERS}")
    claim(48 * numbers)


@operation(Right.READ)
def predict(engine: Engine, request: messages.Predict, now: float) -> Any:
    """The distribution of the next observation and, with a value, how surprising that is."""
    quick = (request.trials or 0) <= 10_000 and len(request.quantiles) <= 20
    return answer(engine, request, now, lambda stats: predictions.predict(stats, request, now), quick)


@operation(Right.READ)
def probability(engine: Engine, request: messages.Probability, now: float) -> Any:
    """That a parameter is above one bound, below another, or between them."""
    low = -math.inf if request.above is None else request.above
    high = math.inf if request.below is None else request.below
    if not low <= high or (request.above is None and request.below is None):
        raise Refused("probability needs above=, below=, or both with above the smaller")

    def compute(stats: SufficientStatistics) -> Any:
        model = stats.spec.model
        posterior = stats.posterior
        if model.improper(posterior):
            return Undefined(model.why_improper(posterior))
        marginal = scalar(model, posterior, request.parameter)
        if reason := model.why_degenerate(posterior):
            return Undefined(reason)
        # The difference is taken in the nearer tail, where it keeps its digits.
        above_low = marginal.sf(low)
        if above_low < 0.5:
            return number(max(above_low - marginal.sf(high), 0))
        return number(min(max(marginal.cdf(high) - marginal.cdf(low), 0), 1))

    return answer(engine, request, now, compute)


@operation(Right.READ)
def evidence(engine: Engine, request: messages.Evidence, now: float) -> Any:
    """The log marginal likelihood of the stream's data."""
    return answer(engine, request, now, lambda stats: number(stats.spec.model.log_evidence(stats.data)))


def _log_evidence_under(prior: dict[str, Any] | None, stats: SufficientStatistics) -> Any:
    spec = stats.spec.with_prior(prior)
    if not stats.spec.settled:  # It has no data yet, and this prior may give it its dimension.
        stats = stats._replace(accumulators=np.zeros(spec.retention.accumulator_width))
    return spec.model.log_evidence(stats._replace(spec=spec).data)


@operation(Right.READ)
def log_bayes_factor(engine: Engine, request: messages.LogBayesFactor, now: float) -> Any:
    """How much better one prior predicted the data than another, by default the stream's own."""

    def compute(stats: SufficientStatistics) -> Any:
        favoured = _log_evidence_under(request.favoured, stats)
        against = _log_evidence_under(request.against, stats)
        for log_evidence in (favoured, against):
            if type(log_evidence) is Undefined:
                return log_evidence
        return number(favoured - against)

    return answer(engine, request, now, compute)


@operation(Right.READ, lane=Lane.BULK)
def sample(engine: Engine, request: messages.Sample, now: float) -> Any:
    """Independent draws from the joint posterior."""

    def compute(stats: SufficientStatistics) -> dict[str, Any]:
        model = stats.spec.model
        posterior = proper_posterior(stats, request.stream)
        one_draw = model.draw(posterior, np.random.default_rng(0), 1)
        _check_draws(request.n * sum(map(np.size, one_draw.values())))
        largest = np.finfo(float).max  # A very heavy tail can overflow.
        reply = {}
        for name, draws in model.draw(posterior, np.random.default_rng(request.seed), request.n).items():
            reply[name] = {"shape": draws.shape, "values": pack_numbers(np.clip(draws, -largest, largest).ravel())}
        return reply

    return answer(engine, request, now, compute, quick=request.n <= 100)


@operation(Right.READ, lane=Lane.BULK)
def compare(engine: Engine, request: messages.Compare, now: float) -> Any:
    """Each stream's chance of being the best, the loss in choosing it, and its distance from a baseline."""
    arms = _arms(engine, request.streams, request.at, now, least=2, most=MOST_COMPARED)
    largest = request.best == "max"
    is_small = arms.size <= 8 and arms.numbers <= 1000
    quick = is_small and not any(batch.spec.model.slow_to_compare for batch in arms.batches)
    return _now_or_later(
        quick, lambda: decisions.compare(arms, request.parameter, largest, request.baseline, request.level)
    )


@operation(Right.READ)
def choose(engine: Engine, request: messages.Choose, now: float) -> Any:
    """A stream's name, or `n` of them, by Thompson sampling."""
    known = request.streams
    unseen: list[str] = []
    if isinstance(known, list):
        known, unseen = engine.streams.split_known(known)
    arms = _arms(engine, known, request.at, now, least=0 if unseen else 1, most=math.inf)
    size = request.n or 1
    _check_draws(size * (arms.size + len(unseen)))

    def compute() -> Any:
        random = np.random.default_rng(request.seed)
        names = decisions.choose(arms, unseen, request.parameter, request.best == "max", size, random)
        return names[0] if request.n is None else names

    return _now_or_later(size * (arms.numbers + len(unseen)) <= 5000, compute)


@operation(Right.READ)
def classify(engine: Engine, request: messages.Classify, now: float) -> Any:
    """For each stream, the probability that the value came from it."""
    arms = _arms(engine, request.streams, request.at, now, least=1, most=MOST_COMPARED)
    quick = arms.size <= 20 and arms.numbers <= 1000 and (request.trials or 0) <= 1000
    return _now_or_later(quick, lambda: predictions.classify(arms, request, now))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def pool(engine: Engine, request: messages.Pool, now: float) -> Later:
    """The prior that similar streams share, and each one's estimate under it."""
    arms = _arms(engine, request.pattern, request.at, now, least=3, most=math.inf)
    return Later(lambda: fit_pool(arms, request))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def mcmc(engine: Engine, request: messages.Mcmc, now: float) -> Any:
    """The posterior under priors that are not conjugate."""

    def compute(stats: SufficientStatistics) -> dict[str, Any]:
        return run_chains(stats, request, np.random.default_rng(request.seed))

    return answer(engine, request, now, compute, quick=False)
