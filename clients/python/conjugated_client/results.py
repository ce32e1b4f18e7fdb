"""What queries give."""

from typing import Any

from msgspec import Struct

from .errors import Refused

Figures = dict[str, Any]


class Posterior(Struct, frozen=True):
    """`params` can be passed to `create` as another stream's prior."""

    family: str
    params: dict[str, Any]

    def to_scipy(self) -> Any:
        """The frozen `scipy.stats` distribution. A Dirichlet's labels are in the order of `params["alpha"]`."""
        from scipy import stats

        params = self.params
        positive = [params[key] for key in ("variance", "kappa", "alpha", "beta", "shape", "rate") if key in params]
        if self.family == "dirichlet":
            positive = list(params["alpha"].values()) or [0]
        if self.family == "normal_inverse_wishart" or any(isinstance(number, list) for number in positive):
            raise Refused(f"SciPy has no {self.family} distribution over vectors")
        if not all(number is not None and number > 0 for number in positive):
            raise Refused("the posterior is improper, so it is no distribution yet")
        match self.family:
            case "normal":
                return stats.norm(params["mean"], params["variance"] ** 0.5)
            case "normal_inverse_gamma":
                return stats.normal_inverse_gamma(params["mean"], *positive)
            case "beta":
                return stats.beta(*positive)
            case "gamma":
                return stats.gamma(params["shape"], scale=1 / params["rate"])
            case "dirichlet":
                return stats.dirichlet(positive)
            case _:
                import numpy as np

                factor = stats.Covariance.from_cholesky(np.linalg.cholesky(params["covariance"]))
                return stats.multivariate_normal(params["mean"], factor)


class Estimate(Struct, frozen=True):
    """Each figure maps parameters to values. One that is undefined is None, and `undefined` says why."""

    stream: str
    model: str
    count: int
    weight: float
    level: float
    mle: Figures
    standard_error: Figures
    map: Figures
    mean: Figures
    interval: Figures
    posterior: Posterior
    undefined: dict[str, str]
    notes: list[str]
