"""What queries give."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Raw, Struct, msgpack
from numpy.typing import NDArray

from .display import Layout, Shown, remarks, show
from .protocol.errors import Refused

Estimates = dict[str, Any]


class Posterior(Shown, Struct, frozen=True):
    """`params` can be passed to `create` as another stream's prior."""

    family: str
    params: dict[str, Any]

    def layout(self) -> Layout:
        return Layout([self.family, ""], self.params.items())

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


class Estimate(Shown, Struct, frozen=True):
    """Each figure maps parameters to values. One that is undefined is None, and `undefined` says why."""

    stream: str
    model: str
    count: int
    weight: float
    level: float
    mle: Estimates
    standard_error: Estimates
    map: Estimates
    mean: Estimates
    interval: Estimates
    posterior: Posterior
    undefined: dict[str, str]
    notes: list[str]

    def layout(self) -> Layout:
        figures = (self.mle, self.standard_error, self.map, self.mean, self.interval)
        return Layout(
            ["parameter", "MLE", "std. error", "MAP", "mean", _interval(self.level)],
            ([name, *(figure[name] for figure in figures)] for name in self.mle),
            f"{self.stream}: {self.model}, count {self.count}, weight {show(self.weight)}",
            [
                f"posterior: {self.posterior.family}({show(self.posterior.params)})",
                *remarks(self.undefined, self.notes),
            ],
        )


def _interval(level: float) -> str:
    return f"{100 * level:g}% interval"


class Prediction(Shown, Struct, frozen=True):
    """`quantiles` are in the order asked for. The last two figures come with a value."""

    stream: str
    level: float
    mean: Any
    interval: Any
    quantiles: list[Any]
    quantile_levels: list[float]
    undefined: dict[str, str]
    notes: list[str]
    log_density: float | None = None
    tail_probability: float | None = None

    def layout(self) -> Layout:
        rows = [["mean", self.mean], [_interval(self.level), self.interval]]
        rows += [[f"quantile {p:g}", x] for p, x in zip(self.quantile_levels, self.quantiles, strict=True)]
        if self.log_density is not None:
            rows += [["log density", self.log_density], ["tail probability", self.tail_probability]]
        return Layout([self.stream, "next value"], rows, footer=remarks(self.undefined, self.notes))


class Comparison(Shown, Struct, frozen=True):
    """Each figure maps streams to values. A `difference` or `lift` has a "median" and an "interval"."""

    baseline: str
    level: float
    p_best: dict[str, float]
    expected_loss: Estimates
    difference: Estimates
    lift: Estimates
    undefined: dict[str, str]

    def layout(self) -> Layout:
        def gaps(name: str) -> list[str]:
            each = (
                figure and figure[key]
                for figure in (self.difference[name], self.lift[name])
                for key in ("median", "interval")
            )
            return ["baseline", "", "", ""] if name == self.baseline else [show(figure, 4) for figure in each]

        headers = [
            "stream",
            "P(best)",
            "expected loss",
            "difference",
            _interval(self.level),
            "lift",
            _interval(self.level),
        ]
        rows = ([name, f"{p:.6f}", show(self.expected_loss[name], 4), *gaps(name)] for name, p in self.p_best.items())
        return Layout(headers, rows, footer=remarks(self.undefined))


Draws = dict[str, NDArray[np.float64]]


def read_draws(result: Any) -> Draws:
    return {name: np.reshape(draws["values"], draws["shape"]) for name, draws in msgpack.decode(result).items()}


class Expectation(Struct, frozen=True):
    """The standard error is that of the Monte Carlo, not the posterior's spread."""

    value: Any
    standard_error: Any

    def __str__(self) -> str:
        return f"{show(self.value)} ± {show(self.standard_error, 2)}"

    @classmethod
    def of(cls, function: Callable[[Estimates], Any], draws: Draws, vectorised: bool) -> "Expectation":
        columns = (column.tolist() if column.ndim == 1 else column for column in draws.values())
        each = (function(dict(zip(draws, draw, strict=True))) for draw in zip(*columns, strict=True))
        values = np.asarray(function(draws) if vectorised else list(each), float)
        if values.shape[:1] != next(iter(draws.values())).shape[:1] or len(values) < 2 or not np.isfinite(values).all():
            raise Refused("the function must give a finite figure for each of two or more draws")
        return cls(values.mean(axis=0).tolist(), (values.std(axis=0, ddof=1) / len(values) ** 0.5).tolist())


class Chains(Shown, Struct):
    """Unless the chains `converged`, there are no estimates and no draws."""

    stream: str
    level: float
    converged: bool
    mean: Estimates
    median: Estimates
    interval: Estimates
    r_hat: Estimates
    effective_size: Estimates
    draws: Any
    undefined: dict[str, str]

    def layout(self) -> Layout:
        figures = (self.mean, self.median, self.interval, self.r_hat, self.effective_size)
        headers = ["parameter", "mean", "median", _interval(self.level), "R-hat", "effective size"]
        rows = ([name, *(show(figure[name], 5) for figure in figures)] for name in self.mean)
        return Layout(headers, rows, footer=remarks(self.undefined))

    @classmethod
    def read(cls, result: Any) -> "Chains":
        chains = msgpack.decode(result, type=cls)
        chains.draws = chains.draws and {name: np.array(draws) for name, draws in chains.draws.items()}
        return chains


class Pooled(Shown):
    """`prior` can be passed to `configure`. `mean` and `interval` map streams to figures, decoded when first read."""

    def __init__(self, result: Any) -> None:
        self._fields = fields = msgpack.decode(result, type=dict[str, Raw])
        self.model: str = msgpack.decode(fields["model"])
        self.prior: Estimates = msgpack.decode(fields["prior"])
        self.hyperparameters: Estimates = msgpack.decode(fields["hyperparameters"])
        self.on_boundary: bool = msgpack.decode(fields["on_boundary"])
        self.notes: list[str] = msgpack.decode(fields["notes"])

    @cached_property
    def mean(self) -> Estimates:
        return msgpack.decode(self._fields["mean"], type=Estimates)

    @cached_property
    def interval(self) -> Estimates:
        return msgpack.decode(self._fields["interval"], type=Estimates)

    def layout(self) -> Layout:
        headers = ["stream", "mean", _interval(msgpack.decode(self._fields["level"]))]
        rows = ([name, mean, self.interval[name]] for name, mean in self.mean.items())
        return Layout(headers, rows, footer=[f"prior: {show(self.prior)}", *remarks({}, self.notes)])

    def __repr__(self) -> str:
        return f"Pooled(model={self.model!r}, prior={self.prior}, on_boundary={self.on_boundary}, notes={self.notes})"
