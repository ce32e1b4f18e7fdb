"""The data file: an SQLite table of checksummed pieces, first the snapshot's and then the journal's.

A *piece* is a few megabytes of encoded records. A commit appends its pieces in one transaction, and a snapshot
replaces all earlier ones in one. SQLite makes that atomic and durable, but two kinds of damage would pass it unseen:

- Changed or missing bytes within the table. So each piece has a CRC-32 that continues from that of the piece before.
- Commits lost from the end, since SQLite takes damage to its write-ahead log for a torn write. So a small *mark*
  file beside the database holds the position that the last synced commit reached. Positions only ever rise, and a
  database that ends before its mark has lost something that was acknowledged.
"""

import contextlib
import fcntl
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from conjugated_client.protocol.errors import ConjugatedError

from .state import Pieces, State

FORMAT_VERSION = 2
FILE_NAME = "conjugated.db"
_APPLICATION_ID = int.from_bytes(b"Conj")  # In SQLite's header, where it tells our files from other databases.
_LOG_LIMIT_BYTES = 16 << 20  # The write-ahead log is cut back to this after a large commit, such as a snapshot.
_CHECKPOINT_PAGES = 512  # The log is copied into the database once it has this many pages, or 8 MiB.
# A vacuum rewrites the whole file, so it waits until 32 MiB of pages are free, and eight times as many as are used.
_VACUUM_FREE_PAGES = 2048
_VACUUM_RATIO = 8
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE pieces (
        position INTEGER PRIMARY KEY,
        in_snapshot INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        records BLOB NOT NULL
    );
"""


class StorageError(ConjugatedError):
    """The data folder or a data file cannot be used."""

    code = "storage"


class _End(NamedTuple):
    """Where the stored pieces end."""

    position: int = 0  # Of the next piece.
    checksum: int = 0  # Of the last one.


def _insert(database: sqlite3.Connection, pieces: Iterable[bytes], snapshot: bool, end: _End) -> _End:
    """Appends pieces at `end`, and gives the new end. Checksums chain, so a missing piece shows too."""
    position, checksum = end
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        database.execute("INSERT INTO pieces VALUES (?, ?, ?, ?)", (position, snapshot, checksum, piece))
        position += 1
    return _End(position, checksum)


def _sync_folder(folder: Path) -> None:
    """A new or renamed file outlasts a loss of power only once its folder is synced too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A draft, readable by its owner only, that takes the place of `path` once it is complete and synced."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
        try:
            yield Path(draft.name)
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    _sync_folder(path.parent)


def write_data_file(path: Path, snapshot: Iterable[bytes]) -> None:
    """Writes a new data file that holds one snapshot. It appears whole or not at all."""
    with whole_file(path) as draft, contextlib.closing(sqlite3.connect(draft)) as database:
        # A draft needs none of SQLite's own safeguards, since it is synced once and only then takes its name.
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA)
        with database:
            _insert(database, snapshot, True, _End())


def read_data_file(path: Path) -> State:
    """The state that a data file holds. It changes nothing on disk, whatever it finds there."""
    state, _ = _read(path)
    return state


def _read_only_uri(path: Path) -> str:
    """How to open a database untouched: even a read-only connection would create or rewrite its log's index."""
    if not Path(f"{path}-wal").exists():
        options = "immutable=1"
    elif Path(f"{path}-shm").exists():
        options = "mode=ro&readonly_shm=1"
    else:
        options = "mode=ro"
    return f"{path.resolve().as_uri()}?{options}"


