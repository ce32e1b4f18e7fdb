"""A daemon for live Bayesian estimation. Programs talk to it through `conjugated_client`."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conjugated_client import Client


@contextlib.contextmanager
def embedded(
    data: str | os.PathLike[str] | None = None, config: str | os.PathLike[str] | None = None, **client_options: Any
) -> Iterator["Client"]:
    """Runs a daemon inside this process, on private sockets, and gives a client of it.

    Without `data`, a folder to keep them in, the streams end with the block. Of the settings file
    `config`, the rules, limits and `sync` apply.
    """
    from .embedding import run_embedded  # The engine is slow to import.

    with run_embedded(data, config, client_options) as client:
        yield client
