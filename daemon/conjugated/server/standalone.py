"""The backend of a daemon that stands alone: when commits are written to its data folder, and on which thread.

The service gathers a commit, a thread of this module writes it, and the outcome comes back through the mailbox. Only
one write is under way at a time. Changes that arrive meanwhile go into the next commit together, so the busier the
daemon is, the more changes share each sync of the disk.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ..budget import Budget
from ..config import Config
from ..service.engine import Engine
from ..service.housekeeping import log_differing_rules
from ..service.local import LocalService
from ..storage.journal import Journal, StorageError
from ..storage.state import Pieces
from ..storage.suspects import Suspects
from .mailbox import Mailbox

PUSH_COMMIT_SECONDS = 0.05  # Between commits that no reply waits for.
RETRY_COMMIT_SECONDS = 0.25  # Before a commit that failed is written again.


class Standalone:
    """A `Backend` that keeps the state in a journal in the data folder."""

    def __init__(self, config: Config, budget: Budget, mailbox: Mailbox, resources: contextlib.ExitStack) -> None:
        self._mailbox = mailbox
        journal = Journal(Path(config.data), config.sync == "disk")
        self._journal = resources.enter_context(contextlib.closing(journal))
        engine = Engine(config, self._journal.open(), self.now(), budget)
        suspects = Suspects(Path(f"{journal.path}-applying"))
        resources.callback(suspects.close)
        self.service = LocalService(engine, mailbox.run_slowly, self._read_back, suspects)
        self._writer = resources.enter_context(ThreadPoolExecutor(1, "conjugated-commit"))
        self._written: Future[None] | None = None  # The latest write.
        self._writing = False  # True until the daemon's thread has heard how that write ended.
        self._finishing = False
        self._commit_due = 0.0

    @contextlib.contextmanager
    def started(self, subscribed: Callable[[], list[bytes]]) -> Iterator[None]:
        log_differing_rules(self.service.engine)
        yield

    def now(self) -> float:
        return time.time()

    @property
    def disk_bytes(self) -> int:
        return self._journal.disk_bytes

    @property
    def commit_due(self) -> float:
        if self._writing or not self.service.has_unstored:
            return math.inf
        return self._commit_due

    def commit(self) -> None:
        """Begins a write if one is due, which is at once if replies wait for it.

        Pushes are gathered for a while first, and a commit that failed is not hurried.
        """
        service = self.service
        hurried = service.owes_replies and service.commit is None
        if self._writing or not (hurried or time.monotonic() >= self._commit_due):
            return
        commit = service.commit or service.begin_commit(self.now())  # One that failed comes before any new one.
        if commit:
            self._writing = True
            self._written = self._writer.submit(self._journal.write, commit.pieces(), commit.snapshot)
            self._mailbox.when_done(self._written, self._report)

    def _report(self, written: Future[None]) -> None:
        """Tells the service how a write ended, and sets the time of the next."""
        self._writing = False
        if error := written.exception():
            cause = f"writing to {self._journal.path} failed: {error}"
            self.service.commit_failed(cause, self.now())
            if self._finishing:
                raise StorageError(f"stopped with data that was never acknowledged: {cause}")
        else:
            self.service.commit_succeeded()
        self._commit_due = time.monotonic() + (RETRY_COMMIT_SECONDS if error else PUSH_COMMIT_SECONDS)

    def _read_back(self) -> Pieces:
        """All that has been committed, for a recovery. It waits for the write under way.

        A commit that failed is still to be written, so it counts too. If it is a snapshot, it replaces the journal.
        """
        has_failed = self._written and self._written.exception()  # This is the call that waits.
        failed = self.service.commit if has_failed else None
        if failed is None or not failed.snapshot:
            yield from self._journal.read_back()
        if failed is not None:
            yield from ((piece, failed.snapshot) for piece in failed.pieces())

    def keep_house(self, now: float) -> None:
        self.service.keep_house(now)

    def finish(self, wait: Callable[[], None]) -> None:
        """Commits until nothing is left. A write that fails now raises `StorageError`, and is not tried again."""
        self._finishing = True
        while self.service.has_unstored:
            self._commit_due = 0.0
            self.commit()
            if self._writing:
                wait()
