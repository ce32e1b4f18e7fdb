"""A change is applied whole or not at all, and one that keeps failing is refused."""

import copy
import random
import signal
import statistics
import sys
import time
from collections import Counter

import numpy as np
import pytest
import zmq
from pytest import approx

import conjugated
from conjugated.service import local
from conjugated.service.engine import OPERATIONS
from conjugated.storage import state
from conjugated.streams.packed import pack
from conjugated.streams.specs import StreamSpec
from conjugated.streams.summaries import stream_batch_of
from conjugated_client import ConjugatedError, Refused, UnknownStream
from conjugated_client.calls import giving
from conjugated_client.protocol import messages
from conjugated_client.protocol.messages import Load, Observe, Settings
from tests.harness import counts, patched, wait_until

# Folds half of any batch that holds 666, and then fails. The file `faults` says how many times it still does.
HALF_A_BATCH = """
import os, pathlib
from conjugated.statistics.moments import RunningMoments
update, faults = RunningMoments.update, pathlib.Path({faults!r})
def failing(self, cells, targets, codes, values, sizes, weights):
    if 666 in values and int(faults.read_text()):
        faults.write_text(str(int(faults.read_text()) - 1))
        update(self, cells, targets, codes[: codes.size // 2], values, sizes, weights)
        {failure}
    update(self, cells, targets, codes, values, sizes, weights)
RunningMoments.update = failing
"""
POISON = np.append(np.ones(999), 666)


def failing_daemon(tmp_path, faults, failure="raise MemoryError"):
    (tmp_path / "faults").write_text(str(faults))
    return patched(HALF_A_BATCH.format(faults=str(tmp_path / "faults"), failure=failure))


def test_a_batch_that_fails_once_is_counted_whole(daemons, tmp_path):
    daemon = daemons(command=failing_daemon(tmp_path, 1)).start()
    with daemon.client() as client:
        client.observe_many("x", POISON)
        client.flush()
        assert (counts(client), client.status()["observations"]) == ({"x": 1000}, 1000)
    assert "MemoryError" in daemon.events("internal_error")[0]["traceback"]


def test_a_batch_that_keeps_failing_is_refused_and_leaves_nothing(daemons, tmp_path):
    daemon = daemons(command=failing_daemon(tmp_path, 1000)).start()
    with daemon.client() as client:
        client.observe_many("x", np.ones(600))
        client.observe_many("x", POISON)
        client.observe_many("y", np.ones(700))
        with pytest.raises(ConjugatedError) as refusal:
            client.flush()
        assert counts(client) == {"x": 600, "y": 700}
        assert (refusal.value.count, "memory" in str(refusal.value)) == (1000, True)
        assert client.status()["healthy"]
    with daemon.restart().client() as client:
        assert counts(client) == {"x": 600, "y": 700}


def test_pushes_that_were_not_yet_stored_outlast_another_senders_fault(daemons, tmp_path):
    daemon = daemons(command=failing_daemon(tmp_path, 1000)).start()
    push, requests = daemon.plain(zmq.PUSH), daemon.plain()
    for _ in range(20):
        for _ in range(50):
            push.send(["pushed", 1.0])
        assert requests.ask({"op": "observe", "stream": "x", "value": 666.0})["error"]["code"] == "over_limit"
    with daemon.client() as client:
        wait_until(lambda: counts(client) == {"pushed": 1000})


def test_a_request_that_kills_the_process_is_refused_after_three_deaths(daemons, tmp_path):
    daemon = daemons(command=failing_daemon(tmp_path, 1000, "os.kill(os.getpid(), 9)")).start()
    with daemon.client(timeout=100) as client:
        client.observe_many("x", POISON)
        for _ in range(3):
            assert daemon.wait() == -signal.SIGKILL
            daemon.start()
        client.observe("y", 1.0)
        with pytest.raises(Refused, match="died 3 times"):
            client.flush()
        assert counts(client) == {"y": 1}


