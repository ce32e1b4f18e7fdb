"""The results that are dicts of columns."""

from typing import TYPE_CHECKING, Any

from .frames import data_frame, import_pandas

if TYPE_CHECKING:
    from pandas import DataFrame


class Table(dict[str, list[Any]]):
    """What `table` returns: a dict of columns, each a list with an item for each stream.

    The first column is "stream". An estimate's column is named as in "mle.mean" or "interval.p", and holds None
    where the estimate is undefined, or where the stream has no such parameter.
    """

    def to_pandas(self) -> "DataFrame":
        """Return a data frame with the same columns, indexed by "stream". It needs pandas."""
        return data_frame(self).set_index("stream")


class History(dict[str, Any]):
    """What `history` returns: a dict of one parameter's estimates over time, oldest first.

    Keys:
        parameter: The parameter's name. Every other item is a list with an entry for each time.
        time: Unix seconds.
        mle: The maximum-likelihood estimate.
        map: The posterior mode.
        mean: The posterior mean.
        low: The lower end of the credible interval.
        high: Its upper end.
    """

    def to_pandas(self) -> "DataFrame":
        """Return a data frame of the estimates, indexed by "time" in UTC. It needs pandas."""
        columns = {name: column for name, column in self.items() if name not in ("parameter", "time")}
        times = import_pandas().to_datetime(self["time"], unit="s", utc=True)
        return data_frame(columns).set_index(times.rename("time"))
