"""Client core, engine and journal under a seeded schedule of faults, checked against a plain list."""

import random
import statistics
from dataclasses import dataclass, field
from unittest import mock

import pytest

from conjugated.config import Config, Limits
from conjugated.service.engine import Engine, Right
from conjugated.service.local import LocalService
from conjugated.statistics.moments import RunningMoments
from conjugated.storage.state import State
from conjugated_client.batches import Columns
from conjugated_client.outbox import Entry, Outbox
from conjugated_client.protocol.encoding import decode_reply
from conjugated_client.protocol.errors import Uncertain
from conjugated_client.protocol.messages import Reset


@dataclass
class Batch:
    """It carries its own name as a label of the stream "batches", which tells how often it was applied."""

    name: str
    observations: list
    entry: Entry


@dataclass
class Producer:
    name: str
    outbox: Outbox = field(default_factory=Outbox)
    replies: list = field(default_factory=list)  # On their way, over the current connection.
    history: list = field(default_factory=list)  # Its batches and resets, in order.


def sample_of(streams, name):
    return streams.sufficient_statistics(streams.find(name), None, 0)


class Disk:
    """As the journal: a write is whole or absent, and until it is synced a crash may discard it."""

    def __init__(self):
        self.synced, self.unsynced = [], None

    def after(self, commit):
        pieces = [(piece, commit.snapshot) for piece in commit.pieces()]
        return pieces if commit.snapshot else self.synced + pieces

    def write(self, commit):
        self.unsynced = self.after(commit)

    def sync(self):
        self.synced, self.unsynced = self.unsynced, None


