"""Memory for the copies of large columns, which ZeroMQ sends as it is and the next batch reuses.

The allocator gives a freed block of some megabytes back to the system, so a fresh one for each batch would be
faulted in page by page. The blocks are ZeroMQ's own frames, because sending any other memory without a copy makes
pyzmq start a thread in the host, and under gevent that thread never runs.
"""

from typing import Any

import numpy as np
import zmq

from .native import clock

# Smaller columns are copied once more when they are sent, which costs little.
LEAST_BYTES = 1 << 19
_MOST_SIZES = 8
_KEPT_SECONDS = 1.0

_spare: dict[int, list[zmq.Frame]] = {}  # By size.
_last_used = 0.0


def copy_of(array: Any, dtype: Any) -> Any:
    """A contiguous copy of an array, converted to `dtype`."""
    global _last_used
    size = array.size * np.dtype(dtype).itemsize
    if size < LEAST_BYTES:
        return np.array(array, dtype, order="C")
    _last_used = clock()
    try:
        frame = _spare[size].pop()
    except (KeyError, IndexError):
        # A frame keeps what it was made from. A released view keeps nothing, so the caller's array can be freed.
        with np.ascontiguousarray(array, dtype).data as view:
            frame = zmq.Frame(view, copy=True)
        return np.ndarray(array.shape, dtype, frame)  # type: ignore[arg-type]
    copy: Any = np.ndarray(array.shape, dtype, frame)  # type: ignore[arg-type]
    np.copyto(copy, array, casting="unsafe")
    return copy


def frame_of(column: Any) -> zmq.Frame | None:
    """The frame that holds a column made by `copy_of`, if one does."""
    base = getattr(column, "base", None)
    return base if type(base) is zmq.Frame and len(base) == column.nbytes else None


def recycle(columns: list[Any]) -> None:
    """Takes back the memory of columns that nothing will read again."""
    for column in columns:
        if (frame := frame_of(column)) is not None:
            if len(frame) not in _spare and len(_spare) >= _MOST_SIZES:
                release()
            _spare.setdefault(len(frame), []).append(frame)


def release_if_unused(now: float) -> None:
    if _spare and now > _last_used + _KEPT_SECONDS:
        release()


def release() -> None:
    _spare.clear()
