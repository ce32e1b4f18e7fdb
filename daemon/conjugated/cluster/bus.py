"""NATS: the connection, and messages of any size over it."""

import asyncio
import contextlib
import logging
import secrets
import ssl
import struct
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import nats.errors
from nats.aio.client import Client

from conjugated_client.protocol.errors import Unavailable

from ..config import Config, SettingsError
from ..logs import Tally, log

CHUNK_BYTES = 900_000  # Under NATS's default limit, with room for what is wrapped around it.
OLDEST_SAFE_SERVER = (2, 10, 23)
MOST_UNFINISHED = 256
_HEAD = struct.Struct("<8sII")  # The message's id, this chunk's place, and how many there are.
Handler = Callable[[bytes], Awaitable[bytes | None]]


def chunks(message: bytes, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    identity, starts = secrets.token_bytes(8), range(0, len(message) or 1, size)
    return (
        _HEAD.pack(identity, place, len(starts)) + message[start : start + size] for place, start in enumerate(starts)
    )


def assemble(unfinished: dict[bytes, list[bytes]], chunk: bytes) -> bytes | None:
    """The whole message, if this chunk completes one. One that misses a chunk is dropped, and sent again."""
    identity, place, total = _HEAD.unpack_from(chunk)
    parts = [*unfinished.pop(identity, ()), chunk[_HEAD.size :]]
    if len(parts) == total == place + 1:
        return b"".join(parts)
    if len(parts) == place + 1:
        unfinished[identity] = parts
        if len(unfinished) > MOST_UNFINISHED:
            del unfinished[next(iter(unfinished))]
    return None


class _Connection(Client):
    async def _process_op_err(self, e: Exception) -> None:
        """Before it reconnects, nats-py waits for unsent data to leave, which a paused server never lets happen."""
        if self.is_connected and (writer := getattr(self._transport, "_io_writer", None)):
            writer.transport.abort()
        await super()._process_op_err(e)


class Bus:
    def __init__(self, config: Config) -> None:
        self._config, self.prefix = config, config.cluster.name
        self._inbox = f"{self.prefix}.reply.{secrets.token_hex(8)}"
        self._waiting: dict[str, asyncio.Queue[bytes]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._faults, self.last_fault = Tally("cluster_trouble"), "no server answered"
        self.connection, self.rejected = _Connection(), asyncio.Event()

    async def connect(self) -> None:
        settings, tls = self._config.cluster, None
        if settings.tls_ca or settings.tls_certificate:
            tls = ssl.create_default_context(cafile=settings.tls_ca)
            if settings.tls_certificate:
                tls.load_cert_chain(settings.tls_certificate, settings.tls_key)

        async def note(error: Exception) -> None:
            self.note(error)
            if isinstance(error, ssl.SSLError) or "authorization" in str(error).lower():
                self.rejected.set()  # Trying again will not help.

        await self.connection.connect(
            settings.servers,
            user=settings.user,
            password=settings.password,
            user_credentials=settings.credentials,
            tls=tls,
            error_cb=note,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            connect_timeout=1,
            ping_interval=1,  # A server that is paused closes nothing.
            max_outstanding_pings=2,
            pending_size=64 << 20,
        )
        if (tls or settings.servers[0].startswith("tls:")) and not self.connection._server_info.get("tls_required"):
            raise SettingsError("the settings ask for TLS, but the NATS server does not require it")
        version = self.connection.connected_server_version
        if (version.major, version.minor, version.patch) < OLDEST_SAFE_SERVER and self._config.sync == "disk":
            raise SettingsError(
                f"NATS server {version.major}.{version.minor}.{version.patch} can lose acknowledged writes: "
                'use 2.10.23 or later, or accept that with sync = "os"'
            )
        await self.listen(f"reply.{self._inbox.rpartition('.')[2]}.*", None)

    def note(self, error: BaseException) -> None:
        self.last_fault = str(error) or type(error).__name__
        self._faults.add(1, asyncio.get_running_loop().time(), cause=self.last_fault)

    def spawn(self, work: Awaitable[Any]) -> asyncio.Task[None]:
        """In the background. Failing is ordinary there: whoever waits for the work asks again."""

        async def guarded() -> None:
            try:
                await work
            except (Unavailable, nats.errors.Error, TimeoutError) as error:
                self.note(error)
            except Exception as error:
                log(logging.ERROR, "internal_error", exc_info=error)

        task = asyncio.ensure_future(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def listen(self, subject: str, handler: Handler | None) -> Any:
        """Without a handler, the messages are replies, for an `inbox`."""
        unfinished: dict[bytes, list[bytes]] = {}

        async def answer(handler: Handler, content: bytes, reply_to: str) -> None:
            if (reply := await handler(content)) is not None and reply_to:
                await self._send(reply_to, reply)

        async def receive(message: Any) -> None:
            content = assemble(unfinished, message.data) if message.data else None
            if content is not None and handler is not None:
                self.spawn(answer(handler, content, message.reply))
            elif content is not None and (waiting := self._waiting.get(message.subject)):
                waiting.put_nowait(content)

        return await self.connection.subscribe(f"{self.prefix}.{subject}", cb=receive, pending_bytes_limit=1 << 30)

    async def _send(self, subject: str, message: bytes, reply_to: str = "") -> None:
        for chunk in chunks(message, CHUNK_BYTES + 1000):
            await self.connection.publish(subject, chunk, reply_to)

    async def tell(self, subject: str, message: bytes, reply_to: str = "") -> None:
        await self._send(f"{self.prefix}.{subject}", message, reply_to)

    @contextlib.contextmanager
    def inbox(self) -> Iterator[tuple[str, Callable[[float], Awaitable[bytes | None]]]]:
        """An address for replies, and a function that waits some seconds for the next."""
        address = f"{self._inbox}.{secrets.token_hex(8)}"
        replies = self._waiting[address] = asyncio.Queue()

        async def next_reply(seconds: float) -> bytes | None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await replies.get()
            return None

        try:
            yield address, next_reply
        finally:
            del self._waiting[address]

    async def close(self) -> None:
        for task in list(self._tasks):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self.connection.close(), 1)
