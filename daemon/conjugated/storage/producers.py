"""The daemon's half of exactly-once delivery: what each producer has been answered.

A producer numbers its requests, and sends each again until it has a reply. The daemon stores every reply in the same
commit as the request's effect, and answers a repeat with the stored reply instead of applying it again.

Each request also carries the producer's *floor*, its lowest number that has no reply yet. Replies below the floor
will not be asked for again, so they are dropped, and a number below it is refused. A producer that had to be
forgotten is told so, since the daemon can no longer tell its repeats from new requests.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from conjugated_client.protocol.errors import BadRequest, OverLimit, UnknownProducer
from conjugated_client.protocol.limits import UNACKNOWLEDGED_NUMBERS

from ..streams.records import Record
from .imports import ImportedFiles, Remember

# The answers may take a quarter as much as the streams, within these bounds. One receipt can list millions of refusals.
FEWEST_ANSWER_BYTES = 16 << 20
MOST_ANSWER_BYTES = 256 << 20
IMPORT = "import."  # Starts the ids that stand for files, which short-lived producers must not crowd out.


class Admit(Record, tag="admit"):
    """Makes a producer known, without any answers."""

    producer: str
    floor: int = 0


class Answer(Record, tag="answer"):
    """The reply to a numbered request, kept until the producer's floor passes it."""

    producer: str
    floor: int
    sequence: int
    reply: bytes


class Forget(Record, tag="forget"):
    """Removes a producer and its answers."""

    producer: str


ProducerRecord = Admit | Answer | Forget | Remember


@dataclass(slots=True)
class Producer:
    """What is kept about one producer."""

    floor: int  # The producer has the reply to every lower number.
    answers: dict[int, bytes] = field(default_factory=dict)  # The replies, by their requests' numbers.


class Producers:
    """All known producers. `records` holds their changes for the next commit."""

    def __init__(self) -> None:
        # The longest silent comes first.
        self._running: OrderedDict[str, Producer] = OrderedDict()
        self._imports: OrderedDict[str, Producer] = OrderedDict()
        self._answer_bytes = 0
        self.files = ImportedFiles()
        self.records: list[ProducerRecord] = []

    def __len__(self) -> int:
        return len(self._running)

    def _among(self, name: str) -> OrderedDict[str, Producer]:
        """The group to which a producer belongs. Each group has the limit on producers to itself."""
        return self._imports if name.startswith(IMPORT) else self._running

    def floor(self, name: str) -> int | None:
        """A producer's floor, or None if it is not known."""
        producer = self._among(name).get(name)
        return None if producer is None else producer.floor

    def has_answered(self, name: str, sequence: int) -> bool:
        """Whether the reply to this number is kept."""
        producer = self._among(name).get(name)
        return producer is not None and sequence in producer.answers

    def first_answer(self, name: str, sequence: int, floor: int) -> bytes | None:
        """The reply that this number got before, or None if it is new and may be applied. Raises if it is neither."""
        producer = self._among(name).get(name)
        if producer is None:
            raise UnknownProducer("the daemon does not know this producer: it was forgotten, or lost in a restore")
        if sequence in producer.answers:
            return producer.answers[sequence]
        floor = max(floor, producer.floor)
        if sequence < floor:
            raise BadRequest(f"number {sequence} is below the producer's floor, {floor}, so it is not applied")
        if sequence - floor >= UNACKNOWLEDGED_NUMBERS:
            raise OverLimit(f"a producer may have {UNACKNOWLEDGED_NUMBERS} numbers unacknowledged at most")
        return None

    def record(self, record: ProducerRecord) -> None:
        """Makes a change. It is listed first, so that one which fails midway is seen to have touched the state."""
        self.records.append(record)
        self.replay(record)

    def trim(self, most: int, stream_limit_bytes: float) -> int:
        """Forgets the longest silent until the rest are within the limits. Gives how many."""
        most_bytes = min(max(stream_limit_bytes / 4, FEWEST_ANSWER_BYTES), MOST_ANSWER_BYTES)
        before = len(self.records)
        for known in (self._running, self._imports):
            while known and (len(known) > most or self._answer_bytes > most_bytes):
                self.record(Forget(next(iter(known))))
        while forgetting := self.files.next_to_forget(most):
            self.record(forgetting)
        return len(self.records) - before

    def replay(self, record: ProducerRecord) -> None:
        """Applies a record without listing it."""
        if isinstance(record, Remember):
            self.files.replay(record)
            return
        known = self._among(record.producer)
        if isinstance(record, Admit):
            known[record.producer] = Producer(record.floor)
        elif isinstance(record, Forget):
            forgotten = known.pop(record.producer, Producer(0))
            self._answer_bytes -= sum(map(len, forgotten.answers.values()))
        elif producer := known.get(record.producer):
            known.move_to_end(record.producer)
            self._keep_answer(producer, record)

    def _keep_answer(self, producer: Producer, answer: Answer) -> None:
        """Keeps a reply, and drops those that the producer's floor has passed."""
        if answer.floor > producer.floor:
            producer.floor = answer.floor
            passed = [sequence for sequence in producer.answers if sequence < answer.floor]
            for sequence in passed:
                self._answer_bytes -= len(producer.answers.pop(sequence))
        producer.answers[answer.sequence] = answer.reply
        self._answer_bytes += len(answer.reply)

    def snapshot(self) -> Iterator[ProducerRecord]:
        """The records that rebuild all producers, in the same order of silence."""
        for name, producer in (*self._running.items(), *self._imports.items()):
            yield Admit(name, producer.floor)
            for sequence, reply in producer.answers.items():
                yield Answer(name, producer.floor, sequence, reply)
        yield from self.files.snapshot()
