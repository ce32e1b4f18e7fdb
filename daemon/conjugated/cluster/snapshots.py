"""Snapshots in JetStream's object store, each named by its partition and its position in the log.

They are read message by message. The client library's own reading needs a consumer, which NATS may place on
a server that is down, and then waits for ever.
"""

import base64
import hashlib
import json
from typing import Any

from nats.js import errors

from conjugated_client.errors import Unavailable

from ..config import Cluster
from .bus import Bus

REQUEST_SECONDS = 2.0


class Snapshots:
    def __init__(self, bus: Bus, settings: Cluster) -> None:
        self._bus, self._replicas, self._bucket = bus, settings.replicas, f"{settings.name}-snapshots"
        self._stream, self._subjects = f"OBJ_{self._bucket}", f"$O.{self._bucket}"
        self._jetstream: Any = bus.connection.jetstream(timeout=REQUEST_SECONDS)

    async def create(self) -> None:
        try:
            await self._jetstream.object_store(self._bucket)
        except errors.NotFoundError:
            await self._jetstream.create_object_store(self._bucket, replicas=self._replicas)

    async def _message(self, **wanted: Any) -> tuple[int, bytes]:
        """From the stream's leader, so never stale."""
        request = json.dumps(wanted).encode()
        reply = json.loads(
            (
                await self._bus.connection.request(f"$JS.API.STREAM.MSG.GET.{self._stream}", request, REQUEST_SECONDS)
            ).data
        )
        if "error" in reply:
            errors.APIError.from_error(reply["error"])
        return reply["message"]["seq"], base64.b64decode(reply["message"].get("data", ""))

    async def _description(self, encoded_name: str) -> Any:
        return json.loads((await self._message(last_by_subj=f"{self._subjects}.M.{encoded_name}"))[1])

    async def load(self, partition: int, position: int) -> bytes:
        described, parts, sequence = await self._description(_encoded(partition, position)), [], 0
        for _ in range(described["chunks"]):
            sequence, part = await self._message(
                seq=sequence + 1, next_by_subj=f"{self._subjects}.C.{described['nuid']}"
            )
            parts.append(part)
        content = b"".join(parts)
        if base64.urlsafe_b64decode(described["digest"].partition("=")[2]) != hashlib.sha256(content).digest():
            raise Unavailable(f"snapshot {partition}.{position} does not match its digest")
        return content

    async def store(self, partition: int, position: int, content: bytes) -> None:
        """Returns once it has been read back intact. One that is there already stays as it is."""
        try:
            await self._description(_encoded(partition, position))
        except errors.NotFoundError:
            await (await self._jetstream.object_store(self._bucket)).put(f"{partition}.{position}", content)
        await self.load(partition, position)

    async def remove_before(self, partition: int, position: int) -> None:
        listed = await self._jetstream.stream_info(self._stream, subjects_filter=f"{self._subjects}.M.>")
        for subject in listed.state.subjects or ():
            encoded = subject.rpartition(".")[2]
            owner, at = map(int, base64.urlsafe_b64decode(encoded).split(b"."))
            if owner == partition and at < position:
                for doomed in (f"{self._subjects}.C.{(await self._description(encoded))['nuid']}", subject):
                    await self._jetstream.purge_stream(self._stream, subject=doomed)


def _encoded(partition: int, position: int) -> str:
    return base64.urlsafe_b64encode(f"{partition}.{position}".encode()).decode()
