"""A daemon on a thread of the calling process."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conjugated_client import Client

from .config import ZEROMQ_SOCKETS, Cluster, Endpoints, Security, load
from .server.daemon import Daemon

AnyPath = str | os.PathLike[str]


@contextlib.contextmanager
def run_embedded(data: AnyPath | None, file: AnyPath | None, client_options: dict[str, Any]) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="conjugated-") as private:
        config = load(Path(file) if file else None, {}, {"data": os.fspath(data or Path(private, "data"))})
        config.endpoints = Endpoints(*(f"ipc://{private}/{name}" for name in ZEROMQ_SOCKETS))
        config.http.enabled, config.statsd.endpoint = False, None
        config.security, config.cluster = Security(), Cluster()
        with Daemon(config, owns_process=False) as daemon:
            thread = threading.Thread(target=daemon.run, name="conjugated-daemon", daemon=True)
            thread.start()
            try:
                # Empty keys override any that the environment names for another daemon.
                with Client(daemon.endpoints["commands"], key="", server_key="", **client_options) as client:
                    yield client
            finally:
                daemon.stop()
                thread.join()
