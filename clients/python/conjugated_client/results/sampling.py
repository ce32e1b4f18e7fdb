"""The results that come from random draws."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from ..display import Layout, Tabular, footnotes, interval_header, show
from ..protocol.errors import Refused
from .frames import data_frame, import_pandas, interval_columns

if TYPE_CHECKING:
    from pandas import DataFrame


class Draws(dict[str, NDArray[np.float64]]):
    """What `sample` returns: a dict with an array for each parameter, whose first axis runs over the draws."""

    def to_pandas(self) -> "DataFrame":
        """Return a data frame with a row for each draw. It needs pandas.

        Each parameter has a column. A vector or a matrix has one for each entry, such as "covariance[0,1]".
        """
        columns = {}
        for name, draws in self.items():
            for entry in np.ndindex(draws.shape[1:]):
                subscript = f"[{','.join(map(str, entry))}]" if entry else ""
                columns[name + subscript] = draws[:, *entry]
        return import_pandas().DataFrame(columns).rename_axis("draw")


def read_draws(result: Any) -> Draws:
    """Decode the result of a `sample` request, which has each parameter's "values" laid flat, and their "shape"."""
    by_parameter = msgpack.decode(result)
    return Draws({name: np.reshape(draws["values"], draws["shape"]) for name, draws in by_parameter.items()})


class Expectation(Struct, frozen=True):
    """The posterior mean of a function of the parameters.

    Attributes:
        value: The mean: a number, or a list if the function returns an array.
        standard_error: The error of the Monte Carlo, which more draws reduce. It is not the posterior's spread.
    """

    value: Any
    standard_error: Any

    def __str__(self) -> str:
        return f"{show(self.value)} ± {show(self.standard_error, 2)}"

    def to_pandas(self) -> "DataFrame":
        """Return a data frame of "value" and "standard_error", with a row for each number. It needs pandas."""
        return data_frame({"value": np.ravel(self.value), "standard_error": np.ravel(self.standard_error)})


def monte_carlo_mean(function: Callable[[dict[str, Any]], Any], draws: Draws, vectorised: bool) -> Expectation:
    """Average a function over independent draws. The standard error of a mean of n values is s / √n."""
    n = len(next(iter(draws.values())))
    if vectorised:
        values = np.asarray(function(draws), float)
    else:
        values = np.asarray([function(draw) for draw in _each_draw(draws)], float)
    if values.shape[:1] != (n,) or n < 2 or not np.isfinite(values).all():
        raise Refused("the function must give a finite figure for each of two or more draws")
    standard_error = values.std(axis=0, ddof=1) / n**0.5
    return Expectation(values.mean(axis=0).tolist(), standard_error.tolist())


def _each_draw(draws: Draws) -> Iterator[dict[str, Any]]:
    """Yield a dict for each draw, with Python's floats for numbers, and arrays for vectors and matrices."""
    columns = [column.tolist() if column.ndim == 1 else column for column in draws.values()]
    for values in zip(*columns, strict=True):
        yield dict(zip(draws, values, strict=True))


class Chains(Tabular, Struct):
    """A posterior from Markov chain Monte Carlo. The fields from `mean` to `draws` have an item for each parameter.

    Attributes:
        stream: The stream's name.
        level: The probability that each interval holds.
        converged: Whether every R-hat is below 1.01 and every effective size above 400. If not, there are no
            estimates and no draws.
        mean: The posterior mean.
        median: The posterior median.
        interval: The central credible interval, as `[low, high]`.
        r_hat: The potential scale reduction factor, which is near 1 when the chains agree.
        effective_size: How many independent draws the chains are worth.
        draws: The draws, as `Draws`, or None.
        undefined: The reason for each None.
    """

    stream: str
    level: float
    converged: bool
    mean: dict[str, Any]
    median: dict[str, Any]
    interval: dict[str, Any]
    r_hat: dict[str, Any]
    effective_size: dict[str, Any]
    draws: Any
    undefined: dict[str, str]

    def layout(self) -> Layout:
        estimates = (self.mean, self.median, self.interval, self.r_hat, self.effective_size)
        headers = ["parameter", "mean", "median", interval_header(self.level), "R-hat", "effective size"]
        rows = ([name, *(show(estimate[name], 5) for estimate in estimates)] for name in self.mean)
        return Layout(headers, rows, footer=footnotes(self.undefined))

    def to_pandas(self) -> "DataFrame":
        """Return a data frame indexed by "parameter". It needs pandas.

        Its columns are "mean", "median", "r_hat", "effective_size", and the interval's "low" and "high". For the
        draws themselves, use `draws.to_pandas()`.
        """
        names = list(self.mean)
        fields = ("mean", "median", "r_hat", "effective_size")
        columns = {field: [getattr(self, field)[name] for name in names] for field in fields}
        columns |= interval_columns(self.interval[name] for name in names)
        return data_frame(columns, parameter=names)


def read_chains(result: Any) -> Chains:
    """Decode the result of an `mcmc` request, which has its draws as lists."""
    chains = msgpack.decode(result, type=Chains)
    if chains.draws:
        chains.draws = Draws({name: np.array(draws) for name, draws in chains.draws.items()})
    return chains
