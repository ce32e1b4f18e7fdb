"""What the daemon publishes to subscribers."""

from msgspec import Struct

ALERTS_ONLY = b"\0"  # A prefix that starts so gets no estimates.


class Alert(Struct, frozen=True):
    """An event: `state` is "firing", "cleared" or "changed". Their numbers rise, also across restarts."""

    number: int
    time: float
    name: str
    stream: str
    state: str
    value: float | None
    message: str
