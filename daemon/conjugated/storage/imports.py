"""What the daemon remembers of imported files, so that `conjugated import` can go on where it stopped.

The daemon does not read a file's progress: that is the importer's own text. It only finds files by their clues,
which are checksums, and keeps the whole within a bound.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from ..streams.records import Record

MOST_FILE_BYTES = 64 << 20
MOST_FOUND = 16
CLUE = np.dtype("<u4")
_OVERHEAD_BYTES = 500  # About what Python needs to hold one file's record.


class Remember(Record, tag="remember"):
    """The progress of a file's import. A record without progress forgets the file."""

    destination: str
    name: str
    clues: bytes = b""
    progress: str = ""

    @property
    def held_bytes(self) -> int:
        return len(self.clues) + len(self.progress) + _OVERHEAD_BYTES


class ImportedFiles:
    """The files of each destination, which is the set of streams that their rows go to."""

    def __init__(self) -> None:
        # In both, the file that was saved longest ago comes first.
        self._files: OrderedDict[tuple[str, str], Remember] = OrderedDict()
        self._by_destination: dict[str, dict[str, Remember]] = {}
        self._held_bytes = 0

    def revision(self, destination: str) -> str:
        """A text that changes when one of the destination's files is saved."""
        files = self._by_destination.get(destination)
        if not files:
            return ""
        newest = next(reversed(files.values()))
        return hashlib.sha256((newest.name + newest.progress).encode()).hexdigest()[:32]

    def find(self, destination: str, clues: list[int]) -> list[Remember]:
        """The files that share the most clues with these. Among equals, the newest comes first."""
        files = list(reversed(self._by_destination.get(destination, {}).values()))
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
        if record.name in files:
            self._held_bytes -= files.pop(record.name).held_bytes
            del self._files[key]
        if record.progress:
            files[record.name] = record
            self._files[key] = record
            self._held_bytes += record.held_bytes
        if not files:
            del self._by_destination[record.destination]

    def snapshot(self) -> Iterator[Remember]:
        """The records that rebuild all of this."""
        yield from self._files.values()
