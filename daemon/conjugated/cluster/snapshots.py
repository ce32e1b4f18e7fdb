"""Snapshots of partitions, in a bucket of JetStream's object store.

The object store's client purges streams and makes consumers, both of which `jetstream` explains are unsafe. So objects
are written and read here message by message, in the store's own format. An object is named PARTITION-POSITION, and has
messages on two subjects:

    $O.BUCKET.C.ID      its content, in chunks; here the id is the name with a random suffix
    $O.BUCKET.M.NAME    its metadata, as JSON; here the name is in base64

The metadata is written last and deleted first, so a snapshot that has metadata is complete.
"""

import base64
import hashlib
import json
import secrets

from nats.js import errors

from conjugated_client.protocol.errors import Unavailable

from ..config import Cluster
from .bus import Bus
from .chunks import CHUNK_BYTES
from .jetstream import JetStream


def _base64(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode()


def _digest(content: bytes) -> str:
    return f"SHA-256={_base64(hashlib.sha256(content).digest())}"


def _parse_subject(subject: str) -> tuple[int, int]:
    """The partition and the position of the snapshot that a subject belongs to."""
    message_type, name = subject.split(".")[-2:]
    if message_type == "M":
        name = base64.urlsafe_b64decode(name).decode()
    partition, position, *_ = name.split("-")
    return int(partition), int(position)


class Snapshots:
    """The snapshots of one partition, each known by its position in the log."""

    def __init__(self, bus: Bus, settings: Cluster, partition: int) -> None:
        self._partition = partition
        self._server_copies = settings.replicas
        self._bucket = f"{settings.name}-snapshots"
        self._stream = JetStream(bus, f"OBJ_{self._bucket}")
        self._prefix = f"$O.{self._bucket}"

    async def create(self) -> None:
        """Create the bucket, which all partitions share, unless it exists."""
        try:
            await self._stream.api.object_store(self._bucket)
        except errors.NotFoundError:
            await self._stream.api.create_object_store(self._bucket, replicas=self._server_copies)

    async def positions(self) -> list[int]:
        """The positions of the complete snapshots, in ascending order."""
        subjects = await self._subjects()
        return sorted(position for subject, position in subjects.items() if subject == self._metadata_subject(position))

    async def load(self, position: int) -> bytes:
        """Read a snapshot. Raise `Unavailable` if it is damaged or missing, as when a newer one has replaced it."""
        message = await self._stream.get(last_by_subj=self._metadata_subject(position))
        if message is not None:
            metadata = json.loads(message.content)
            content = await self._read_chunks(metadata["nuid"], metadata["chunks"])
            if metadata["digest"] == _digest(content):
                return content
        raise Unavailable(f"snapshot {self._name(position)} is missing, or does not match its digest")

    async def _read_chunks(self, object_id: str, count: int) -> bytes:
        subject = self._chunk_subject(object_id)
        chunks = []
        sequence = 0
        for _ in range(count):
            message = await self._stream.get(seq=sequence + 1, next_by_subj=subject)
            if message is not None:  # The digest will show if one is missing.
                sequence = message.sequence
                chunks.append(message.content)
        return b"".join(chunks)

    async def store(self, position: int, content: bytes) -> None:
        """Write a snapshot, unless there is one at this position, and return once it has been read back intact."""
        if position not in await self.positions():
            await self._write(position, content)
        await self.load(position)

    async def _write(self, position: int, content: bytes) -> None:
        name = self._name(position)
        # The suffix keeps the chunks apart if two replicas store the same snapshot at once.
        object_id = f"{name}-{secrets.token_hex(4)}"
        starts = range(0, len(content), CHUNK_BYTES)
        for start in starts:
            await self._stream.api.publish(self._chunk_subject(object_id), content[start : start + CHUNK_BYTES])
        metadata = {
            "name": name,
            "bucket": self._bucket,
            "nuid": object_id,
            "size": len(content),
            "chunks": len(starts),
            "digest": _digest(content),
        }
        await self._stream.api.publish(self._metadata_subject(position), json.dumps(metadata).encode())

    async def delete_before(self, position: int) -> None:
        """Delete the older snapshots, including the chunks of any that were never finished."""
        subjects = await self._subjects()
        # In reverse order, the subjects of metadata (M) come before those of chunks (C).
        for subject in sorted(subjects, reverse=True):
            if subjects[subject] < position:
                await self._delete_subject(subject)

    async def _delete_subject(self, subject: str) -> None:
        sequence = 0
        while message := await self._stream.get(seq=sequence + 1, next_by_subj=subject):
            sequence = message.sequence
            await self._stream.delete(sequence)

    def _name(self, position: int) -> str:
        return f"{self._partition}-{position}"

    def _metadata_subject(self, position: int) -> str:
        return f"{self._prefix}.M.{_base64(self._name(position).encode())}"

    def _chunk_subject(self, object_id: str) -> str:
        return f"{self._prefix}.C.{object_id}"

    async def _subjects(self) -> dict[str, int]:
        """The subjects of this partition's metadata and chunks, each with its snapshot's position."""
        info = await self._stream.api.stream_info(self._stream.name, f"{self._prefix}.>")
        positions = {}
        for subject in info.state.subjects or ():
            partition, position = _parse_subject(subject)
            if partition == self._partition:
                positions[subject] = position
        return positions
