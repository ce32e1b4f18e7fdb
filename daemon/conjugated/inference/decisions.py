"""Which stream is best, and which to try next.

`compare` integrates over the streams' posteriors, so it has no Monte Carlo error. `choose` draws from them.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused, brief

from ..budget import claim
from ..compiled.kernels import Floats
from ..distributions.base import Scalar
from ..distributions.curves import IDENTITY, Curves, join
from ..distributions.undefined import IMPROPER, INFINITE_MEAN, Undefined
from ..pacing import politely
from ..streams.texts import Texts
from .arms import Arms, Positions
from .estimates import plain_estimates
from .quadrature import gap_quantiles, integrate_best

NEAR_ZERO = "the baseline's interval includes zero, so a relative change has no meaning"

Marginals = list[tuple[Positions, Scalar]]


def compare(arms: Arms, parameter: str | None, largest: bool, baseline: str | None, level: float) -> dict[str, Any]:
    """Each stream's chance of being the best, the expected loss in choosing it, and its gap from the baseline."""
    names = arms.names()
    if baseline is not None and baseline not in names:
        raise Refused(f"the baseline, {brief(baseline)}, is not among the streams")
    base = 0 if baseline is None else names.index(baseline)
    marginals = list(arms.scalars(parameter))
    curves = _tabulate(marginals, names)

    means = np.empty(len(names))
    for positions, marginal in politely(marginals):
        means[positions] = marginal.integrable_mean()
    best_mean = means.max() if largest else means.min()
    chances = np.zeros(len(names))
    # The expectation of the best parameter is taken as an excess over the best mean, which keeps its digits.
    excess = integrate_best(*curves, largest, best_mean, chances)
    if not abs(chances.sum() - 1) < 1e-6:
        raise Refused("the streams' posteriors differ too much in width to be compared in doubles")
    if np.isfinite(best_mean):
        sign = 1 if largest else -1
        losses = np.maximum(sign * (best_mean - means + excess), 0).tolist()
    else:
        losses = [Undefined(INFINITE_MEAN)] * len(names)

    levels = np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    if curves.link == IDENTITY and levels[1] < _chance_below_zero(marginals, base) < levels[2]:
        lifts: list[Any] = [Undefined(NEAR_ZERO)] * len(names)
    else:
        lifts = _gaps(curves, base, levels, relative=True)
    columns = {
        "p_best": np.clip(chances, 0, 1).tolist(),
        "expected_loss": losses,
        "difference": _gaps(curves, base, levels, relative=False),
        "lift": lifts,
    }
    estimates = {key: dict(zip(names, column, strict=True)) for key, column in columns.items()}
    return {"baseline": names[base], "level": level, **plain_estimates(estimates)}


def _tabulate(marginals: Marginals, names: list[str]) -> Curves:
    """A curve for each stream, in the order of the names."""
    positions = np.concatenate([own for own, _ in marginals]) if marginals else np.empty(0, np.intp)
    if positions.size < len(names):
        missing = np.setdiff1d(np.arange(len(names)), positions)[0]
        raise Refused(f"stream {brief(names[missing])} cannot be compared yet: {IMPROPER}")
    if len({marginal.link for _, marginal in marginals}) > 1:
        raise Refused("the streams' models differ too much for their parameters to be compared")
    parts = [marginal.tabulate() for _, marginal in politely(marginals)]
    return join(parts, positions)


def _chance_below_zero(marginals: Marginals, position: int) -> float:
    positions, marginal = next(pair for pair in marginals if position in pair[0])
    return float(np.ravel(marginal.cdf(0))[positions == position][0])


def _gaps(curves: Curves, base: int, levels: Floats, relative: bool) -> list[dict[str, Any]]:
    rows = gap_quantiles(*curves, base, relative, levels).tolist()
    return [{"median": median, "interval": [low, high]} for median, low, high in rows]


def choose(
    arms: Arms, unseen: list[str], parameter: str | None, largest: bool, size: int, random: Generator
) -> list[str]:
    """Thompson sampling, `size` times: each stream draws from its posterior, and the best draw wins.

    A stream that is unseen, or cannot be drawn from yet, is chosen as often as if all were equal.
    """
    names = Texts.chain([arms.ordered(by_name=False)[0], Texts.of(unseen)])
    is_ready = np.zeros(names.size, bool)
    leaders = np.zeros(size, np.intp)
    leading_draws = np.full(size, -np.inf)
    for positions, marginal in arms.scalars(parameter):
        if not positions.size:
            continue
        draws = marginal.draw(random, (size, positions.size)) * (1 if largest else -1)
        best = draws.max(axis=1)
        # Draws can round to one value, such as 0 or 1. Chance must then decide, and not the streams' order.
        winners = np.where(draws == best[:, None], random.random(draws.shape), -1).argmax(axis=1)
        wins_ties = random.random(size) * (is_ready.sum() + positions.size) < positions.size
        takes_lead = (best > leading_draws) | ((best == leading_draws) & wins_ties)
        leaders[takes_lead] = positions[winners[takes_lead]]
        leading_draws[takes_lead] = best[takes_lead]
        is_ready[positions] = True
    by_chance = random.integers(0, names.size, size)
    choices = np.where(is_ready[by_chance], leaders, by_chance)
    # Only the names that were chosen become Python strings, and each only once.
    chosen, inverse = np.unique(choices, return_inverse=True)
    chosen_names = names.take(chosen.astype(np.uint32))
    claim(2 * int(chosen_names.lengths()[inverse].sum()))  # The reply, which repeats the names, grows by doubling.
    return list(np.array(chosen_names.tolist(), object)[inverse].tolist())
