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
from ..streams.specs import Sample
from ..streams.store import Streams
from ..streams.stream_batches import Parcel, extract
from ..streams.texts import Texts

Positions = NDArray[np.intp]


class Arms(NamedTuple):
    """Copies of streams, each parcel with its streams' positions among them all."""

    parcels: Sequence[tuple[Parcel, Positions]]
    at: float | None
    now: float

    @classmethod
    def of(cls, streams: Streams, chosen: Codes, at: float | None, now: float) -> "Arms":
        return cls(list(extract(streams, chosen)), at, now)

    @property
    def size(self) -> int:
        return sum(positions.size for _, positions in self.parcels)

    @property
    def numbers(self) -> int:
        return sum(parcel.rows.size + parcel.declared_labels for parcel, _ in self.parcels)

    def names(self) -> list[str]:
        return self.ordered(by_name=False)[0].tolist()

    def ordered(self, by_name: bool) -> tuple[Texts, Codes]:
        """The names, by name or by position, and where each is in the parcels laid end to end."""
        names = Texts.chain([parcel.names for parcel, _ in self.parcels])
        order = names.order() if by_name else np.empty(names.size, np.uint32)
        if self.parcels and not by_name:
            order[np.concatenate([positions for _, positions in self.parcels])] = np.arange(names.size)
        return names.take(order), order

    def only(self, names: list[str]) -> "Arms":
        """These streams, in this order."""
        wanted = NameIndex()
        wanted.add(Texts.of(names))
        found = ((parcel, wanted.find(parcel.names)) for parcel, _ in self.parcels)
        return self._replace(
            parcels=[(parcel.only(at > 0), at[at > 0].astype(np.intp) - 1) for parcel, at in found if at.any()]
        )

    def samples(
        self, asked: Collection[str] = (), shown: Collection[str] | None = None
    ) -> Iterator[tuple[int, Sample]]:
        """Each stream with its position, over the union of all their labels and those `asked` about.

        With `shown`, a stream gets only those of the others' labels by name, and the rest as a number. The work
        then follows the streams' own sizes, and not their number times the size of the union.
        """
        claim(sum(parcel.answer_bytes for parcel, _ in self.parcels) / 2)
        samples = [
            pair
            for parcel, positions in self.parcels
            for pair in zip(positions.tolist(), parcel.samples(self.at, self.now), strict=True)
        ]
        own_labels = [set(sample.data.labels) if sample.kind.model.labelled else None for _, sample in samples]
        union = set(asked).union(*filter(None, own_labels))
        named = union if shown is None else union.intersection(shown)
        for (position, sample), own in politely(zip(samples, own_labels, strict=True)):
            if own is None:
                yield position, sample
            else:
                yield position, sample.with_labels(named)._replace(unseen_labels=len(union) - len(own | named))

    def scalars(self, parameter: str | None) -> Iterator[tuple[Positions, Any]]:
        """One parameter's distribution, for many streams at once where that can be. Leaves out improper ones."""
        parameters = {parameter or parcel.kind.model.parameter for parcel, _ in self.parcels}
        if len(parameters) > 1:
            raise Refused("the streams' models have no parameter in common")
        singly = [(parcel, positions) for parcel, positions in self.parcels if not parcel.kind.model.vectorised]
        for position, sample in self._replace(parcels=singly).samples(shown=[parameter] if parameter else []):
            model, posterior = sample.kind.model, sample.posterior
            if not model.improper(posterior) and not (model.labelled and len(posterior.labels) < 2):
                yield np.array([position]), scalar(model, posterior, parameter)
        for parcel, positions in self.parcels:
            if (model := parcel.kind.model).vectorised:
                cells = parcel.cells_at(self.at, self.now)
                posterior = Sample(parcel.kind, cells).posterior
                if (improper := model.improper(posterior)).any():
                    positions, posterior = positions[~improper], Sample(parcel.kind, cells[~improper]).posterior
                yield positions, scalar(model, posterior, parameter)


def scalar(model: AnyModel, posterior: Any, parameter: str | None) -> Any:
    scalars, name = model.scalars(posterior), parameter or model.parameter
    if name is None or name not in scalars:
        raise Refused(f"{model.name} needs parameter=, one of {brief(list(scalars))}; got {brief(parameter)}")
    return scalars[name]


def proper_posterior(sample: Sample, stream: str) -> Any:
    model, posterior = sample.kind.model, sample.posterior
    if model.improper(posterior):
        raise Refused(f"stream {brief(stream)} cannot answer yet: {model.why_improper(posterior)}")
    return posterior
