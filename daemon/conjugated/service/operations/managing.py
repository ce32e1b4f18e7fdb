"""Making, changing, emptying and removing streams."""

from typing import Any

import msgspec
from msgspec import UNSET

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import BadRequest, OverLimit, Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Settings

from ...compiled.codes import groups
from ...compiled.kernels import Codes
from ...pacing import pause
from ...streams.merging import reconfigure
from ...streams.patterns import has_wildcard
from ...streams.records import Override
from ...streams.rules import checked_override, settle, undone_pattern
from ...streams.specs import StreamSpec, changed
from ...streams.store import STREAM_BYTES
from ...streams.table import bytes_for_each
from ...streams.texts import Texts
from ..engine import Engine, Right, operation

MOST_CONFIGURED_PATTERNS = 1000


def create_stream(engine: Engine, name: str, spec: StreamSpec, now: float) -> None:
    streams = engine.streams
    if not is_name(name):
        raise Refused(f"a stream's name is {NAME_RULE}; got {brief(name)}")
    engine.policy.check_room(name, streams.count + (not streams.exists(name)))
    engine.policy.check_labels(name, len(spec.settings.categories or ()))
    streams.check_room(name, streams.bytes_to_define(spec) + STREAM_BYTES + len(name) + bytes_for_each(spec)[0])
    streams.assign(streams.number(Texts.of([name])), streams.define(spec), now)


def _as_configured(engine: Engine, name: str, given: dict[str, Any]) -> StreamSpec:
    """What `configure` said of this name fills in what `create` leaves unsaid."""
    settings = Settings(model=given["model"])
    if is_name(name) and engine.streams.overrides:
        ((recipe, _),) = engine.policy.classify(Texts.of([name]), engine.streams.overrides)
        for override in recipe.overrides:
            if override.changes.get("model", settings.model) == settings.model:
                settings = changed(settings, override.changes)
    return StreamSpec(changed(settings, given))


@operation(Right.WRITE)
def create(engine: Engine, request: messages.Create, now: float) -> bool:
    """Creates a stream. Gives false if it exists with these settings, and is refused if with others."""
    streams = engine.streams
    given = {name: value for name in Settings.__struct_fields__ if (value := getattr(request, name)) is not None}
    spec = _as_configured(engine, request.stream, given)
    if not streams.exists(request.stream):
        create_stream(engine, request.stream, spec, now)
        return True
    held = streams.spec(streams.find(request.stream))
    if held.model.name == spec.model.name:
        spec = settle(spec, held.settings.dimension)
    if held.key != spec.key:
        ours, theirs = msgspec.structs.asdict(held.settings), msgspec.structs.asdict(spec.settings)
        key = next(key for key in ours if ours[key] != theirs[key])
        raise Refused(
            f"stream {brief(request.stream)} exists with {key} {brief(ours[key])}, not {brief(theirs[key])}; "
            "configure changes a stream, and delete removes it"
        )
    return False


@operation(Right.ADMIN)
def configure(engine: Engine, request: messages.Configure, now: float) -> int:
    """Changes the settings of matching streams, and of those yet to come, and keeps their data. Gives how many."""
    streams, pattern = engine.streams, request.pattern
    changes = {key: value for key in Settings.__struct_fields__ if (value := getattr(request, key, UNSET)) is not UNSET}
    chosen = streams.select(pattern)
    overrides = []
    if request.forget:
        overrides = [Override(pattern, {})] if isinstance(pattern, str) else []
    elif changes and isinstance(pattern, str) and (has_wildcard(pattern) or not chosen.size):
        overrides = _making_room(engine, pattern)
        overrides.append(checked_override(pattern, _with_siblings_model(engine, chosen, changes)))
        # Setting something back to None frees memory, so that is never refused for the lack of it.
        if any(value is not None for value in changes.values()):
            streams.check_room(pattern, overrides[-1].held_bytes, for_new=False)
    reconfigure(streams, chosen, changes, now)
    for override in overrides:
        streams.override(override)
    return chosen.size


def _making_room(engine: Engine, pattern: str) -> list[Override]:
    """If one more pattern would pass the limit, the record that forgets one that was undone."""
    remembered = engine.streams.overrides
    if len({pattern, *(override.pattern for override in remembered)}) <= MOST_CONFIGURED_PATTERNS:
        return []
    if (undone := undone_pattern(remembered, engine.policy.rules)) is None:
        raise OverLimit(
            f"configure remembers at most {MOST_CONFIGURED_PATTERNS} patterns: drop one with forget=True, "
            "or give a list of names, which needs none"
        )
    return [Override(undone, {})]


def _with_siblings_model(engine: Engine, chosen: Codes, changes: dict[str, Any]) -> dict[str, Any]:
    """A prior belongs to a model, and a new stream's first value, such as 1, may not tell which."""
    siblings = [engine.streams.specs[spec].settings for spec, _ in groups(engine.streams.spec_of[chosen])]
    if "model" in changes or (changes.get("prior") is None and "variance" not in changes):
        return changes
    shared = {key: {getattr(settings, key) for settings in siblings} for key in ("model", "variance")}
    return {key: values.pop() for key, values in shared.items() if len(values) == 1 and None not in values} | changes


def _emptied(engine: Engine, request: messages.Reset) -> Codes:
    chosen = _chosen(engine, request)
    if engine.monitor.changes:
        engine.monitor.changes.forget(engine.streams, chosen)
    return chosen


def _chosen(engine: Engine, request: messages.Reset) -> Codes:
    if request.stream is not None and request.pattern is None:
        return engine.streams.select([request.stream] if isinstance(request.stream, str) else request.stream)
    if request.pattern is not None and request.stream is None:
        return engine.streams.select(request.pattern)
    raise BadRequest("give either stream, for exact names, or pattern")


@operation(Right.ADMIN)
def reset(engine: Engine, request: messages.Reset, now: float) -> int:
    """Empties streams and keeps their settings. Gives how many."""
    chosen = _emptied(engine, request)
    for spec, positions in groups(engine.streams.spec_of[chosen]):
        engine.streams.assign(chosen[positions], spec, now)
        pause()
    return chosen.size


@operation(Right.ADMIN)
def delete(engine: Engine, request: messages.Delete, now: float) -> int:
    """Removes streams. Gives how many."""
    chosen = _emptied(engine, request)
    engine.streams.assign(chosen, 0, now)
    return chosen.size
