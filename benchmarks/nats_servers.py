"""Three real NATS servers on loopback, for the cluster's benchmarks and tests."""

import functools
import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any, Self

from conjugated.cluster.bus import OLDEST_SAFE_SERVER

from .servers import free_ports


def nats_program() -> str | None:
    return shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")


@functools.cache
def can_sync() -> bool:
    """Whether the server on the PATH is one that daemons accept with their default settings."""
    said = subprocess.run([str(nats_program()), "--version"], check=True, capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", said)[:3])) >= OLDEST_SAFE_SERVER


class NatsServers:
    """They sync every write if they can. `sync` is the daemons' setting to match."""

    def __init__(self, folder: Path, extra: str = "", size: int = 3) -> None:
        self.sync, syncing = ("disk", ", sync_interval: always") if can_sync() else ("os", "")
        self.folder, self.port, self.size = folder, free_ports(3 * size), size
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.urls = [f"nats://127.0.0.1:{self.port + number}" for number in range(size)]
        routes = [f"nats://127.0.0.1:{self.port + size + number}" for number in range(size)]
        for number in range(size):
            cluster = (
                f"cluster {{ name: c, listen: 127.0.0.1:{self.port + size + number}, routes: {json.dumps(routes)} }}"
            )
            (folder / f"{number}.conf").write_text(
                f"server_name: n{number}\nlisten: 127.0.0.1:{self.port + number}\n"
                'write_deadline: "2s"\n'  # As in the shipped settings.
                f"http: 127.0.0.1:{self.port + 2 * size + number}\n"
                f'jetstream {{ store_dir: "{folder / str(number)}", max_file_store: 1TB{syncing} }}\n'
                f"{cluster * (size > 1)}\n{extra}"
            )

    def start(self, *numbers: int) -> Self:
        for number in numbers or range(self.size):
            command = [str(nats_program()), "-c", f"{number}.conf", "-l", f"{number}.log"]
            self.processes[number] = subprocess.Popen(command, cwd=self.folder)
            deadline = time.monotonic() + 60  # One at a time: on a busy machine, 2.10.27 can start mute.
            while not self._listens(number):
                if time.monotonic() > deadline or self.processes[number].poll() is not None:
                    raise RuntimeError(f"NATS server {number} did not start")
                time.sleep(0.05)
        return self

    def _listens(self, number: int) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port + number))

    def report(self, number: int, page: str) -> Any:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port + 2 * self.size + number}/{page}") as response:
            return json.load(response)

    def kill(self, *numbers: int) -> None:
        for number in numbers or self.processes:
            self.processes[number].kill()
            self.processes[number].wait()

    def close(self) -> None:
        self.kill()
