"""Several streams, side by side."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import Refused, brief

from ..budget import claim
from ..compiled.kernels import Codes
from ..models import AnyModel
from ..pacing import politely
from ..streams.names import NameIndex
from ..streams.specs import SufficientStatistics
from ..streams.store import Streams
from ..streams.stream_batches import StreamBatch, extract
from ..streams.texts import Texts

Positions = NDArray[np.intp]


class Arms(NamedTuple):
    """Copies of streams, each stream batch with its streams' positions among them all."""

    stream_batches: Sequence[tuple[StreamBatch, Positions]]
    at: float | None
    now: float

    @classmethod
    def of(cls, streams: Streams, chosen: Codes, at: float | None, now: float) -> "Arms":
        return cls(list(extract(streams, chosen)), at, now)

    @property
    def size(self) -> int:
        return sum(positions.size for _, positions in self.stream_batches)

    @property
    def numbers(self) -> int:
        return sum(stream_batch.rows.size + stream_batch.declared_labels for stream_batch, _ in self.stream_batches)

    def names(self) -> list[str]:
        return self.ordered(by_name=False)[0].tolist()

    def ordered(self, by_name: bool) -> tuple[Texts, Codes]:
        """The names, by name or by position, and where each is in the stream batches laid end to end."""
        names = Texts.chain([stream_batch.names for stream_batch, _ in self.stream_batches])
        order = names.order() if by_name else np.empty(names.size, np.uint32)
        if self.stream_batches and not by_name:
            order[np.concatenate([positions for _, positions in self.stream_batches])] = np.arange(names.size)
        return names.take(order), order

    def only(self, names: list[str]) -> "Arms":
        """These streams, in this order."""
        wanted = NameIndex()
        wanted.add(Texts.of(names))
        found = ((stream_batch, wanted.find(stream_batch.names)) for stream_batch, _ in self.stream_batches)
        return self._replace(
            stream_batches=[
                (stream_batch.only(at > 0), at[at > 0].astype(np.intp) - 1) for stream_batch, at in found if at.any()
            ]
        )

    def per_stream(
        self, asked: Collection[str] = (), shown: Collection[str] | None = None
    ) -> Iterator[tuple[int, SufficientStatistics]]:
        """Each stream with its position, over the union of all their labels and those `asked` about.

        With `shown`, a stream gets only those of the others' labels by name, and the rest as a number. The work
        then follows the streams' own sizes, and not their number times the size of the union.
        """
        claim(sum(stream_batch.answer_bytes for stream_batch, _ in self.stream_batches) / 2)
        all_stats = [
            pair
            for stream_batch, positions in self.stream_batches
            for pair in zip(positions.tolist(), stream_batch.per_stream(self.at, self.now), strict=True)
        ]
        own_labels = [set(stats.data.labels) if stats.spec.model.labelled else None for _, stats in all_stats]
        union = set(asked).union(*filter(None, own_labels))
        named = union if shown is None else union.intersection(shown)
        for (position, stats), own in politely(zip(all_stats, own_labels, strict=True)):
            if own is None:
                yield position, stats
            else:
                yield position, stats.with_labels(named)._replace(unseen_labels=len(union) - len(own | named))

    def scalars(self, parameter: str | None) -> Iterator[tuple[Positions, Any]]:
        """One parameter's distribution, for many streams at once where that can be. Leaves out improper ones."""
        parameters = {parameter or stream_batch.spec.model.parameter for stream_batch, _ in self.stream_batches}
        if len(parameters) > 1:
            raise Refused("the streams' models have no parameter in common")
        singly = [
            (stream_batch, positions)
            for stream_batch, positions in self.stream_batches
            if not stream_batch.spec.model.vectorised
        ]
        for position, stats in self._replace(stream_batches=singly).per_stream(shown=[parameter] if parameter else []):
            model, posterior = stats.spec.model, stats.posterior
            if not model.improper(posterior) and not (model.labelled and len(posterior.labels) < 2):
                yield np.array([position]), scalar(model, posterior, parameter)
        for stream_batch, positions in self.stream_batches:
            if (model := stream_batch.spec.model).vectorised:
                accumulators = stream_batch.accumulators_at(self.at, self.now)
                posterior = SufficientStatistics(stream_batch.spec, accumulators).posterior
                if (improper := model.improper(posterior)).any():
                    positions, posterior = (
                        positions[~improper],
                        SufficientStatistics(stream_batch.spec, accumulators[~improper]).posterior,
                    )
                yield positions, scalar(model, posterior, parameter)


def scalar(model: AnyModel, posterior: Any, parameter: str | None) -> Any:
    scalars, name = model.scalars(posterior), parameter or model.parameter
    if name is None or name not in scalars:
        raise Refused(f"{model.name} needs parameter=, one of {brief(list(scalars))}; got {brief(parameter)}")
    return scalars[name]


def proper_posterior(stats: SufficientStatistics, stream: str) -> Any:
    model, posterior = stats.spec.model, stats.posterior
    if model.improper(posterior):
        raise Refused(f"stream {brief(stream)} cannot answer yet: {model.why_improper(posterior)}")
    return posterior
