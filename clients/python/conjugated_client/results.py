"""What queries give."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Raw, Struct, msgpack
from numpy.typing import NDArray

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


class Prediction(Struct, frozen=True):
    """`quantiles` are in the order asked for. The last two figures come with a value."""

    stream: str
    level: float
    mean: Any
    interval: Any
    quantiles: list[Any]
    undefined: dict[str, str]
    notes: list[str]
    log_density: float | None = None
    tail_probability: float | None = None


class Comparison(Struct, frozen=True):
    """Each figure maps streams to values. A `difference` or `lift` has a "median" and an "interval"."""

    baseline: str
    level: float
    p_best: dict[str, float]
    expected_loss: Figures
    difference: Figures
    lift: Figures
    undefined: dict[str, str]


Draws = dict[str, NDArray[np.float64]]


def read_draws(result: Any) -> Draws:
    return {name: np.reshape(draws["values"], draws["shape"]) for name, draws in msgpack.decode(result).items()}


class Expectation(Struct, frozen=True):
    """The standard error is that of the Monte Carlo, not the posterior's spread."""

    value: Any
    standard_error: Any

    @classmethod
    def of(cls, function: Callable[[Figures], Any], draws: Draws, vectorised: bool) -> "Expectation":
        columns = (column.tolist() if column.ndim == 1 else column for column in draws.values())
        each = (function(dict(zip(draws, draw, strict=True))) for draw in zip(*columns, strict=True))
        values = np.asarray(function(draws) if vectorised else list(each), float)
        if values.shape[:1] != next(iter(draws.values())).shape[:1] or len(values) < 2 or not np.isfinite(values).all():
            raise Refused("the function must give a finite figure for each of two or more draws")
        return cls(values.mean(axis=0).tolist(), (values.std(axis=0, ddof=1) / len(values) ** 0.5).tolist())


class Chains(Struct):
    """Unless the chains `converged`, there are no estimates and no draws."""

    stream: str
    level: float
    converged: bool
    mean: Figures
    median: Figures
    interval: Figures
    r_hat: Figures
    effective_size: Figures
    draws: Any
    undefined: dict[str, str]

    @classmethod
    def read(cls, result: Any) -> "Chains":
        chains = msgpack.decode(result, type=cls)
        chains.draws = chains.draws and {name: np.array(draws) for name, draws in chains.draws.items()}
        return chains


class Pooled:
    """`prior` can be passed to `configure`. `mean` and `interval` map streams to figures, decoded when first read."""

    def __init__(self, result: Any) -> None:
        self._fields = fields = msgpack.decode(result, type=dict[str, Raw])
        self.model: str = msgpack.decode(fields["model"])
        self.prior: Figures = msgpack.decode(fields["prior"])
        self.hyperparameters: Figures = msgpack.decode(fields["hyperparameters"])
        self.on_boundary: bool = msgpack.decode(fields["on_boundary"])
        self.notes: list[str] = msgpack.decode(fields["notes"])

    @cached_property
    def mean(self) -> Figures:
        return msgpack.decode(self._fields["mean"], type=Figures)

    @cached_property
    def interval(self) -> Figures:
        return msgpack.decode(self._fields["interval"], type=Figures)

    def __repr__(self) -> str:
        return f"Pooled(model={self.model!r}, prior={self.prior}, on_boundary={self.on_boundary}, notes={self.notes})"


class Alert(Struct, frozen=True):
    """An event: `state` is "firing", "cleared" or "changed". Their numbers rise, also across restarts."""

    number: int
    time: float
    name: str
    stream: str
    state: str
    value: float | None
    message: str
