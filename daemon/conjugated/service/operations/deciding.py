"""Questions that are put to posteriors."""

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
from ...inference.curves import LogCurve
from ...inference.estimates import number
from ...inference.mcmc import mcmc as run_chains
from ...inference.packing import pack_numbers
from ...inference.pooling.pool import pool as fit_pool
from ...models.categorical import ONE_LABEL
from ...models.lognormal import LognormalMean
from ...streams.specs import SufficientStatistics
from ..engine import Engine, Lane, Later, Right, operation
from .estimating import answer, checked_time

MOST_COMPARED = 1000
MOST_DRAWN_NUMBERS = 10_000_000


def _arms(engine: Engine, pattern: messages.Pattern, at: float | None, now: float, least: int, most: float) -> Arms:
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
    low, high = (
        -math.inf if request.above is None else request.above,
        math.inf if request.below is None else request.below,
    )
    if not low <= high or request.above is request.below is None:
        raise Refused("probability needs above=, below=, or both with above the smaller")

    def compute(stats: SufficientStatistics) -> Any:
        model, posterior = stats.spec.model, stats.posterior
        if model.improper(posterior):
            return Undefined(model.why_improper(posterior))
        marginal = scalar(model, posterior, request.parameter)
        if model.labelled and len(posterior.labels) == 1:
            return Undefined(ONE_LABEL)
        marginal = LogCurve(marginal) if isinstance(marginal, LognormalMean) else marginal
        # From the nearer tail, where the difference keeps its digits.
        if (above := marginal.sf(low)) < 0.5:
            return number(max(above - marginal.sf(high), 0))
        return number(min(max(marginal.cdf(high) - marginal.cdf(low), 0), 1))

    return answer(engine, request, now, compute)


@operation(Right.READ)
def evidence(engine: Engine, request: messages.Evidence, now: float) -> Any:
    """The log marginal likelihood of the stream's data."""
    return answer(engine, request, now, lambda stats: number(stats.spec.model.log_evidence(stats.data)))


@operation(Right.READ)
def log_bayes_factor(engine: Engine, request: messages.LogBayesFactor, now: float) -> Any:
    """How much better one prior predicted the data than another, by default the stream's own."""

    def compute(stats: SufficientStatistics) -> Any:
        each = [stats._replace(spec=stats.spec.with_prior(prior)) for prior in (request.favoured, request.against)]
        logs = [one.spec.model.log_evidence(one.data) for one in each]
        return next((log for log in logs if type(log) is Undefined), None) or number(logs[0] - logs[1])

    return answer(engine, request, now, compute)


@operation(Right.READ, lane=Lane.BULK)
def sample(engine: Engine, request: messages.Sample, now: float) -> Any:
    """Independent draws from the joint posterior."""

    def compute(stream: SufficientStatistics) -> dict[str, Any]:
        model, posterior = stream.spec.model, proper_posterior(stream, request.stream)
        random = np.random.default_rng(request.seed)
        _check_draws(request.n * sum(map(np.size, model.draw(posterior, np.random.default_rng(0), 1).values())))
        largest = np.finfo(float).max  # A very heavy tail can overflow.
        draws = {name: np.clip(x, -largest, largest) for name, x in model.draw(posterior, random, request.n).items()}
        return {name: {"shape": x.shape, "values": pack_numbers(x.ravel())} for name, x in draws.items()}

    return answer(engine, request, now, compute, request.n <= 100)


@operation(Right.READ, lane=Lane.BULK)
def compare(engine: Engine, request: messages.Compare, now: float) -> Any:
    """Each stream's chance of being the best, the loss in choosing it, and its distance from a baseline."""
    arms = _arms(engine, request.streams, request.at, now, 2, MOST_COMPARED)
    arguments = request.parameter, request.best == "max", request.baseline, request.level
    quick = arms.size <= 8 and arms.numbers <= 1000 and arms.stream_batches[0][0].spec.model.name != "lognormal"
    return _now_or_later(quick, lambda: decisions.compare(arms, *arguments))


@operation(Right.READ)
def choose(engine: Engine, request: messages.Choose, now: float) -> Any:
    """A stream's name, or `n` of them, by Thompson sampling."""
    listed, unseen = request.streams, list[str]()
    if isinstance(listed, list):
        listed, unseen = engine.streams.split_known(listed)
    arms, size = _arms(engine, listed, request.at, now, 0 if unseen else 1, math.inf), request.n or 1
    _check_draws(size * (arms.size + len(unseen)))

    def compute() -> Any:
        names = decisions.choose(
            arms, unseen, request.parameter, request.best == "max", size, np.random.default_rng(request.seed)
        )
        return names[0] if request.n is None else names

    return _now_or_later(size * (arms.numbers + len(unseen)) <= 5000, compute)


@operation(Right.READ)
def classify(engine: Engine, request: messages.Classify, now: float) -> Any:
    """For each stream, the probability that the value came from it."""
    arms = _arms(engine, request.streams, request.at, now, 1, MOST_COMPARED)
    quick = arms.size <= 20 and arms.numbers <= 1000 and (request.trials or 0) <= 1000
    return _now_or_later(quick, lambda: predictions.classify(arms, request, now))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def pool(engine: Engine, request: messages.Pool, now: float) -> Later:
    """The prior that similar streams share, and each one's estimate under it."""
    arms = _arms(engine, request.pattern, request.at, now, 3, math.inf)
    return Later(lambda: fit_pool(arms, request))


@operation(Right.READ, slow=True, lane=Lane.BULK)
def mcmc(engine: Engine, request: messages.Mcmc, now: float) -> Any:
    """The posterior under priors that are not conjugate."""
    return answer(
        engine, request, now, lambda stats: run_chains(stats, request, np.random.default_rng(request.seed)), False
    )
