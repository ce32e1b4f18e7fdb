"""The connection to NATS, and messages of any size between daemons.

These are core NATS messages, which are not stored and may be lost. Whoever needs a reply therefore waits for a limited
time and then tries again. Every subject starts with the cluster's name, so that clusters can share servers:

    heartbeat               every daemon's heartbeats
    record.PARTITION        notices of new records, for all of a partition's replicas
    ask.PARTITION.NODE      questions for one daemon's replica
    reply.DAEMON.REQUEST    the acks or answers for one request
"""

import asyncio
import contextlib
import logging
import secrets
import ssl
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from conjugated_client.protocol.errors import Unavailable

from ..config import Cluster, Config, SettingsError
from ..logs import Tally, log
from .chunks import CHUNK_BYTES, Unfinished, assemble, split

# Older servers can lose acknowledged writes in a power cut.
OLDEST_SAFE_SERVER = (2, 10, 23)
# The errors that are expected while a daemon or a server is away, and after which it is worth trying again.
TRANSIENT = (Unavailable, nats.errors.Error, TimeoutError)

# A little more than a log's chunk, so that the notice which carries such a chunk is still a single message.
_MESSAGE_BYTES = CHUNK_BYTES + 1000
# The buffers of nats-py are enlarged to hold many chunks, since one batch or one gathered partition can take many.
_SEND_BUFFER_BYTES = 64 << 20
_RECEIVE_BUFFER_BYTES = 1 << 30

# Takes a message, and gives the reply, or None to send no reply.
Handler = Callable[[bytes], Awaitable[bytes | None]]
# Waits at most so many seconds for the next reply, and gives None if there was none.
NextReply = Callable[[float], Awaitable[bytes | None]]


def describe(error: BaseException) -> str:
    """An error's message, or its type if it has no message, as is the case with timeouts."""
    return str(error) or type(error).__name__


def _tls_context(settings: Cluster) -> ssl.SSLContext | None:
    if not settings.tls_ca and not settings.tls_certificate:
        return None
    context = ssl.create_default_context(cafile=settings.tls_ca)
    if settings.tls_certificate:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key)
    return context


class _Connection(Client):
    """A NATS client that can leave a paused server.

    Before it reconnects, nats-py waits for its unsent data to leave, which never happens if the server has stopped
    reading. Aborting the socket first discards that data.
    """

    async def _process_op_err(self, e: Exception) -> None:
        writer = getattr(self._transport, "_io_writer", None)
        if self.is_connected and writer:
            writer.transport.abort()
        await super()._process_op_err(e)


