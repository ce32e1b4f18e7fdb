"""A partition's log, in JetStream."""

import asyncio
import struct

import msgspec
from nats.js import api, errors

from conjugated_client.protocol.errors import Unavailable

from ..config import Cluster, SettingsError
from .bus import Bus, chunks
from .jetstream import Stream
from .members import Members
from .records import AnyBody, Record
from .snapshots import Snapshots

POSITION = struct.Struct("<Q")
_FULL = 10077
_REMOVED_AT_ONCE = 64


class LogFull(Unavailable):
    pass


class Log:
    def __init__(self, bus: Bus, members: Members, settings: Cluster, partition: int) -> None:
        self._bus, self._members, self._settings, self.partition = bus, members, settings, partition
        self._name, self._subject = f"{settings.name}-{partition}", f"{settings.name}.log.{partition}"
        self._stream = Stream(bus, self._name)
        self._jetstream = self._stream.api
        self.snapshots = Snapshots(bus, settings, partition)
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
                deny_purge=True,
            )
            await self._jetstream.add_stream(found)
        if found.description != described:
            raise SettingsError(f"cluster.partitions cannot change: {self._name} was made as {found.description}")
        self.most_bytes = found.max_bytes

    async def append(self, body: AnyBody) -> bytes:
        """Stores a record, and gives its last chunk behind its position, as holders are told of it."""
        notice = None
        record = Record(self._members.now(), body, self._members.ceiling_bytes(self.partition))
        for chunk in chunks(msgspec.msgpack.encode(record)):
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
        """The first position that the log still holds, and the last."""
        state = (await self._jetstream.stream_info(self._name)).state
        return max(state.first_seq, 1), state.last_seq

    async def fetch(self, position: int) -> bytes | None:
        """None if it has been trimmed."""
        found = await self._stream.message(seq=position)
        return found and found[1]

    async def trim_behind(self, position: int, snapshot: bytes) -> None:
        await self.snapshots.store(position, snapshot)
        # The last record stays, so that the log is never empty and always knows its own end.
        for start in range((await self.extent())[0], position, _REMOVED_AT_ONCE):
            await asyncio.gather(*map(self._stream.remove, range(start, min(start + _REMOVED_AT_ONCE, position))))
        await self.snapshots.remove_before(position)
