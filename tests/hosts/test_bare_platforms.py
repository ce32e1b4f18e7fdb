"""The client with only its three dependencies, and without the parts of the standard library that Windows lacks."""

import subprocess
import sys

ONLY_THREE_DEPENDENCIES = """
import sys

class OnlyDependencies:
    def find_spec(name, path=None, target=None):
        package = name.partition(".")[0]
        if package not in {*sys.stdlib_module_names, "conjugated_client", "msgspec", "numpy", "zmq"}:
            if not package.startswith("_sysconfigdata"):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, OnlyDependencies)
"""

# This must come before `socket`, `selectors` or `asyncio` is imported, since they too look at what is there.
LIKE_WINDOWS = """
import _socket, faulthandler, os, select, signal, sys, time

MISSING = {
    os: "fork register_at_fork sched_yield sched_getaffinity getuid geteuid killpg",
    select: "poll epoll POLLIN",
    time: "clock_gettime clock_gettime_ns CLOCK_MONOTONIC CLOCK_BOOTTIME",
    _socket: "socketpair AF_UNIX",
    faulthandler: "register unregister",
    signal: "SIGKILL SIGALRM SIGUSR1 setitimer pthread_sigmask pthread_kill",
}
for module, names in MISSING.items():
    for name in names.split():
        vars(module).pop(name, None)
"""

BLOCKING = """
import numpy as np
from conjugated_client import Client

with Client(sys.argv[1]) as client:
    client.observe("colour", "赤")
    client.observe_many("x", np.full(100_000, 2.0))
    client.flush()
    assert "colour: categorical, count 1" in str(client.query("colour"))
    for _ in range(20):  # All but the first take the short cut for reads that come alone.
        assert client.mle("x")["mean"] == 2
    estimates = client.subscribe("x")
    assert next(estimates).count == 100_000
    client.observe("x", 2.0)
    assert next(estimates).count == 100_001

Client(sys.argv[1]).observe("at exit", 1.0)
"""

ASYNCIO = """
import asyncio
from conjugated_client import AsyncClient

class LikeProactor(asyncio.SelectorEventLoop):
    def add_reader(self, *arguments):
        raise NotImplementedError

    remove_reader = add_reader

async def main():
    async with AsyncClient(sys.argv[1]) as client:
        await client.observe("x", 2.0)
        for _ in range(20):
            assert (await client.mle("x"))["mean"] == 2
        estimates = client.subscribe("x")
        assert (await anext(estimates)).count == 1
        await client.observe("x", 2.0)
        assert (await anext(estimates)).count == 2

with asyncio.Runner(loop_factory=LikeProactor) as runner:
    runner.run(main())
"""

# The child runs `LIKE_WINDOWS` afresh, after `multiprocessing` has started it.
WORKER = """
import multiprocessing, sys

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=(sys.argv[2], {}))
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""
OBSERVES = """
from conjugated_client import Client
Client(sys.argv[1]).observe("x", 1.0)
"""


def run(folder, source, *arguments):
    script = folder / "program.py"
    script.write_text(source, encoding="utf-8")
    ended = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_the_client_needs_only_its_three_dependencies(daemon, counted, tmp_path):
    run(tmp_path, ONLY_THREE_DEPENDENCIES + BLOCKING, daemon.endpoint)
    assert counted() == {"colour": 1, "x": 100_001, "at exit": 1}


def test_the_blocking_client_needs_nothing_that_windows_lacks(daemon, counted, tmp_path):
    run(tmp_path, LIKE_WINDOWS + BLOCKING, daemon.endpoint)
    assert counted() == {"colour": 1, "x": 100_001, "at exit": 1}


def test_the_asyncio_client_needs_nothing_that_windows_lacks(daemon, counted, tmp_path):
    run(tmp_path, LIKE_WINDOWS + ASYNCIO, daemon.endpoint)
    assert counted() == {"x": 2}


def test_a_spawned_worker_flushes_without_what_windows_lacks(daemon, counted, tmp_path):
    run(tmp_path, WORKER, daemon.endpoint, LIKE_WINDOWS + OBSERVES)
    assert counted() == {"x": 1}
