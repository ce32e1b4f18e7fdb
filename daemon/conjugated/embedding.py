"""A daemon on a thread of the calling process.

It is the ordinary daemon with an ordinary client. They talk over Unix sockets in a private folder, so no port is
opened and no key is needed.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conjugated_client import Client

from .config import ZEROMQ_SOCKETS, Cluster, Config, Endpoints, Security, load
from .server.daemon import Daemon

AnyPath = str | os.PathLike[str]


@contextlib.contextmanager
def run_embedded(data: AnyPath | None, file: AnyPath | None, client_options: dict[str, Any]) -> Iterator[Client]:
    """Starts a daemon with the settings in `file`, and gives a client of it. Without `data`, nothing outlasts it."""
    with tempfile.TemporaryDirectory(prefix="conjugated-") as private:
        config = _private_config(private, data, file)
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


def _private_config(private: str, data: AnyPath | None, file: AnyPath | None) -> Config:
    """The file's settings, without all that would reach beyond the folder `private`. Variables are not read."""
    data_folder = os.fspath(data or Path(private, "data"))
    config = load(Path(file) if file else None, environment={}, flags={"data": data_folder})
    config.endpoints = Endpoints(*(f"ipc://{private}/{name}" for name in ZEROMQ_SOCKETS))
    config.http.enabled = False
    config.statsd.endpoint = None
    config.security = Security()
    config.cluster = Cluster()
    return config
