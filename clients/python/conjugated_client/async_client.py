"""The asyncio client. It shares the blocking client's buffer and sender, and never blocks the event loop."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self

import zmq

from .batches import ARRAY_VALUES
from .calls import Result
from .client import DEFAULT_BUFFER, Client
from .errors import Refused
from .keys import KeyFile
from .link import RETRY_SECONDS, Endpoints
from .messages import Change, Request
from .operations import Moment, Names, Operations, listed
from .questions import Questions
from .results import Alert, Estimate
from .subscriptions import AlertFollower, Ask, EstimateFollower, Steps, Wait
from .wire import encode_header

_POLLIN = int(zmq.POLLIN)


async def _readable(socket: Any, seconds: float) -> bool:
    """ZeroMQ's descriptor signals only changes, so the socket's own state is read before and after."""
    if not socket.get(zmq.EVENTS) & _POLLIN:
        loop = asyncio.get_running_loop()
        descriptor, woken = socket.get(zmq.FD), loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        timer = loop.call_later(seconds, wake)
        loop.add_reader(descriptor, wake)
        try:
            await woken
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)
    return bool(socket.get(zmq.EVENTS) & _POLLIN)


class AsyncClient(Operations, Questions):
    """Has `Client`'s options and methods, each to be awaited. A change that is cancelled may still be made."""

    def __init__(
        self,
        endpoint: Endpoints | None = None,
        *,
        timeout: float = 30.0,
        buffer: int = DEFAULT_BUFFER,
        when_full: Literal["block", "drop"] = "block",
        on_refused: Callable[[Refused], None] | None = None,
        key: KeyFile | None = None,
        server_key: KeyFile | None = None,
    ) -> None:
        self._core = Client(
            endpoint,
            timeout=timeout,
            buffer=buffer,
            when_full=when_full,
            on_refused=on_refused,
            key=key,
            server_key=server_key,
        )
        self._threads: dict[int, ThreadPoolExecutor] = {}  # By process: a forked child inherits no threads.

    @property
    def endpoint(self) -> str:
        return self._core.endpoint

    @property
    def dropped(self) -> int:
        """Observations given up on: for a full buffer under when_full="drop", or at `close`."""
        return self._core.dropped

    async def _waiting(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """On threads of its own, so that an outage cannot use up the application's."""
        if (pid := os.getpid()) not in self._threads:
            self._threads = {pid: ThreadPoolExecutor(64, "conjugated-waiting")}
        return await asyncio.get_running_loop().run_in_executor(self._threads[pid], call, *arguments)

    async def observe(
        self,
        stream: str,
        value: Any,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
    ) -> None:
        """Buffers one observation. It waits only while the buffer is full."""
        core = self._core
        sender = core.sender
        if sender.outbox.observations + len(sender.pending) < sender.capacity or sender.drops:
            return core.observe(stream, value, weight, at, trials, exposure, features)
        return await self._waiting(core.observe, stream, value, weight, at, trials, exposure, features)

    async def observe_many(self, stream: Any, values: Any, **columns: Any) -> None:
        """Buffers copies of many observations; see `Client.observe_many`."""
        sender, call = self._core.sender, functools.partial(self._core.observe_many, stream, values, **columns)
        room = ARRAY_VALUES if sender.drops else min(sender.capacity // 2 - sender.held, ARRAY_VALUES)
        return call() if hasattr(values, "__len__") and len(values) <= room else await self._waiting(call)

    async def flush(self) -> None:
        """Returns once all that was observed is on disk. Raises if any of it was refused."""
        await self._waiting(self._core.flush)

    async def close(self) -> None:
        """Flushes, and releases the connection."""
        await self._waiting(self._core.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def subscribe(self, pattern: Names = "*") -> AsyncGenerator[Estimate, None]:
        """What `query` gives for each matching stream: now, and again as it changes."""
        sender = self._core.sender
        return self._follow(EstimateFollower(sender.target, listed(pattern), sender.timeout).steps())

    def alerts(self, pattern: Names = "*") -> AsyncGenerator[Alert, None]:
        """The matching streams' alerts that are firing, and then each event."""
        sender = self._core.sender
        return self._follow(AlertFollower(sender.target, listed(pattern), sender.timeout).steps())

    async def _follow(self, steps: Steps) -> AsyncGenerator[Any, None]:
        answer = None
        with contextlib.closing(steps):
            while not self._core.sender.closed:
                step, answer = steps.send(answer), None
                if isinstance(step, Ask):
                    answer = await self.perform(*step)
                elif isinstance(step, Wait):
                    await _readable(step.socket, 0.1)
                else:
                    yield step

    async def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        """Carries out any request of the protocol; `read` decodes its result."""
        sender, reader = self._core.sender, self._core.reader
        if isinstance(request, Change):
            return read(await self._waiting(sender.command, request))
        header, deadline = encode_header(request), time.monotonic() + sender.timeout
        if sender.pending or sender.outbox or sender.closed:
            sender.check_open()
            await self._waiting(sender.drain, deadline)
        while True:
            link, content = reader.send(header), None
            try:
                while content is None and not link.ended:
                    if await _readable(link.socket, RETRY_SECONDS):
                        content = link.socket.recv()
                    else:
                        reader.check(link, deadline)
            finally:
                reader.release(link, content)
            if (result := reader.result(content, deadline)) is not None:
                return read(result)
            await asyncio.sleep(RETRY_SECONDS)
