"""Where a daemon keeps its state: in its own data folder, or in a cluster."""

import contextlib
from collections.abc import Callable
from typing import Protocol

from ..budget import Budget
from ..config import Config
from ..service.base import Service
from .mailbox import Mailbox
from .standalone import Standalone


class Backend(Protocol):
    """What the daemon's loop needs of either sort of storage. It calls these from its own thread."""

    @property
    def service(self) -> Service:
        """What takes the requests and the pushes."""

    def now(self) -> float:
        """The time that requests are carried out at, in Unix seconds."""

    @property
    def disk_bytes(self) -> int:
        """The size of what is stored, for `status`."""

    @property
    def commit_due(self) -> float:
        """When `commit` next has work to do, on the monotonic clock."""

    def started(self, subscribed: Callable[[], list[bytes]]) -> contextlib.AbstractContextManager[None]:
        """Entered once the ports are this daemon's. `subscribed` gives the prefixes that subscribers want."""

    def commit(self) -> None:
        """Begins to store what has changed, if that is due."""

    def keep_house(self, now: float) -> None:
        """Does one round of upkeep, such as expiring streams and judging alerts."""

    def finish(self, wait: Callable[[], None]) -> None:
        """Stores all that was taken in. `wait` lets other threads report."""


def open_backend(config: Config, budget: Budget, mailbox: Mailbox, resources: contextlib.ExitStack) -> Backend:
    """The backend that the settings ask for. What it must close in the end is added to `resources`."""
    if not config.cluster.servers:
        return Standalone(config, budget, mailbox, resources)
    from ..cluster.backend import Clustered  # NATS is imported only where it is used.

    return Clustered(config, budget, mailbox.post, mailbox.workers)
