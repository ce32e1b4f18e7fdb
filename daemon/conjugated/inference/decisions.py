"""Which stream is best, and which to try next."""

from typing import Any

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused, brief

from ..distributions.scalar import InverseGamma, StudentT
from ..distributions.undefined import IMPROPER, INFINITE_MEAN, Undefined
from ..streams.texts import Texts
from .arms import Arms
from .curves import IDENTITY, SHAPE, describe, tabulate
from .estimates import plain
from .quadrature import gap_quantiles, integrate_best

NEAR_ZERO = "the baseline's interval includes zero, so a relative change has no meaning"


def compare(arms: Arms, parameter: str | None, largest: bool, baseline: str | None, level: float) -> dict[str, Any]:
    names = arms.names()
    if baseline is not None and baseline not in names:
        raise Refused(f"the baseline, {brief(baseline)}, is not among the streams")
    base, ends = 0 if baseline is None else names.index(baseline), np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    curves, means, links, near_zero = np.full((len(names), SHAPE + 3), np.nan), np.empty(len(names)), set(), False
    for positions, marginal in arms.scalars(parameter):
        link, curves[positions] = describe(marginal)
        links.add(link)
        means[positions] = _finite_mean(marginal)
        if link == IDENTITY and base in positions:
            near_zero = bool(ends[1] < np.ravel(marginal.cdf(0))[positions == base][0] < ends[2])
    if (improper := np.isnan(curves[:, 0])).any():
        raise Refused(f"stream {brief(names[improper.argmax()])} cannot be compared yet: {IMPROPER}")
    if len(links) > 1:
        raise Refused("the streams' models differ too much for their parameters to be compared")

    tables, chances, best_mean = tabulate(curves), np.zeros(len(names)), means.max() if largest else means.min()
    excess = integrate_best(*tables, link, largest, best_mean, chances)
    if not abs(chances.sum() - 1) < 1e-6:
        raise Refused("the streams' posteriors differ too much in width to be compared in doubles")
    losses = np.maximum((1 if largest else -1) * (best_mean - means + excess), 0).tolist()

    def gaps(relative: bool) -> dict[str, Any]:
        quantiles = gap_quantiles(*tables, link, base, relative, ends).tolist()
        return {name: {"median": each[0], "interval": each[1:]} for name, each in zip(names, quantiles, strict=True)}

    estimates = {
        "p_best": dict(zip(names, np.clip(chances, 0, 1).tolist(), strict=True)),
        "expected_loss": dict(
            zip(names, losses if np.isfinite(best_mean) else [Undefined(INFINITE_MEAN)] * len(names), strict=True)
        ),
        "difference": gaps(relative=False),
        "lift": dict.fromkeys(names, Undefined(NEAR_ZERO)) if near_zero else gaps(relative=True),
    }
    undefined: dict[str, str] = {}
    estimates = {name: plain(estimate, name, undefined) for name, estimate in estimates.items()}
    return {"baseline": names[base], "level": level, **estimates, "undefined": undefined}


def _finite_mean(marginal: Any) -> Any:
    """NaN also where the mean is so nearly infinite that no integral could reach its tail."""
    mean = marginal.expectation()
    match marginal:
        case StudentT(order) | InverseGamma(order) if type(mean) is not Undefined:
            return np.where(order > 1.05, mean, np.nan)
    return np.nan if type(mean) is Undefined else mean


def choose(
    arms: Arms, unseen: list[str], parameter: str | None, largest: bool, size: int, random: Generator
) -> list[str]:
    """Thompson sampling. Each arm that cannot be drawn from yet is chosen as often as if all were equal."""
    names = Texts.chain([arms.ordered(by_name=False)[0], Texts.of(unseen)])
    ready = np.zeros(names.size, bool)
    leaders, leading = np.zeros(size, np.intp), np.full(size, -np.inf)
    for positions, marginal in arms.scalars(parameter):
        if positions.size:
            draws = marginal.draw(random, (size, positions.size)) * (1 if largest else -1)
            best = draws.max(axis=1)
            # Draws can round to one value, such as 0 or 1; chance must then decide, not the order.
            first = np.where(draws == best[:, None], random.random(draws.shape), -1).argmax(axis=1)
            wins = (best > leading) | (
                (best == leading) & (random.random(size) * (ready.sum() + positions.size) < positions.size)
            )
            leaders[wins], leading[wins] = positions[first[wins]], best[wins]
            ready[positions] = True
    by_chance = random.integers(0, names.size, size)
    chosen, repeats = np.unique(np.where(ready[by_chance], leaders, by_chance), return_inverse=True)
    chosen_names: list[str] = np.array(names.take(chosen.astype(np.uint32)).tolist(), object)[repeats].tolist()
    return chosen_names
