"""Choosing the spec of each stream that a batch would create.

A name *waits* for a spec if it is no stream yet, or is a vector stream that has still to learn its dimension. Its
first acceptable observation suggests a model, and the rules and overrides that match the name have the last word.
Names that are alike in all this are handled together, so a million new names cost a few array operations. Only specs
are defined here: `ingest.py` creates a stream once its model has accepted an observation.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.limits import NAME_BYTES, NAME_RULE
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..observations.columns import BOOLEAN, OBJECT, Observations
from ..pacing import paced, pause
from .accounts import NO_MEMORY, STREAM_BYTES
from .names import NameIndex
from .rules import Policy, settle
from .store import Streams
from .table import bytes_for_each
from .texts import Texts

_FIRST_LABEL_BYTES = 64  # A guess at the text of a new stream's first label, with its place in the index.
_MODEL_FOR_TYPE = {int: "normal", str: "categorical", dict: "categorical", list: "multivariate_normal"}


class _WaitingNames:
    """The distinct names in a batch that wait for a spec, numbered from 1."""

    def __init__(self, names: Texts, waiting: NDArray[np.intp], specs: Codes, observations: Observations) -> None:
        index = NameIndex()
        self.numbers = index.add(names.take(waiting.astype(np.uint32)))  # For each item of `waiting`.
        self.texts = index.texts
        self.lengths = self.texts.lengths()
        self.held_specs = np.zeros(self.texts.size, np.uint32)  # 0 for a name that is no stream yet.
        self.held_specs[self.numbers] = specs[waiting]
        number_of_name = np.zeros(names.size, np.uint32)  # 0 for a name that is not waiting.
        number_of_name[waiting] = self.numbers
        self._number_of_observation = number_of_name.take(observations.codes)
        self._observations = observations

    def refuse(self, members: NDArray[Any], reason: str) -> None:
        """Refuses all observations of the names with these numbers."""
        if members.size:
            self._observations.refuse(np.isin(self._number_of_observation, members), reason)

    def refuse_invalid(self) -> None:
        """Refuses the names that are empty or too long."""
        lengths = self.lengths[1:]
        is_invalid = (lengths == 0) | (lengths > NAME_BYTES)
        self.refuse(np.flatnonzero(is_invalid) + 1, f"needs a name of {NAME_RULE}")

    def first_accepted(self) -> NDArray[np.intp]:
        """For each number, the position of its first accepted observation, or the batch's length if it has none."""
        size = len(self._observations)
        positions = self._observations.accepted()
        if positions is None:
            positions = np.arange(size)
        first = np.full(self.texts.size, size, np.intp)
        np.minimum.at(first, self._number_of_observation[positions], positions)
        return first


def choose_specs(
    streams: Streams, policy: Policy, names: Texts, waiting: NDArray[np.intp], specs: Codes, observations: Observations
) -> None:
    """Sets `specs` for the waiting names, from the rules and each one's first acceptable observation.

    `specs` has an item for each name, and `waiting` holds positions in both. A name that cannot become a stream gets
    spec 0, and its observations are refused.
    """
    candidates = _WaitingNames(names, waiting, specs, observations)
    candidates.refuse_invalid()
    first = candidates.first_accepted()
    pending = np.flatnonzero(first[1:] < len(observations)) + 1

    room = max(policy.most_streams - streams.count, 0)
    new = pending[candidates.held_specs[pending] == 0]
    surplus = new[room:]
    candidates.refuse(surplus, policy.no_room)
    pending = np.setdiff1d(pending, surplus, assume_unique=True)

    chosen = _define_specs(streams, policy, candidates, pending, observations.take(first[pending]))
    specs[waiting] = chosen[candidates.numbers]


def _define_specs(
    streams: Streams, policy: Policy, candidates: _WaitingNames, pending: NDArray[np.intp], firsts: Observations
) -> Codes:
    """The spec for each candidate, as far as memory lasts; else 0. `firsts` has an observation for each pending one."""
    chosen = np.zeros(candidates.texts.size, np.uint32)
    lengths = candidates.lengths
    free_bytes = streams.room(for_new=True)
    suggestions, suggested = _suggest(firsts)
    pending_names = candidates.texts.take(pending.astype(np.uint32))
    for recipe, matching in policy.classify(pending_names, streams.overrides):
        # Names get the same spec if they share their recipe, their spec so far and their suggestion.
        held_specs = candidates.held_specs[pending[matching]].astype(np.int64)
        for _, alike in groups(held_specs * len(suggestions) + suggested[matching]):
            positions = matching[alike]
            members = pending[positions]
            suggestion = suggestions[suggested[positions[0]]]
            unsettled = streams.specs.get(int(candidates.held_specs[members[0]]))
            try:
                spec = settle(unsettled, suggestion.dimension) if unsettled else recipe.spec(suggestion)
            except Refused as error:
                candidates.refuse(members, str(error))
            else:
                # With its first label and pane, so that a stream is not made only to refuse its observation.
                each = STREAM_BYTES + sum(bytes_for_each(spec)) + _FIRST_LABEL_BYTES * spec.model.statistic.by_label
                needed = streams.bytes_to_define(spec) + np.cumsum(each + lengths[members] + 1)
                fitting = int(np.searchsorted(needed, free_bytes, "right"))
                candidates.refuse(members[fitting:], f"cannot be created: {NO_MEMORY}")
                if fitting:
                    free_bytes -= needed[fitting - 1]
                    chosen[members[:fitting]] = streams.define(spec)
            pause()
    return chosen


def _suggest(firsts: Observations) -> tuple[list[Settings], NDArray[np.intp]]:
    """The settings that first observations suggest, and which of them goes with each."""
    same = np.zeros(len(firsts), np.intp)
    if firsts.settings is not None:
        dimension = firsts.values.shape[1] if firsts.values.ndim == 2 else firsts.settings.dimension
        return [msgspec.structs.replace(firsts.settings, dimension=dimension)], same
    if firsts.features is not None:
        return [Settings()], same
    if firsts.trials is not None or firsts.exposure is not None:
        return [Settings(model="bernoulli" if firsts.trials is not None else "poisson")], same
    if firsts.values.ndim == 2:
        return [Settings(model="multivariate_normal", dimension=firsts.values.shape[1])], same
    return _suggest_by_type(firsts)


def _suggest_by_type(firsts: Observations) -> tuple[list[Settings], NDArray[np.intp]]:
    """As `_suggest`, where only the values tell. Numbers and booleans need no loop; other values are seen singly."""
    # Each distinct suggestion is a model and a dimension, and has a position in the result.
    numbering: dict[tuple[str | None, int | None], int] = {("normal", None): 0, ("bernoulli", None): 1}
    suggested = np.zeros(len(firsts), np.intp) + (firsts.value_types == BOOLEAN)
    is_object = np.broadcast_to(firsts.value_types == OBJECT, len(firsts))
    for position in paced(np.flatnonzero(is_object).tolist()):
        item = firsts.objects[int(firsts.values[position])]
        model = _MODEL_FOR_TYPE.get(type(item))
        dimension = len(item) if type(item) is list else None
        suggested[position] = numbering.setdefault((model, dimension), len(numbering))
    return [Settings(model=model, dimension=dimension) for model, dimension in numbering], suggested
