"""What the daemon keeps of a file between imports, and how it is fetched and stored.

A file is counted in rounds. A round's stretch of the file is stored before any of it is sent, and its batches are
numbered by their place in that stretch. So whoever finds a round under way can send the very same batches, and the
daemon applies those that it lacks. Only then does a round begin for rows that were added since.
"""

import secrets
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, FindImports, ImportedFile, SaveImports, UndoImport

from .blocks import Position
from .outline import Outline
from .scope import Scope

_NUMBERS_IN_ROUND = 1 << 32
_SAVED_AT_ONCE_BYTES = 2 << 20  # With one more file of the largest size, this still fits into a request.
_SAVED_FILE_OVERHEAD_BYTES = 2500  # For its clues. It also keeps a request's number of files within the limit.


class UnendedLine(Struct):
    """A last line that was counted although it had no line end. See `last_line`."""

    undo: list[UndoImport] | None  # None if it cannot be undone.


class Counted(Struct, omit_defaults=True):
    """How far the finished rounds have come."""

    end: Position  # Behind the last row that has its line end.
    until: float | None  # Rows from this time on were skipped.
    # How the file writes numbers and dates, which a few new rows may not show.
    decimal: str | None = None
    date_orders: list[str] | None = None
    unended: UnendedLine | None = None


class Applied(Struct, frozen=True):
    """The numbers of the batches that a daemon has applied: all below a floor, and some others."""

    floor: int = 0
    others: frozenset[int] = frozenset()

    def __contains__(self, number: int) -> bool:
        return number < self.floor or number in self.others

    def __or__(self, other: "Applied") -> "Applied":
        return Applied(max(self.floor, other.floor), self.others | other.others)


class Round(Struct, omit_defaults=True):
    """Work that was begun. It reaches from `Counted.end` to the end of the file's outline."""

    until: float | None
    cuts: int  # A checksum of where its blocks begin.
    again: bool = False
    shared: bool = False  # More than one run has taken it up, so none knows all that was sent.
    old_fingerprint: str | None = None  # If version 0.1 began it.
    undo: list[UndoImport] = []  # Of a counted line that turned out to be half written.
    restored: Applied = Applied()  # The batches that came back with the streams of a backup.


class Progress(Struct, omit_defaults=True):
    """One imported file, as far as some streams are concerned."""

    name: str
    outline: Outline
    scope: Scope
    counted: Counted
    rounds: int = 0  # Finished ones.
    under_way: Round | None = None
    doubt: str | None = None  # Why it is not known which rows the streams hold, if it is not.

    def numbering(self) -> tuple[str, range]:
        """The lasting producer that sends the round under way, and the round's numbers. The last one closes it."""
        if self.under_way and self.under_way.old_fingerprint:
            return self.under_way.old_fingerprint, range(1, FINISHED + 1)
        first = self.rounds * _NUMBERS_IN_ROUND + 1
        return self.name, range(first, first + _NUMBERS_IN_ROUND)

    def in_doubt(self, cause: str) -> "Progress":
        """This progress, marked so that it stops any import of the file."""
        return replace(self, under_way=None, doubt=cause)

    def without_streams(self) -> "Progress":
        """This progress with an empty scope. Saving that forgets the file."""
        return replace(self, scope=Scope({}))

    def as_message(self, destination: str) -> ImportedFile:
        """What the daemon is to keep."""
        if not self.scope:
            return ImportedFile(destination, self.name)
        return ImportedFile(destination, self.name, self.outline.clues, msgspec.json.encode(self).decode())

    @staticmethod
    def of(file: ImportedFile) -> "Progress":
        """Reads what the daemon or a backup has kept."""
        try:
            return msgspec.json.decode(file.progress, type=Progress)
        except msgspec.DecodeError as error:
            raise Refused(f"the progress of an imported file is damaged, or from a newer release: {error}") from None


def new_name() -> str:
    """A name for a record of progress, and so for the lasting producer that sends its rounds."""
    return secrets.token_hex(8)


class Ledger:
    """The daemon's files for one destination. A `save` succeeds only if they are still as `find` last saw them."""

    def __init__(self, client: Client, destination: str) -> None:
        self._client = client
        self._destination = destination
        self.revision = ""

    def find(self, outline: Outline | None = None) -> list[Progress]:
        """The files that have something in common with an outline, the likeliest first; or else all files."""
        request = FindImports(self._destination, outline.clues if outline else None)
        self.revision, found = self._client.perform(request, giving(tuple[str, list[ImportedFile]]))
        return [Progress.of(file) for file in found]

    def save(self, changed: Sequence[Progress]) -> bool:
        """Stores files, in one step unless they take megabytes. Gives false if someone else stored anything first."""
        for files in self._in_requests(changed):
            revision = self._client.perform(SaveImports(self.revision, files), giving(str | None))
            if revision is None:
                return False
            self.revision = revision
        return True

    def _in_requests(self, changed: Sequence[Progress]) -> Iterator[list[ImportedFile]]:
        files: list[ImportedFile] = []
        size = 0
        for progress in changed:
            files.append(progress.as_message(self._destination))
            size += len(files[-1].progress.encode()) + _SAVED_FILE_OVERHEAD_BYTES
            if size >= _SAVED_AT_ONCE_BYTES:
                yield files
                files = []
                size = 0
        if files:
            yield files

    def current(self, progress: Progress) -> Progress | None:
        """A file as it is stored now. This counts as a `find`."""
        return next((each for each in self.find(progress.outline) if each.name == progress.name), None)
