"""Copies of several streams side by side, which is what every read of more than one stream works on.

The word comes from bandits and A/B tests. This is the one place that decides whether a model's formulas run on many
streams at once or on one at a time.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import Refused, brief

from ..budget import claim
from ..compiled.kernels import Codes
from ..distributions.base import Scalar
from ..models import AnyModel
from ..pacing import politely
from ..streams.names import NameIndex
from ..streams.specs import SufficientStatistics
from ..streams.store import Streams
from ..streams.stream_batches import StreamBatch, extract
from ..streams.texts import Texts

Positions = NDArray[np.intp]


class Group(NamedTuple):
    """Streams whose answers come from one call of their model's formulas."""

    positions: Positions
    stats: SufficientStatistics
    as_arrays: bool  # Whether each estimate has an item for each stream. If not, there is only one stream.


class Arms(NamedTuple):
    """Each stream batch comes with its streams' positions among all the streams, in the order that was asked for."""

    stream_batches: Sequence[tuple[StreamBatch, Positions]]
    at: float | None
    now: float

    @classmethod
    def of(cls, streams: Streams, chosen: Codes, at: float | None, now: float) -> "Arms":
        return cls(list(extract(streams, chosen)), at, now)

    @property
    def batches(self) -> list[StreamBatch]:
        return [batch for batch, _ in self.stream_batches]

    @property
    def size(self) -> int:
        return sum(positions.size for _, positions in self.stream_batches)

    @property
    def numbers(self) -> int:
        """How many numbers the streams' statistics hold, as a measure of the work that they take."""
        return sum(batch.rows.size + batch.declared_labels for batch in self.batches)

    @property
    def in_few_groups(self) -> bool:
        """Whether `groups` needs no step of Python for each stream."""
        return all(batch.spec.model.vectorised for batch in self.batches)

    def names(self) -> list[str]:
        return self.ordered(by_name=False)[0].tolist()

    def ordered(self, by_name: bool) -> tuple[Texts, Codes]:
        """The names, by name or by position, and where each is in the stream batches laid end to end."""
        names = Texts.chain([batch.names for batch in self.batches])
        if by_name:
            order = names.order()
        else:
            order = np.empty(names.size, np.uint32)
            if self.stream_batches:
                order[np.concatenate([positions for _, positions in self.stream_batches])] = np.arange(names.size)
        return names.take(order), order

    def only(self, names: list[str]) -> "Arms":
        """These streams, in this order."""
        wanted = NameIndex()
        wanted.add(Texts.of(names))
        kept = []
        for batch in self.batches:
            numbers = wanted.find(batch.names)  # They count from 1, and 0 is a name that is not wanted.
            if numbers.any():
                kept.append((batch.only(numbers > 0), numbers[numbers > 0].astype(np.intp) - 1))
        return self._replace(stream_batches=kept)

    def groups(self, singly: bool = False) -> Iterator[Group]:
        """The streams in the order of their batches: many at once where the model can, and else one by one."""
        for batch, positions in self.stream_batches:
            if batch.spec.model.vectorised and not singly:
                accumulators = batch.accumulators_at(self.at, self.now)
                yield Group(positions, SufficientStatistics(batch.spec, accumulators), as_arrays=True)
            else:
                for position, stats in zip(positions[:, None], batch.per_stream(self.at, self.now), strict=True):
                    yield Group(position, stats, as_arrays=False)

    def per_stream(
        self, asked: Collection[str] = (), shown: Collection[str] | None = None
    ) -> Iterator[tuple[int, SufficientStatistics]]:
        """Each stream with its position, over the union of all their labels and those `asked` about.

        With `shown`, a stream gets only those of the others' labels by name, and the rest as a number. The work
        then follows the streams' own sizes, and not their number times the size of the union.
        """
        claim(sum(batch.answer_bytes for batch in self.batches) / 2)
        streams = [(group, set(group.stats.known_labels)) for group in self.groups(singly=True)]
        union = set(asked).union(*(own for _, own in streams))
        named = union if shown is None else union.intersection(shown)
        for group, own in politely(streams):
            stats = group.stats
            if union:
                stats = stats.with_labels(named)._replace(unseen_labels=len(union) - len(own | named))
            yield int(group.positions[0]), stats

    def scalars(self, parameter: str | None) -> Iterator[tuple[Positions, Scalar]]:
        """One parameter's posterior for each group of streams, leaving out the streams that have none yet."""
        if len({parameter or batch.spec.model.parameter for batch in self.batches}) > 1:
            raise Refused("the streams' models have no parameter in common")
        singles = [pair for pair in self.stream_batches if not pair[0].spec.model.vectorised]
        if singles:
            yield from self._replace(stream_batches=singles)._scalars_one_by_one(parameter)
        for batch, positions in self.stream_batches:
            model = batch.spec.model
            if model.vectorised:
                accumulators = batch.accumulators_at(self.at, self.now)
                posterior = SufficientStatistics(batch.spec, accumulators).posterior
                is_improper = model.improper(posterior)
                if np.count_nonzero(is_improper):
                    positions = positions[~is_improper]
                    posterior = SufficientStatistics(batch.spec, accumulators[~is_improper]).posterior
                yield positions, scalar(model, posterior, parameter)

    def _scalars_one_by_one(self, parameter: str | None) -> Iterator[tuple[Positions, Scalar]]:
        for position, stats in self.per_stream(shown=[parameter] if parameter else []):
            model = stats.spec.model
            posterior = stats.posterior
            if not model.improper(posterior) and not model.why_degenerate(posterior):
                yield np.array([position]), scalar(model, posterior, parameter)


def in_groups(all_stats: Sequence[SufficientStatistics]) -> list[Group]:
    """As `Arms.groups`, for statistics of one spec that have already been read, such as one stream's over time."""
    if all_stats and all_stats[0].spec.model.vectorised:
        accumulators = np.array([stats.accumulators for stats in all_stats])
        return [Group(np.arange(len(all_stats)), SufficientStatistics(all_stats[0].spec, accumulators), as_arrays=True)]
    return [Group(np.array([position]), stats, as_arrays=False) for position, stats in enumerate(all_stats)]


def scalar(model: AnyModel, posterior: Any, parameter: str | None) -> Scalar:
    """The posterior of the number that a user names, which is by default the model's own parameter."""
    scalars: dict[str, Scalar] = {**model.scalars(posterior), **model.derived(posterior)}
    name = parameter or model.parameter
    if name is None or name not in scalars:
        raise Refused(f"{model.name} needs parameter=, one of {brief(list(scalars))}; got {brief(parameter)}")
    return scalars[name]


def proper_posterior(stats: SufficientStatistics, stream: str) -> Any:
    """One stream's posterior, or a refusal that says why it is improper."""
    model = stats.spec.model
    posterior = stats.posterior
    if model.improper(posterior):
        raise Refused(f"stream {brief(stream)} cannot answer yet: {model.why_improper(posterior)}")
    return posterior
