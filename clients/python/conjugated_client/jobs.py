"""What a call asks of the client's I/O thread, and the steps in which it waits for the answer.

Each call that may wait is written once, as a generator that yields what it waits for. The blocking client and the
asyncio client differ only in how they wait. Those generators have no `finally` clauses, because Ctrl-C can
abandon them at any point: whatever state a step leaves must be valid as it is.
"""

import enum
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import zmq

from .outbox import Entry
from .protocol.errors import Refused

Result = TypeVar("Result")


class Outcome(enum.Enum):
    """How a job can end, apart from a reply or an error."""

    DONE = enum.auto()
    ABANDONED = enum.auto()  # Its caller ran out of time, or was interrupted.
    WITHDRAWN = enum.auto()


class Job:
    """Is settled once, by the I/O thread or by a caller that gives up, whichever comes first."""

    def __init__(self, deadline: float = 0.0, observations: int = 0) -> None:
        self.deadline = deadline
        self.notify: Callable[[], Any] | None = None  # Wakes the caller, from any thread.
        self.after = 0  # The number of the last change that came before it.
        # In the inbox, a job takes the place of one observation. This corrects that count until it is taken out.
        self.excess = observations - 1
        self.is_taken = False
        self._outcomes: list[list[Any]] = []

    @property
    def is_settled(self) -> bool:
        return bool(self._outcomes)

    @property
    def outcome(self) -> Any:
        return self._outcomes[0][0]

    def settle(self, outcome: Any = Outcome.DONE) -> bool:
        """Gives whether this outcome was the first. Appending is atomic, so two threads cannot both be."""
        mine = [outcome]
        self._outcomes.append(mine)
        if self._outcomes[0] is not mine:
            return False
        if self.notify is not None:
            self.notify()
        return True

    def is_wanted(self, now: float) -> bool:
        """Whether its caller may still be waiting."""
        return not self._outcomes and now < self.deadline


class Batch(Job):
    """Observations that their caller has encoded, or refused. Nobody waits for this job."""

    def __init__(self, items: list[Entry | Refused], number: int | None = None) -> None:
        super().__init__(observations=sum([item.observations for item in items if isinstance(item, Entry)]))
        self.items = items
        self.number = number


class Room(Job):
    """Waits until the inbox has been emptied, and the buffer has room for `size` more observations."""

    def __init__(self, deadline: float, size: float) -> None:
        super().__init__(deadline)
        self.size = size


class Flush(Job):
    """Waits for the acks of all that came before. Its outcome is an error if anything was refused."""


class Finish(Job):
    """A flush that discards what is still unacknowledged at `give_up_at`."""

    def __init__(self, deadline: float, give_up_at: float) -> None:
        super().__init__(deadline)
        self.give_up_at = give_up_at


class Command(Job):
    """A change other than a batch. Its outcome is the daemon's result, or an error."""

    def __init__(self, deadline: float, entry: Entry) -> None:
        super().__init__(deadline)
        self.entry = entry


class Withdraw(Job):
    """Takes back a command if the daemon cannot have applied it."""

    def __init__(self, deadline: float, entry: Entry) -> None:
        super().__init__(deadline)
        self.entry = entry


class Read(Job):
    """A request that changes nothing. Its outcome is the daemon's reply, or an error."""

    def __init__(self, deadline: float, request_id: int, header: bytes, is_slow: bool) -> None:
        super().__init__(deadline)
        self.id = request_id
        self.header = header
        self.is_slow = is_slow


class Reported(Job):
    """Waits until the reporter has dealt with all that it holds now."""


class Readable:
    """Waits up to `seconds` for a message on a socket that the caller has to itself. Is told whether one came."""

    def __init__(self, socket: Any, seconds: float) -> None:
        self.socket = socket
        self.seconds = seconds
        self.descriptor: int = socket.get(zmq.FD)
        self.busy_until = 0.0  # On `time.monotonic`. A thread polls until then before it sleeps.
        self.watched = [(socket, int(zmq.POLLIN))]


# None lets other tasks or greenlets run.
Steps = Generator[Job | Readable | None, Any, Result]
