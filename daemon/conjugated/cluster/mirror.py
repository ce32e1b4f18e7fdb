"""Bringing the whole cluster's alerts and changed streams to this daemon's subscribers."""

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
from .node import TRANSIENT, Node
from .reads import all_of, result_of
from .records import Changed, Gathered
from .service import Post

MIRROR_SECONDS = 0.1


async def mirror(node: Node, engine: Engine, subscribed: Callable[[], list[bytes]], post: Post) -> None:
    """The engine belongs to the daemon's own thread, so it is changed only through `post`."""
    prefixes, positions = list[bytes](), dict[int, int]()
    while True:
        await asyncio.sleep(MIRROR_SECONDS)
        of_alerts = node.holders[node.alerts_partition].replica.engine
        events, of_alerts.announcements = of_alerts.announcements, []
        if events:
            post(functools.partial(_announce, engine, events))
        if (wanted := subscribed()) != prefixes:
            prefixes, positions = wanted, {}
            post(functools.partial(setattr, engine, "state", State()))
        if not prefixes:
            continue
        with contextlib.suppress(*TRANSIENT):
            asked = (node.ask(at, Changed(prefixes, positions.get(at, 0))) for at in node.partitions)
            for partition, reply in enumerate(await asyncio.wait_for(all_of(asked), 5)):
                found: Gathered = result_of(reply, Gathered)
                if found.position > positions.get(partition, 0):  # Another holder may be behind the last.
                    positions[partition] = found.position
                    for stream_batch in found.stream_batches:
                        post(functools.partial(_install, engine, stream_batch))


def _announce(engine: Engine, events: list[Alert]) -> None:
    engine.announcements.extend(events)
    last = events[-1]
    log(logging.INFO, "alert", events=len(events), alert=last.name, stream=last.stream, state=last.state)


def _install(engine: Engine, stream_batch: bytes) -> None:
    with uninterrupted():
        install(engine.streams, unpack_trusted(stream_batch), time.time())
