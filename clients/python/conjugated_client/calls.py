"""Operations are written once, as the request they make and the type they give; clients carry them out."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

import msgspec

from .protocol.messages import Request

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A request, and what reads its result.
Call = tuple[Request, Callable[[Any], Result]]


def giving(result: Any) -> Callable[[Any], Any]:
    return msgspec.msgpack.Decoder(result).decode


class Caller(Protocol):
    def perform(self, request: Request, read: Callable[[Any], Result]) -> Result: ...


class AsyncCaller(Protocol):
    async def __aenter__(self) -> Any: ...


class operation(Generic[Arguments, Result]):
    """Makes a method that returns a `Call` into one that carries it out."""

    def __init__(self, describe: Callable[Concatenate[Any, Arguments], Call[Result]]) -> None:
        @functools.wraps(describe)
        def method(client: Caller, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return client.perform(*describe(client, *args, **kwargs))

        self._method: Any = method
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...

    @overload
    def __get__(self, client: AsyncCaller, owner: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...

    @overload
    def __get__(self, client: Caller, owner: type) -> Callable[Arguments, Result]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        return self._method.__get__(client, owner)
