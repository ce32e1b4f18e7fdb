"""How `limits.megabytes` is shared out.

What the interpreter and its libraries take comes off first. Of the rest:

- the streams may fill a quarter;
- one and a half times their size is set aside, because a commit, a snapshot or a growing table copies them;
- requests that wait for their turn, and replies that wait for their reader, may fill a sixteenth each;
- reads share what remains, which is at least a quarter, and so enough for a backup.
  Each one claims its memory before it uses any.
"""

import contextlib
import contextvars
import os
import resource
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from conjugated_client.protocol.errors import OverLimit, Unavailable

MEGABYTE = 1 << 20
MACHINE_SHARE = 0.5  # Other programs run there too.
CONTAINER_SHARE = 0.8
_COPIES = 1.5

Result = TypeVar("Result")


def process_bytes() -> tuple[int, int]:
    """This process's address space and its resident memory; zeros on a system that does not tell."""
    with contextlib.suppress(OSError):
        mapped, resident = Path("/proc/self/statm").read_text().split()[:2]
        return int(mapped) * resource.getpagesize(), int(resident) * resource.getpagesize()
    return 0, 0


def container_bytes(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """The memory limits of this process's control groups and their ancestors, in either version of them."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                    limits.append(int((root / controllers / folder.relative_to("/") / name).read_text()))
    return limits


def default_megabytes() -> int:
    """A safe share of the machine, the container or the process's own limit, whichever is least."""
    machine = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    shares = [MACHINE_SHARE * machine, *(CONTAINER_SHARE * limit for limit in container_bytes())]
    mapped, resident = process_bytes()
    for limited in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(limited)[0]) != resource.RLIM_INFINITY:
            # These limits also count memory that is reserved and never used, such as threads' stacks.
            shares.append(resident + max(limit - mapped, 0) / 3)
    return max(int(min(shares)) // MEGABYTE, 1)


class Budget:
    """`base_bytes` is what the process takes without any stream. The default limit is none to speak of."""

    def __init__(self, megabytes: int = 1 << 30, base_bytes: int = 0) -> None:
        self.megabytes = megabytes
        limit = megabytes * MEGABYTE
        # Under a limit that the libraries alone nearly reach, the daemon still does some work, and logs a warning.
        self.is_too_small = limit - base_bytes < limit // 4
        self._usable = max(limit - base_bytes, limit // 4)
        self.stream_bytes = self._usable // 4
        self.queue_bytes = self._usable // 16
        self._claimed = 0
        self._lock = threading.Lock()  # Workers claim too.

    def over_limit(self, what: str, size: float) -> OverLimit:
        return OverLimit(
            f"{what} needs about {size / MEGABYTE:.0f} MB, which is more than the daemon's limit of "
            f"{self.megabytes} MB leaves for it (limits.megabytes)"
        )

    def check_request(self, size: int) -> None:
        """Refuses a request that is too large to be worked through, even alone."""
        if size > self._usable // 8:
            raise self.over_limit("a request of this size", 6 * size)

    def take(self, size: int, already: int, held_by_streams: int) -> None:
        """Adds to the claims of a read that holds some bytes `already`."""
        set_aside = (1 + _COPIES) * min(held_by_streams, self.stream_bytes) + 2 * self.queue_bytes
        capacity = self._usable - set_aside
        if already + size > capacity:
            raise self.over_limit("this request", already + size)
        with self._lock:
            if self._claimed + size > capacity:
                raise Unavailable("other requests hold the memory that this one needs (limits.megabytes)")
            self._claimed += size

    def give_back(self, size: int) -> None:
        with self._lock:
            self._claimed -= size


class Reservation:
    """The memory that one read has claimed, from its start on the daemon's thread to its end on a worker's."""

    __slots__ = ("_budget", "_held_by_streams", "size")

    def __init__(self, budget: Budget, held_by_streams: int) -> None:
        self._budget = budget
        self._held_by_streams = held_by_streams
        self.size = 0

    def run(self, work: Callable[..., Result], *arguments: object) -> Result:
        """Calls `work`, whose claims go to this reservation."""
        token = _reservation.set(self)
        try:
            return work(*arguments)
        finally:
            _reservation.reset(token)

    @contextlib.contextmanager
    def for_task(self) -> Iterator[None]:
        """For a read that is one asyncio task: its claims go here, and end with the block."""
        _reservation.set(self)
        try:
            yield
        finally:
            self.release()

    def add(self, size: int) -> None:
        self._budget.take(size, self.size, self._held_by_streams)
        self.size += size

    def release(self) -> None:
        if self.size:
            self._budget.give_back(self.size)
            self.size = 0


_reservation: contextvars.ContextVar[Reservation | None] = contextvars.ContextVar("reservation", default=None)


def claim(size: float) -> None:
    """Says that the read under way is about to use this many more bytes. Refuses if they are not to be had."""
    if (reservation := _reservation.get()) is not None:
        reservation.add(int(size))
