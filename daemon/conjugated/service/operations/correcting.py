"""Changes to data that is already in: taking it back, and merging summaries from elsewhere."""

from typing import Any

import numpy as np

from conjugated_client.protocol import limits, messages
from conjugated_client.protocol.errors import BadRequest, Refused, brief

from ...statistics.base import COUNT
from ...streams.corrections import correct
from ...streams.ingest import LIVE_SECONDS
from ...streams.installing import absorb, growth
from ...streams.merging import check_merge
from ...streams.retention import TIME, Window
from ...streams.rules import settle
from ...streams.specs import StreamSpec
from ...streams.store import Dirty
from ...streams.stream_batches import extract
from ...streams.summaries import parts_of, stream_batch_of
from ...streams.texts import Texts
from ..engine import Engine, Lane, Later, Right, operation
from .managing import create_stream
from .observing import batch_of_one

_LARGEST_EXACT_COUNT = 2**53  # Counts are floats, and a summary may claim any number.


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
    old = batch_of_one(request, request.old)
    new = batch_of_one(request, request.new)
    correct(engine.streams, engine.policy, old, new, now)


@operation(Right.READ, slow=True, lane=Lane.BULK)
def summary(engine: Engine, request: messages.GetSummary, now: float) -> Any:
    """A stream's settings and sufficient statistics."""
    ((stream_batch, _),) = extract(engine.streams, engine.streams.select([request.stream]))
    stream_batch.spec.require_mergeable("part in a merge")
    return Later(lambda: messages.Summary(stream_batch.spec.settings, next(parts_of(stream_batch, now))))


@operation(Right.WRITE)
def merge(engine: Engine, request: messages.Merge, now: float) -> None:
    """Adds a summary's data to a stream. A new stream follows its rule, or else the summary's settings."""
    streams = engine.streams
    name = request.stream
    stream_batch = stream_batch_of(StreamSpec(request.summary.settings), [name], [request.summary.parts])
    counts = stream_batch.rows[:, COUNT]
    times = stream_batch.rows[:, TIME] if stream_batch.spec.retention.forgets else np.full(counts.size, now)
    newest = times[counts > 0].max(initial=-np.inf)
    if newest > now + limits.SECONDS_AHEAD:
        raise Refused(f"the summary for stream {brief(name)} is more than a minute ahead of the daemon's clock")

    # `held` is the spec that the stream has now, and `spec` is the one that it will have.
    held = streams.spec(streams.find(name)) if streams.exists(name) else None
    spec = settle(held or _spec_for(engine, name, stream_batch.spec), stream_batch.spec.settings.dimension)
    held_labels = streams.sufficient_statistics(streams.find(name), None, now).known_labels if held else []
    check_merge(spec, name, held_labels, stream_batch, engine.policy)
    if spec is held:
        new_labels, size = growth(streams, streams.select([name]), stream_batch, now)
        streams.check_room(name, size, for_new=bool(new_labels.any()))
    else:
        streams.check_room(name, stream_batch.bytes_as(spec) + streams.bytes_to_define(spec))
        create_stream(engine, name, spec, now)

    members = streams.select([name])
    absorb(streams, members, stream_batch, now)
    if newest >= now - LIVE_SECONDS:
        streams.flag(members, Dirty.LIVE)
    if isinstance(spec.retention, Window):
        is_too_old = spec.retention.has_left(times, now)
        late = int(min(counts[is_too_old].sum(), _LARGEST_EXACT_COUNT))
        if late:
            engine.counters.late.add(late, now, stream=name)


def _spec_for(engine: Engine, name: str, summarised: StreamSpec) -> StreamSpec:
    """The spec of a stream that a merge creates: what its rule says, or else the summary's settings."""
    if not limits.is_name(name):
        raise Refused(f"a stream's name is {limits.NAME_RULE}; got {brief(name)}")
    ((recipe, _),) = engine.policy.classify(Texts.of([name]), engine.streams.overrides)
    try:
        return recipe.spec(summarised.settings)
    except Refused as error:
        raise Refused(f"stream {brief(name)} {error}") from None
