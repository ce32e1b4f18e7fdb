"""Changes to data that is already in: taking it back, and merging summaries from elsewhere."""

from typing import Any

import numpy as np

from conjugated_client import limits, messages
from conjugated_client.errors import BadRequest, Refused, brief

from ...streams.corrections import correct
from ...streams.ingest import LIVE_SECONDS
from ...streams.kinds import Kind
from ...streams.merging import check_merge
from ...streams.parcels import absorb, extract
from ...streams.rules import settle
from ...streams.store import News
from ...streams.summaries import parcel_of, parts_of
from ...streams.texts import Texts
from ..engine import Engine, Later, Right, operation
from .managing import create_stream
from .observing import batch_of_one


@operation(Right.WRITE)
def retract(engine: Engine, request: messages.Retract, now: float) -> None:
    """Takes an observation back."""
    correct(engine.streams, engine.policy, batch_of_one(request, request.value), None, now)


@operation(Right.WRITE)
def retract_many(engine: Engine, request: messages.RetractMany, now: float) -> None:
    """Takes back a batch of one stream's observations: all of them, or none."""
    if not isinstance(request.stream, str):
        raise BadRequest("retract_many takes the name of one stream")
    correct(engine.streams, engine.policy, request, None, now)


@operation(Right.WRITE)
def amend(engine: Engine, request: messages.Amend, now: float) -> None:
    """Replaces an observation's value in one step."""
    correct(engine.streams, engine.policy, batch_of_one(request, request.old), batch_of_one(request, request.new), now)


@operation(Right.READ, slow=True)
def summary(engine: Engine, request: messages.GetSummary, now: float) -> Any:
    """A stream's settings and sufficient statistics."""
    ((parcel, _),) = extract(engine.streams, engine.streams.select([request.stream]))
    parcel.kind.require_mergeable("part in a merge")
    return Later(lambda: messages.Summary(parcel.kind.settings, next(parts_of(parcel))))


@operation(Right.WRITE)
def merge(engine: Engine, request: messages.Merge, now: float) -> None:
    """Adds a summary's data to a stream. A new stream follows its rule, or else the summary's settings."""
    streams, name = engine.streams, request.stream
    parcel = parcel_of(Kind(request.summary.settings), [name], [request.summary.parts])
    memory = parcel.kind.memory
    if memory.forgets and memory.newest(parcel.rows).max(initial=now) > now + limits.SECONDS_AHEAD:
        raise Refused(f"the summary for stream {brief(name)} is more than a minute ahead of the daemon's clock")
    held = streams.kind(streams.find(name)) if streams.exists(name) else None
    kind = settle(held or _kind_for(engine, name, parcel.kind), parcel.kind.settings.dimension)
    check_merge(kind, name, streams.read(streams.find(name))[1] if held else [], parcel, engine.policy)
    if kind is not held:
        create_stream(engine, name, kind, now)
    members = np.array([streams.find(name)], np.uint32)
    absorb(streams, members, parcel, now)
    if not memory.forgets or memory.newest(parcel.rows).max(initial=-np.inf) >= now - LIVE_SECONDS:
        streams.flag(members, News.LIVE)


def _kind_for(engine: Engine, name: str, summarised: Kind) -> Kind:
    if not limits.is_name(name):
        raise Refused(f"a stream's name is {limits.NAME_RULE}; got {brief(name)}")
    ((recipe, _),) = engine.policy.classify(Texts.of([name]), engine.streams.overrides)
    try:
        return recipe.kind(summarised.settings)
    except Refused as error:
        raise Refused(f"stream {brief(name)} {error}") from None
