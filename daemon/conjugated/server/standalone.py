"""The backend of a daemon that stands alone: when commits are written to its data folder, and on which thread."""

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

PUSH_COMMIT_SECONDS = 0.05
RETRY_COMMIT_SECONDS = 0.25


class Standalone:
    def __init__(self, config: Config, budget: Budget, mailbox: Mailbox, resources: contextlib.ExitStack) -> None:
        self._mailbox = mailbox
        self._journal = resources.enter_context(contextlib.closing(Journal(Path(config.data), config.sync == "disk")))
        engine = Engine(config, self._journal.open(), self.now(), budget)
        suspects = resources.enter_context(contextlib.closing(Suspects(Path(f"{self._journal.path}-applying"))))
        self.service = LocalService(engine, mailbox.run_slowly, self._read_back, suspects)
        self._writer = resources.enter_context(ThreadPoolExecutor(1, "conjugated-commit"))
        self._written: Future[None] | None = None  # The latest write.
        self._writing = self._finishing = False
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
        return self._commit_due if not self._writing and self.service.has_unstored else math.inf

    def commit(self) -> None:
        """At once if replies wait for it. Pushes are gathered for a while, and a failed commit is not hurried."""
        service = self.service
        hurried = service.owes_replies and service.commit is None
        if self._writing or not (hurried or time.monotonic() >= self._commit_due):
            return
        if commit := service.commit or service.begin_commit(self.now()):
            self._writing = True
            self._written = self._writer.submit(self._journal.write, commit.pieces(), commit.snapshot)
            self._mailbox.when_done(self._written, self._report)

    def _report(self, written: Future[None]) -> None:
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
        """Waits for the write under way. A commit that failed is still to be written, so it counts too."""
        failed = self.service.commit if self._written and self._written.exception() else None
        if failed is None or not failed.snapshot:
            yield from self._journal.read_back()
        if failed is not None:
            yield from ((piece, failed.snapshot) for piece in failed.pieces())

    def keep_house(self, now: float) -> None:
        self.service.keep_house(now)

    def finish(self, wait: Callable[[], None]) -> None:
        self._finishing = True
        while self.service.has_unstored:
            self._commit_due = 0.0
            self.commit()
            if self._writing:
                wait()
