"""Real processes, killed at bad moments."""

import multiprocessing
import random
import signal
import time

import numpy as np
import pytest
import zmq

from conjugated_client import Client
from tests.harness import counts, patched, wait_until

NO_DEDUPLICATION = """
from conjugated.storage.producers import Producers
Producers.first_answer = lambda *_: None
"""
# Kills the daemon at its third write of one sort, inside the transaction or between it and the replies.
KILL_WHILE_WRITING = """
import itertools, os
from conjugated.storage import journal, state
state.SMALLEST_JOURNAL_BYTES = 0
owner, name = {where}
original, writes = getattr(owner, name), itertools.count(1)
def dying(*arguments):
    result = original(*arguments)
    if arguments[2] == {snapshot} and next(writes) == 3:
        os.kill(os.getpid(), 9)
    return result
setattr(owner, name, dying)
"""
STREAMS = 2000


def produce(endpoint, number, stop, results):
    """Sends in one of four ways until it is told to stop, and reports its own count and sum for each stream."""
    rng, names = np.random.default_rng(number), np.array([f"s{stream:04}" for stream in range(STREAMS)], object)
    totals = np.zeros((2, STREAMS))
    with Client(endpoint, timeout=90, buffer=100_000) as client:
        while not stop.wait(0.002):
            codes = rng.integers(0, STREAMS, [20_000, 2000, 300, 5][number])
            values = rng.integers(0, 1000, codes.size).astype(float)
            if number == 0:
                client.observe_many(names, values, codes=codes)
            elif number == 1:
                client.observe_many(names[codes], values)
            else:
                for name, value in zip(names[codes], values.tolist(), strict=True):
                    client.observe(name, value)
            if number == 3:
                client.flush()
            totals += np.bincount(codes, minlength=STREAMS), np.bincount(codes, values, STREAMS)
    results.put(totals)


def check_exact_under(daemon, faults, weightless=lambda: 0):
    """`weightless` gives how many observations of weight 0 the faults themselves made."""
    context = multiprocessing.get_context("fork")
    stop, results = context.Event(), context.Queue()
    arguments = [(daemon.endpoint, number, stop, results) for number in range(4)]
    producers = [context.Process(target=produce, args=each, daemon=True) for each in arguments]
    for producer in producers:
        producer.start()
    try:
        faults()
    finally:
        stop.set()
    count, total = sum(results.get(timeout=120) for _ in producers)
    with daemon.restart().client() as client:
        table = client.table("*", ["count", "mle.mean"])
    sent = count + weightless()
    print(f"{sent.sum():.0f} observations sent, {sum(table['count'])} counted")
    assert table["count"] == sent.tolist(), "the counts differ"
    np.testing.assert_allclose(table["mle.mean"], total / count, rtol=1e-14)


def kill_at_random(daemon, kills):
    chance = random.Random(kills)
    for _ in range(kills):
        if chance.random() < 0.2:
            daemon.spawn()
            time.sleep(chance.uniform(0.3, 2))
        else:
            daemon.start()
            time.sleep(chance.uniform(0.05, 0.6))
        daemon.kill()
    daemon.start()


def test_sigkill_at_random_moments_loses_and_doubles_nothing(daemons, soak):
    daemon = daemons()
    check_exact_under(daemon, lambda: kill_at_random(daemon, 200 if soak else 8))


def test_random_kills_notice_broken_deduplication(daemons, soak):
    """Each commit's replies are delayed, as by a slow network, so that a few kills are enough."""
    slow = "import time; from conjugated.storage.journal import Journal as J; w = J.write\n"
    slow += "J.write = lambda *a: (w(*a), time.sleep(0.05))"
    daemon = daemons(command=patched(NO_DEDUPLICATION + ("" if soak else slow)))
    with pytest.raises(AssertionError, match="the counts differ"):
        check_exact_under(daemon, lambda: kill_at_random(daemon, 40 if soak else 4))


@pytest.mark.parametrize("snapshot", [False, True], ids=["commit", "snapshot"])
@pytest.mark.parametrize("where", ["journal, '_insert'", "journal.Journal, 'write'"], ids=["inside", "after"])
def test_sigkill_during_a_write(daemons, snapshot, where):
    daemon = daemons()
    healthy, daemon.command = daemon.command, patched(KILL_WHILE_WRITING.format(where=where, snapshot=snapshot))

    def faults():
        assert daemon.start().wait() == -signal.SIGKILL
        daemon.command = healthy
        daemon.start()

    check_exact_under(daemon, faults)


@pytest.mark.parametrize("step", ["_insert", "_sync_folder", "_check_format"])
def test_sigkill_during_the_first_start(daemons, step):
    daemon = daemons()
    dying = f"import os; from conjugated.storage import journal; journal.{step} = lambda *_: os.kill(os.getpid(), 9)"
    healthy, daemon.command = daemon.command, patched(dying)
    assert daemon.spawn().wait() == -signal.SIGKILL
    daemon.command = healthy
    with daemon.start().client() as client:
        client.observe("x", 1.0)
        assert counts(client) == {"x": 1}


def test_sigterm_takes_in_the_pushes_that_arrived_and_exits_0(daemons):
    daemon = daemons().start()
    push = daemon.plain(zmq.PUSH)
    push.send(["x", 1.0])
    with daemon.client() as client:
        wait_until(lambda: counts(client))
    daemon.process.send_signal(signal.SIGSTOP)
    for _ in range(999):
        push.send(["x", 1.0])
    push.socket.close(linger=10_000)
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.stop(signal.SIGCONT) == 0
    with daemon.start().client() as client:
        assert counts(client) == {"x": 1000}


def test_sigterm_under_load_exits_0(daemons):
    daemon = daemons()

    def faults():
        with daemon.start().client() as client:
            wait_until(lambda: client.status()["observations"] > 100_000)
        assert daemon.stop() == 0
        daemon.start()

    check_exact_under(daemon, faults)
