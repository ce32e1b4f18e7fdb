"""What a cluster stores in its logs and snapshots, and what its daemons send to each other.

All of it is encoded as MessagePack, and is read by other releases. An array-like struct is encoded without the names of
its fields, so its tag and the order of its fields must not change. `Snapshot` is encoded with its fields' names.
"""

import math

from msgspec import Struct

from conjugated_client.protocol.messages import Configured, Pattern

from ..monitoring.alerts import Transition
from ..streams.rules import Policy
from .chunks import Unfinished


class Body(Struct, array_like=True):
    """The base of records' bodies and of questions. Each is encoded as an array that starts with its tag."""


# What is stored


class Barrier(Body, tag="barrier"):
    """Changes nothing. A replica that has applied it has applied all that was acknowledged before it was appended."""


class Apply(Body, tag="apply"):
    """A client's numbered change, cut down to this partition's streams and encoded as a client would send it."""

    header: bytes
    arrays: list[bytes]


class Absorb(Body, tag="absorb"):
    """A numbered batch of observations, reduced to a summary of each stream, which replicas merge in.

    The summaries were made under the settings that their sender last saw. If those no longer fit, the record's result
    is `OUTDATED`, and the sender follows it with the observations themselves.
    """

    producer: str
    sequence: int
    floor: int
    stream_batches: list[bytes]
    observations: int  # How many the summaries stand for.
    live: bool  # Whether they are recent, and so of interest to alerts, rather than backfill.


class Enrol(Body, tag="enrol"):
    """Registers a producer, so that the partition takes its numbered changes and recognises repeats."""

    producer: str


class Rules(Body, tag="rules"):
    """The rules and limits from now on. Replicas follow these and not their own files, or they could disagree."""

    policy: Policy
    most_producers: int


class Expire(Body, tag="expire"):
    """Deletes the streams that, at the record's time, have been idle for longer than their `expire_after`."""


class FollowClock(Body, tag="follow_clock"):
    """Says for how long the cluster's clock has been behind some of the data. `streams.clock` acts on that."""

    seconds_behind: float


class Void(Body, tag="void"):
    """Tells every replica to refuse the record that ends at this position, since none could apply it."""

    position: int
    cause: str


class Announce(Body, tag="announce"):
    """Alert transitions that a replica has found. Applying them in the alerts' log makes them numbered events."""

    transitions: list[Transition]


AnyBody = Barrier | Apply | Absorb | Enrol | Rules | Expire | FollowClock | Void | Announce


class Record(Struct, array_like=True):
    """An entry in a log. It carries the time and the memory limit, so that no replica has to consult its own."""

    time: float
    body: AnyBody
    ceiling_bytes: float = math.inf  # How large this record may make the partition's streams.


class Snapshot(Struct):
    """A partition's whole state at one position of its log."""

    format: int
    rules: Rules | None
    unfinished: Unfinished  # The position may fall between the chunks of a record.
    pieces: list[bytes]  # The engine's state, as a single daemon stores it.


# What a daemon asks a replica, and what it gets back


class Read(Body, tag="read"):
    """A client's request about one stream, for the replica to answer."""

    header: bytes


class Gather(Body, tag="gather"):
    """Asks for copies of the streams that match a pattern, or of the first `limit` of them."""

    pattern: Pattern
    limit: int | None = None
    # With these two, the answer also says whether that numbered change has been applied.
    producer: str | None = None
    sequence: int | None = None


class Changed(Body, tag="changed"):
    """Asks for copies of the streams that have these prefixes and changed after a position in the log."""

    prefixes: list[bytes]
    after: int


AnyQuestion = Read | Gather | Changed


class Gathered(Struct, array_like=True):
    """The answer to `Gather` or `Changed`."""

    position: int  # How far the replica had applied the log.
    stream_batches: list[bytes]
    matching: int  # How many streams matched, including those beyond the limit.
    configured: list[Configured] = []  # What `configure` has said about streams that are yet to come.
    already_applied: bool = False  # Whether the change that `Gather` named has been applied.


class Ack(Struct, array_like=True):
    """A replica's answer to the notice of a record."""

    node: str
    result: bytes | None  # None if the replica cannot confirm that it has applied the record.


# What every daemon broadcasts


class ReplicaStatus(Struct, array_like=True):
    """How far one replica has applied its log, and how much it holds."""

    position: int
    streams: int
    ceiling_bytes: float = math.inf  # How large its daemon's memory lets the partition's streams grow.


class Heartbeat(Struct, array_like=True):
    """Says that a daemon is alive, and which partitions it serves."""

    node: str
    replicas: dict[int, ReplicaStatus]
    leaving: bool = False
    time: float | None = None  # By the sender's own clock.
