"""What the daemon keeps of a file between imports, and how it is fetched and stored.

A file is counted in rounds. A round's stretch of the file is stored before any of it is sent, and its batches are
numbered by their place in that stretch. So whoever finds a round under way can send the very same batches, and the
daemon applies those that it lacks. Only then does a round begin for rows that were added since.
"""

import hashlib

import msgspec
from msgspec import Struct

from conjugated_client import Client
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, FindImports, Retract, SaveImport

from .blocks import Position
from .outline import Outline
from .plan import Plan

_NUMBERS_IN_ROUND = 1 << 32


class Counted(Struct, omit_defaults=True):
    """How far the finished rounds have come."""

    end: Position  # Behind the last row that has its line end.
    until: float | None  # Rows from this time on were skipped.
    # A last line without a line end is counted too. These take it back, should it turn out to be half of a row.
    provisional: list[Retract] = []
    # How the file writes numbers and dates, which a few new rows may not show.
    decimal: str | None = None
    date_orders: list[str] | None = None


class Round(Struct, omit_defaults=True):
    """Work that was begun. It reaches from `Counted.end` to the end of the file's outline."""

    until: float | None
    cuts: int  # A checksum of where its blocks begin.
    again: bool = False
    shared: bool = False  # More than one run has taken it up, so none knows all that was sent.
    old_fingerprint: str | None = None  # If version 0.1 began it.


class Progress(Struct, omit_defaults=True):
    """One imported file."""

    name: str
    outline: Outline
    counted: Counted
    rounds: int = 0  # Finished ones.
    under_way: Round | None = None

    def numbering(self) -> tuple[str, range]:
        """The lasting producer that sends the round under way, and the round's numbers. The last one closes it."""
        if self.under_way and self.under_way.old_fingerprint:
            return self.under_way.old_fingerprint, range(1, FINISHED + 1)
        first = self.rounds * _NUMBERS_IN_ROUND + 1
        return self.name, range(first, first + _NUMBERS_IN_ROUND)


class Ledger:
    """The files that were imported into the same streams as a plan's."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        destination = msgspec.json.encode([plan.values, plan.stream, plan.stream_column])
        self._destination = hashlib.sha256(destination).hexdigest()[:32]
        self._revision = ""

    def find(self, outline: Outline) -> list[Progress]:
        """The files that have something in common with this one, the likeliest first."""
        request = FindImports(self._destination, outline.clues)
        self._revision, found = self._client.perform(request, giving(tuple[str, list[str]]))
        return [msgspec.json.decode(text, type=Progress) for text in found]

    def save(self, name: str, progress: Progress | None) -> bool:
        """Stores a file, or forgets it. Fails if another import has stored anything since the last `find`."""
        clues = progress.outline.clues if progress else []
        text = msgspec.json.encode(progress).decode() if progress else ""
        request = SaveImport(self._destination, self._revision, name, clues, text)
        saved: bool = self._client.perform(request, giving(bool))
        return saved

    def round_of(self, begun: Progress) -> Round | None:
        """A round as it is stored now, or None if it has ended. This counts as a `find`."""
        for each in self.find(begun.outline):
            if (each.name, each.rounds) == (begun.name, begun.rounds):
                return each.under_way
        return None
