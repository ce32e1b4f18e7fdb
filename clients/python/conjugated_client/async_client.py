"""The asyncio client. It takes the same steps as the blocking client, and awaits where that one blocks."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Callable
from typing import Any, Literal, Self

from zmq import zmq_poll

from .calls import Result
from .client import DEFAULT_BUFFER, Client
from .jobs import Job, Readable, Steps
from .link import Endpoints
from .operations import Moment, Names, Operations, listed
from .protocol.errors import Refused
from .protocol.keys import KeyFile
from .protocol.messages import Request
from .protocol.updates import Alert
from .questions import Questions
from .results import Estimate
from .sender import Sender
from .subscriptions import AlertFollower, Ask, EstimateFollower, Following
from .waiting import seconds_left


async def _run_steps(steps: Steps[Result], sender: Sender) -> Result:
    """Carries out the steps of one call, and gives its result."""
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(step, Readable):
            answer = await _wait_readable(step)
        elif step is not None:
            await _wait_for_job(step, sender)
        else:
            await asyncio.sleep(0)


async def _wait_for_job(job: Job, sender: Sender) -> None:
    """The job carries its own way of waking the caller, so any number of event loops can share a client."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    job.notify = functools.partial(_wake_from_any_thread, loop, woken)
    try:
        if sender.submit(job):
            while not job.is_settled and (seconds := seconds_left(job)) > 0:
                await _sleep_until_woken(woken, seconds)
                woken = loop.create_future()  # In case it was the timer, which may fire a little early.
                job.notify = functools.partial(_wake_from_any_thread, loop, woken)
    except BaseException:
        sender.abandon(job, interrupted=True)
        raise
    if not job.is_settled:
        sender.abandon(job, interrupted=False)


async def _wait_readable(step: Readable) -> bool:
    """ZeroMQ's descriptor signals only changes, so the socket's own state is read before and after."""
    if zmq_poll(step.watched, 0):
        return True
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    loop.add_reader(step.descriptor, _wake, woken)
    try:
        await _sleep_until_woken(woken, step.seconds)
    finally:
        loop.remove_reader(step.descriptor)
    return bool(zmq_poll(step.watched, 0))


async def _sleep_until_woken(woken: asyncio.Future[None], seconds: float) -> None:
    timer = woken.get_loop().call_later(seconds, _wake, woken)
    try:
        await woken
    finally:
        timer.cancel()


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def _wake_from_any_thread(loop: asyncio.AbstractEventLoop, woken: asyncio.Future[None]) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(_wake, woken)


class _Core(Client):
    """A client whose calls give a coroutine wherever they would have waited."""

    _DIRECT_LINKS = 1

    def _run(self, steps: Steps[Any]) -> Any:
        return _run_steps(steps, self.sender)


class AsyncClient(Operations, Questions):
    """Has `Client`'s options and methods, each to be awaited.

    Concurrent calls share one connection, from any number of event loops. A change that is cancelled may still be made.
    """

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
        busy_poll: bool | None = None,
    ) -> None:
        self._core: Any = _Core(
            endpoint,
            timeout=timeout,
            buffer=buffer,
            when_full=when_full,
            on_refused=on_refused,
            key=key,
            server_key=server_key,
            busy_poll=busy_poll,
        )

    @property
    def endpoint(self) -> str:
        return str(self._core.endpoint)

    @property
    def dropped(self) -> int:
        """Observations given up on: for a full buffer under when_full="drop", or at `close`."""
        return int(self._core.dropped)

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
        if waiting := self._core.observe(stream, value, weight, at, trials, exposure, features):
            await waiting

    async def observe_many(self, stream: Any, values: Any, **columns: Any) -> None:
        """Buffers copies of many observations; see `Client.observe_many`."""
        if waiting := self._core.observe_many(stream, values, **columns):
            await waiting

    async def flush(self) -> None:
        """Returns once all that was observed is on disk. Raises if any of it was refused."""
        await self._core.flush()

    async def close(self) -> None:
        """Flushes, and releases the connection."""
        await self._core.close()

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

    async def _follow(self, steps: Following) -> AsyncGenerator[Any, None]:
        answer = None
        with contextlib.closing(steps):
            while not self._core.sender.closed:
                step, answer = steps.send(answer), None
                if isinstance(step, Ask):
                    answer = await self.perform(*step)
                elif isinstance(step, Readable):
                    await _wait_readable(step)
                else:
                    yield step

    async def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        """Carries out any request of the protocol; `read` decodes its result."""
        sender = self._core.sender
        return read(await _run_steps(sender.request(request), sender))
