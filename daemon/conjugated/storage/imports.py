"""What the daemon remembers of imported files, so that `conjugated import` can go on where it stopped.

The daemon does not read a file's progress: that is the importer's own text. It only finds files by their clues,
which are checksums, and keeps the whole within a bound.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from conjugated_client.protocol.messages import ImportedFile

from ..streams.records import Record

MOST_FILE_BYTES = 64 << 20
MOST_FOUND = 64
CLUE = np.dtype("<u4")
_OVERHEAD_BYTES = 500  # About what Python needs to hold one file's record.


class Remember(Record, tag="remember"):
    """The progress of a file's import. A record without progress forgets the file."""

    destination: str
    name: str
    clues: bytes = b""
    progress: str = ""

    @classmethod
    def of(cls, file: ImportedFile) -> "Remember":
        """The record that stores a file."""
        return cls(file.destination, file.name, np.array(file.clues, CLUE).tobytes(), file.progress)

    def as_message(self) -> ImportedFile:
        """The file as the protocol carries it."""
        return ImportedFile(self.destination, self.name, np.frombuffer(self.clues, CLUE).tolist(), self.progress)

    @property
    def digest(self) -> int:
        """128 bits that stand for the file and its progress."""
        return int.from_bytes(hashlib.sha256((self.name + self.progress).encode()).digest()[:16])

    @property
    def held_bytes(self) -> int:
        return len(self.clues) + len(self.progress) + _OVERHEAD_BYTES


class ImportedFiles:
    """The files of each destination, which stands for where their rows go."""

    def __init__(self) -> None:
        # In both, the file that was saved longest ago comes first.
        self._files: OrderedDict[tuple[str, str], Remember] = OrderedDict()
        self._by_destination: dict[str, dict[str, Remember]] = {}
        # The exclusive or of the digests of each destination's files, which one file's change updates in one step.
        self._revisions: dict[str, int] = {}
        self._held_bytes = 0

    @property
    def destinations(self) -> list[str]:
        """Those that have a file."""
        return list(self._by_destination)

    def revision(self, destination: str) -> str:
        """A text that changes when one of the destination's files is saved or forgotten."""
        return f"{self._revisions.get(destination, 0):x}"

    def find(self, destination: str, clues: list[int] | None) -> list[Remember]:
        """The files that share the most clues with these, and among equals the newest first.

        Without clues it gives all files, from the oldest on.
        """
        files = list(self._by_destination.get(destination, {}).values())
        if clues is None:
            return files
        files.reverse()
        if not files:
            return []
        held = np.frombuffer(b"".join(file.clues for file in files), CLUE)
        ends = np.cumsum([len(file.clues) // CLUE.itemsize for file in files])
        hits = np.flatnonzero(np.isin(held, np.array(clues, CLUE)))
        shared = np.bincount(np.searchsorted(ends, hits, side="right"), minlength=len(files))
        best = np.argsort(-shared, kind="stable")[:MOST_FOUND]
        return [files[position] for position in best.tolist() if shared[position]]

    def next_to_forget(self, most: int) -> Remember | None:
        """The record that forgets the oldest file, while there are more than `most` or they take too much room."""
        if len(self._files) <= most and self._held_bytes <= MOST_FILE_BYTES:
            return None
        return Remember(*next(iter(self._files)))

    def replay(self, record: Remember) -> None:
        """Applies a record."""
        key = record.destination, record.name
        files = self._by_destination.setdefault(record.destination, {})
        revision = self._revisions.pop(record.destination, 0)
        if replaced := files.pop(record.name, None):
            self._held_bytes -= replaced.held_bytes
            revision ^= replaced.digest
            del self._files[key]
        if record.progress:
            files[record.name] = record
            self._files[key] = record
            self._held_bytes += record.held_bytes
            revision ^= record.digest
        if files:
            self._revisions[record.destination] = revision
        else:
            del self._by_destination[record.destination]

    def snapshot(self) -> Iterator[Remember]:
        """The records that rebuild all of this."""
        yield from self._files.values()
