"""Bringing the whole cluster's alerts and changed streams to this daemon's subscribers.

The daemon's publisher knows nothing of clusters: it publishes what changes in the main thread's engine. So this module
polls every partition for the subscribed streams that have changed, and copies them into that engine. Alert events come
from this daemon's own replica of the alerts' log.
"""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Callable

from conjugated_client.protocol.updates import Alert

from ..logs import log
from ..pacing import uninterrupted
from ..service.engine import Engine
from ..storage.state import State
from ..streams.installing import install
from ..streams.packed import unpack_trusted
from .bus import TRANSIENT
from .node import Node
from .records import Changed, Gathered
from .replies import result_of, wait_for_all
from .service import Post

# The pause between polls, and so the delay that a cluster adds to a subscriber's updates.
POLL_SECONDS = 0.1
# A poll is abandoned after this long, so that one silent partition does not hold up the alerts as well.
POLL_TIMEOUT_SECONDS = 5


async def mirror(node: Node, engine: Engine, subscribed: Callable[[], list[bytes]], post: Post) -> None:
    """Keep `engine` up to date with the streams whose prefixes `subscribed` gives, until cancelled.

    The engine belongs to the main thread, so every change to it is sent there through `post`.
    """
    prefixes: list[bytes] = []
    positions: dict[int, int] = {}  # How far into each partition's log the copies have got.
    while True:
        await asyncio.sleep(POLL_SECONDS)
        events = _take_alert_events(node)
        if events:
            post(functools.partial(_announce, engine, events))

        wanted = subscribed()
        if wanted != prefixes:
            # Starting afresh drops the copies that nobody wants now, and fetches those that are newly wanted.
            prefixes = wanted
            positions = {}
            post(functools.partial(_clear, engine))
        if prefixes:
            with contextlib.suppress(*TRANSIENT):  # The next poll asks for the same changes again.
                await _copy_changes(node, prefixes, positions, engine, post)


def _take_alert_events(node: Node) -> list[Alert]:
    alerts_engine = node.alerts_replica.state.engine
    events = alerts_engine.announcements
    alerts_engine.announcements = []
    return events


async def _copy_changes(
    node: Node, prefixes: list[bytes], positions: dict[int, int], engine: Engine, post: Post
) -> None:
    """Copy the streams that have changed after `positions`, and move those on."""
    questions = (node.ask(partition, Changed(prefixes, positions.get(partition, 0))) for partition in node.partitions)
    replies = await asyncio.wait_for(wait_for_all(questions), POLL_TIMEOUT_SECONDS)
    for partition, reply in enumerate(replies):
        changes: Gathered = result_of(reply, Gathered)
        # The replica that answered may be behind the one that answered last time, and its copies older.
        if changes.position <= positions.get(partition, 0):
            continue
        positions[partition] = changes.position
        for stream_batch in changes.stream_batches:
            post(functools.partial(_install, engine, stream_batch))


# These run on the main thread.


def _announce(engine: Engine, events: list[Alert]) -> None:
    engine.announcements.extend(events)
    last = events[-1]
    log(logging.INFO, "alert", events=len(events), alert=last.name, stream=last.stream, state=last.state)


def _clear(engine: Engine) -> None:
    engine.state = State()


def _install(engine: Engine, stream_batch: bytes) -> None:
    # A pause would run the next posted callback in the middle of this one.
    with uninterrupted():
        install(engine.streams, unpack_trusted(stream_batch), time.time())
