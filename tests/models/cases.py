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


def _draw_wishart(rng, prior):
    covariance = stats.invwishart.rvs(prior["nu"], prior["scale"], random_state=rng)
    return {"mean": rng.multivariate_normal(prior["mean"], covariance / prior["kappa"]), "covariance": covariance}


def _log_wishart(params, point):
    of_mean = stats.multivariate_normal.logpdf(point["mean"], params["mean"], point["covariance"] / params["kappa"])
    return of_mean + stats.invwishart.logpdf(point["covariance"], params["nu"], params["scale"])


def _wishart_point(free):
    root = np.array([[np.exp(free[2]), 0], [free[3], np.exp(free[4])]])
    return {"mean": free[:2], "covariance": root @ root.T}


def _coefficients(point):
    return np.array([point[name] for name in COEFFICIENTS])


def _predictor(point, features):
    return point["intercept"] + features @ _coefficients(point)[1:]


def _draw_linear(rng, prior):
    variance = stats.invgamma.rvs(prior["alpha"], scale=prior["beta"], random_state=rng)
    coefficients = rng.multivariate_normal(prior["mean"], variance * np.linalg.inv(prior["kappa"]))
    return {**_named(COEFFICIENTS, coefficients), "variance": variance}


def _log_linear(params, point):
    covariance = point["variance"] * np.linalg.inv(params["kappa"])
    of_coefficients = stats.multivariate_normal.logpdf(_coefficients(point), params["mean"], covariance)
    return of_coefficients + stats.invgamma.logpdf(point["variance"], params["alpha"], scale=params["beta"])


def _regression(draw_targets):
    def draw(rng, point, size):
        features = rng.normal([1, -0.5], [1, 2], (size, 2))
        return {"values": draw_targets(rng, point, _predictor(point, features)), "features": features}

    return draw


def _draw_counts(rng, point, size):
    exposure = rng.uniform(0.5, 3, size)
    return {"values": rng.poisson(point["rate"] * exposure), "exposure": exposure}


def _rate_case(draw_data, log_likelihoods):
    return Case(
        {"prior": {"shape": 3.0, "rate": 2.0}},
        lambda rng, prior: {"rate": rng.gamma(prior["shape"], 1 / prior["rate"])},
        draw_data,
        log_likelihoods,
        lambda params, point: stats.gamma.logpdf(point["rate"], params["shape"], scale=1 / params["rate"]),
        lambda free: {"rate": np.exp(free[0])},
        1,
    )


COEFFICIENTS = ["intercept", "u", "v"]
MATRIX = [[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 0.5]]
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
    "poisson": _rate_case(
        _draw_counts, lambda point, data: stats.poisson.logpmf(data["values"], point["rate"] * data["exposure"])
    ),
    "exponential": _rate_case(
        lambda rng, point, size: {"values": rng.exponential(1 / point["rate"], size)},
        lambda point, data: stats.expon.logpdf(data["values"], scale=1 / point["rate"]),
    ),
    "multivariate_normal": Case(
        {"prior": {"mean": [1.0, -2.0], "kappa": 0.5, "nu": 7.0, "scale": [[4.0, 1.0], [1.0, 3.0]]}},
        _draw_wishart,
        lambda rng, point, size: {"values": rng.multivariate_normal(point["mean"], point["covariance"], size)},
        lambda point, data: stats.multivariate_normal.logpdf(data["values"], point["mean"], point["covariance"]),
        _log_wishart,
        _wishart_point,
        5,
    ),
    "linear": Case(
        {"features": ["u", "v"], "prior": {"mean": [1.0, -1.0, 0.5], "kappa": MATRIX, "alpha": 3.0, "beta": 2.0}},
        _draw_linear,
        _regression(lambda rng, point, predictor: rng.normal(predictor, point["variance"] ** 0.5)),
        lambda point, data: stats.norm.logpdf(
            data["values"], _predictor(point, data["features"]), point["variance"] ** 0.5
        ),
        _log_linear,
        lambda free: {**_named(COEFFICIENTS, free[:3]), "variance": np.exp(free[3])},
        4,
    ),
    "logistic": Case(
        {"features": ["u", "v"], "prior": {"mean": [0.0, 0.3, -0.2], "covariance": (np.array(MATRIX) / 2).tolist()}},
        lambda rng, prior: _named(COEFFICIENTS, rng.multivariate_normal(prior["mean"], prior["covariance"])),
        _regression(lambda rng, point, predictor: rng.random(predictor.size) < special.expit(predictor)),
        lambda point, data: special.log_expit((2 * data["values"] - 1) * _predictor(point, data["features"])),
        lambda params, point: stats.multivariate_normal.logpdf(
            _coefficients(point), params["mean"], params["covariance"]
        ),
        lambda free: _named(COEFFICIENTS, free),
        3,
        tolerance=0.01,
    ),
}
