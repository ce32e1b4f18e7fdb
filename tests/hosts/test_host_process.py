"""The client changes nothing in the program that uses it."""

import os
import platform
import weakref

import numpy as np
import pytest

from conjugated_client import AsyncClient, Client

FRAGMENTS_ITS_HEAP = """
import conjugated, conjugated_client

def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

with conjugated_client.Client(ENDPOINT) as client:
    client.observe("x", 1.0)
    client.flush()
    before = resident_megabytes()
    large, small = [], []
    for _ in range(200):
        large.append(b"x" * 1_000_000)
        small.append(b"x" * 20_000)
    del large
    print(resident_megabytes() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_the_allocator_still_gives_large_blocks_back(program):
    (kept_megabytes,) = program(FRAGMENTS_ITS_HEAP)
    assert float(kept_megabytes) < 30  # The small blocks are 4 MB, and the large ones 200.


def test_a_large_array_is_copied_and_not_kept(daemon):
    """The copies' memory is reused, so each round must arrive with its own values."""
    with daemon.client() as client:
        for value in range(1, 6):
            values = np.full(2_000_000, float(value))
            reference = weakref.ref(values)
            client.observe_many("x", values)
            values[:] = 100.0
            del values
            assert reference() is None
        assert client.mle("x") == pytest.approx({"mean": 3.0, "variance": 2.0})


SETTINGS = """
import numpy as np, zmq

def settings():
    status = dict(line.split(":", 1) for line in open("/proc/thread-self/status"))
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    catches_sigterm = int(status["SigCgt"], 16) >> (signal.SIGTERM - 1) & 1
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks[:]
    return handlers, catches_sigterm, status["SigBlk"], collector, sys.getswitchinterval(), signal.set_wakeup_fd(-1)

before = settings()
from conjugated_client import Client
with Client(ENDPOINT) as client:
    client.observe_many("x", np.ones(1_000_000))
    client.mle("x")
    zmq.Context.instance().term()  # It would wait for ever for any socket of the client's.
    client.observe("x", 1.0)
    assert settings() == before
print(threading.active_count())
"""


@pytest.mark.skipif(not os.path.exists("/proc/thread-self"), reason="it reads Linux's /proc")
def test_signals_the_collector_and_the_shared_zeromq_context_are_left_alone(program, counted):
    assert program(SETTINGS, seconds=30) == ["1"]
    assert counted() == {"x": 1_000_001}


@pytest.mark.parametrize(
    ("options", "variable", "spins"),
    [({}, "", True), ({"busy_poll": False}, "", False), ({}, "false", False), ({"busy_poll": True}, "0", True)],
)
def test_busy_polling_can_be_turned_off(daemon, monkeypatch, options, variable, spins):
    yields = []
    monkeypatch.setenv("CONJUGATED_BUSY_POLL", variable)
    monkeypatch.setattr("conjugated_client.direct.BUSY_POLL_SECONDS", 1.0)  # So that even a busy machine is near.
    monkeypatch.setattr(os, "sched_yield", lambda: yields.append(None))
    with daemon.client(**options) as client:
        for _ in range(50):
            client.status()
    assert bool(yields) == spins


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_busy_poll_variable_that_is_neither_true_nor_false_is_refused(monkeypatch, kind):
    monkeypatch.setenv("CONJUGATED_BUSY_POLL", "sometimes")
    with pytest.raises(ValueError, match="CONJUGATED_BUSY_POLL"):
        kind()
