"""The operations that read estimates. Each sees all that the same client observed before it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..arguments import Moment, Names, Prior, as_prior, listed
from ..calls import giving
from ..protocol import messages
from ..protocol.encoding import seconds
from ..results import Estimate, Posterior, Table
from .base import Requester, read_mapping, read_number

_read_estimate: Callable[[Any], Estimate] = giving(Estimate)
_read_posterior: Callable[[Any], Posterior] = giving(Posterior)


def _read_table(result: Any) -> Table:
    return Table(read_mapping(result))


class Estimation(Requester):
    """Reading the estimates of one stream, or of many."""

    def mle(self, stream: str, *, at: Moment | None = None) -> dict[str, Any]:
        """Return the maximum-likelihood estimate of each parameter.

        Args:
            stream: The stream's name.
            at: For a stream that forgets, the time to answer for. The default is now.

        Returns:
            Each parameter's estimate: a number, a list for a vector or a matrix, or None if it is undefined.

        Raises:
            UnknownStream: There is no such stream.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("oven", [180.0, 184.0])
            >>> client.mle("oven")
            {'mean': 182.0, 'variance': 4.0}
        """
        return self.perform(messages.Mle(stream, seconds(at)), read_mapping)

    def map(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> dict[str, Any]:
        """Return the maximum a posteriori estimate, which is the joint mode of the posterior.

        Args:
            stream: The stream's name.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            Each parameter's estimate: a number, a list for a vector or a matrix, or None if it is undefined.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The prior does not suit the stream's model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 3, trials=8)
            >>> client.map("paid", prior={"alpha": 2, "beta": 2})
            {'p': 0.4}
        """
        return self.perform(messages.Map(stream, seconds(at), as_prior(prior)), read_mapping)

    def posterior(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> Posterior:
        """Return the conjugate posterior.

        Args:
            stream: The stream's name.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The distribution's `family` and `params`.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The prior does not suit the stream's model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 3, trials=10)
            >>> client.posterior("paid")
            Posterior(family='beta', params={'alpha': 4.0, 'beta': 8.0})
        """
        return self.perform(messages.GetPosterior(stream, seconds(at), as_prior(prior)), _read_posterior)

    def query(
        self, stream: str, level: float = 0.95, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Estimate:
        """Return every estimate of one stream.

        Args:
            stream: The stream's name.
            level: The probability that each central credible interval holds.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The MLE and its standard error, the MAP, and the posterior with its mean and intervals.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The prior does not suit the stream's model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 40, trials=100)
            >>> estimate = client.query("paid")
            >>> estimate.count, estimate.mle
            (100, {'p': 0.4})
            >>> [round(end, 3) for end in estimate.interval["p"]]
            [0.309, 0.498]
        """
        return self.perform(messages.Query(stream, seconds(at), as_prior(prior), level), _read_estimate)

    def table(
        self,
        pattern: Names = "*",
        fields: Iterable[str] | None = None,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Table:
        """Return the estimates of many streams, as columns.

        Args:
            pattern: A shell glob, whose matches are sorted by name, or a list of exact names, which keep their order.
            fields: Each is "model", "count", "weight", an estimate such as "mle" or "posterior", or one column
                such as "interval.mean". The default is the model, count, MLE, mean and interval.
            level: The probability that each central credible interval holds.
            at: For streams that forget, the time to answer for. The default is now.

        Returns:
            A dict of lists with an item for each stream. The first list is "stream".

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: A field is unknown.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["oven.1", "oven.1", "oven.2"], [180.0, 184.0, 190.0])
            >>> client.table("oven.*", ["count", "mle.mean"])
            {'stream': ['oven.1', 'oven.2'], 'count': [2, 1], 'mle.mean': [182.0, 190.0]}
        """
        return self.perform(messages.Table(listed(pattern), listed(fields), level, seconds(at)), _read_table)

    def combine(
        self, pattern: Names, level: float = 0.95, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Estimate:
        """Return what `query` would, if the data of several streams were in one.

        Args:
            pattern: A shell glob, or a list of exact names.
            level: The probability that each central credible interval holds.
            at: For streams that forget, the time to answer for. The default is now.
            prior: A prior to use in place of the streams' own, which may then differ.

        Returns:
            Every estimate from the merged data.

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: No stream matches, or the streams' settings differ.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["paid.eu", "paid.us"], [30, 10], trials=100)
            >>> total = client.combine("paid.*")
            >>> total.count, total.mle
            (200, {'p': 0.2})
        """
        return self.perform(messages.Combine(listed(pattern), level, seconds(at), as_prior(prior)), _read_estimate)

    def log_likelihood(self, stream: str, params: Mapping[Any, Any], *, at: Moment | None = None) -> float | None:
        """Return the log likelihood of a stream's data, at given values of the parameters.

        Args:
            stream: The stream's name.
            params: A value for each parameter or label, in the form that `mle` returns.
            at: For a stream that forgets, the time to answer for. The default is now.

        Returns:
            The natural logarithm, or None if the data is impossible under these values.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The parameters are not the model's.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("paid", [True, False])
            >>> log_likelihood = client.log_likelihood("paid", {"p": 0.5})
            >>> round(log_likelihood, 4)  # The logarithm of 1/4.
            -1.3863
        """
        by_name = {str(name): value for name, value in params.items()}
        return self.perform(messages.LogLikelihood(stream, by_name, seconds(at)), read_number)

    def summary(self, stream: str) -> dict[str, Any]:
        """Return a stream's settings and sufficient statistics, as plain data that `merge` takes.

        Args:
            stream: The stream's name.

        Returns:
            The "settings", and the statistics in "parts": one for each label and each pane of a window.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The model's state depends on the order of the data, so it cannot be merged.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 3, trials=10)
            >>> summary = client.summary("paid")
            >>> summary["settings"]["model"], summary["parts"][0]["successes"]
            ('bernoulli', 3.0)
        """
        return self.perform(messages.GetSummary(stream), read_mapping)
