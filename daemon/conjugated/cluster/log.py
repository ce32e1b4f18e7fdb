"""A partition's log, in JetStream."""

import asyncio
import struct
import time
from typing import Any

import msgspec
from nats.js import api, errors

from conjugated_client.errors import Unavailable

from ..config import Cluster, SettingsError
from .bus import Bus, chunks
from .records import AnyBody, Record
from .snapshots import REQUEST_SECONDS, Snapshots

POSITION = struct.Struct("<Q")
_FULL = 10077


class LogFull(Unavailable):
    pass


class Log:
    def __init__(self, bus: Bus, settings: Cluster, partition: int) -> None:
        self._bus, self._settings, self.partition = bus, settings, partition
        self._name, self._subject = f"{settings.name}-{partition}", f"{settings.name}.log.{partition}"
        self._jetstream: Any = bus.connection.jetstream(timeout=REQUEST_SECONDS)
        self.snapshots = Snapshots(bus, settings)
        self.most_bytes = settings.log_megabytes << 20

    async def create(self) -> None:
        described = f"one of {self._settings.partitions} partitions"
        try:
            found = (await self._jetstream.stream_info(self._name)).config
        except errors.NotFoundError:
            found = api.StreamConfig(
                self._name,
                described,
                [self._subject],
                num_replicas=self._settings.replicas,
                max_bytes=self.most_bytes,
                discard=api.DiscardPolicy.NEW,
                deny_delete=True,
            )
            await self._jetstream.add_stream(found)
        if found.description != described:
            raise SettingsError(f"cluster.partitions cannot change: {self._name} was made as {found.description}")
        self.most_bytes = found.max_bytes

    async def append(self, body: AnyBody) -> bytes:
        """Stores a record, and gives its last chunk behind its position, as holders are told of it."""
        notice = None
        for chunk in chunks(msgspec.msgpack.encode(Record(time.time(), body))):
            if notice is not None:
                await self._bus.tell(f"record.{self.partition}", notice)
            try:
                notice = POSITION.pack((await self._jetstream.publish(self._subject, chunk)).seq) + chunk
            except errors.APIError as error:
                if error.err_code == _FULL:
                    raise LogFull(
                        f"the log of partition {self.partition} refuses writes: {error.description}"
                    ) from None
                raise
        assert notice is not None
        return notice

    async def extent(self) -> tuple[int, int]:
        """The position of the snapshot that the log goes on from, or 0, and its last position."""
        state = (await self._jetstream.stream_info(self._name)).state
        return max(state.first_seq - 1, 0), state.last_seq

    async def fetch(self, position: int) -> bytes | None:
        """None if it has been trimmed."""
        try:
            return bytes((await self._jetstream.get_msg(self._name, position)).data)
        except errors.NotFoundError:
            return None

    async def trim_behind(self, position: int, snapshot: bytes) -> None:
        await self.snapshots.store(self.partition, position, snapshot)
        await asyncio.sleep(0.2)  # For other holders to pass it, who would otherwise have to load it.
        await self._jetstream.purge_stream(self._name, seq=position + 1)
        await self.snapshots.remove_before(self.partition, position)
