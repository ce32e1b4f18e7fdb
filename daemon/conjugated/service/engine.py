"""What operations work on, and the table that lists them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, NamedTuple, TypeVar, get_type_hints

from conjugated_client.protocol.encoding import Receipt
from conjugated_client.protocol.messages import Request
from conjugated_client.protocol.updates import Alert

from ..budget import Budget, Reservation
from ..config import Config
from ..logs import Tally
from ..monitoring.monitor import Monitor
from ..storage.state import State
from ..streams.clock import ClockWatch
from ..streams.store import Streams
from ..streams.texts import Texts


class Right(IntEnum):
    """Each includes those below it."""

    NONE = 0
    READ = 1
    WRITE = 2
    ADMIN = 3


@dataclass
class Counters:
    """Since the daemon started."""

    observations: int = 0
    refused: int = 0
    repeats: int = 0
    late: Tally = field(default_factory=lambda: Tally("data_too_late"))
    recoveries: int = 0
    commits: int = 0
    snapshots: int = 0
    malformed: Tally = field(default_factory=lambda: Tally("malformed_request"))
    pushes_dropped: Tally = field(default_factory=lambda: Tally("push_dropped"))
    pushes_refused: Tally = field(default_factory=lambda: Tally("push_refused"))
    producers_forgotten: Tally = field(default_factory=lambda: Tally("producer_forgotten", logging.INFO))
    commit_failures: Tally = field(default_factory=lambda: Tally("commit_failed", logging.ERROR))
    internal_errors: Tally = field(default_factory=lambda: Tally("internal_error", logging.ERROR))

    @property
    def applied(self) -> tuple[int, int, int]:
        """Those that go back with the state."""
        return self.observations, self.refused, self.late.total

    @applied.setter
    def applied(self, counts: tuple[int, int, int]) -> None:
        self.observations, self.refused, self.late.total = counts

    def count(self, receipt: Receipt, now: float, example: Callable[[], dict[str, Any]] = dict) -> None:
        """`example` describes an observation that came too late, for the log."""
        if receipt.late:
            self.late.add(receipt.late, now, **example())
        self.observations += receipt.accepted
        self.refused += sum(len(group.positions) for group in receipt.refused)


class Listing(NamedTuple):
    """Streams in the order that a dashboard asked for. The first `ranked` have an estimate to be sorted by."""

    names: Texts
    ranked: int
    version: int
    time: float

    @property
    def size(self) -> int:
        """Its bytes."""
        return self.names.content.nbytes + self.names.starts.nbytes


class BackupCopy(NamedTuple):
    pieces: list[bytes]
    fetched: float  # When a piece last was.
    reservation: Reservation


Backups = dict[str, BackupCopy]


class Engine:
    """One thread owns it, and time reaches it as an argument."""

    def __init__(self, config: Config, state: State, now: float, budget: Budget | None = None) -> None:
        self.config, self.policy, self.state = config, config.policy, state
        self.budget = budget or Budget()
        self.clock = ClockWatch(now)
        self.started = now
        self.expired_at = -math.inf
        self.counters = Counters()
        self.storage_failure: str | None = None
        self.about: Callable[[], dict[str, Any]] = dict  # What the process around it adds to `status`.
        self.backups: Backups = {}
        self.announcements: list[Alert] = []  # Stored, and not yet published.
        self.listings: dict[tuple[str, str], Listing] = {}
        self.monitor = Monitor(state, config.alerts, config.changes, config.history.megabytes << 20, now)

    @property
    def streams(self) -> Streams:
        return self.state.streams


class Later(NamedTuple):
    """A result that is slow to compute. `compute` runs on another thread, so it may touch only copies."""

    compute: Callable[[], Any]
    afterwards: Callable[[], None] | None = None  # Runs on the engine's own thread, and so may change the engine.


Handler = TypeVar("Handler", bound=Callable[[Engine, Any, float], Any])


class Lane(Enum):
    """Which workers compute a read's `Later`."""

    ESTIMATES = "estimates"  # Of one stream or a few.
    BULK = "bulk"
    METRICS = "metrics"

    @property
    def workers(self) -> int:
        return {Lane.ESTIMATES: 2, Lane.BULK: 3, Lane.METRICS: 1}[self]


class Operation(NamedTuple):
    handle: Callable[[Engine, Any, float], Any]
    right: Right
    slow: bool
    lane: Lane


OPERATIONS: dict[type[Request], Operation] = {}


def operation(right: Right, slow: bool = False, lane: Lane = Lane.ESTIMATES) -> Callable[[Handler], Handler]:
    """Enters a handler in the table, under the type of its `request`.

    A slow read waits its turn behind changes. Any other read is answered as it arrives, even in the middle of a
    change, so it must change nothing itself.
    """

    def enter(handler: Handler) -> Handler:
        OPERATIONS[get_type_hints(handler)["request"]] = Operation(handler, right, slow, lane)
        return handler

    return enter
