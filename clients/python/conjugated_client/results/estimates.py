"""The results that describe one stream: its posterior, its estimates and its next observation."""

from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from ..display import Layout, Tabular, footnotes, interval_header, show
from ..protocol.errors import Refused
from .frames import data_frame, import_optional, interval_columns

if TYPE_CHECKING:
    from pandas import DataFrame

# The params that are positive in a proper posterior, in the order in which SciPy's distributions take them.
_POSITIVE_PARAMS = ("variance", "kappa", "alpha", "beta", "shape", "rate")


class Posterior(Tabular, Struct, frozen=True):
    """A stream's conjugate posterior.

    Attributes:
        family: The distribution's name, such as "beta", "gamma" or "normal_inverse_gamma".
        params: Its parameters by name. They can be passed to `create` as another stream's prior.
    """

    family: str
    params: dict[str, Any]

    def layout(self) -> Layout:
        return Layout([self.family, ""], self.params.items())

    def to_pandas(self) -> "DataFrame":
        """Return a data frame with one row, indexed by "family", and a column for each param. It needs pandas."""
        return data_frame({name: [value] for name, value in self.params.items()}, family=[self.family])

    def to_scipy(self) -> Any:
        """Return the frozen `scipy.stats` distribution. A Dirichlet's labels are in the order of `params["alpha"]`.

        Raises:
            Refused: The posterior is improper, or SciPy has no such distribution.
            ImportError: SciPy is not installed.
        """
        stats = import_optional("scipy.stats", "to_scipy")
        params = self.params
        if self.family == "dirichlet":
            positive = list(params["alpha"].values()) or [0]  # Without any label it is improper.
        else:
            positive = [params[name] for name in _POSITIVE_PARAMS if name in params]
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
                # Given the matrix itself, SciPy would take one whose scales differ widely for singular.
                covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(params["covariance"]))
                return stats.multivariate_normal(params["mean"], covariance)


class Estimate(Tabular, Struct, frozen=True):
    """Every estimate of one stream.

    The fields from `mle` to `interval` are dicts with an item for each parameter. A value is a number, a list for a
    vector or a matrix, or None if it is undefined.

    Attributes:
        stream: The stream's name.
        model: Its model's name.
        count: How many observations it holds, with each trial counted as one.
        weight: Their total weight, after any forgetting.
        level: The probability that each interval holds.
        mle: The maximum-likelihood estimate.
        standard_error: The MLE's standard error, from the Fisher information.
        map: The joint mode of the posterior.
        mean: The posterior mean.
        interval: The central credible interval, as `[low, high]`.
        posterior: The posterior itself.
        undefined: The reason for each None, under a key such as "interval.mean".
        notes: Cautions about these answers.
    """

    stream: str
    model: str
    count: int
    weight: float
    level: float
    mle: dict[str, Any]
    standard_error: dict[str, Any]
    map: dict[str, Any]
    mean: dict[str, Any]
    interval: dict[str, Any]
    posterior: Posterior
    undefined: dict[str, str]
    notes: list[str]

    def layout(self) -> Layout:
        estimates = (self.mle, self.standard_error, self.map, self.mean, self.interval)
        posterior = f"posterior: {self.posterior.family}({show(self.posterior.params)})"
        return Layout(
            headers=["parameter", "MLE", "std. error", "MAP", "mean", interval_header(self.level)],
            rows=([name, *(estimate[name] for estimate in estimates)] for name in self.mle),
            title=f"{self.stream}: {self.model}, count {self.count}, weight {show(self.weight)}",
            footer=[posterior, *footnotes(self.undefined, self.notes)],
        )

    def to_pandas(self) -> "DataFrame":
        """Return a data frame indexed by "parameter". It needs pandas.

        Its columns are "mle", "standard_error", "map", "mean", and the interval's "low" and "high".
        """
        names = list(self.mle)
        fields = ("mle", "standard_error", "map", "mean")
        columns = {field: [getattr(self, field)[name] for name in names] for field in fields}
        columns |= interval_columns(self.interval[name] for name in names)
        return data_frame(columns, parameter=names)


class Prediction(Tabular, Struct, frozen=True):
    """The posterior predictive distribution of a stream's next observation.

    Attributes:
        stream: The stream's name.
        level: The probability that the interval holds.
        mean: The expected value. For labels, it is a dict of each one's probability.
        interval: The central interval, as `[low, high]`.
        quantiles: The quantiles that were asked for, in that order.
        quantile_levels: Their probabilities.
        undefined: The reason for each field that is None because it is undefined.
        notes: Cautions about these answers.
        log_density: The log density or log probability of the given value, or None without a value.
        tail_probability: The probability of a value at least as extreme as the given one, or None without a value.
    """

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
        rows = [["mean", self.mean], [interval_header(self.level), self.interval]]
        for level, quantile in zip(self.quantile_levels, self.quantiles, strict=True):
            rows.append([f"quantile {level:g}", quantile])
        if self.log_density is not None:
            rows.append(["log density", self.log_density])
            rows.append(["tail probability", self.tail_probability])
        return Layout([self.stream, "next value"], rows, footer=footnotes(self.undefined, self.notes))

    def to_pandas(self) -> "DataFrame":
        """Return a data frame with one row, indexed by "stream". It needs pandas.

        Its columns are "mean", "low", "high", one such as "quantile.0.99" for each quantile, "log_density" and
        "tail_probability". For labels, there is a column such as "mean.red" for each, in place of "mean".
        """
        if isinstance(self.mean, dict):
            columns = {f"mean.{label}": [probability] for label, probability in self.mean.items()}
        else:
            columns = {"mean": [self.mean]}
        columns |= interval_columns([self.interval])
        for level, quantile in zip(self.quantile_levels, self.quantiles, strict=True):
            columns[f"quantile.{level}"] = [quantile]
        columns["log_density"] = [self.log_density]
        columns["tail_probability"] = [self.tail_probability]
        return data_frame(columns, stream=[self.stream])
