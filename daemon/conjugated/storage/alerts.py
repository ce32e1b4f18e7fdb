"""Which alerts are firing, and the latest events."""

from collections import deque
from collections.abc import Iterator

from conjugated_client.protocol.updates import Alert

from ..streams.records import Record

RECENT_EVENTS = 1000


class Happen(Record, tag="alert"):
    event: Alert


class Alerts:
    def __init__(self) -> None:
        self.firing: dict[tuple[str, str], Alert] = {}  # By the alert's name and its stream.
        self.recent: deque[Alert] = deque(maxlen=RECENT_EVENTS)
        self.records: list[Happen] = []

    @property
    def last_number(self) -> int:
        return self.recent[-1].number if self.recent else 0

    def record(self, event: Alert) -> None:
        self.records.append(Happen(event))
        self.replay(self.records[-1])

    def replay(self, record: Happen) -> None:
        event = record.event
        self.recent.append(event)
        if event.state == "firing":
            self.firing[event.name, event.stream] = event
        elif event.state == "cleared":
            self.firing.pop((event.name, event.stream), None)

    def snapshot(self) -> Iterator[Happen]:
        older = (event for event in self.firing.values() if event.number < self.recent[0].number)
        return map(Happen, (*older, *self.recent))
