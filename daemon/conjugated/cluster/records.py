"""What goes in a partition's log, and what daemons ask of its holders."""

import math

from msgspec import Struct

from conjugated_client.protocol.messages import Configured, Pattern

from ..monitoring.alerts import Transition
from ..streams.rules import Policy


class Body(Struct, array_like=True):
    pass


class Barrier(Body, tag="barrier"):
    """Changes nothing. A holder that has applied it has applied all that was acknowledged before."""


class Apply(Body, tag="apply"):
    """A client's numbered change, cut down to this partition's streams."""

    header: bytes
    arrays: list[bytes]


class Absorb(Body, tag="absorb"):
    """A numbered batch as summaries, which hold only if the streams still take data as their settings say."""

    producer: str
    sequence: int
    floor: int
    stream_batches: list[bytes]
    observations: int
    live: bool


class Enrol(Body, tag="enrol"):
    producer: str


class Rules(Body, tag="rules"):
    """Holders follow the log's rules and not their own files, or they could disagree."""

    policy: Policy
    most_producers: int


class Expire(Body, tag="expire"):
    pass


class FollowClock(Body, tag="follow_clock"):
    """The cluster's clock has been behind some of the data for this long."""

    seconds_behind: float


class Void(Body, tag="void"):
    """The record that ends at this position fails wherever it is applied, so every holder refuses it."""

    position: int
    cause: str


class Announce(Body, tag="announce"):
    verdicts: list[Transition]


AnyBody = Barrier | Apply | Absorb | Enrol | Rules | Expire | FollowClock | Void | Announce


class Record(Struct, array_like=True):
    time: float
    body: AnyBody
    ceiling_bytes: float = math.inf  # How far this record may make the partition's streams grow.


class Snapshot(Struct):
    format: int
    rules: Rules | None
    unfinished: dict[bytes, list[bytes]]
    pieces: list[bytes]


class Read(Body, tag="read"):
    """A request about one stream, for a holder to answer."""

    header: bytes


class Gather(Body, tag="gather"):
    pattern: Pattern
    limit: int | None = None
    producer: str | None = None  # With `sequence`: also say whether this number was applied.
    sequence: int | None = None


class Changed(Body, tag="changed"):
    """For subscribers: the streams with these prefixes that changed after a position in the log."""

    prefixes: list[bytes]
    after: int


AnyQuestion = Read | Gather | Changed


class Gathered(Struct, array_like=True):
    position: int
    stream_batches: list[bytes]
    matching: int
    configured: list[Configured] = []
    answered: bool = False


class Holding(Struct, array_like=True):
    position: int
    streams: int
    ceiling_bytes: float = math.inf  # How far the holder's memory lets the partition's streams grow.


class Heartbeat(Struct, array_like=True):
    node: str
    held: dict[int, Holding]
    leaving: bool = False
    time: float | None = None  # By the sender's own clock.


class Applied(Struct, array_like=True):
    """A holder's answer to the notice of a record. Without a verdict, it cannot vouch that it has the record."""

    node: str
    verdict: bytes | None
