"""Signal handlers, finalizers and Ctrl-C, which can stop a call between any two bytecodes."""

import logging

import pytest

from conjugated_client import Refused

HANDLER_FLUSHES_AND_READS = """
from conjugated_client import Client
client = Client(ENDPOINT, timeout=10)
handled = sent = 0

def handler(*_):
    global handled
    client.observe("handler", 1.0)
    client.flush()
    handled += 1
    assert client.query("handler").count == handled
    if handled < int(ARGUMENTS[0]):
        signal.setitimer(signal.ITIMER_REAL, random.uniform(2e-5, 3e-4))

signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 1e-5)
while handled < int(ARGUMENTS[0]):
    for _ in range(random.choice([1, 20, 1000])):
        client.observe("main", 1.0)
        sent += 1
    client.observe_many("main", [1.0] * 600)
    sent += 600
    if random.random() < 0.2:
        assert client.query("main").count == client.query("main").count == sent
client.close()
print(sent)
"""


def test_a_producer_interrupted_5000_times_by_a_handler_that_flushes_and_reads_counts_exactly(program, counted):
    (sent,) = program(HANDLER_FLUSHES_AND_READS, 5000, seconds=200)
    assert counted() == {"handler": 5000, "main": int(sent)}


# Tracing stops a call at a chosen bytecode of the client's own code, which a signal could only do by luck.
AT_EACH_BYTECODE = """
import numpy as np
from conjugated_client import Client, Unavailable

def interrupting(call, position, interruption):
    "Gives whether the call was long enough to be interrupted."
    remaining = position
    def trace(frame, event, _):
        nonlocal remaining
        if "conjugated_client" not in frame.f_code.co_filename or frame.f_code.co_name in ("__del__", "close"):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            remaining -= 1
            if remaining == -1:
                interruption()
        return trace
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return remaining < 0

def positions(stride):
    return range(random.Random(1).randrange(stride), 1_000_000, stride)
"""

RE_ENTERED = """
def use(client):
    client.observe("x", 1.0)
    client.observe_many("x", np.ones(600))
    client.flush()
    client.mle("x")
    client.mle("x")

rounds = 0
for position in positions(int(ARGUMENTS[0])):
    rounds += 1
    with Client(ENDPOINT, timeout=5) as client:  # A new one each time, so that its start is interrupted too.
        if not interrupting(lambda: use(client), position, lambda: use(client)):
            break
print(601 * (2 * rounds - 1))
"""


def test_a_handler_may_use_the_client_at_any_point_of_a_call(program, counted, soak):
    (sent,) = program(AT_EACH_BYTECODE + RE_ENTERED, 1 if soak else 23, seconds=600 if soak else 100)
    assert counted() == {"x": int(sent)}
    assert int(sent) > 601 * 100


INTERRUPTED = """
def interrupt():
    raise KeyboardInterrupt

def use(client, name):
    client.observe(name, 0.0)
    client.observe_many(name, np.arange(1.0, 1201.0))  # Two batches, for this buffer.
    client.flush()
    client.create(f"{name}.new", "normal")
    client.mle(name)
    client.mle(name)

seen = set()
for position in positions(int(ARGUMENTS[0])):
    name = str(position)
    with Client(ENDPOINT, timeout=5, buffer=600) as client:
        was_interrupted = interrupting(lambda: use(client, name), position, interrupt)
        client.observe(name, -1.0)
        estimate = client.query(name)
    # Only the values from -1 up to some point, each once, have this mean.
    assert abs(estimate.mle["mean"] - (estimate.count - 3) / 2) < 1e-9, estimate
    seen.add(estimate.count - 1)
    if not was_interrupted:
        break
print(*sorted(seen))
"""


def test_ctrl_c_at_any_point_leaves_leading_values_and_a_working_client(program, soak):
    taken = program(AT_EACH_BYTECODE + INTERRUPTED, 1 if soak else 47, seconds=600 if soak else 100)
    assert taken == ["0", "1", "601", "1201"]


CTRL_C_DURING_FLUSH = """
from conjugated_client import Client
client = Client(ENDPOINT, timeout=5)
armed = False

def interrupt(*_):
    if armed:
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
interruptions = sent = 0
while interruptions < 5000:
    client.observe("x", 1.0)
    sent += 1
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, random.choice([5e-5, 1e-3])))
        client.flush()
        client.mle("x")
        armed = False
    except KeyboardInterrupt:
        armed = False
        interruptions += 1
client.close()
print(sent)
"""


