"""Choosing the spec of each stream that a batch would create."""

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
from .names import NameIndex
from .rules import Policy, settle
from .store import NO_MEMORY, STREAM_BYTES, Streams
from .table import bytes_for_each
from .texts import Texts

_FIRST_LABEL_BYTES = 64


def choose_specs(
    streams: Streams, policy: Policy, names: Texts, waiting: NDArray[np.intp], specs: Codes, observations: Observations
) -> None:
    """Sets `specs` for the waiting names, from the rules and each one's first acceptable observation."""
    index = NameIndex()
    distinct_of = np.zeros(names.size, np.uint32)  # 0 for a name that is not waiting.
    distinct_of[waiting] = index.add(names.take(waiting.astype(np.uint32)))
    distinct, of_observation = index.texts, distinct_of.take(observations.codes)
    held = np.zeros(distinct.size, np.uint32)
    held[distinct_of[waiting]] = specs[waiting]

    def refuse(members: NDArray[Any], reason: str) -> None:
        if members.size:
            observations.refuse(np.isin(of_observation, members), reason)

    lengths = distinct.lengths()
    refuse(np.flatnonzero((lengths[1:] == 0) | (lengths[1:] > NAME_BYTES)) + 1, f"needs a name of {NAME_RULE}")
    positions = observations.accepted()
    positions = np.arange(len(observations)) if positions is None else positions
    first = np.full(distinct.size, len(observations))
    np.minimum.at(first, of_observation[positions], positions)
    pending = np.flatnonzero(first[1:] < len(observations)) + 1

    room = max(policy.most_streams - streams.count, 0)
    surplus = pending[held[pending] == 0][room:]
    refuse(surplus, policy.no_room)
    pending = np.setdiff1d(pending, surplus, assume_unique=True)

    chosen = np.zeros(distinct.size, np.uint32)
    free_bytes = streams.room(for_new=True)
    suggestions, suggested = _suggest(observations.take(first[pending]))
    for recipe, matching in policy.classify(distinct.take(pending.astype(np.uint32)), streams.overrides):
        for _, alike in groups(held[pending[matching]].astype(np.int64) * len(suggestions) + suggested[matching]):
            members, suggestion = pending[matching[alike]], suggestions[suggested[matching[alike[0]]]]
            unsettled = streams.specs.get(int(held[members[0]]))
            try:
                spec = settle(unsettled, suggestion.dimension) if unsettled else recipe.spec(suggestion)
            except Refused as error:
                refuse(members, str(error))
            else:
                # With its first label and pane, so that a stream is not made only to refuse its observation.
                each = STREAM_BYTES + sum(bytes_for_each(spec)) + _FIRST_LABEL_BYTES * spec.model.statistic.by_label
                needed = streams.bytes_to_define(spec) + np.cumsum(each + lengths[members] + 1)
                fitting = int(np.searchsorted(needed, free_bytes, "right"))
                refuse(members[fitting:], f"cannot be created: {NO_MEMORY}")
                if fitting:
                    free_bytes -= needed[fitting - 1]
                    chosen[members[:fitting]] = streams.define(spec)
            pause()
    specs[waiting] = chosen[distinct_of[waiting]]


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
    numbering: dict[tuple[str | None, int | None], int] = {("normal", None): 0, ("bernoulli", None): 1}
    suggested = same + (firsts.value_types == BOOLEAN)
    for position in paced(np.flatnonzero(np.broadcast_to(firsts.value_types == OBJECT, len(firsts))).tolist()):
        item = firsts.objects[int(firsts.values[position])]
        model = {int: "normal", str: "categorical", dict: "categorical", list: "multivariate_normal"}.get(type(item))
        suggested[position] = numbering.setdefault((model, len(item) if type(item) is list else None), len(numbering))
    return [Settings(model=model, dimension=dimension) for model, dimension in numbering], suggested