def _read(path: Path) -> tuple[State, _End]:
    """Checks a data file and replays it."""
    try:
        with path.open("rb"):  # For a plainer message than SQLite's if it is missing or not ours to read.
            pass
        with contextlib.closing(sqlite3.connect(_read_only_uri(path), uri=True)) as database:
            _check_format(database, path)
            state = State(_checked_pieces(database))
            query = "SELECT position + 1, checksum FROM pieces ORDER BY position DESC LIMIT 1"
            last = database.execute(query).fetchone()
            return state, _End(*last) if last else _End()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"{path} is damaged, and was left as it is: {error}") from None


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    """Raises unless this is a data file of a version that can be read, and SQLite finds its structure sound."""
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is empty, or no data file of conjugated's")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not 1 <= version <= FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, from a newer release; this one reads up to {FORMAT_VERSION}"
        )
    (finding,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if finding != "ok":
        raise sqlite3.DatabaseError(" ".join(finding.split()))


def _checked_pieces(database: sqlite3.Connection, end: int = 1 << 62) -> Pieces:
    """The pieces before position `end`, by default all. Raises at the first that does not match its checksum."""
    running = 0
    rows = database.execute("SELECT * FROM pieces WHERE position < ? ORDER BY position", [end])
    for position, in_snapshot, checksum, piece in rows:
        # Damage can change a value's type too. No checksum is negative.
        running = zlib.crc32(piece, running) if isinstance(piece, bytes) else -1
        if running != checksum:
            raise sqlite3.DatabaseError(f"piece {position} does not match its checksum")
        yield piece, bool(in_snapshot)


class Journal:
    """A data folder, held by this process alone. After `open`, one thread at a time may write.

    With `sync`, a write returns only once it is on the disk. Without, it outlasts the process but not the machine.
    """

    def __init__(self, folder: Path, sync: bool) -> None:
        self.path = folder / FILE_NAME
        self._mark_path = folder / f"{FILE_NAME}-mark"
        self._sync = sync
        self._database: sqlite3.Connection | None = None
        self._mark: int | None = None  # The mark file's descriptor.
        self._end = _End()  # Of the last write that succeeded.
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"cannot use the data folder {folder}: {error.strerror}") from None
        try:
            # The system releases this lock when the process ends, so a crash leaves none behind.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise StorageError(f"the data folder {folder} is in use by another daemon") from None

    def open(self) -> State:
        """Reads the state, from a new data file if there is none. Nothing is changed until the file has passed."""
        try:
            if not self.path.exists():
                self._create()
            state, self._end = _read(self.path)
            self._check_mark()
            self.path.chmod(0o600)
            self._database = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            self._prepare_to_write(self._database)
            self._mark = os.open(self._mark_path, os.O_WRONLY | os.O_CREAT, 0o600)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot write to {self.path}: {error}") from None
        return state

    def _create(self) -> None:
        if Path(f"{self.path}-wal").exists() or self._mark_path.exists():
            raise StorageError(f"the data folder is damaged: {self.path} is missing, but not its companions")
        write_data_file(self.path, [])
        _sync_folder(self.path.resolve().parent.parent)  # The data folder itself may be new.

    def _prepare_to_write(self, database: sqlite3.Connection) -> None:
        # `fullfsync` makes macOS flush the drive's cache. `secure_delete` would write zeros over each replaced journal.
        database.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {"FULL" if self._sync else "NORMAL"};
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = OFF;
            PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES};
            PRAGMA journal_size_limit = {_LOG_LIMIT_BYTES};
            """
        )
        # Records of earlier formats stay readable as they are. The number keeps earlier releases from the new ones.
        if database.execute("PRAGMA user_version").fetchone()[0] != FORMAT_VERSION:
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        # A killed daemon's last commit may be readable and not yet synced. Repeats are acknowledged
        # on the strength of it, so it must reach the disk first.
        with contextlib.suppress(FileNotFoundError), open(f"{self.path}-wal", "rb") as log:
            os.fsync(log.fileno())

    def _check_mark(self) -> None:
        """SQLite takes damage to its log for a torn write, and drops the commits behind it without a word."""
        if self._mark_path.exists() and int.from_bytes(self._mark_path.read_bytes()) > self._end.position:
            raise StorageError(
                f"{self.path} is damaged, and was left as it is: it lacks commits that were acknowledged. "
                f"To go on without them, remove {self._mark_path}"
            )

    def write(self, pieces: Iterable[bytes], snapshot: bool) -> None:
        """Stores all the pieces or none. Repeating a write that failed is safe, even if that one did reach the disk."""
        database = self._database
        assert database is not None and self._mark is not None
        if snapshot:  # It replaces everything, and starts a new chain of checksums. Positions go on, for the mark.
            first_deleted = 0
            start = _End(self._end.position, checksum=0)
        else:  # Only what a failed write may have left is deleted.
            first_deleted = self._end.position
            start = self._end
        with database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("DELETE FROM pieces WHERE position >= ?", [first_deleted])
            end = _insert(database, pieces, snapshot, start)
        self._end = end
        if self._sync:  # The mark needs no sync of its own: it may lag, but it must never lead.
            with contextlib.suppress(OSError):
                os.pwrite(self._mark, end.position.to_bytes(8), 0)
        if snapshot:
            self._shrink(database)

    def read_back(self) -> Pieces:
        """All that `write` has reported written. No write may be under way."""
        assert self._database is not None
        return _checked_pieces(self._database, self._end.position)

    def _shrink(self, database: sqlite3.Connection) -> None:
        """Free pages serve the next journal; only what deleted streams left is given back."""
        with contextlib.suppress(sqlite3.Error):  # The snapshot is safe whether or not there is room for this.
            (free,) = database.execute("PRAGMA freelist_count").fetchone()
            (pages,) = database.execute("PRAGMA page_count").fetchone()
            if free > _VACUUM_FREE_PAGES and free > _VACUUM_RATIO * (pages - free):
                database.execute("VACUUM")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def disk_bytes(self) -> int:
        """The size of the data file and its companions."""
        return sum(path.stat().st_size for path in self.path.parent.glob(f"{FILE_NAME}*"))

    def close(self) -> None:
        """Closes the files, and lets another process have the folder."""
        if self._database is not None:
            self._database.close()
        if self._mark is not None:
            os.close(self._mark)
        os.close(self._lock)