def test_a_daemon_that_cannot_read_its_journal_back_stops_and_keeps_what_it_acknowledged(daemons, tmp_path):
    command = failing_daemon(tmp_path, 1)
    command[-1] = "from conjugated.storage.journal import Journal\nJournal.read_back = None\n" + command[-1]
    daemon = daemons(command=command).start()
    with daemon.client(timeout=100) as client:
        client.observe("x", 1.0)
        client.flush()
        client.observe_many("x", POISON)
        assert daemon.wait() == 1
        assert "could not be read back" in daemon.log_file.read_text()
        daemon.start()
        assert counts(client) == {"x": 1001}


class Faults:
    """Makes a function raise at a random line of the daemon's code, among those that it runs."""

    def __init__(self, function, chance):
        self.function, self.chance = function, chance
        self.wanted = self.raised = 0
        self.lines = {}  # How many each sort of call has run at most.
        self.hit = Counter()

    def __call__(self, *arguments):
        sort = type(arguments[1]).__name__
        line = self.chance.randrange(self.lines[sort]) if self.wanted and sort in self.lines else -1
        seen = 0

        def trace(frame, event, _):
            nonlocal seen
            if "/daemon/conjugated/" not in frame.f_code.co_filename or frame.f_code.co_name in ("pause", "paced"):
                return None
            seen += event == "line"
            if seen == line + 1 and event == "line":
                self.wanted -= 1
                self.hit[sort] += 1
                raise self.chance.choice([MemoryError, ZeroDivisionError, KeyError])
            return trace

        sys.settrace(trace)
        try:
            return self.function(*arguments)
        finally:
            sys.settrace(None)
            self.lines[sort] = seen if line < 0 or seen <= line else self.lines[sort]


