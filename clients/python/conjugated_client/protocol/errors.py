"""What can go wrong, as exceptions whose codes travel on the wire."""

from typing import Any


class ConjugatedError(Exception):
    """The base of every error; `code` is its name in the wire protocol."""

    code = "internal"


class BadRequest(ConjugatedError):
    """The message itself is malformed."""

    code = "bad_request"


class UnknownStream(ConjugatedError):
    """There is no stream of that name."""

    code = "unknown_stream"


class Refused(ConjugatedError):
    """The request was understood and not carried out.

    A refused observation sets `stream`, `value` and `reason`. `count` is the number of refusals that
    this error reports, of which the message describes the first.
    """

    code = "refused"

    def __init__(
        self, message: str, stream: Any = None, value: Any = None, reason: str | None = None, count: int = 1
    ) -> None:
        super().__init__(message)
        self.stream = stream
        self.value = value
        self.reason = reason or message
        self.count = count


class OverLimit(Refused):
    """The request would pass a limit on size, memory or the number of streams."""

    code = "over_limit"


class Forbidden(ConjugatedError):
    """The key is wrong, revoked, or lacks the right."""

    code = "forbidden"


class Unavailable(ConjugatedError):
    """The daemon did not answer in time, or cannot take the request now.

    If `queued`, the client still holds the data and will deliver it: do not send it again. Otherwise
    `taken` says how many leading values of an `observe_many` call it holds.
    """

    code = "unavailable"

    def __init__(self, message: str, queued: bool = False, taken: int = 0) -> None:
        super().__init__(message)
        self.queued = queued
        self.taken = taken


class Interrupted(Unavailable):
    """A cluster may have applied some or all of a change before it gave up. On the wire it has `maybe_applied`."""


class UnknownProducer(ConjugatedError):
    """The daemon has no record of this producer id. The client deals with it by registering again."""

    code = "unknown_producer"


class Uncertain(ConjugatedError):
    """The daemon forgot this producer, so data in flight was counted once or not at all."""

    code = "uncertain"


_BY_CODE = {
    error.code: error
    for error in (BadRequest, UnknownStream, Refused, OverLimit, Forbidden, Unavailable, UnknownProducer, Uncertain)
}


def from_wire(code: str, message: str) -> ConjugatedError:
    """Return the exception for an error's code. A code that this version does not know gives the base class."""
    return _BY_CODE.get(code, ConjugatedError)(message)


def brief(value: Any) -> str:
    """Return a user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."


def refusal(stream: Any, value: Any, reason: str) -> Refused:
    """Return the error for one refused observation. `reason` continues the sentence "stream 'x' ..."."""
    return Refused(f"stream {brief(stream)} {reason}; got {brief(value)}", stream, value, reason)
