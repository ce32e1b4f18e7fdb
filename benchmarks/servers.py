"""Starting the product and its peers on loopback, each for the length of a block."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import redis

from conjugated_client import Client

# Not the system's temporary folder, which may be in memory, where a sync costs nothing.
SCRATCH = Path(__file__).parent


class Server(NamedTuple):
    port: int
    process: subprocess.Popen[bytes]

    def client(self) -> Client:
        return Client(f"tcp://127.0.0.1:{self.port}", timeout=120)

    @property
    def memory_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    @property
    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    @property
    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

    def pin(self, cores: set[int]) -> None:
        pin(self.process.pid, cores)


def pin(pid: int, cores: set[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def free_ports(count: int = 4) -> int:
    """The first of some consecutive free ports, below those that the system hands out to clients."""
    while True:
        first = random.SystemRandom().randrange(10_000, 30_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=SCRATCH, prefix=".scratch-")


@contextlib.contextmanager
def _running(command: list[str], port: int, says_ready: bool = True) -> Iterator[Server]:
    output = subprocess.PIPE if says_ready else subprocess.DEVNULL
    with subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, cwd=SCRATCH.parent) as process:
        try:
            if process.stdout and b"ready" not in process.stdout.readline():
                raise RuntimeError(f"{' '.join(command)} did not start")
            yield Server(port, process)
        finally:
            process.kill()


@contextlib.contextmanager
def product(
    data: str | None = None, statsd: bool = False, config: str | None = None, cap_bytes: int | None = None
) -> Iterator[Server]:
    """With default settings, so every acknowledgement follows a sync. Past `cap_bytes`, its allocations fail."""
    port = free_ports()
    with scratch() as folder:
        command = [sys.executable, "-m", "conjugated", "serve", "--port", str(port), "--data", data or folder]
        command += ["--config", config] if config else []
        if statsd:
            command = ["env", f"CONJUGATED_STATSD_ENDPOINT=udp://127.0.0.1:{port}", *command]
        if cap_bytes:
            command = ["prlimit", f"--data={cap_bytes}", *command]
        with _running(command, port) as server:
            yield server


def peer(module: str) -> contextlib.AbstractContextManager[Server]:
    port = free_ports()
    return _running([sys.executable, "-m", f"benchmarks.peers.{module}", str(port)], port)


@contextlib.contextmanager
def redis_server() -> Iterator[tuple[Server, redis.Redis]]:
    """With its append-only file synced once a second, its default, which favours it."""
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        raise RuntimeError("this benchmark needs valkey-server or redis-server on the PATH")
    port = free_ports(1)
    with scratch() as folder:
        options = ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--appendonly", "yes", "--save", ""]
        with _running([program, *options], port, says_ready=False) as server, redis.Redis("127.0.0.1", port) as client:
            for _ in range(200):
                with contextlib.suppress(redis.ConnectionError):
                    client.ping()
                    break
                time.sleep(0.05)
            yield server, client
