"""What the daemon does unasked."""

import logging

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..logs import log
from ..monitoring.monitor import RunSlowly
from ..streams.clock import follow_clock
from ..streams.store import Streams
from ..streams.windows import free_idle_windows
from .engine import Backups, Engine

BACKUP_SECONDS = 60.0
LISTING_SECONDS = 600.0
# Producers get this long after a start to deliver what they held, before any stream counts as idle.
GRACE_SECONDS = 300.0


def forget_backups(backups: Backups, now: float) -> None:
    """Those that nobody has come back for."""
    for name in [name for name, copy in backups.items() if abs(now - copy.fetched) > BACKUP_SECONDS]:
        backups.pop(name).reservation.release()


def keep_house(engine: Engine, now: float, run_slowly: RunSlowly) -> None:
    forget_backups(engine.backups, now)
    engine.listings = {key: listing for key, listing in engine.listings.items() if now - listing.time < LISTING_SECONDS}
    if engine.storage_failure:
        return
    follow_clock(engine.streams, now, engine.clock.seconds_behind(engine.streams, now))
    # The scan takes a few nanoseconds a stream, so larger daemons do it less often.
    if abs(now - engine.expired_at) >= min(engine.streams.touched.size, engine.streams.names.end) / 100_000:
        _expire(engine, now)
        free_idle_windows(engine.streams, now)
    engine.monitor.tick(now, run_slowly)


def idle_streams(streams: Streams, now: float, uptime: float) -> Codes:
    if streams.touched.size == 1:
        return np.empty(0, np.uint32)
    patience = np.array([np.inf, *(spec.settings.expire_after or np.inf for spec in streams.specs.values())])
    patience[np.minimum(patience, GRACE_SECONDS) > uptime] = np.inf
    size = min(streams.touched.size, streams.names.end)
    return np.flatnonzero(now - streams.touched[:size] > patience[streams.spec_of[:size]]).astype(np.uint32)


def _expire(engine: Engine, now: float) -> None:
    streams = engine.streams
    engine.expired_at = now
    # After a leap of the clock, as after a start, streams only seem to have been idle.
    idle = idle_streams(streams, now, now - max(engine.started, streams.clock_leapt_at))
    if idle.size:
        log(logging.INFO, "streams_expired", streams=idle.size, example=streams.names.texts.text(idle[0]))
        streams.assign(idle, 0, now)


def log_differing_rules(engine: Engine) -> None:
    """Rules shape only new streams, which is easy to forget after editing one."""
    streams = engine.streams
    if not engine.policy.rules:
        return
    living = streams.select("*")
    for recipe, matching in engine.policy.classify(streams.names.texts.take(living), streams.overrides):
        if recipe.rule is None:
            continue
        differing = []
        for number, members in groups(streams.spec_of[living[matching]]):
            held = streams.specs[number]
            try:
                wanted = recipe.spec(Settings(model=held.model.name, dimension=held.settings.dimension))
            except Refused:
                continue
            if wanted.key != held.key:
                differing.append((living[matching[members]], held, wanted))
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
