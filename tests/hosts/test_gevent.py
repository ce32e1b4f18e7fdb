"""Green threads, and real gunicorn workers."""

import contextlib
import http.client
import os
import signal
import subprocess
import sys

import pytest

from benchmarks.servers import free_ports
from tests.harness import ROOT, wait_until
from tests.hosts.programs import run

PATCHED = """
import gevent, gevent.monkey

def patch_if(moment):
    if ARGUMENTS[0] == moment:
        gevent.monkey.patch_all()

patch_if("before import")
import numpy as np
from conjugated_client import Client, Unavailable
patch_if("after import")
client = Client(ENDPOINT, timeout=float(ARGUMENTS[1]))
if ARGUMENTS[0] == "after use":
    client.status()
    client.create("x", "normal")
patch_if("after use")
"""

GREENLETS = """
client.observe("x", 1.0)
with Client(ENDPOINT) as other:
    while other.table("x", ["count"])["count"] != [1]:  # Without a flush.
        time.sleep(0.1)

def work(number):
    global descriptors
    client.observe(f"g{number % 10}", 1.0)
    client.mle("x")
    descriptors = max(descriptors, len(os.listdir("/dev/fd")))

descriptors = 0
gevent.joinall([gevent.spawn(work, number) for number in range(3000)], raise_error=True)
client.observe_many("large", np.ones(2_000_000))

updates = client.subscribe("x")
next(updates)
gevent.spawn_later(0.05, client.observe, "x", 1.0)
assert next(updates).count == 2

def handler(*_):  # It runs in the hub, since every greenlet sleeps.
    client.observe("x", 1.0)
    client.flush()
    flushed.set()

flushed = threading.Event()
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
assert flushed.wait(20)
print(descriptors)
"""


@pytest.mark.parametrize("moment", ["before import", "after import", "after use"])
def test_thousands_of_greenlets_share_a_client(program, counted, moment):
    (descriptors,) = program(PATCHED + GREENLETS, moment, 30, seconds=40)
    assert counted() == {"x": 3, "large": 2_000_000} | {f"g{number}": 300 for number in range(10)}
    assert int(descriptors) < 100


WAITING = """
def fails(call, *arguments):
    try:
        call(*arguments)
    except Unavailable:
        return True

client.observe("x", 1.0)
turns = 0

def count_turns():
    global turns
    while True:
        gevent.sleep(0.01)
        turns += 1

gevent.spawn(count_turns)
for call in [(client.flush,), (client.mle, "x"), (client.create, "y", "normal"), (client.close,)]:
    turns = 0
    assert fails(*call)
    print(turns)
"""


def test_a_call_that_waits_lets_other_greenlets_run(daemons, tmp_path):
    turns, _ = run(tmp_path, PATCHED + WAITING, daemons().endpoint, "before import", 0.3, seconds=30)
    assert [int(each) > 1 for each in turns.split()] == [True] * 4


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preloaded"])
@pytest.mark.parametrize("worker", ["sync", "gevent"])
def test_gunicorn_workers_lose_nothing_across_a_reload(daemon, counted, worker, preload):
    port = free_ports(1)
    command = [sys.executable, "-m", "gunicorn", "-w2", "-k", worker, f"-b127.0.0.1:{port}", "--no-control-socket"]
    environment = {**os.environ, "CONJUGATED_ENDPOINT": daemon.endpoint}
    answers = []

    def request():
        """Notes the worker that answered. One that is stopping may hang up on a request that it has not read."""
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request("GET", "/read" if len(answers) % 10 == 5 else "/")
            answers.append(int(connection.getresponse().read()))
        return answers

    application = "tests.hosts.web_application"
    with subprocess.Popen([*command, *preload, application], cwd=ROOT, env=environment) as gunicorn:
        try:
            wait_until(lambda: len(request()) >= 100 and len(set(answers)) == 2)
            old = set(answers)
            gunicorn.send_signal(signal.SIGHUP)
            wait_until(lambda: not old & set(request()[-100:]))
        finally:
            gunicorn.terminate()
    assert counted() == {"requests": 10 * len(answers)}