def test_thousands_of_interrupted_flushes_raise_only_keyboard_interrupt(program, counted):
    (sent,) = program(CTRL_C_DURING_FLUSH)
    assert counted() == {"x": int(sent)}


HANDLER_CLOSES = """
from conjugated_client import Client, Unavailable
sent = 0
for _ in range(30):
    client = Client(ENDPOINT, timeout=5)
    signal.signal(signal.SIGALRM, lambda *_: client.close())
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.01))
    try:
        while True:
            client.observe("x", 1.0)
            sent += 1
    except Unavailable as error:
        assert "closed" in str(error), error
print(sent)
"""


def test_a_handler_that_closes_the_client_keeps_all_that_was_taken(program, counted):
    (sent,) = program(HANDLER_CLOSES)
    assert counted() == {"x": int(sent)}


FINALIZERS = """
from conjugated_client import Client, Unavailable
client = Client(ENDPOINT, timeout=20, buffer=100)
elsewhere = 0

class Cycle:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        global elsewhere
        is_main = threading.get_ident() == threading.main_thread().ident
        elsewhere += not is_main
        client.observe("finalized", 1.0)
        try:
            client.flush()
            client.query("finalized")
        except Unavailable as error:
            assert error.queued and not is_main, error

gc.set_threshold(20)
for _ in range(1000):
    Cycle()
    client.observe("main", 1.0)
    if random.random() < 0.3:
        client.flush()
client.flush()
gc.collect()
print(elsewhere)
"""


def test_finalizers_may_use_the_client_on_whichever_thread_collects_them(program, counted):
    (on_the_clients_thread,) = program(FINALIZERS)
    assert counted() == {"finalized": 1000, "main": 1000}
    assert int(on_the_clients_thread) > 0


AT_THE_VERY_END = """
import atexit
atexit.register(lambda: client.observe("atexit", 1.0))  # It runs after the client's own hook.
from conjugated_client import Client
client = Client(ENDPOINT)

class Last:
    def __init__(self):
        self.client = client

    def __del__(self):
        self.client.observe("finalized", 1.0)
        self.client.flush()

last = Last()
if ARGUMENTS == ["used"]:
    client.observe("atexit", 1.0)
"""


@pytest.mark.parametrize("before", ["used", "unused"])
def test_exit_handlers_and_the_last_finalizers_can_still_observe(program, counted, before):
    program(AT_THE_VERY_END, before)
    assert counted() == {"atexit": 1 + (before == "used"), "finalized": 1}


def test_on_refused_may_observe_flush_and_read(daemon):
    seen = []

    def on_refused(error):
        client.observe("refusals", 1.0)
        client.flush()
        seen.append((error.value, client.query("refusals").count))

    with daemon.client(on_refused=on_refused, timeout=5) as client:
        client.observe_many("paid", [True, 7.5, 8.5])
        client.flush()
        assert seen == [(7.5, 1), (8.5, 2)]


def test_a_flush_does_not_need_the_lock_of_a_log_handler(daemon):
    """A signal handler may have interrupted the program in the middle of logging."""
    logger, handler = logging.getLogger("conjugated_client"), logging.StreamHandler()
    logger.addHandler(handler)
    try:
        with daemon.client(timeout=5) as client, handler.lock:
            client.observe_many("paid", [True, 7.5])
            with pytest.raises(Refused, match=r"7\.5"):
                client.flush()
    finally:
        logger.removeHandler(handler)


FIRST_USE_AT_EXIT = """
from conjugated_client import Client
class Job:
    client, make, endpoint = Client(ENDPOINT, timeout=5), Client, ENDPOINT
    def __del__(self):
        self.client.observe("x", 1.0)
        with self.make(self.endpoint, timeout=5) as own:
            own.observe_many("x", [2.0, 3.0])
            own.query("x")
job = Job()
"""


def test_a_finalizer_at_exit_may_be_the_first_to_use_the_client(program, counted):
    program(FIRST_USE_AT_EXIT)
    assert counted() == {"x": 3}
