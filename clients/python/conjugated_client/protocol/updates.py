"""What the daemon publishes to subscribers."""

from msgspec import Struct

ALERTS_ONLY = b"\0"  # A prefix that starts so gets no estimates.


class Alert(Struct, frozen=True):
    """An event of an alert rule or a change detector, for one stream.

    Attributes:
        number: The event's number. These rise, also across restarts.
        time: When it happened, in Unix seconds.
        name: The rule's name.
        stream: The stream's name.
        state: "firing", "cleared" or "changed".
        value: The number that the rule judged, if there is one.
        message: What happened, in words.
    """

    number: int
    time: float
    name: str
    stream: str
    state: str
    value: float | None
    message: str
