"""Running the daemon."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click


@click.command()
@click.option("--config", "file", type=click.Path(path_type=Path), envvar="CONJUGATED_CONFIG", help="A TOML file.")
@click.option("--data", metavar="DIR", help="Where the state is kept.  [default: the user's data folder]")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The first of its ports; 0 picks free ones.  [default: 7410]")
@click.option("--insecure", is_flag=True, default=None, help="Listen beyond loopback without keys.")
def serve(file: Path | None, **flags: Any) -> None:
    """Run the daemon until it is sent SIGTERM or SIGINT."""

    def announce(endpoints: dict[str, str]) -> None:
        dashboard = f", with its dashboard at {endpoints['http']}/" if "http" in endpoints else ""
        print(f"conjugated is ready on {endpoints['commands']}{dashboard}", flush=True)

    run_daemon(file, os.environ, flags, announce)


def run_daemon(
    file: Path | None, environment: Mapping[str, str], flags: dict[str, Any], announce: Callable[[dict[str, str]], None]
) -> None:
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: sys.exit(0))  # Until it serves, there is nothing to drain.

    from ..config import load
    from ..logs import log_to_stderr
    from ..server.daemon import Daemon

    log_to_stderr()
    _keep_heap()
    with Daemon(load(file, environment, flags)) as daemon:
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, lambda *_: daemon.stop())
        # Slow work must hand the interpreter back quickly, and collections need not walk the libraries.
        sys.setswitchinterval(0.0003)
        gc.freeze()
        announce(daemon.endpoints)
        daemon.run()


def _keep_heap() -> None:
    """Has glibc reuse freed batches, where it would give each back and fault its pages in again.

    Freeing one mapped block raises its thresholds to that block's size. That holds for the whole process, so an
    embedded daemon does not do it.
    """
    import numpy as np

    np.empty(16 << 20, np.uint8)
