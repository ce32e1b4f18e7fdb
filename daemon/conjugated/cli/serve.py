"""The `serve` command, and running a daemon as the whole of a process.

Signal handlers, the garbage collector and the allocator belong to the process. So they are set up here and not in
`Daemon`, which can also be embedded in somebody else's program.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

# While a worker thread computes, the main thread waits this long for the interpreter each time it has to take it back.
# Python's default is 5 ms, which would be added to quick requests several times over.
_SWITCH_SECONDS = 0.0003
# Batches up to this size will reuse the heap's memory. See `_keep_heap`.
_HEAP_BLOCK_BYTES = 16 << 20


@click.command()
@click.option("--config", "file", type=click.Path(path_type=Path), envvar="CONJUGATED_CONFIG", help="A TOML file.")
@click.option("--data", metavar="DIR", help="Where the state is kept.  [default: the user's data folder]")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The first of its ports; 0 picks free ones.  [default: 7410]")
@click.option("--insecure", is_flag=True, default=None, help="Listen beyond loopback without keys.")
def serve(file: Path | None, **flags: Any) -> None:
    """Run the daemon until it is sent SIGTERM or SIGINT."""
    run_daemon(file, os.environ, flags, on_ready=_print_ready)


def _print_ready(endpoints: dict[str, str]) -> None:
    line = f"conjugated is ready on {endpoints['commands']}"
    if "http" in endpoints:
        line += f", with its dashboard at {endpoints['http']}/"
    print(line, flush=True)  # A script may be waiting for this line on a pipe.


def run_daemon(
    file: Path | None, environment: Mapping[str, str], flags: dict[str, Any], on_ready: Callable[[dict[str, str]], None]
) -> None:
    """Run a daemon until the process is told to stop.

    Its settings come from the file, the environment and the flags. `on_ready` gets its endpoints once it listens.
    """
    # This comes before the slow imports. Until the daemon serves, it has nothing to finish and can simply exit.
    _on_stop_signal(lambda: sys.exit(0))

    from ..config import load
    from ..logs import log_to_stderr
    from ..server.daemon import Daemon

    log_to_stderr()
    _keep_heap()
    config = load(file, environment, flags)
    with Daemon(config) as daemon:
        _on_stop_signal(daemon.stop)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # Later collections then skip all that exists now, which is mostly the libraries.
        on_ready(daemon.endpoints)
        daemon.run()


def _on_stop_signal(action: Callable[[], None]) -> None:
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: action())


def _keep_heap() -> None:
    """Make glibc's allocator reuse the memory of freed batches.

    By default it maps each large block afresh and gives it back when it is freed, so every batch pays for its page
    faults again. But freeing a mapped block raises the size from which it does so to that block's size (see
    M_MMAP_THRESHOLD in mallopt(3)). Allocating one large array and dropping it is therefore enough.
    """
    import numpy as np

    np.empty(_HEAP_BLOCK_BYTES, np.uint8)
