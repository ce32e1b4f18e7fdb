"""The daemon's half of exactly-once delivery: what each producer has been answered."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from conjugated_client.protocol.errors import BadRequest, OverLimit, UnknownProducer
from conjugated_client.protocol.limits import UNACKNOWLEDGED_NUMBERS

from ..streams.records import Record
from .imports import ImportedFiles, Remember

# The answers may take a quarter as much as the streams, within these bounds. One receipt can list millions of refusals.
FEWEST_ANSWER_BYTES, MOST_ANSWER_BYTES = 16 << 20, 256 << 20
IMPORT = "import."  # Starts the ids that stand for files, which short-lived producers must not crowd out.


class Admit(Record, tag="admit"):
    producer: str
    floor: int = 0


class Answer(Record, tag="answer"):
    """The reply to a numbered request, kept until the producer's floor passes it."""

    producer: str
    floor: int
    sequence: int
    reply: bytes


class Forget(Record, tag="forget"):
    producer: str


ProducerRecord = Admit | Answer | Forget | Remember


@dataclass(slots=True)
class Producer:
    floor: int  # The producer holds a verdict on every lower number.
    answers: dict[int, bytes] = field(default_factory=dict)


class Producers:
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
        return self._imports if name.startswith(IMPORT) else self._running

    def floor(self, name: str) -> int | None:
        producer = self._among(name).get(name)
        return None if producer is None else producer.floor

    def has_answered(self, name: str, sequence: int) -> bool:
        producer = self._among(name).get(name)
        return producer is not None and sequence in producer.answers

    def first_answer(self, name: str, sequence: int, floor: int) -> bytes | None:
        """The reply that this number got before, or None if it is new and may be applied."""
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
            if record.floor > producer.floor:
                producer.floor = record.floor
                for sequence in [sequence for sequence in producer.answers if sequence < record.floor]:
                    self._answer_bytes -= len(producer.answers.pop(sequence))
            producer.answers[record.sequence] = record.reply
            self._answer_bytes += len(record.reply)

    def snapshot(self) -> Iterator[ProducerRecord]:
        for name, producer in (*self._running.items(), *self._imports.items()):
            yield Admit(name, producer.floor)
            yield from (Answer(name, producer.floor, *answer) for answer in producer.answers.items())
        yield from self.files.snapshot()
