"""What became of an import's rows, and the report at its end."""

import heapq
import threading
from dataclasses import dataclass, field

import click

from conjugated_client import Refused
from conjugated_client.display import printable

SHOWN_REFUSALS = 20


@dataclass
class Tally:
    """The counts of one run. The daemon's refusals arrive on another thread."""

    sent: int = 0
    earlier: int = 0
    skipped_late: int = 0
    taken_back: int = 0
    refused: int = 0
    refused_by_daemon: int = 0
    assumed_zone: str | None = None
    first: list[tuple[int, str]] = field(default_factory=list)
    last_refused: tuple[int, set[str | None]] = field(default_factory=lambda: (0, set()))  # A line, and its streams.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def counted(self) -> int:
        """The observations that the daemon has taken, in this run or in one that this resumes."""
        return self.sent - self.refused_by_daemon + self.earlier

    def refuse(self, line: int, cause: str) -> None:
        """Notes a row that does not count."""
        with self.lock:
            self.refused += 1
            if len(self.first) < SHOWN_REFUSALS or line < self.first[-1][0]:
                self.first = heapq.nsmallest(SHOWN_REFUSALS, [*self.first, (line, cause)])

    def on_refused(self, error: Refused) -> None:
        """Notes an observation that the daemon refused."""
        line = error.value.line
        self.refused_by_daemon += 1
        if line > self.last_refused[0]:
            self.last_refused = line, set()
        if line == self.last_refused[0]:
            self.last_refused[1].add(error.stream)
        self.refuse(line, str(error))

    def show_refusals(self) -> None:
        """Prints the first refusals, with their lines."""
        for line, cause in self.first:
            click.echo(printable(f"line {line}: {cause}"), err=True)
        if self.refused > len(self.first):
            click.echo(f"and {self.refused - len(self.first)} more", err=True)

    def report(self) -> None:
        """Prints the refusals and the counts."""
        if self.assumed_zone:
            click.echo(f"times without a zone were read as {self.assumed_zone}; see --timezone", err=True)
        self.show_refusals()
        remarks = {
            "sent by an earlier run": self.earlier,
            "skipped by --until": self.skipped_late,
            "taken back from a line that was unfinished": self.taken_back,
        }
        counts = [f"{self.sent - self.refused_by_daemon} observations taken", f"{self.refused} refused"]
        click.echo(", ".join(counts + [f"{count} {what}" for what, count in remarks.items() if count]))
