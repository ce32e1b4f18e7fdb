"""Workers of `multiprocessing`, which end without `atexit`, and often by SIGTERM."""

import signal

import pytest

from tests.hosts.programs import run

POOL = """
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from conjugated_client import Client
method, made, kind = ARGUMENTS
client = Client(ENDPOINT) if made in ("parent", "thread") else None

def initialize():
    global client
    client = client or Client(ENDPOINT)

def observe_one(value):
    if made == "task":
        Client(ENDPOINT).observe("x", float(value))
    elif made == "thread":
        with ThreadPoolExecutor(1) as threads:
            threads.submit(client.observe, "x", float(value)).result()
    else:
        client.observe("x", float(value))

if __name__ == "__main__":
    context = multiprocessing.get_context(method)
    if kind == "Pool":
        with context.Pool(2, initialize) as pool:
            pool.map(observe_one, range(200))
    else:
        with ProcessPoolExecutor(2, context, initialize) as pool:
            list(pool.map(observe_one, range(200)))
"""


@pytest.mark.parametrize(
    ("method", "made", "kind"),
    [
        *[("fork", made, "Pool") for made in ("parent", "initializer", "task", "thread")],
        ("spawn", "parent", "Pool"),
        ("forkserver", "initializer", "Pool"),
        ("fork", "task", "ProcessPoolExecutor"),
        ("forkserver", "parent", "ProcessPoolExecutor"),
    ],
)
def test_a_pools_workers_lose_nothing(program, counted, method, made, kind):
    program(POOL, method, made, kind)
    assert counted() == {"x": 200}


TERMINATED = """
import hashlib
from conjugated_client import Client
client = Client(ENDPOINT, timeout=600)

def work(observed):
    if ARGUMENTS == ["own handler"]:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    client.observe_many("x", [1.0, 2.0, 3.0])
    observed.set()
    if ARGUMENTS == ["in C"]:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # For many minutes, and deaf to Python's handlers.
    while True:
        time.sleep(0.01)

context = multiprocessing.get_context("fork")
observed = context.Event()
worker = context.Process(target=work, args=[observed])
worker.start()
observed.wait()
worker.terminate()
worker.join()
print(worker.exitcode)
"""


@pytest.mark.parametrize(
    ("state", "code"), [("asleep", -signal.SIGTERM), ("in C", -signal.SIGTERM), ("own handler", 7)]
)
def test_a_terminated_worker_flushes_and_ends_as_it_would_have(program, counted, state, code):
    assert program(TERMINATED, state) == [str(int(code))]
    assert counted() == {"x": 3}


def test_a_worker_that_is_terminated_without_a_daemon_ends_and_says_what_was_lost(daemons, tmp_path):
    output, errors = run(tmp_path, TERMINATED, daemons().endpoint, "asleep")
    assert int(output) == -signal.SIGTERM
    assert "3 observations did not count" in errors


NESTED = """
from conjugated_client import Client
client = Client(ENDPOINT)
context = multiprocessing.get_context("fork")

def later():
    time.sleep(0.2)
    client.observe("x", 1.0)

def work():
    client.observe("x", 1.0)
    for _ in range(20):
        child = context.Process(target=time.sleep, args=[600])
        child.start()
        child.terminate()
        child.join()
    threading.Thread(target=later).start()

worker = context.Process(target=work)
worker.start()
worker.join()
print(worker.exitcode)
"""


def test_a_worker_outlives_the_children_it_terminates_and_waits_for_its_threads(program, counted):
    assert program(NESTED) == ["0"]
    assert counted() == {"x": 2}


FORKS_WHILE_BUSY = """
import warnings
from conjugated_client import Client
warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
client = Client(ENDPOINT, timeout=10)
sent, busy = 0, True

def produce():
    global sent
    while busy:
        client.observe_many("parent", [1.0] * 100)
        sent += 100
        client.mle("parent")

thread = threading.Thread(target=produce)
thread.start()
for _ in range(40):
    time.sleep(random.uniform(0, 0.002))
    if not (child := os.fork()):
        client.observe("child", 1.0)
        client.query("child")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
busy = False
thread.join()
print(sent)
"""


def test_a_fork_at_any_moment_neither_repeats_nor_loses(program, counted):
    (sent,) = program(FORKS_WHILE_BUSY)
    assert counted() == {"child": 40, "parent": int(sent)}


LATE_THREAD = """
from conjugated_client import Client
def observe():
    threading.main_thread().join()
    Client(ENDPOINT).observe_many("x", [1.0, 2.0, 3.0])
def work():
    threading.Thread(target=observe).start()
if __name__ == "__main__":
    child = multiprocessing.get_context(ARGUMENTS[0]).Process(target=work)
    child.start()
    child.join()
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_thread_may_first_use_the_client_after_its_workers_target_has_returned(program, counted, method):
    program(LATE_THREAD, method)
    assert counted() == {"x": 3}


PASSING_HANDLER = """
from conjugated_client import Client
def work(first_use):
    client = Client(ENDPOINT)
    if first_use == "before":
        client.observe("x", 1.0)
        client.flush()
    signal.signal(signal.SIGTERM, lambda *_: None)
    if first_use == "under":
        client.observe("x", 1.0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    client.observe("x", 1.0)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)
child = multiprocessing.get_context("fork").Process(target=work, args=ARGUMENTS)
child.start()
child.join()
print(child.exitcode)
"""


@pytest.mark.parametrize("first_use", ["before", "under"])
def test_a_worker_that_had_a_handler_for_a_while_still_flushes_when_terminated(program, counted, first_use):
    assert program(PASSING_HANDLER, first_use) == ["-15"]
    assert counted() == {"x": 2}


AS_ARGUMENT = """
from conjugated_client import Client
def observe(client):
    client.observe("x", 1.0)
if __name__ == "__main__":
    with multiprocessing.get_context(ARGUMENTS[0]).Pool(2) as pool:
        pool.map(observe, [Client(ENDPOINT)] * 40)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_client_may_be_a_tasks_argument(program, counted, method):
    program(AS_ARGUMENT, method)
    assert counted() == {"x": 40}
