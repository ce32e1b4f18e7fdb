"""What operations work on, and the table that lists them.

An operation is a function `handler(engine, request, now)` under the decorator `operation`, which enters it in
`OPERATIONS`. The decoder, the HTTP routes, the OpenAPI description and docs/operations.md are all made from that table.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, NamedTuple, TypeVar, get_type_hints

from conjugated_client.protocol.encoding import Receipt
from conjugated_client.protocol.messages import Request
from conjugated_client.protocol.updates import Alert

from ..budget import MEGABYTE, Budget, Reservation
from ..config import Config
from ..logs import Tally
from ..monitoring.monitor import Monitor
from ..storage.state import State
from ..streams.clock import ClockWatch
from ..streams.store import Streams
from ..streams.texts import Texts


class Right(IntEnum):
    """What a sender may do. Each right includes the lower ones."""

    NONE = 0
    READ = 1
    WRITE = 2
    ADMIN = 3


@dataclass
class Counters:
    """What has happened since the daemon started. `status` reports each field under its name."""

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
        """The counts of applied data, which are rolled back whenever the state is."""
        return self.observations, self.refused, self.late.total

    @applied.setter
    def applied(self, counts: tuple[int, int, int]) -> None:
        self.observations, self.refused, self.late.total = counts

    def count(self, receipt: Receipt, now: float, example: Callable[[], dict[str, Any]] = dict) -> None:
        """Adds a batch's outcome. `example` describes an observation that came too late, for the log."""
        if receipt.late:
            self.late.add(receipt.late, now, **example())
        self.observations += receipt.accepted
        self.refused += sum(len(group.positions) for group in receipt.refused)


class Listing(NamedTuple):
    """Streams in the order that a dashboard asked for. The first `ranked` have an estimate to be sorted by."""

    names: Texts
    ranked: int
    version: int  # Of the set of streams, when they were sorted.
    time: float  # When they were sorted.

    @property
    def size(self) -> int:
        """The bytes that it takes."""
        return self.names.content.nbytes + self.names.starts.nbytes


class BackupCopy(NamedTuple):
    """A snapshot that a client is fetching piece by piece, with the memory that it holds meanwhile."""

    pieces: list[bytes]
    fetched: float  # When a piece was last fetched.
    reservation: Reservation


Backups = dict[str, BackupCopy]


class Engine:
    """The stored state, with the settings, counters and caches that belong to it.

    One thread owns it, so it needs no locks. Time reaches it as an argument, so a simulation or a replay can drive it.
    """

    def __init__(self, config: Config, state: State, now: float, budget: Budget | None = None) -> None:
        self.config = config
        self.policy = config.policy
        self.state = state
        self.budget = budget or Budget()
        self.clock = ClockWatch(now)
        self.started = now
        self.expired_at = -math.inf  # When idle streams were last looked for.
        self.counters = Counters()
        self.storage_failure: str | None = None  # The cause, for as long as commits fail.
        self.about: Callable[[], dict[str, Any]] = dict  # What the process around it adds to `status`.
        self.backups: Backups = {}
        self.announcements: list[Alert] = []  # Stored, and not yet published.
        self.listings: dict[tuple[str, str], Listing] = {}  # By search and sort order, oldest first.
        history_bytes = config.history.megabytes * MEGABYTE
        self.monitor = Monitor(state, config.alerts, config.changes, history_bytes, now)

    @property
    def streams(self) -> Streams:
        """The current streams. A recovery or a compaction replaces this object."""
        return self.state.streams


class Later(NamedTuple):
    """A result that is slow to compute. `compute` runs on another thread, so it may touch only copies."""

    compute: Callable[[], Any]
    afterwards: Callable[[], None] | None = None  # Runs on the engine's own thread, and so may change the engine.


Handler = TypeVar("Handler", bound=Callable[[Engine, Any, float], Any])


class Lane(Enum):
    """Which workers compute a read's `Later`."""

    ESTIMATES = "estimates"  # Of one stream or a few.
    BULK = "bulk"  # Over many streams, or otherwise long.
    METRICS = "metrics"  # For /metrics, which must be answered however busy the other lanes are.

    @property
    def workers(self) -> int:
        """How many of the lane's reads are computed at once."""
        return {Lane.ESTIMATES: 2, Lane.BULK: 3, Lane.METRICS: 1}[self]


class Operation(NamedTuple):
    """A row of the table: a handler, and what the decorator `operation` said about it."""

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
