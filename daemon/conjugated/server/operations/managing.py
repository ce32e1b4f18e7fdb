"""Making, emptying and removing streams."""

import msgspec

from conjugated_client import messages
from conjugated_client.errors import BadRequest, Refused, brief
from conjugated_client.limits import NAME_RULE, is_name

from ...models.coding import groups
from ...models.compiled import Codes
from ...streams.kinds import Kind
from ...streams.names import Texts
from ...streams.rules import settle
from ..engine import Engine, Right, operation


def create_stream(engine: Engine, name: str, kind: Kind, now: float) -> None:
    streams = engine.streams
    if not is_name(name):
        raise Refused(f"a stream's name is {NAME_RULE}; got {brief(name)}")
    engine.policy.check_room(name, streams.count + 1)
    engine.policy.check_labels(name, len(kind.settings.categories or ()))
    streams.assign(streams.number(Texts.of([name])), streams.define(kind), now)


@operation(Right.WRITE)
def create(engine: Engine, request: messages.Create, now: float) -> bool:
    """Creates a stream. Gives false if it exists with these settings, and is refused if with others."""
    streams = engine.streams
    kind = Kind(messages.Settings(**{name: getattr(request, name) for name in messages.Settings.__struct_fields__}))
    if not streams.exists(request.stream):
        create_stream(engine, request.stream, kind, now)
        return True
    held = streams.kind(streams.find(request.stream))
    if held.model.name == kind.model.name:
        kind = settle(kind, held.settings.dimension)
    if held.key != kind.key:
        ours, theirs = msgspec.structs.asdict(held.settings), msgspec.structs.asdict(kind.settings)
        key = next(key for key in ours if ours[key] != theirs[key])
        raise Refused(
            f"stream {brief(request.stream)} exists with {key} {brief(ours[key])}, not {brief(theirs[key])}; "
            "configure changes a stream, and delete removes it"
        )
    return False


def _chosen(engine: Engine, request: messages.Reset) -> Codes:
    if request.stream is not None and request.pattern is None:
        return engine.streams.select([request.stream] if isinstance(request.stream, str) else request.stream)
    if request.pattern is not None and request.stream is None:
        return engine.streams.select(request.pattern)
    raise BadRequest("give either stream, for exact names, or pattern")


@operation(Right.ADMIN)
def reset(engine: Engine, request: messages.Reset, now: float) -> int:
    """Empties streams and keeps their settings. Gives how many."""
    chosen = _chosen(engine, request)
    for kind, positions in groups(engine.streams.kind_of[chosen]):
        engine.streams.assign(chosen[positions], kind, now)
    return chosen.size


@operation(Right.ADMIN)
def delete(engine: Engine, request: messages.Delete, now: float) -> int:
    """Removes streams. Gives how many."""
    chosen = _chosen(engine, request)
    engine.streams.assign(chosen, 0, now)
    return chosen.size
