"""For each model, what the law suite needs to know of it, from SciPy alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Case(NamedTuple):
    settings: dict  # With a proper prior.
    draw_truth: Callable  # (rng, the prior's params) -> a point
    draw_data: Callable  # (rng, point, size) -> columns for observe_many
    log_likelihoods: Callable  # (point, columns) -> one for each observation
    log_density: Callable  # (params, point) -> of a prior or a posterior
    point: Callable  # Unconstrained numbers -> a point
    freedom: int  # How many of those.
    tolerance: float = 1e-9  # Of the laws that hold exactly where the posterior is exact.


def _normal_inverse_gamma(params):
    return stats.normal_inverse_gamma(params["mean"], params["kappa"], params["alpha"], params["beta"])


def _named(names, values):
    return dict(zip(names, values, strict=True))


def _log_bernoulli(point, data):
    return stats.bernoulli.logpmf(data["values"], point["p"])


LABELS = ["a", "b", "c"]
NORMAL_PRIOR = {"mean": 1.0, "kappa": 0.5, "alpha": 3.0, "beta": 2.0}

CASES = {
    "normal_known_variance": Case(
        {"variance": 4.0, "prior": {"mean": 1.0, "variance": 9.0}},
        lambda rng, prior: {"mean": rng.normal(prior["mean"], prior["variance"] ** 0.5)},
        lambda rng, point, size: {"values": rng.normal(point["mean"], 2, size)},
        lambda point, data: stats.norm.logpdf(data["values"], point["mean"], 2),
        lambda params, point: stats.norm.logpdf(point["mean"], params["mean"], params["variance"] ** 0.5),
        lambda free: {"mean": free[0]},
        1,
    ),
    "normal": Case(
        {"prior": NORMAL_PRIOR},
        lambda rng, prior: _named(["mean", "variance"], _normal_inverse_gamma(prior).rvs(random_state=rng)),
        lambda rng, point, size: {"values": rng.normal(point["mean"], point["variance"] ** 0.5, size)},
        lambda point, data: stats.norm.logpdf(data["values"], point["mean"], point["variance"] ** 0.5),
        lambda params, point: _normal_inverse_gamma(params).logpdf(point["mean"], point["variance"]),
        lambda free: {"mean": free[0], "variance": np.exp(free[1])},
        2,
    ),
    "lognormal": Case(
        {"prior": NORMAL_PRIOR},
        lambda rng, prior: _named(["log_mean", "log_variance"], _normal_inverse_gamma(prior).rvs(random_state=rng)),
        lambda rng, point, size: {"values": rng.lognormal(point["log_mean"], point["log_variance"] ** 0.5, size)},
        lambda point, data: stats.lognorm.logpdf(
            data["values"], point["log_variance"] ** 0.5, 0, np.exp(point["log_mean"])
        ),
        lambda params, point: _normal_inverse_gamma(params).logpdf(point["log_mean"], point["log_variance"]),
        lambda free: {"log_mean": free[0], "log_variance": np.exp(free[1])},
        2,
    ),
    "bernoulli": Case(
        {"prior": {"alpha": 4.0, "beta": 6.0}},
        lambda rng, prior: {"p": rng.beta(prior["alpha"], prior["beta"])},
        lambda rng, point, size: {"values": rng.random(size) < point["p"]},
        _log_bernoulli,
        lambda params, point: stats.beta.logpdf(point["p"], params["alpha"], params["beta"]),
        lambda free: {"p": special.expit(free[0])},
        1,
    ),
    "categorical": Case(
        {"categories": LABELS, "prior": {"alpha": {"a": 4.0, "b": 6.0, "c": 5.0}}},
        lambda rng, prior: _named(LABELS, rng.dirichlet(list(prior["alpha"].values()))),
        lambda rng, point, size: {"values": rng.choice(LABELS, size, p=list(point.values())).astype(object)},
        lambda point, data: np.log([point[label] for label in data["values"]]),
        lambda params, point: stats.dirichlet.logpdf(list(point.values()), list(params["alpha"].values())),
        lambda free: _named(LABELS, special.softmax([0, *free])),
        2,
    ),
}
