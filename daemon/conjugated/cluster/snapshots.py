"""Snapshots in JetStream's object store, each named by its partition and its position in the log.

They are written and read message by message, in the store's own format, since the client library would purge
and make consumers.
"""

import base64
import hashlib
import json
import secrets

from nats.js import errors

from conjugated_client.protocol.errors import Unavailable

from ..config import Cluster
from .bus import CHUNK_BYTES, Bus
from .jetstream import Stream


def _digest(content: bytes) -> str:
    return f"SHA-256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()}"


class Snapshots:
    def __init__(self, bus: Bus, settings: Cluster, partition: int) -> None:
        self._partition, self._replicas, self._bucket = partition, settings.replicas, f"{settings.name}-snapshots"
        self._stream, self._prefix = Stream(bus, f"OBJ_{self._bucket}"), f"$O.{self._bucket}"

    async def create(self) -> None:
        try:
            await self._stream.api.object_store(self._bucket)
        except errors.NotFoundError:
            await self._stream.api.create_object_store(self._bucket, replicas=self._replicas)

    def _description_subject(self, position: int) -> str:
        return f"{self._prefix}.M.{base64.urlsafe_b64encode(f'{self._partition}-{position}'.encode()).decode()}"

    async def _subjects(self) -> dict[str, int]:
        """Those of this partition's descriptions and chunks, each with its snapshot's position."""
        found = {}
        for subject in (
            await self._stream.api.stream_info(self._stream.name, f"{self._prefix}.>")
        ).state.subjects or ():
            sort, name = subject.split(".")[-2:]
            partition, position, *_ = (base64.urlsafe_b64decode(name).decode() if sort == "M" else name).split("-")
            if int(partition) == self._partition:
                found[subject] = int(position)
        return found

    async def positions(self) -> list[int]:
        return sorted(
            at for subject, at in (await self._subjects()).items() if subject == self._description_subject(at)
        )

    async def load(self, position: int) -> bytes:
        found = await self._stream.message(last_by_subj=self._description_subject(position))
        described, parts, sequence = json.loads(found[1]) if found else {}, [], 0
        for _ in range(described.get("chunks", 0)):
            subject = f"{self._prefix}.C.{described['nuid']}"
            sequence, part = await self._stream.message(seq=sequence + 1, next_by_subj=subject) or (sequence, b"")
            parts.append(part)
        if described.get("digest") != _digest(content := b"".join(parts)):
            raise Unavailable(f"snapshot {self._partition}-{position} is missing, or does not match its digest")
        return content

    async def store(self, position: int, content: bytes) -> None:
        """Returns once it has been read back intact. One that is there already stays as it is."""
        if position not in await self.positions():
            name, starts = f"{self._partition}-{position}", range(0, len(content), CHUNK_BYTES)
            identity = f"{name}-{secrets.token_hex(4)}"
            for start in starts:
                await self._stream.api.publish(f"{self._prefix}.C.{identity}", content[start : start + CHUNK_BYTES])
            described = {"name": name, "bucket": self._bucket, "nuid": identity, "size": len(content)}
            described |= {"chunks": len(starts), "digest": _digest(content)}
            await self._stream.api.publish(self._description_subject(position), json.dumps(described).encode())
        await self.load(position)

    async def remove_before(self, position: int) -> None:
        for subject, at in sorted((await self._subjects()).items(), reverse=True):  # Descriptions first.
            sequence = 0
            while at < position and (found := await self._stream.message(seq=sequence + 1, next_by_subj=subject)):
                await self._stream.remove(sequence := found[0])
