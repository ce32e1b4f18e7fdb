"""A partition's log, which is one JetStream stream.

A record is stored as one or more chunks, and a chunk's *position* is its sequence number in the stream. Replicas do not
consume the stream. Whoever appends a chunk sends them a *notice*, which is the chunk behind its position, and they
fetch from the log only what they have missed.
"""

import asyncio
import struct
from typing import NamedTuple

import msgspec
from nats.js import api, errors

from conjugated_client.protocol.errors import Unavailable

from ..config import Cluster, SettingsError
from .bus import Bus
from .chunks import split
from .jetstream import JetStream
from .members import Members
from .records import AnyBody, Record
from .snapshots import Snapshots

_POSITION = struct.Struct("<Q")
# JetStream's error code for a message that it could not store, which is how a full stream refuses one.
_STORE_FAILED = 10077
# Chunks are deleted one by one, so this many requests are sent at a time to overlap their round trips.
_CONCURRENT_DELETES = 64


class LogFull(Unavailable):
    """The log has reached `cluster.log_megabytes`, and takes no more until it is trimmed."""


class Extent(NamedTuple):
    """The first and the last position that a log holds. In a new log they are 1 and 0."""

    first: int
    last: int


def unpack_notice(notice: bytes) -> tuple[int, bytes]:
    """Return a notice's position and its chunk."""
    (position,) = _POSITION.unpack_from(notice)
    return position, notice[_POSITION.size :]


class Log:
    """The log of one partition, with its snapshots. Every daemon can append to every log."""

    def __init__(self, bus: Bus, members: Members, settings: Cluster, partition: int) -> None:
        self._bus = bus
        self._members = members
        self._settings = settings
        self._stream = JetStream(bus, f"{settings.name}-{partition}")
        self._subject = f"{settings.name}.log.{partition}"
        self.partition = partition
        self.notice_subject = f"record.{partition}"
        self.snapshots = Snapshots(bus, settings, partition)
        self.capacity_bytes = settings.log_megabytes << 20

    async def create(self) -> None:
        """Create the JetStream stream unless it exists. One that exists keeps the capacity that it has."""
        # Another number of partitions would look for streams in the wrong logs, so each log records the number.
        description = f"one of {self._settings.partitions} partitions"
        name = self._stream.name
        try:
            config = (await self._stream.api.stream_info(name)).config
        except errors.NotFoundError:
            config = api.StreamConfig(
                name=name,
                description=description,
                subjects=[self._subject],
                num_replicas=self._settings.replicas,
                max_bytes=self.capacity_bytes,
                discard=api.DiscardPolicy.NEW,  # By default, a full stream would drop its oldest records.
                deny_purge=True,
            )
            await self._stream.api.add_stream(config)
        if config.description != description:
            raise SettingsError(f"cluster.partitions cannot change: {name} was made as {config.description}")
        self.capacity_bytes = config.max_bytes

    async def append(self, body: AnyBody) -> bytes:
        """Store a record, and return the notice of its last chunk.

        The notices of earlier chunks are published here. The last is left to the caller, since replicas answer that
        one with the record's result.
        """
        record = Record(self._members.now(), body, self._members.ceiling_bytes(self.partition))
        notice = None
        for chunk in split(msgspec.msgpack.encode(record)):
            if notice is not None:
                await self._bus.publish(self.notice_subject, notice)
            position = await self._store(chunk)
            notice = _POSITION.pack(position) + chunk
        assert notice is not None
        return notice

    async def _store(self, chunk: bytes) -> int:
        try:
            stored = await self._stream.api.publish(self._subject, chunk)
        except errors.APIError as error:
            if error.err_code == _STORE_FAILED:
                raise LogFull(f"the log of partition {self.partition} refuses writes: {error.description}") from None
            raise
        return int(stored.seq)

    async def extent(self) -> Extent:
        """Ask JetStream which positions the log holds now."""
        info = await self._stream.api.stream_info(self._stream.name)
        return Extent(max(info.state.first_seq, 1), info.state.last_seq)

    async def fetch(self, position: int) -> bytes | None:
        """Return the chunk at a position, or None if it has been trimmed."""
        message = await self._stream.get(seq=position)
        return None if message is None else message.content

    async def trim_behind(self, position: int, snapshot: bytes) -> None:
        """Store a snapshot that was taken at a position, and then delete the chunks and snapshots before it."""
        await self.snapshots.store(position, snapshot)
        extent = await self.extent()
        # The chunk at the position itself stays, so that the log is never empty and always knows where it ends.
        for start in range(extent.first, position, _CONCURRENT_DELETES):
            end = min(start + _CONCURRENT_DELETES, position)
            await asyncio.gather(*map(self._stream.delete, range(start, end)))
        await self.snapshots.delete_before(position)
