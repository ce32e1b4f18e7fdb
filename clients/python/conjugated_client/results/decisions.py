"""The results that describe several streams together."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct, msgpack

from ..display import Layout, Tabular, footnotes, interval_header, show
from .frames import data_frame, interval_columns

if TYPE_CHECKING:
    from pandas import DataFrame


class Comparison(Tabular, Struct, frozen=True):
    """How streams compare. The fields from `p_best` to `lift` are dicts with an item for each stream.

    Attributes:
        baseline: The stream that the others are measured from.
        level: The probability that each interval holds.
        p_best: The probability that the stream is the best.
        expected_loss: How far it falls short of the best, on average. It is None if a posterior mean is infinite.
        difference: The "median" and the "interval" of the stream's parameter minus the baseline's.
        lift: The same, divided by the baseline's size. It is None if the baseline's interval includes zero.
        undefined: The reason for each None.
    """

    baseline: str
    level: float
    p_best: dict[str, float]
    expected_loss: dict[str, float | None]
    difference: dict[str, Any]
    lift: dict[str, Any]
    undefined: dict[str, str]

    def layout(self) -> Layout:
        interval = interval_header(self.level)
        headers = ["stream", "P(best)", "expected loss", "difference", interval, "lift", interval]
        return Layout(headers, map(self._row, self.p_best), footer=footnotes(self.undefined))

    def _row(self, stream: str) -> list[str]:
        row = [stream, f"{self.p_best[stream]:.6f}", show(self.expected_loss[stream], 4)]
        if stream == self.baseline:
            return [*row, "baseline", "", "", ""]
        for distance in (self.difference[stream] or {}, self.lift[stream] or {}):
            row += [show(distance.get("median"), 4), show(distance.get("interval"), 4)]
        return row

    def to_pandas(self) -> "DataFrame":
        """Return a data frame indexed by "stream". It needs pandas.

        Its columns are "p_best", "expected_loss", "difference.median", "difference.low", "difference.high", and
        the same three for "lift".
        """
        streams = list(self.p_best)
        columns: dict[str, list[Any]] = {
            "p_best": list(self.p_best.values()),
            "expected_loss": [self.expected_loss[stream] for stream in streams],
        }
        for field, by_stream in (("difference", self.difference), ("lift", self.lift)):
            distances = [by_stream.get(stream) or {} for stream in streams]
            columns[f"{field}.median"] = [distance.get("median") for distance in distances]
            columns |= interval_columns((distance.get("interval") for distance in distances), f"{field}.")
        return data_frame(columns, stream=streams)


class Pooled(Tabular):
    """The prior that similar streams share, and each stream's estimate under it.

    Attributes:
        model: The streams' model.
        prior: The fitted prior, which `configure` takes.
        hyperparameters: That prior's "mean" and "spread".
        on_boundary: Whether the best spread is zero, so that the streams look alike.
        notes: Cautions about these answers.
        mean: Each stream's posterior mean.
        interval: Each stream's central credible interval.
    """

    def __init__(self, result: Any) -> None:
        # There can be a million streams, and a caller may want only the prior. So their estimates stay encoded
        # until they are read.
        self._encoded = msgpack.decode(result, type=dict[str, Raw])
        self.model: str = self._decode("model")
        self.prior: dict[str, Any] = self._decode("prior")
        self.hyperparameters: dict[str, Any] = self._decode("hyperparameters")
        self.on_boundary: bool = self._decode("on_boundary")
        self.notes: list[str] = self._decode("notes")

    def _decode(self, field: str) -> Any:
        return msgpack.decode(self._encoded[field])

    @cached_property
    def mean(self) -> dict[str, Any]:
        """Each stream's posterior mean. For labels, that is a dict with an item for each."""
        return msgpack.decode(self._encoded["mean"], type=dict[str, Any])

    @cached_property
    def interval(self) -> dict[str, Any]:
        """Each stream's central credible interval, as `[low, high]`. For labels, a dict has one for each."""
        return msgpack.decode(self._encoded["interval"], type=dict[str, Any])

    def layout(self) -> Layout:
        headers = ["stream", "mean", interval_header(self._decode("level"))]
        rows = ([stream, mean, self.interval[stream]] for stream, mean in self.mean.items())
        return Layout(headers, rows, footer=[f"prior: {show(self.prior)}", *footnotes({}, self.notes)])

    def to_pandas(self) -> "DataFrame":
        """Return a data frame of "mean", "low" and "high", indexed by "stream". It needs pandas.

        For labels, the index has a second level, "label".
        """
        if not any(isinstance(mean, dict) for mean in self.mean.values()):
            intervals = interval_columns(self.interval[stream] for stream in self.mean)
            return data_frame({"mean": self.mean.values(), **intervals}, stream=self.mean)

        pairs = [(stream, label) for stream, means in self.mean.items() for label in means]
        columns = {"mean": [self.mean[stream][label] for stream, label in pairs]}
        columns |= interval_columns(self.interval[stream][label] for stream, label in pairs)
        streams, labels = zip(*pairs, strict=True)
        return data_frame(columns, stream=streams, label=labels)

    def __repr__(self) -> str:
        return f"Pooled(model={self.model!r}, prior={self.prior}, on_boundary={self.on_boundary}, notes={self.notes})"
