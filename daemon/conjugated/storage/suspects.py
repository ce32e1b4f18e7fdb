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
    """The file is never synced: it only has to outlast the process, not the machine."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        under_way, self._suspect, self._deaths = _LAYOUT.unpack(os.read(self._file, _LAYOUT.size).ljust(24, b"\0"))
        if under_way:
            self._deaths = self._deaths + 1 if under_way == self._suspect else 1
            self._suspect = under_way
        self._write(0)

    def is_deadly(self, request: int) -> bool:
        return bool(request == self._suspect and self._deaths >= DEATHS_BEFORE_REFUSAL)

    def begin(self, request: int) -> None:
        self._write(request)

    def end(self) -> None:
        self._write(0)

    def _write(self, under_way: int) -> None:
        with contextlib.suppress(OSError):  # A disk that fails shows in the commit.
            os.pwrite(self._file, _LAYOUT.pack(under_way, self._suspect, self._deaths), 0)

    def close(self) -> None:
        os.close(self._file)
