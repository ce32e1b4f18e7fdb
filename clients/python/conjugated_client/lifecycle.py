"""Delivering what is buffered when the process ends.

A script runs `atexit`. A `multiprocessing` child does not, and a pool ends its children with SIGTERM.
"""

import _socket
import atexit
import ctypes
import faulthandler
import math
import os
import signal
import sys
import threading
import weakref
from typing import Any, Protocol

import numpy as np

from .native import clock, start_thread

# How long a terminated child waits for a daemon that does not answer.
TERMINATED_SECONDS = 3.0
_EXIT_THREAD = "conjugated-exit"

_get_signal_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class Exiting(Protocol):
    def disown(self) -> None: ...

    def begin_exit(self) -> None: ...

    def finish_exit(self, began: float, most_seconds: float) -> None: ...


# From then on there may be no later chance, so each observation is delivered before its call returns.
is_exiting = False

_senders: set[weakref.ref[Exiting]] = set()  # A WeakSet could not be read while another thread adds to it.
_is_child = False
_has_terminated = False
_sigterm_writer: _socket.socket | None = None


def track(sender: Exiting) -> None:
    """Has a sender deliver its buffer when the process ends."""
    _senders.add(weakref.ref(sender, _senders.discard))


def _finish_all(most_seconds: float = math.inf) -> None:
    """All senders deliver at once, so that their time-outs do not add up."""
    global is_exiting
    is_exiting = True
    began = clock()
    senders = [sender for reference in list(_senders) if (sender := reference()) is not None]
    for sender in senders:
        sender.begin_exit()
    for sender in senders:
        sender.finish_exit(began, most_seconds)


def _load_numpy_helpers() -> None:
    """NumPy imports the code of these methods at their first call, and the last finalizers can import nothing."""
    array = np.zeros(1)
    for method in (array.all, array.any, array.min, array.max, array.sum, array.__repr__, array.dtype.__str__):
        method()


def protect_child() -> bool:
    """In a `multiprocessing` child, arranges a flush for both ways of ending. Doing so again is cheap.

    Gives False while the child has a SIGTERM handler of its own, which it may take away at any time.
    """
    global _is_child
    if not _is_child:
        process = sys.modules.get("multiprocessing.process")
        util = sys.modules.get("multiprocessing.util")
        if process is None or util is None:
            return True
        # A spawned child is "inheriting" while it imports the main module, and does not know its parent yet.
        if process.parent_process() is None and not getattr(process.current_process(), "_inheriting", False):
            return True
        _add_finalizer(util)
        util.register_after_fork(util, _add_finalizer)  # A fork server's child clears its finalizers after that import.
        _is_child = True
        if util.is_exiting():  # Its finalizers have run, and it only waits for threads such as this one.
            _finish_after_threads()
    if _sigterm_is_default():
        _watch_for_sigterm()
    return _owns_sigterm()


def _add_finalizer(util: Any) -> None:
    util.Finalize(None, _finish_after_threads, exitpriority=100)


def _finish_after_threads() -> None:
    """A child runs its finalizers before it waits for its threads, which may still be observing."""

    def others() -> list[threading.Thread]:
        running = [thread for thread in threading.enumerate() if not thread.daemon and thread.name != _EXIT_THREAD]
        return [thread for thread in running if thread is not threading.main_thread() and thread.is_alive()]

    def finish() -> None:
        while threads := others():  # A thread may start another before it ends.
            threads[0].join()
        _finish_all()

    if others():
        threading.Thread(target=finish, name=_EXIT_THREAD, daemon=False).start()
    else:
        finish()


def _sigterm_is_default() -> bool:
    """Asks the system, since Python's own record misses handlers that were set from C, ours among them."""
    return not _get_signal_handler(signal.SIGTERM)


def _watch_for_sigterm() -> None:
    """Has SIGTERM wake a thread, which flushes and then lets the signal end the process.

    A handler in Python can only be set by the main thread, and only runs when that thread next runs Python code:
    a worker that is blocked in C would never end. faulthandler's is written in C, and any thread can set it.
    All that it does is to write a traceback to a descriptor, which here serves as the alarm.
    """
    global _sigterm_writer
    if _has_terminated:
        return
    if _sigterm_writer is None:
        reader, writer = _socket.socketpair()
        writer.setblocking(False)
        try:
            start_thread(_flush_and_terminate, (reader, writer))
        except RuntimeError:  # The process is ending already.
            return
        _sigterm_writer = writer
    _release_sigterm()  # faulthandler does not know if the program has replaced its handler, and then reset that.
    _catch_sigterm()


def _flush_and_terminate(reader: _socket.socket, writer: _socket.socket) -> None:
    """It holds `writer` only to keep it open."""
    global _has_terminated
    reader.setblocking(True)
    reader.recv(1)
    _has_terminated = True  # So that nothing catches the signal again, which is about to end the process.
    try:
        _finish_all(TERMINATED_SECONDS)
    finally:
        faulthandler.unregister(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)


def _owns_sigterm() -> bool:
    """The program may have set a handler of its own since."""
    return _sigterm_writer is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def _catch_sigterm() -> None:
    if _sigterm_writer is not None and _owns_sigterm():
        faulthandler.register(signal.SIGTERM, _sigterm_writer.fileno(), all_threads=False)


def _release_sigterm() -> None:
    """A child that inherited the handler would pass its own SIGTERM on to this process."""
    if _owns_sigterm():
        faulthandler.unregister(signal.SIGTERM)


def _reset_after_fork() -> None:
    global is_exiting, _is_child, _has_terminated, _sigterm_writer
    is_exiting = False
    _is_child = False
    _has_terminated = False
    _sigterm_writer = None
    for reference in list(_senders):
        if (sender := reference()) is not None:
            sender.disown()
    _senders.clear()


atexit.register(_load_numpy_helpers)
atexit.register(_finish_all)
os.register_at_fork(before=_release_sigterm, after_in_parent=_catch_sigterm, after_in_child=_reset_after_fork)
