"""Taking in observations, and registering the producers that send them.

Every observation goes through `observe_many`, whether it came alone, in a batch, as a push or from StatsD.
"""

import secrets
from typing import Any

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Receipt, Refusals, join
from conjugated_client.protocol.errors import Refused, refusal

from ...storage.producers import IMPORT, Admit, Forget
from ...streams.batch import read_batch
from ...streams.ingest import in_steps, ingest
from ...streams.texts import Texts
from ..engine import Engine, Right, operation


@operation(Right.WRITE)
def observe_many(engine: Engine, request: messages.ObserveMany, now: float) -> Receipt:
    """Applies a batch. A bad observation is refused alone, and listed in the result."""
    names, observations = read_batch(request, now)
    for step_names, step in in_steps(names, observations):
        ingest(engine.streams, engine.policy, step_names, step, now)
        engine.monitor.observed(engine.policy, step_names, step, now)
    rejections = observations.rejections
    refused = [Refusals(*group) for group in rejections.grouped()]
    accepted = len(observations) - sum(len(group.positions) for group in refused)
    receipt = Receipt(accepted, refused, rejections.count_late())

    def first_late() -> dict[str, Any]:
        """An example for the log, which is looked for only if some observation was late."""
        assert rejections.late is not None
        position = int(rejections.late.argmax())
        time = np.broadcast_to(observations.times, len(observations))[position]
        return {"stream": names.text(observations.codes[position]), "seconds_old": round(now - float(time), 3)}

    engine.counters.count(receipt, now, first_late)
    return receipt


def batch_of_one(request: messages.Observe | messages.Amend, value: Any) -> messages.ObserveMany:
    """A batch that holds `value`, with the stream, weight, time and other details of the request."""
    return messages.ObserveMany(
        stream=request.stream,
        values=[value],
        weight=request.weight,
        at=request.at,
        trials=request.trials,
        exposure=request.exposure,
        features=None if request.features is None else [request.features],
    )


@operation(Right.WRITE)
def observe(engine: Engine, request: messages.Observe, now: float) -> Receipt | Refused:
    """Applies one observation."""
    receipt = observe_many(engine, batch_of_one(request, request.value), now)
    if receipt.refused:
        # Returned and not raised, which says that any edit to the state is complete and needs no recovery.
        return refusal(request.stream, request.value, receipt.refused[0].reason)
    return receipt


@operation(Right.WRITE)
def flush(engine: Engine, request: messages.Flush, now: float) -> None:
    """Is answered once all that the daemon has applied so far is on disk."""
    # There is nothing to do: this is a change, and the reply to any change waits for the next commit.


@operation(Right.WRITE)
def register(engine: Engine, request: messages.Register, now: float) -> str:
    """Issues a producer id."""
    producer = secrets.token_hex(8)
    engine.state.producers.record(Admit(producer))
    return producer


@operation(Right.WRITE)
def unregister(engine: Engine, request: messages.Unregister, now: float) -> None:
    """Forgets a producer that has finished."""
    # An id that stands for a file is kept, so that a second import of that file is recognised.
    if not request.retired.startswith(IMPORT):
        engine.state.producers.record(Forget(request.retired))


@operation(Right.READ)
def preview(engine: Engine, request: messages.Preview, now: float) -> list[tuple[str | None, bool]]:
    """For each name, the model that its stream has or would get by rule, and whether it forgets."""
    streams = engine.streams
    names = Texts.split(join(request.streams))
    specs = streams.spec_of[streams.names.find(names)]  # 0 where there is no such stream.
    all_settings = [streams.specs[spec].settings if spec else messages.Settings() for spec in specs.tolist()]
    for recipe, members in engine.policy.classify(names, streams.overrides):
        missing = members[specs[members] == 0]
        for position in missing.tolist():
            all_settings[position] = recipe.settings()
    return [(settings.model, bool(settings.half_life or settings.window)) for settings in all_settings]
