"""The data file: an SQLite table of checksummed pieces, first the snapshot's and then the journal's."""

import contextlib
import fcntl
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from conjugated_client.protocol.errors import ConjugatedError

from .state import Pieces, State

FORMAT_VERSION = 2
FILE_NAME = "conjugated.db"
_APPLICATION_ID = int.from_bytes(b"Conj")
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
    code = "storage"


def _insert(
    database: sqlite3.Connection, pieces: Iterable[bytes], snapshot: bool, end: tuple[int, int]
) -> tuple[int, int]:
    """`end` is the next position and the last checksum. Checksums chain, so a missing piece shows too."""
    position, checksum = end
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        database.execute("INSERT INTO pieces VALUES (?, ?, ?, ?)", (position, snapshot, checksum, piece))
        position += 1
    return position, checksum


def _sync_folder(folder: Path) -> None:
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
    with whole_file(path) as draft, contextlib.closing(sqlite3.connect(draft)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA)
        with database:
            _insert(database, snapshot, True, (0, 0))


def read_data_file(path: Path) -> State:
    """Changes nothing on disk, whatever it finds there."""
    return _read(path)[0]


def _read(path: Path) -> tuple[State, tuple[int, int]]:
    # Even a read-only connection would create or rewrite the write-ahead log's index.
    has_log, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    options = "immutable=1" if not has_log else "mode=ro&readonly_shm=1" if has_index else "mode=ro"
    try:
        with path.open("rb"):  # For a plainer message than SQLite's if it is missing or not ours to read.
            pass
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True)) as database:
            _check_format(database, path)
            last = "SELECT position + 1, checksum FROM pieces ORDER BY position DESC LIMIT 1"
            return State(_checked_pieces(database)), database.execute(last).fetchone() or (0, 0)
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"{path} is damaged, and was left as it is: {error}") from None


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is empty, or no data file of conjugated's")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not 1 <= version <= FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, from a newer release; this one reads up to {FORMAT_VERSION}"
        )
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))


def _checked_pieces(database: sqlite3.Connection, end: int = 1 << 62) -> Pieces:
    running = 0
    rows = database.execute("SELECT * FROM pieces WHERE position < ? ORDER BY position", [end])
    for position, in_snapshot, checksum, piece in rows:
        running = zlib.crc32(piece, running) if isinstance(piece, bytes) else -1
        if running != checksum:
            raise sqlite3.DatabaseError(f"piece {position} does not match its checksum")
        yield piece, bool(in_snapshot)


class Journal:
    """A data folder, held by this process alone. After `open`, one thread at a time may write."""

    def __init__(self, folder: Path, sync: bool) -> None:
        self.path = folder / FILE_NAME
        self._mark_path = folder / f"{FILE_NAME}-mark"
        self._sync = sync
        self._database: sqlite3.Connection | None = None
        self._mark: int | None = None
        self._end = (0, 0)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"cannot use the data folder {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise StorageError(f"the data folder {folder} is in use by another daemon") from None

    def open(self) -> State:
        try:
            if not self.path.exists():
                if Path(f"{self.path}-wal").exists() or self._mark_path.exists():
                    raise StorageError(f"the data folder is damaged: {self.path} is missing, but not its companions")
                write_data_file(self.path, [])
                _sync_folder(self.path.resolve().parent.parent)
            state, self._end = _read(self.path)
            self._check_mark()
            self.path.chmod(0o600)
            self._database = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            self._database.executescript(
                f"""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = {"FULL" if self._sync else "NORMAL"};
                PRAGMA fullfsync = ON;
                PRAGMA secure_delete = OFF;
                PRAGMA wal_autocheckpoint = 512;
                PRAGMA journal_size_limit = {16 << 20};
                """
            )
            # Records of earlier formats stay readable as they are. The number keeps earlier releases from the new ones.
            if self._database.execute("PRAGMA user_version").fetchone()[0] != FORMAT_VERSION:
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            # A killed daemon's last commit may be readable and not yet synced. Repeats are acknowledged
            # on the strength of it, so it must reach the disk first.
            with contextlib.suppress(FileNotFoundError), open(f"{self.path}-wal", "rb") as log:
                os.fsync(log.fileno())
            self._mark = os.open(self._mark_path, os.O_WRONLY | os.O_CREAT, 0o600)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot write to {self.path}: {error}") from None
        return state

    def _check_mark(self) -> None:
        """SQLite takes damage to its log for a torn write, and drops the commits behind it without a word."""
        if self._mark_path.exists() and int.from_bytes(self._mark_path.read_bytes()) > self._end[0]:
            raise StorageError(
                f"{self.path} is damaged, and was left as it is: it lacks commits that were acknowledged. "
                f"To go on without them, remove {self._mark_path}"
            )

    def write(self, pieces: Iterable[bytes], snapshot: bool) -> None:
        """All of it or none. Repeating a write that failed is safe, even if that one did reach the disk."""
        database = self._database
        assert database is not None and self._mark is not None
        position, checksum = self._end
        with database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("DELETE FROM pieces WHERE position >= ?", [0 if snapshot else position])
            end = _insert(database, pieces, snapshot, (position, 0 if snapshot else checksum))
        self._end = end
        if self._sync:  # The mark needs no sync of its own: it may lag, but it must never lead.
            with contextlib.suppress(OSError):
                os.pwrite(self._mark, end[0].to_bytes(8), 0)
        if snapshot:
            self._shrink(database)

    def read_back(self) -> Pieces:
        """All that `write` has reported written. No write may be under way."""
        assert self._database is not None
        return _checked_pieces(self._database, self._end[0])

    def _shrink(self, database: sqlite3.Connection) -> None:
        """Free pages serve the next journal; only what deleted streams left is given back."""
        with contextlib.suppress(sqlite3.Error):  # The snapshot is safe whether or not there is room for this.
            free, pages = (database.execute(f"PRAGMA {name}_count").fetchone()[0] for name in ("freelist", "page"))
            if free > 2048 and free > 8 * (pages - free):
                database.execute("VACUUM")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def disk_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.path.parent.glob(f"{FILE_NAME}*"))

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        if self._mark is not None:
            os.close(self._mark)
        os.close(self._lock)
