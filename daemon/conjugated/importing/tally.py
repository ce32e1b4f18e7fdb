"""What became of an import's rows, and the report at its end."""

import heapq
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import click

from conjugated_client import Refused
from conjugated_client.display import printable

SHOWN_REFUSALS = 20


class Located(NamedTuple):
    """A value that remembers its line, on its way through a refusal."""

    value: Any
    line: int

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass
class Tally:
    """The counts of one run. The daemon's refusals arrive on another thread."""

    sent: int = 0
    earlier: int = 0  # Observations that the daemon had from a run that this one resumes.
    skipped_late: int = 0
    taken_back: int = 0
    refused: int = 0  # Here or by the daemon.
    refused_by_daemon: int = 0
    assumed_zone: str | None = None
    left_last_line: bool = False
    first_refusals: list[tuple[int, str]] = field(default_factory=list)  # Lines and causes, by line.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def counted(self) -> int:
        """The observations that the daemon has taken, in this run or in one that this resumes."""
        return self.sent - self.refused_by_daemon + self.earlier

    def refuse(self, line: int, cause: str) -> None:
        """Notes a row that does not count."""
        with self.lock:
            self.refused += 1
            if len(self.first_refusals) < SHOWN_REFUSALS or line < self.first_refusals[-1][0]:
                self.first_refusals = heapq.nsmallest(SHOWN_REFUSALS, [*self.first_refusals, (line, cause)])

    def on_refused(self, error: Refused) -> None:
        """Notes an observation that the daemon refused."""
        self.refused_by_daemon += 1
        self.refuse(error.value.line, str(error))

    def show_refusals(self) -> None:
        """Prints the first refusals, with their lines."""
        for line, cause in self.first_refusals:
            click.echo(printable(f"line {line}: {cause}"), err=True)
        if self.refused > len(self.first_refusals):
            click.echo(f"and {self.refused - len(self.first_refusals)} more", err=True)

    def report(self) -> None:
        """Prints the refusals and the counts."""
        if self.assumed_zone:
            click.echo(f"times without a zone were read as {self.assumed_zone}; see --timezone", err=True)
        if self.left_last_line:
            click.echo("the last line is still being written, so it is left for the next import", err=True)
        self.show_refusals()
        remarks = {
            "sent by an earlier run": self.earlier,
            "skipped by --until": self.skipped_late,
            "taken back from a line that was unfinished": self.taken_back,
        }
        counts = [f"{self.sent - self.refused_by_daemon} observations taken", f"{self.refused} refused"]
        click.echo(", ".join(counts + [f"{count} {what}" for what, count in remarks.items() if count]))
