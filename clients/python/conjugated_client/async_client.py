"""The asyncio client, which has no logic and no method's documentation of its own.

An operation is the blocking client's function, run with a `perform` that is awaited. The methods that observe,
flush and close are those of a private blocking client, which hands back a coroutine wherever it would have waited.
"""

import contextlib
import functools
import re
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Self, SupportsFloat, TypeVar, overload

from .arguments import Best, Column, Features, Moment, Names, Value, listed
from .async_waiting import run_steps, wait_readable
from .client import DEFAULT_BUFFER, Client
from .jobs import Readable, Result, Steps
from .link import Endpoints
from .protocol.errors import Refused
from .protocol.keys import KeyFile
from .protocol.messages import Request
from .protocol.updates import Alert
from .results import Estimate
from .subscriptions import AlertFollower, Ask, EstimateFollower, Following

Arguments = ParamSpec("Arguments")
Method = TypeVar("Method", bound=Callable[..., Any])


def _with_docstring(method: Method) -> Method:
    """Give a method the docstring of `Client`'s method of the same name, with its example rewritten for asyncio."""
    docstring = getattr(Client, method.__name__).__doc__
    if docstring is not None:  # `python -OO` strips docstrings.
        docstring = re.sub(r"for \w+ in client\.", r"async \g<0>", docstring)
        method.__doc__ = re.sub(r"(?<! in )\bclient\.\w+\(", r"await \g<0>", docstring)
    return method


def _awaitable(
    operation: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    """Make a coroutine function with the signature of one of `Client`'s operations.

    An operation ends in `return self.perform(...)`, so with an `AsyncClient` as `self` it returns a coroutine.
    """

    @functools.wraps(operation, assigned=("__name__", "__annotations__"))
    async def method(self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await operation(self, *args, **kwargs)  # type: ignore[misc, no-any-return]

    method.__qualname__ = f"AsyncClient.{operation.__name__}"
    return _with_docstring(method)


class _Core(Client):
    """A client whose calls return a coroutine wherever they would have waited."""

    _DIRECT_LINKS = 1

    def _run(self, steps: Steps[Any]) -> Any:
        return run_steps(steps, self.sender)


class AsyncClient:
    """A connection to the daemon that never blocks the event loop.

    It takes the options of `Client`, and has the same methods, each to be awaited. `subscribe` and `alerts` are for
    `async for`. Concurrent calls share one connection, from any number of event loops. A change that is cancelled
    may still be made.

    Example:
        >>> async with AsyncClient() as client:
        ...     await client.observe("oven", 183.2)
        ...     await client.table("oven", ["count"])
        {'stream': ['oven'], 'count': [1]}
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
        """The daemon's address, or a cluster's addresses with commas between."""
        return str(self._core.endpoint)

    @property
    def dropped(self) -> int:
        """How many observations were given up: for a full buffer under `when_full="drop"`, or at `close`."""
        return int(self._core.dropped)

    @_with_docstring
    async def observe(
        self,
        stream: str,
        value: Value,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
    ) -> None:
        if waiting := self._core.observe(stream, value, weight, at, trials, exposure, features):
            await waiting

    @_with_docstring
    async def observe_many(
        self,
        stream: Names,
        values: Column,
        *,
        codes: Column | None = None,
        weight: SupportsFloat | Column | None = None,
        at: Moment | Column | None = None,
        trials: SupportsFloat | Column | None = None,
        exposure: SupportsFloat | Column | None = None,
        features: Column | None = None,
    ) -> None:
        waiting = self._core.observe_many(
            stream, values, codes=codes, weight=weight, at=at, trials=trials, exposure=exposure, features=features
        )
        if waiting:
            await waiting

    @_with_docstring
    async def flush(self) -> None:
        await self._core.flush()

    @_with_docstring
    async def close(self) -> None:
        await self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @_with_docstring
    def subscribe(self, pattern: Names = "*") -> AsyncGenerator[Estimate, None]:
        sender = self._core.sender
        return self._follow(EstimateFollower(sender.target, listed(pattern), sender.timeout).steps())

    @_with_docstring
    def alerts(self, pattern: Names = "*") -> AsyncGenerator[Alert, None]:
        sender = self._core.sender
        return self._follow(AlertFollower(sender.target, listed(pattern), sender.timeout).steps())

    async def _follow(self, steps: Following) -> AsyncGenerator[Any, None]:
        """Carry out a follower's requests and waits, and pass on its items."""
        answer = None
        with contextlib.closing(steps):
            while not self._core.sender.closed:
                step = steps.send(answer)
                answer = None
                if isinstance(step, Ask):
                    answer = await self.perform(*step)
                elif isinstance(step, Readable):
                    await wait_readable(step)
                else:
                    yield step

    @_with_docstring
    async def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        sender = self._core.sender
        return read(await run_steps(sender.request(request), sender))

    create = _awaitable(Client.create)
    configure = _awaitable(Client.configure)
    retract = _awaitable(Client.retract)
    retract_many = _awaitable(Client.retract_many)
    amend = _awaitable(Client.amend)
    merge = _awaitable(Client.merge)
    reset = _awaitable(Client.reset)
    delete = _awaitable(Client.delete)

    mle = _awaitable(Client.mle)
    map = _awaitable(Client.map)
    posterior = _awaitable(Client.posterior)
    query = _awaitable(Client.query)
    table = _awaitable(Client.table)
    combine = _awaitable(Client.combine)
    log_likelihood = _awaitable(Client.log_likelihood)
    summary = _awaitable(Client.summary)

    predict = _awaitable(Client.predict)
    probability = _awaitable(Client.probability)
    evidence = _awaitable(Client.evidence)
    log_bayes_factor = _awaitable(Client.log_bayes_factor)
    sample = _awaitable(Client.sample)
    expectation = _awaitable(Client.expectation)
    mcmc = _awaitable(Client.mcmc)

    firing = _awaitable(Client.firing)
    history = _awaitable(Client.history)
    status = _awaitable(Client.status)

    compare = _awaitable(Client.compare)
    classify = _awaitable(Client.classify)
    pool = _awaitable(Client.pool)

    if TYPE_CHECKING:  # A type checker carries only one overload through `_awaitable`.

        @overload
        async def choose(
            self,
            streams: Names,
            parameter: str | int | None = None,
            best: Best = "max",
            *,
            n: None = None,
            seed: int | None = None,
            at: Moment | None = None,
        ) -> str: ...

        @overload
        async def choose(
            self,
            streams: Names,
            parameter: str | int | None = None,
            best: Best = "max",
            *,
            n: int,
            seed: int | None = None,
            at: Moment | None = None,
        ) -> list[str]: ...

        async def choose(self, *args: Any, **kwargs: Any) -> str | list[str]: ...

    else:
        choose = _awaitable(Client.choose)
