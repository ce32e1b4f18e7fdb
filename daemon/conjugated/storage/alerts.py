"""Which alerts are firing, and the latest events.

Only events are stored, and which alerts are firing follows from replaying them. So a restart neither announces a
firing alert again nor forgets to clear it.
"""

from collections import deque
from collections.abc import Iterator

from conjugated_client.protocol.updates import Alert

from ..streams.records import Record

RECENT_EVENTS = 1000  # How many are kept for those who ask later.


class Happen(Record, tag="alert"):
    """An alert fired or cleared, or a change was noticed."""

    event: Alert


class Alerts:
    """The stored state of alerts. `records` holds the events for the next commit."""

    def __init__(self) -> None:
        self.firing: dict[tuple[str, str], Alert] = {}  # By the alert's name and its stream.
        self.recent: deque[Alert] = deque(maxlen=RECENT_EVENTS)
        self.records: list[Happen] = []

    @property
    def last_number(self) -> int:
        """The number of the latest event. Events are numbered from 1."""
        return self.recent[-1].number if self.recent else 0

    def record(self, event: Alert) -> None:
        """Applies a new event, and lists it for the next commit."""
        record = Happen(event)
        self.records.append(record)
        self.replay(record)

    def replay(self, record: Happen) -> None:
        """Applies an event without listing it."""
        event = record.event
        self.recent.append(event)
        if event.state == "firing":
            self.firing[event.name, event.stream] = event
        elif event.state == "cleared":
            self.firing.pop((event.name, event.stream), None)

    def snapshot(self) -> Iterator[Happen]:
        """The records that rebuild this: the recent events, after the older ones whose alerts are still firing."""
        older = (event for event in self.firing.values() if event.number < self.recent[0].number)
        return map(Happen, (*older, *self.recent))
