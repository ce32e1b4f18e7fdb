"""Making, changing, emptying and removing streams.

`Streams.assign` gives streams a spec and no data, so it serves to create them, to empty them and, with spec 0, to
delete them. `configure` also stores an `Override`, so that streams which match its pattern later get its settings too.
"""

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

MOST_CONFIGURED_PATTERNS = 1000  # Each new stream's name is matched against all of them.


def create_stream(engine: Engine, name: str, spec: StreamSpec, now: float) -> None:
    """Makes an empty stream, after checking its name and the limits on streams, labels and memory."""
    streams = engine.streams
    if not is_name(name):
        raise Refused(f"a stream's name is {NAME_RULE}; got {brief(name)}")
    count_afterwards = streams.count if streams.exists(name) else streams.count + 1
    engine.policy.check_room(name, count_afterwards)
    engine.policy.check_labels(name, len(spec.settings.categories or ()))
    slot_bytes, _, _ = bytes_for_each(spec)
    streams.check_room(name, streams.bytes_to_define(spec) + STREAM_BYTES + len(name) + slot_bytes)
    members = streams.number(Texts.of([name]))
    streams.assign(members, streams.define(spec), now)


def _as_configured(engine: Engine, name: str, given: dict[str, Any]) -> StreamSpec:
    """What `configure` said of this name fills in what `create` leaves unsaid."""
    settings = Settings(model=given["model"])
    if is_name(name) and engine.streams.overrides:
        ((recipe, _),) = engine.policy.classify(Texts.of([name]), engine.streams.overrides)
        for override in recipe.overrides:
            suits_the_model = override.changes.get("model", settings.model) == settings.model
            if suits_the_model:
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
        raise _exists_with_other_settings(request.stream, held, spec)
    return False


def _exists_with_other_settings(name: str, held: StreamSpec, wanted: StreamSpec) -> Refused:
    """The refusal, which names the first setting that differs."""
    has = msgspec.structs.asdict(held.settings)
    wants = msgspec.structs.asdict(wanted.settings)
    key = next(key for key in has if has[key] != wants[key])
    return Refused(
        f"stream {brief(name)} exists with {key} {brief(has[key])}, not {brief(wants[key])}; "
        "configure changes a stream, and delete removes it"
    )


@operation(Right.ADMIN)
def configure(engine: Engine, request: messages.Configure, now: float) -> int:
    """Changes the settings of matching streams, and of those yet to come, and keeps their data. Gives how many."""
    streams = engine.streams
    # A setting that is UNSET stays as it is, and one that is None is cleared.
    changes = {key: value for key in Settings.__struct_fields__ if (value := getattr(request, key, UNSET)) is not UNSET}
    chosen = streams.select(request.pattern)
    overrides = _overrides_for(engine, request, chosen, changes)  # It may refuse, so it comes before any edit.
    reconfigure(streams, chosen, changes, now)
    for override in overrides:
        streams.override(override)
    return chosen.size


def _overrides_for(
    engine: Engine, request: messages.Configure, chosen: Codes, changes: dict[str, Any]
) -> list[Override]:
    """What to remember for streams yet to come. An override without changes forgets its pattern."""
    pattern = request.pattern
    if not isinstance(pattern, str):  # A list names only streams that exist.
        return []
    if request.forget:
        return [Override(pattern, {})]
    may_match_new_streams = has_wildcard(pattern) or not chosen.size
    if not changes or not may_match_new_streams:
        return []
    forgotten = _making_room(engine, pattern)
    override = checked_override(pattern, _with_siblings_model(engine, chosen, changes))
    # Setting something back to None frees memory, so that is never refused for the lack of it.
    if any(value is not None for value in changes.values()):
        engine.streams.check_room(pattern, override.held_bytes, for_new=False)
    return [*forgotten, override]


def _making_room(engine: Engine, pattern: str) -> list[Override]:
    """If one more pattern would pass the limit, the record that forgets one that was undone."""
    remembered = engine.streams.overrides
    patterns = {pattern, *(override.pattern for override in remembered)}
    if len(patterns) <= MOST_CONFIGURED_PATTERNS:
        return []
    undone = undone_pattern(remembered, engine.policy.rules)
    if undone is None:
        raise OverLimit(
            f"configure remembers at most {MOST_CONFIGURED_PATTERNS} patterns: drop one with forget=True, "
            "or give a list of names, which needs none"
        )
    return [Override(undone, {})]


def _with_siblings_model(engine: Engine, chosen: Codes, changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with the model and the variance that all chosen streams share, if the changes depend on those.

    A prior belongs to a model, and a new stream's first value, such as 1, may not tell which.
    """
    depends_on_model = changes.get("prior") is not None or "variance" in changes
    if "model" in changes or not depends_on_model:
        return changes
    siblings = [engine.streams.specs[spec].settings for spec, _ in groups(engine.streams.spec_of[chosen])]
    shared = {}
    for key in ("model", "variance"):
        values = {getattr(settings, key) for settings in siblings}
        if len(values) == 1 and None not in values:
            shared[key] = values.pop()
    return shared | changes


def _prepare_to_empty(engine: Engine, request: messages.Reset) -> Codes:
    """Gives the request's streams, after making change detection forget what it has learnt of them."""
    chosen = _chosen(engine, request)
    if engine.monitor.changes:
        engine.monitor.changes.forget(engine.streams, chosen)
    return chosen


def _chosen(engine: Engine, request: messages.Reset) -> Codes:
    if request.stream is not None and request.pattern is None:
        # In a list, a name is never read as a glob.
        names = [request.stream] if isinstance(request.stream, str) else request.stream
        return engine.streams.select(names)
    if request.pattern is not None and request.stream is None:
        return engine.streams.select(request.pattern)
    raise BadRequest("give either stream, for exact names, or pattern")


@operation(Right.ADMIN)
def reset(engine: Engine, request: messages.Reset, now: float) -> int:
    """Empties streams and keeps their settings. Gives how many."""
    chosen = _prepare_to_empty(engine, request)
    for spec, positions in groups(engine.streams.spec_of[chosen]):
        engine.streams.assign(chosen[positions], spec, now)
        pause()
    return chosen.size


@operation(Right.ADMIN)
def delete(engine: Engine, request: messages.Delete, now: float) -> int:
    """Removes streams. Gives how many."""
    chosen = _prepare_to_empty(engine, request)
    engine.streams.assign(chosen, 0, now)
    return chosen.size
