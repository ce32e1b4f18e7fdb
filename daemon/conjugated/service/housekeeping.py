"""What the daemon does without being asked.

The daemon's loop calls `keep_house` about twice a second. It drops copies that nobody uses, follows leaps of the
clock, removes streams that have expired, and lets the monitor judge its alerts.
"""

import logging
from collections.abc import Iterator

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..logs import log
from ..monitoring.monitor import RunSlowly
from ..streams.clock import follow_clock
from ..streams.rules import Recipe
from ..streams.specs import StreamSpec
from ..streams.store import Streams
from ..streams.windows import free_idle_windows
from .engine import Backups, Engine

BACKUP_SECONDS = 60.0  # A backup's copy is kept for this long after a piece of it was last fetched.
LISTING_SECONDS = 600.0  # A dashboard's sorted list of streams is kept for this long.
# Producers get this long after a start to deliver what they held, before any stream counts as idle.
GRACE_SECONDS = 300.0
# The scan for idle streams takes a few nanoseconds a stream. Larger daemons run it less often, so its share stays low.
_SCANNED_PER_SECOND = 100_000


def forget_backups(backups: Backups, now: float) -> None:
    """Frees the copies that nobody has come back for. The clock may have been set back, hence `abs`."""
    abandoned = [name for name, copy in backups.items() if abs(now - copy.fetched) > BACKUP_SECONDS]
    for name in abandoned:
        backups.pop(name).reservation.release()


def keep_house(engine: Engine, now: float, run_slowly: RunSlowly) -> None:
    """Does one round of upkeep."""
    forget_backups(engine.backups, now)
    engine.listings = {key: listing for key, listing in engine.listings.items() if now - listing.time < LISTING_SECONDS}
    if engine.storage_failure:  # The rest changes the state, and no change could be stored.
        return
    seconds_behind = engine.clock.seconds_behind(engine.streams, now)
    follow_clock(engine.streams, now, seconds_behind)
    streams_to_scan = min(engine.streams.touched.size, engine.streams.names.end)
    if abs(now - engine.expired_at) >= streams_to_scan / _SCANNED_PER_SECOND:
        _expire(engine, now)
        free_idle_windows(engine.streams, now)
    engine.monitor.tick(now, run_slowly)


def idle_streams(streams: Streams, now: float, uptime: float) -> Codes:
    """The streams that have had no data for longer than their `expire_after`."""
    if streams.touched.size == 1:  # This column grows only once some stream can expire.
        return np.empty(0, np.uint32)
    # Indexed by the number of a spec. Number 0 stands for a stream that does not exist.
    expire_after = np.array([np.inf, *(spec.settings.expire_after or np.inf for spec in streams.specs.values())])
    is_in_grace = np.minimum(expire_after, GRACE_SECONDS) > uptime
    expire_after[is_in_grace] = np.inf
    size = min(streams.touched.size, streams.names.end)
    is_idle = now - streams.touched[:size] > expire_after[streams.spec_of[:size]]
    return np.flatnonzero(is_idle).astype(np.uint32)


def _expire(engine: Engine, now: float) -> None:
    streams = engine.streams
    engine.expired_at = now
    # After a leap of the clock, as after a start, streams only seem to have been idle.
    uptime = now - max(engine.started, streams.clock_leapt_at)
    idle = idle_streams(streams, now, uptime)
    if idle.size:
        log(logging.INFO, "streams_expired", streams=idle.size, example=streams.names.texts.text(idle[0]))
        streams.assign(idle, 0, now)  # Spec 0 deletes them.


def log_differing_rules(engine: Engine) -> None:
    """Warns of streams whose settings differ from their rule's, since editing a rule affects only new streams."""
    streams = engine.streams
    if not engine.policy.rules:
        return
    living = streams.select("*")
    for recipe, matching in engine.policy.classify(streams.names.texts.take(living), streams.overrides):
        if recipe.rule is None:
            continue
        differing = list(_differing_from(recipe, streams, living[matching]))
        if differing:
            examples, held, wanted = differing[0]
            log(
                logging.WARNING,
                "streams_differ_from_rule",
                streams=sum(members.size for members, _, _ in differing),
                example=streams.names.texts.text(examples[0]),
                has=msgspec.to_builtins(held.settings),
                rule=msgspec.to_builtins(wanted.settings),
                remedy="configure changes existing streams",
            )


def _differing_from(recipe: Recipe, streams: Streams, chosen: Codes) -> Iterator[tuple[Codes, StreamSpec, StreamSpec]]:
    """Groups of the chosen streams, each with the spec that it has and the other one that the recipe would give it."""
    for number, members in groups(streams.spec_of[chosen]):
        held = streams.specs[number]
        try:
            wanted = recipe.spec(Settings(model=held.model.name, dimension=held.settings.dimension))
        except Refused:
            continue
        if wanted.key != held.key:
            yield chosen[members], held, wanted
