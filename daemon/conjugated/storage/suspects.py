"""Remembering which request the daemon was applying when it died.

A producer sends its request again after every restart. If that request is what kills the process, the daemon
would never stay up, so one that was under way at three deaths in a row is refused.
"""

import contextlib
import os
import struct
from pathlib import Path

DEATHS_BEFORE_REFUSAL = 3
# The request under way, the one that was at the last death, and at how many deaths in a row. 0 stands for none.
_LAYOUT = struct.Struct("<QQQ")


class Suspects:
    """A small file that names the request under way. If it still names one at the start, the daemon died in it.

    The file is never synced: it only has to outlast the process, not the machine.
    """

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        stored = os.read(self._file, _LAYOUT.size).ljust(_LAYOUT.size, b"\0")  # A new file reads as zeros.
        under_way, self._suspect, self._deaths = _LAYOUT.unpack(stored)
        if under_way:
            self._deaths = self._deaths + 1 if under_way == self._suspect else 1
            self._suspect = under_way
        self._write(0)

    def is_deadly(self, request: int) -> bool:
        """Whether this request, known by a number other than 0, was under way at too many deaths to be tried again."""
        return bool(request == self._suspect and self._deaths >= DEATHS_BEFORE_REFUSAL)

    def begin(self, request: int) -> None:
        """Notes that a request is about to be applied."""
        self._write(request)

    def end(self) -> None:
        """Notes that the daemon has survived it."""
        self._write(0)

    def _write(self, under_way: int) -> None:
        with contextlib.suppress(OSError):  # A disk that fails shows in the commit.
            os.pwrite(self._file, _LAYOUT.pack(under_way, self._suspect, self._deaths), 0)

    def close(self) -> None:
        os.close(self._file)
