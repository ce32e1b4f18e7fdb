"""Running the daemon."""

import gc
import os
import signal
import sys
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
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: sys.exit(0))  # Until it serves, there is nothing to drain.

    from ..config import load
    from ..logs import log_to_stderr
    from ..server.daemon import Daemon

    log_to_stderr()
    with Daemon(load(file, os.environ, flags)) as daemon:
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, lambda *_: daemon.stop())
        # Slow work must hand the interpreter back quickly, and collections need not walk the libraries.
        sys.setswitchinterval(0.0003)
        gc.freeze()
        print(f"conjugated is ready on {daemon.endpoints['commands']}", flush=True)
        daemon.run()