class Plain:
    """What the streams should hold, as lists of values and times. Each step makes one change on both sides."""

    SETTINGS = (
        {"model": "normal"},
        {"model": "normal", "window": 600},
        {"model": "categorical"},
        {"model": "categorical", "window": 600},
    )

    def __init__(self, chance):
        self.chance, self.streams, self.now = chance, {}, 1e9
        self.producers, self.fingerprints, self.files = [], [], set()

    def some_value(self, name):
        is_labelled = self.streams.get(name, ({"model": "normal"},))[0]["model"] == "categorical"
        return self.chance.choice("abcdef") if is_labelled else self.chance.gauss(10, 3)

    def some_name(self):
        return self.chance.choice(sorted(self.streams))

    def new_name(self):
        return f"s{self.chance.getrandbits(40)}"

    def create(self, client):
        name, settings = self.new_name(), self.chance.choice(self.SETTINGS)
        self.streams[name] = (dict(settings), [])
        client.create(name, **settings)

    def observe_many(self, client):
        names = self.chance.choices([*sorted(self.streams), self.new_name()], k=20)
        values = [self.some_value(name) for name in names]
        times = [self.now - self.chance.uniform(0, 300) for _ in names]
        for name, value, at in zip(names, values, times, strict=True):
            self.streams.setdefault(name, ({"model": "normal"}, []))[1].append((value, at))
        client.observe_many(names, values, at=times)
        client.flush()

    def observe(self, client):
        name = self.some_name()
        self.streams[name][1].append((value := self.some_value(name), self.now))
        client.perform(Observe(name, value, at=self.now), bytes)

    def taken_back(self, size):
        """Values whose stream keeps some spread without them, as a retraction needs."""
        name = self.some_name()
        held = self.streams[name][1]
        return name, [held.pop() for _ in range(size)] if len(set(held[:-size])) > 2 else []

    def retract(self, client):
        name, gone = self.taken_back(1)
        for value, at in gone:
            client.retract(name, value, at=at)

    def retract_many(self, client):
        name, gone = self.taken_back(3)
        if gone:
            client.retract_many(name, [value for value, _ in gone], at=[at for _, at in gone])

    def amend(self, client):
        name, gone = self.taken_back(1)
        for old, at in gone:
            self.streams[name][1].append((new := self.some_value(name), at))
            client.amend(name, old, new, at=at)

    def merge(self, client):
        name = self.some_name()
        copied = self.chance.choice([name, self.new_name()])
        settings, held = self.streams[name]
        self.streams.setdefault(copied, (dict(settings), []))[1].extend(list(held))
        client.merge(copied, client.summary(name))

    def load(self, client):
        names, part = [self.some_name(), "loaded"], {"count": 2, "weight": 2, "mean": 2.0, "squares": 2.0}
        names = sorted(set(names))
        self.streams |= {name: ({"model": "normal"}, [(1.0, self.now), (3.0, self.now)]) for name in names}
        parcel = stream_batch_of(StreamSpec(Settings(model="normal")), names, [[part]] * len(names))
        client.perform(Load(parcel=pack(parcel), existing="replace"), bytes)

    def configure(self, client):
        names = self.chance.sample(sorted(self.streams), min(3, len(self.streams)))
        client.configure(names, expire_after=self.chance.choice([1e11, 1e12, None]))

    def reset(self, client):
        name = self.some_name()
        self.streams[name][1].clear()
        client.reset(name)

    def delete(self, client):
        names = self.chance.sample(sorted(self.streams), max(len(self.streams) - 6, 0))
        self.streams = {name: stream for name, stream in self.streams.items() if name not in names}
        client.delete(names)

    def undo_import(self, client):
        name = self.some_name()
        self.streams[name][1].clear()
        after = client.perform(messages.GetSummary(name), giving(messages.Summary))
        request = messages.UndoImport(name, after=after, before=messages.Summary(after.settings, []))
        assert client.perform(request, giving(bool))

    def register(self, client):
        self.producers.append(client.perform(messages.Register(), giving(str)))

    def unregister(self, client):
        client.perform(messages.Unregister(self.producers[-1] if self.producers else "nobody"), bytes)
        del self.producers[-1:]

    def flush(self, client):
        client.perform(messages.Flush(), bytes)

    def begin_import(self, client):
        fingerprint = self.new_name()
        client.perform(messages.BeginImport(fingerprint, again=True), bytes)
        self.fingerprints.append(fingerprint)

    def stored_files(self, client):
        return client.perform(messages.FindImports("there"), giving(tuple[str, list[messages.ImportedFile]]))

    def save_imports(self, client):
        files = [messages.ImportedFile("there", self.new_name(), progress="some") for _ in range(3)]
        assert client.perform(messages.SaveImports(self.stored_files(client)[0], files), giving(str | None))
        self.files |= {file.name for file in files}

    def check(self, client, own_ids=1):
        assert client.status()["producers"] == len(self.producers) + own_ids
        _, finished = client.perform(messages.ListImports(), giving(tuple[list[str], list[str]]))
        assert sorted(finished) == sorted(self.fingerprints)
        assert {file.name for file in self.stored_files(client)[1]} == self.files
        assert client.table("*", [])["stream"] == sorted(self.streams)
        for name, (settings, held) in self.streams.items():
            values = [value for value, at in held if "window" not in settings or at // 10 > self.now // 10 - 60]
            estimate = client.query(name, at=self.now)
            assert (estimate.model, estimate.count) == (settings["model"], len(values)), name
            if values and settings["model"] == "normal":
                expected = {"mean": statistics.fmean(values), "variance": statistics.pvariance(values)}
                assert estimate.mle == approx(expected, rel=1e-8, abs=1e-12)
            elif values:
                assert estimate.mle == approx({label: n / len(values) for label, n in Counter(values).items()})


# Each operation that changes anything has the step of its own name.
STEPS = sorted(shape.__struct_config__.tag for shape in OPERATIONS if issubclass(shape, messages.Change))


def run_with_faults(seed, folder, monkeypatch, steps):
    """Gives how many faults each sort of call got, and how many changes were refused for them."""
    chance = random.Random(seed)
    plain, refusals = Plain(chance), 0
    changes, commits = Faults(local.apply_once, chance), Faults(state.State.take_commit, chance)
    with monkeypatch.context() as patch:
        patch.setattr(local, "apply_once", changes)
        patch.setattr(local, "RETRY_SNAPSHOT_SECONDS", 0)
        patch.setattr(state.State, "take_commit", lambda *arguments: commits(*arguments))
        patch.setattr(state, "SMALLEST_JOURNAL_BYTES", 100_000)
        with conjugated.embedded(folder) as client:
            plain.observe_many(client)
            for _ in range(steps):
                plain.now += chance.uniform(0, 40)
                before = copy.deepcopy(plain.streams)
                changes.wanted, commits.wanted = chance.choice([0, 1, 1, 2, 2]), int(chance.random() < 0.03)
                try:
                    getattr(plain, chance.choice([*STEPS, *["observe_many"] * 3]))(client)
                except Refused as error:
                    assert "failed on this request twice" in str(error) or "ran out of memory" in str(error)
                    plain.streams, refusals = before, refusals + 1
                changes.wanted = commits.wanted = 0
                plain.check(client)
    with conjugated.embedded(folder) as client:
        plain.check(client, own_ids=0)
    return changes.hit + commits.hit, refusals


def test_faults_at_random_lines_of_every_change_leave_what_was_acknowledged(tmp_path, monkeypatch, soak, caplog):
    caplog.set_level("CRITICAL", "conjugated")
    hit, refusals = Counter(), 0
    for seed in range(60 if soak else 3):
        own, refused = run_with_faults(seed, tmp_path / str(seed), monkeypatch, 200)
        hit, refusals = hit + own, refusals + refused
    print(f"faults: {dict(hit)}; {refusals} changes refused")
    operations = {step.title().replace("_", "") for step in STEPS}
    assert hit.keys() >= {*operations, "float"}  # A commit's argument is the time.
    assert refusals > 20


def test_those_faults_are_noticed_if_the_state_is_not_read_back(tmp_path, monkeypatch, caplog):
    caplog.set_level("CRITICAL", "conjugated")
    monkeypatch.setattr(local.LocalService, "_recover", lambda _: None)
    with pytest.raises((AssertionError, UnknownStream, ConjugatedError)):
        run_with_faults(0, tmp_path, monkeypatch, 200)


@pytest.mark.parametrize("faults", [1, 1000], ids=["once", "always"])
def test_a_cluster_applies_a_failing_batch_whole_or_refuses_it_on_every_replica(clusters, tmp_path, faults):
    cluster = clusters(command=failing_daemon(tmp_path, faults)).start()
    expected = {"x": 1600 if faults == 1 else 600}
    refusals = []
    with cluster.client(timeout=100, on_refused=refusals.append) as client:
        client.observe_many("x", np.ones(300), weight=np.ones(300))
        client.flush()
        client.observe_many(["x"] * 1000, POISON)
        client.flush()
        client.observe_many("x", np.ones(300), weight=np.ones(300))
    assert len(refusals) == 1600 - expected["x"]
    assert_every_daemon_counts(cluster, expected)
    assert_every_daemon_counts(cluster.restart(), expected)
    forgive_internal_errors(cluster)


def test_a_replica_that_alone_cannot_apply_a_record_never_serves_without_it(clusters, tmp_path):
    cluster = clusters(partitions=1).start()
    broken = next(node for node in cluster.nodes if str(node.port) in min(cluster.status()["partitions"][0]["lag"]))
    broken.command = failing_daemon(tmp_path, 1000)
    broken.restart()
    with cluster.settled().client(timeout=100) as client:
        client.observe_many(["x"] * 1000, POISON)
    time.sleep(2)  # It has given up on the record by now.
    assert_every_daemon_counts(cluster, {"x": 1000})
    (tmp_path / "faults").write_text("0")
    assert_every_daemon_counts(cluster.settled(), {"x": 1000})
    forgive_internal_errors(cluster)


def assert_every_daemon_counts(cluster, expected):
    for node in cluster.nodes:
        with node.client() as client:
            assert counts(client) == expected


def forgive_internal_errors(cluster):
    """A cluster's fixture fails on any, and here they must have been logged."""
    assert any(node.events("internal_error") for node in cluster.nodes)
    cluster.kill()
    for node in cluster.nodes:
        node.log_file.write_text("")
