"""The operating system's own threads and clock, whether or not gevent has patched the standard library.

`threading.Thread` will not do for the client. Starting one takes locks and waits, which is unsafe in a signal
handler and under Ctrl-C, and under gevent it is a greenlet, which would stop all others while it polls.
"""

import functools
import importlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], Callable[[], None] | None]


def original(module: str, name: str) -> Any:
    """A member of the standard library as it was before gevent patched it."""
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


start_thread = original("_thread", "start_new_thread")
thread_id = original("_thread", "get_ident")
new_lock = original("_thread", "allocate_lock")
new_queue = original("queue", "SimpleQueue")
new_poll = original("select", "poll") if hasattr(select, "poll") else None  # Windows has only `select`.
select_sockets = original("select", "select")
sleep = original("time", "sleep")
write = original("os", "write")

# Monotonic seconds that go on while the machine is suspended. Linux has a special clock for that.
clock: Callable[[], float] = time.monotonic
if hasattr(time, "clock_gettime"):
    clock = functools.partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def register_at_fork(**hooks: Callable[[], None]) -> None:
    """As `os.register_at_fork`, except on Windows, where no process forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class _Thread:
    """One run of a worker, which `threading.enumerate` lists, so that logs and debuggers show its name.

    `threading` would otherwise make up a record when the thread first logs, under a lock, and keep it for ever.
    """

    def __init__(self, name: str, ended: bool = False) -> None:
        self.id: int | None = None
        self.ended = ended
        self._record = threading.Thread(name=name, daemon=True)
        self._records: dict[int | None, threading.Thread] = getattr(threading, "_active", {})

    def begin(self, identifier: int) -> None:
        """Both the thread and its starter call this, since either may run first."""
        self.id = identifier
        if not self.ended:
            self._records[identifier] = self._record
        if self.ended:
            self.end()

    def end(self) -> None:
        self.ended = True
        if self._records.get(self.id) is self._record:
            self._records.pop(self.id, None)


class Worker:
    """Runs `work` on a native thread that is started on demand, and on at most one thread at a time.

    `start` may be interrupted or re-entered anywhere. At worst that starts a spare thread, which waits its turn.
    `work` may return a function, which is called once the worker is free to run again.
    """

    def __init__(self, name: str, work: Work, has_work: Callable[[], bool]) -> None:
        self._name = name
        self._work = work
        self._has_work = has_work
        self._lock = new_lock()
        self._owner: int | None = None
        self._latest = _Thread(name, ended=True)

    @property
    def is_running(self) -> bool:
        return not self._latest.ended

    @property
    def is_current(self) -> bool:
        """Whether this is the worker's own thread, on which waiting for the worker would never end."""
        current = thread_id()
        return current == self._owner or (current == self._latest.id and self.is_running)

    def start(self) -> bool:
        """Makes sure that a thread runs. Gives False if none can, as at the very end of the interpreter."""
        if sys.is_finalizing():
            return False
        if self.is_running:
            return True
        thread = _Thread(self._name)
        try:
            identifier = start_thread(self._main, (thread,))
        except RuntimeError:
            return False
        self._latest = thread
        thread.begin(identifier)
        return True

    def run_here(self, work: Work) -> None:
        """Stands in for a thread that could not start, unless another is at work."""
        if self._lock.acquire(blocking=False):
            self._run_and_unlock(work, _Thread(self._name))

    def _main(self, thread: _Thread) -> None:
        thread.begin(thread_id())
        self._lock.acquire()
        self._run_and_unlock(self._work, thread)
        if self._has_work():  # It came just as the thread was ending.
            self.start()

    def _run_and_unlock(self, work: Work, thread: _Thread) -> None:
        self._owner = thread_id()
        try:
            afterwards = work()
        finally:
            self._owner = None
            thread.end()
            self._lock.release()
        if afterwards is not None:
            afterwards()