class Simulation:
    def __init__(self, seed):
        self.random, self.now = random.Random(seed), 1e9
        # A client concludes from a refusal that no copy was applied, which holds because TCP repeats nothing.
        # So a schedule has either a daemon that forgets producers, or a network that repeats messages.
        self.forgetful = self.random.random() < 0.3
        self.config = Config(data="", limits=Limits(producers=2 if self.forgetful else 1000))
        self.disk, self.requests, self.batches, self.gone = Disk(), [], [], []
        self.producers = [Producer(f"p{number}") for number in range(self.random.randint(1, 3))]
        self.start_daemon()

    def start_daemon(self):
        self.service = LocalService(Engine(self.config, State(self.disk.synced), self.now), None, self.read_back)

    def read_back(self):
        return self.disk.after(self.service.commit) if self.service.commit else self.disk.synced

    def run(self):
        steps = {self.observe: 6, self.reset: 0.5, self.send: 12, self.deliver_request: 16, self.deliver_reply: 12}
        steps |= {self.commit: 12, self.fail_commit: 1, self.drop: 1.5, self.repeat: 2, self.reconnect: 2}
        steps |= {self.crash_daemon: 1.5, self.crash_producer: 0.4, self.fail_midway: 1.5}
        weights = [weight * self.random.uniform(0.3, 1.7) for weight in steps.values()]
        for step in self.random.choices(list(steps), weights, k=200):
            self.now += 0.1
            step(self.random.choice(self.producers))
        self.settle()
        self.crash_daemon(None)
        self.check()

    def observe(self, producer):
        name, streams = f"b{len(self.batches)}", ["shared.1", "shared.2", producer.name]
        observations = [(stream, self.random.gauss(5, 2)) for stream in self.random.choices(streams, k=3)]
        names, values = zip(*observations, ("batches", name), ("shared.1", float("nan")), strict=True)
        (entry,) = Columns(list(names), list(values)).entries()
        self.batches.append(Batch(name, observations, entry))
        producer.history.append(self.batches[-1])
        producer.outbox.add(entry)

    def reset(self, producer):
        producer.history.append(Entry.of(Reset(pattern=producer.name)))
        producer.outbox.add(producer.history[-1])

    def send(self, producer):
        self.requests += [(frames, producer.replies) for frames in producer.outbox.outgoing(self.now)]

    def take(self, messages):
        return messages.pop(self.random.randrange(len(messages)))

    def deliver_request(self, _):
        if self.requests:
            (header, *arrays), connection = self.take(self.requests)
            self.service.receive(header, list(map(bytes, arrays)), Right.ADMIN, connection.append, self.now)

    def deliver_reply(self, producer):
        if producer.replies:
            producer.outbox.receive(decode_reply(self.take(producer.replies)), self.now)

    def commit(self, _):
        if self.disk.unsynced is not None:
            self.disk.sync()
            self.service.commit_succeeded()
        elif commit := self.service.commit or self.service.begin_commit(self.now):
            self.disk.write(commit)

    def fail_midway(self, _):
        """The next request raises once, after its numbers were folded in."""
        update, faults = RunningMoments.update, [MemoryError()]

        def failing(*arguments):
            update(*arguments)
            if faults:
                raise faults.pop()

        with mock.patch.object(RunningMoments, "update", failing):
            self.deliver_request(None)

    def fail_commit(self, _):
        if self.disk.unsynced is not None:
            self.disk.unsynced = None
            self.service.commit_failed("the disk is full", self.now)

    def drop(self, producer):
        if messages := self.random.choice([self.requests, producer.replies]):
            self.take(messages)

    def repeat(self, producer):
        if not self.forgetful and (messages := self.random.choice([self.requests, producer.replies])):
            messages.append(self.random.choice(messages))

    def reconnect(self, producer):
        """Requests sent on the old connection may still arrive, at any time."""
        producer.replies = []
        producer.outbox.reconnected()

    def crash_daemon(self, _):
        if self.disk.unsynced is not None and self.random.random() < 0.5:
            self.disk.sync()
        self.disk.unsynced = None
        self.start_daemon()

    def crash_producer(self, producer):
        self.gone.append(producer)
        self.producers[self.producers.index(producer)] = Producer(f"{producer.name}'")

    def settle(self):
        """The faults stop, and every living producer must get all its verdicts."""
        for producer in self.producers:
            self.reconnect(producer)
            for _ in range(200):
                self.now += 1
                self.send(producer)
                while self.requests:
                    self.deliver_request(None)
                for _ in range(4):
                    self.commit(None)
                while producer.replies:
                    self.deliver_reply(producer)
                if not producer.outbox:
                    break
            assert not producer.outbox, "a producer is stuck"

    def check(self):
        streams = self.service.engine.streams
        applied = dict(zip(*sample_of(streams, "batches").data, strict=True)) if streams.exists("batches") else {}
        for batch in self.batches:
            assert applied.get(batch.name, 0) <= 1, "a batch was doubled"
            assert self.in_doubt(batch.entry) or batch.name in applied, "an acknowledged batch was lost"
        expected = {"shared.1": self.batches, "shared.2": self.batches}
        for producer in self.producers + self.gone:
            resets = [step for step in producer.history if isinstance(step, Entry)]
            if not any(self.in_doubt(getattr(step, "entry", step)) for step in producer.history if resets):
                expected[producer.name] = producer.history[producer.history.index(resets[-1]) + 1 if resets else 0 :]
        for name, batches in expected.items():
            plain = [x for batch in batches if batch.name in applied for to, x in batch.observations if to == name]
            sample = sample_of(streams, name) if streams.exists(name) else None
            assert (sample.count if sample else 0) == len(plain), "a count differs from the plain list"
            if plain:
                mle = {"mean": statistics.fmean(plain), "variance": statistics.pvariance(plain)}
                assert sample.spec.model.mle(sample.data) == pytest.approx(mle, rel=1e-12)

    def in_doubt(self, entry):
        """Its producer crashed before the verdict, or was told that the daemon had forgotten it."""
        assert self.forgetful or not isinstance(entry.outcome, Uncertain)
        return entry.outcome is None or isinstance(entry.outcome, Uncertain)