class Bus:
    """One daemon's connection to NATS, and the background tasks that use it."""

    def __init__(self, config: Config) -> None:
        self.connection = _Connection()
        self.rejected = asyncio.Event()  # Set when TLS or the credentials fail, which trying again will not cure.
        self.last_error = "no server answered"
        self._config = config
        self._prefix = config.cluster.name
        self._reply_subject = f"reply.{secrets.token_hex(8)}"
        self._inboxes: dict[str, asyncio.Queue[bytes]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._errors = Tally("cluster_trouble")

    async def connect(self) -> None:
        """Connect to any of the servers, trying until one answers. Raise `SettingsError` if it is unsafe to use."""
        settings = self._config.cluster
        tls = _tls_context(settings)
        await self.connection.connect(
            settings.servers,
            user=settings.user,
            password=settings.password,
            user_credentials=settings.credentials,
            tls=tls,
            error_cb=self._on_connection_error,
            max_reconnect_attempts=-1,  # Never give up.
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            connect_timeout=1,
            # A paused server does not close its sockets, so only unanswered pings show that it is gone.
            ping_interval=1,
            max_outstanding_pings=2,
            pending_size=_SEND_BUFFER_BYTES,
        )
        self._check_server(wants_tls=tls is not None or settings.servers[0].startswith("tls:"))
        await self._subscribe_to_chunks(f"{self._reply_subject}.*", self._deliver_reply)

    async def _on_connection_error(self, error: Exception) -> None:
        self.report(error)
        if isinstance(error, ssl.SSLError) or "authorization" in str(error).lower():
            self.rejected.set()

    def _check_server(self, wants_tls: bool) -> None:
        if wants_tls and not self.connection._server_info.get("tls_required"):
            raise SettingsError("the settings ask for TLS, but the NATS server does not require it")
        version = self.connection.connected_server_version
        is_old = (version.major, version.minor, version.patch) < OLDEST_SAFE_SERVER
        if is_old and self._config.sync == "disk":
            raise SettingsError(
                f"NATS server {version.major}.{version.minor}.{version.patch} can lose acknowledged writes: "
                'use 2.10.23 or later, or accept that with sync = "os"'
            )

    async def close(self) -> None:
        """Cancel the background tasks and disconnect, without waiting long for a server that may be gone."""
        for task in list(self._tasks):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self.connection.close(), timeout=1)

    # Background work

    def report(self, error: BaseException) -> None:
        """Count a transient error towards the log event `cluster_trouble`."""
        self.last_error = describe(error)
        self._errors.add(1, asyncio.get_running_loop().time(), cause=self.last_error)

    def spawn(self, work: Awaitable[Any]) -> asyncio.Task[None]:
        """Run work in the background until it ends or the bus closes.

        Errors are only logged, since whoever is waiting for the work will time out and ask again.
        """

        async def guarded() -> None:
            try:
                await work
            except TRANSIENT as error:
                self.report(error)
            except Exception as error:
                log(logging.ERROR, "internal_error", exc_info=error)

        task = asyncio.ensure_future(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # Sending

    async def publish(self, subject: str, message: bytes, reply_to: str = "") -> None:
        """Send a message to all who subscribe to a subject. `reply_to` is the address of an `inbox`."""
        await self._send(f"{self._prefix}.{subject}", message, reply_to)

    async def _send(self, full_subject: str, message: bytes, reply_to: str = "") -> None:
        for chunk in split(message, _MESSAGE_BYTES):
            await self.connection.publish(full_subject, chunk, reply_to)

    # Receiving

    async def subscribe(self, subject: str, handler: Handler) -> Subscription:
        """Run `handler` on each message, in a task of its own, and send its reply if the sender wants one."""

        async def answer(message: bytes, reply_to: str) -> None:
            reply = await handler(message)
            if reply is not None and reply_to:
                await self._send(reply_to, reply)

        def deliver(message: bytes, last_chunk: Msg) -> None:
            self.spawn(answer(message, last_chunk.reply))

        return await self._subscribe_to_chunks(subject, deliver)

    async def _subscribe_to_chunks(self, subject: str, deliver: Callable[[bytes, Msg], None]) -> Subscription:
        unfinished: Unfinished = {}

        async def receive(chunk: Msg) -> None:
            # Every chunk has a header. An empty message comes from NATS itself, to say that nobody was listening.
            if not chunk.data:
                return
            message = assemble(unfinished, chunk.data)
            if message is not None:
                deliver(message, chunk)

        full_subject = f"{self._prefix}.{subject}"
        return await self.connection.subscribe(full_subject, cb=receive, pending_bytes_limit=_RECEIVE_BUFFER_BYTES)

    @contextlib.contextmanager
    def inbox(self) -> Iterator[tuple[str, NextReply]]:
        """Give an address for replies and a function that waits for them. Replies after the block are dropped."""
        address = f"{self._prefix}.{self._reply_subject}.{secrets.token_hex(8)}"
        replies: asyncio.Queue[bytes] = asyncio.Queue()
        self._inboxes[address] = replies

        async def next_reply(seconds: float) -> bytes | None:
            try:
                async with asyncio.timeout(seconds):
                    return await replies.get()
            except TimeoutError:
                return None

        try:
            yield address, next_reply
        finally:
            del self._inboxes[address]

    def _deliver_reply(self, reply: bytes, last_chunk: Msg) -> None:
        replies = self._inboxes.get(last_chunk.subject)
        if replies is not None:
            replies.put_nowait(reply)
