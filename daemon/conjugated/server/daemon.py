"""The running daemon: one thread that owns the state, and serves its sockets in turn."""

import contextlib
import ctypes
import logging
import math
import os
import time
from socket import SOCK_DGRAM
from typing import Any, Self

import numpy as np
import zmq

from ..budget import MEGABYTE, Budget, default_megabytes, process_bytes
from ..config import ZEROMQ_SOCKETS, Config
from ..logs import log
from ..pacing import Pacer
from ..service.base import Respond
from ..service.engine import Right
from ..service.local import StateLost
from ..storage.journal import StorageError
from .access import Access
from .backend import open_backend
from .intake import Intake
from .mailbox import Mailbox
from .publisher import Publisher
from .sockets import Socket, bind_plain, claim, drop_peers, listen
from .statsd import StatsdListener

HOUSEKEEPING_SECONDS = 0.5
DRAIN_SECONDS = 5.0
# What the HTTP server, the threads, SQLite and the dashboard's history add after the memory is first measured.
STARTED_LATER_BYTES = 48 * MEGABYTE
TRIM_AFTER_BYTES = 64 * MEGABYTE

_POLLIN = int(zmq.POLLIN)


class Daemon:
    """Entering it takes the data folder and the ports; `run` serves until `stop`."""

    def __init__(self, config: Config, owns_process: bool = True) -> None:
        """In another program's process, the memory limit leaves out what that program uses."""
        self._config = config
        self._owns_process = owns_process
        self._stopping = False
        self._statsd: StatsdListener | None = None
        self._work_seen = self._work_at_trim = self._least_resident = 0
        self._last_look = self._stall_began = self._stall_ended = -math.inf

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._mailbox = stack.enter_context(contextlib.closing(Mailbox()))
            self._pacer = Pacer(self._interlude, self._mailbox.waker.wake)
            self._backend = open_backend(self._config, self._budget(), self._mailbox, stack)
            self._service = self._backend.service
            self._service.engine.about = self._about
            self._open_zeromq(stack)
            stack.enter_context(self._backend.started(self._publisher.subscribed))
            self._open_others(stack)
            self._resources = stack.pop_all()
        return self

    def _budget(self) -> Budget:
        base = STARTED_LATER_BYTES + process_bytes()[1] if self._owns_process else 0
        budget = Budget(self._config.limits.megabytes or default_megabytes(), base)
        if budget.is_too_small:
            log(logging.WARNING, "memory_limit_too_low", megabytes=budget.megabytes, idle_megabytes=base // MEGABYTE)
        return budget

    def _open_zeromq(self, stack: contextlib.ExitStack) -> None:
        wanted = {name: self._config.endpoint(name) for name in ZEROMQ_SOCKETS}
        for endpoint in wanted.values():
            stack.enter_context(claim(endpoint))
        context: zmq.Context[Socket] = zmq.Context()
        stack.callback(context.destroy)
        self._access = Access(context, self._config.security)
        sockets = {name: listen(context, name, endpoint, self._access.keys) for name, endpoint in wanted.items()}
        self.endpoints = {name: socket.getsockopt_string(zmq.LAST_ENDPOINT) for name, socket in sockets.items()}
        self._commands, self._pushes, self._updates = sockets.values()
        self._intake = Intake(self._commands, self._pushes, self._access, self._backend, self._mailbox, self._pacer)
        stack.callback(self._intake.close)
        self._publisher = Publisher(self._updates, self._service.engine)

    def _open_others(self, stack: contextlib.ExitStack) -> None:
        config = self._config
        if config.statsd.endpoint:
            listener, address = stack.enter_context(bind_plain("statsd", config.statsd.endpoint, SOCK_DGRAM))
            self._statsd = StatsdListener(listener, config.statsd, self._service, self._backend.now())
            self.endpoints["statsd"] = f"udp://{address}"
        if config.http.enabled:
            from .http.listener import serve_http

            self.endpoints["http"] = stack.enter_context(serve_http(config, self._submit))

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def stop(self) -> None:
        """Safe in a signal handler, and on any thread."""
        self._stopping = True
        self._mailbox.waker.wake()

    def run(self) -> None:
        streams = self._service.engine.streams.count
        log(logging.INFO, "started", streams=streams, data=self._config.data, **self.endpoints)
        # Formulas compute undefined figures too, and then mask them.
        with np.errstate(all="ignore"), self._pacer.installed():
            try:
                self._serve()
                self._drain()
            except StateLost as error:
                raise StorageError(f"stopped, keeping all that was acknowledged: {error}") from error
        log(logging.INFO, "stopped")

    def _serve(self) -> None:
        housekeeping_due = 0.0
        while not self._stopping:
            self._turn(housekeeping_due)
            if time.monotonic() >= housekeeping_due:
                housekeeping_due = time.monotonic() + HOUSEKEEPING_SECONDS
                self._keep_house()

    def _turn(self, until: float) -> None:
        intake, statsd = self._intake, self._statsd
        others: list[Any] = [self._updates]
        if self._service.takes_pushes:
            others += [self._pushes, statsd.socket.fileno()] if statsd else [self._pushes]
        until = 0 if intake.backlog else min(until, self._backend.commit_due, self._publisher.due)
        ready = self._wait(until - time.monotonic(), others)
        self._pacer.restart()
        # Pushes come before the mail, which may say that the disk has failed since they were watched for.
        if self._pushes in ready:
            intake.serve_pushes()
        if statsd and statsd.socket.fileno() in ready:
            statsd.serve(self._backend.now())
        self._read_mail_and_connections(ready)
        if self._commands in ready:
            intake.serve_commands()
        intake.work()
        self._backend.commit()
        self._publish(self._updates in ready)

    def _interlude(self, seconds: float) -> None:
        """In the middle of long work: answers quick reads, and queues the other requests."""
        ready = self._wait(seconds, [])
        self._read_mail_and_connections(ready)
        if self._commands in ready:
            self._intake.serve_in_interlude()

    def _wait(self, seconds: float, others: list[Any]) -> dict[Any, int]:
        """Gives the sources that have something to read."""
        watched: list[Any] = [
            self._mailbox.waker.fileno(),
            self._commands,
            self._intake.departures,
            *self._access.sockets,
            *others,
        ]
        ready = zmq.zmq_poll([(source, _POLLIN) for source in watched], max(math.ceil(seconds * 1000), 0))
        now = time.monotonic()
        if now - self._last_look > 2 * HOUSEKEEPING_SECONDS and self._last_look > 0:  # The process was paused.
            self._stall_began, self._stall_ended = self._last_look, now
        self._last_look = now
        # What piled up meanwhile is read within a second or so.
        self._service.unread_seconds = now - self._stall_began if now < self._stall_ended + 2 else 0.0
        return dict(ready)

    def _read_mail_and_connections(self, ready: dict[Any, int]) -> None:
        if self._mailbox.waker.fileno() in ready:
            self._mailbox.read()
        if any(source in ready for source in self._access.sockets):
            self._access.answer_handshakes()
        if self._intake.departures in ready:
            self._intake.note_departures()

    def _publish(self, has_subscriptions: bool) -> None:
        """A stream whose estimate fails must not take the daemon down each time that it changes."""
        now = self._backend.now()
        try:
            if has_subscriptions:
                self._publisher.read_subscriptions(now)
            self._publisher.publish(now)
        except Exception as error:
            self._service.engine.counters.internal_errors.add(1, now, exc_info=error)

    def _submit(self, header: bytes, right: Right, respond: Respond) -> None:
        """A request from the HTTP server's thread."""
        self._mailbox.post(lambda: self._intake.submit("http", header, [], right, respond))

    def _keep_house(self) -> None:
        self._intake.replier.tidy()
        counters = self._service.engine.counters
        work = counters.commits + counters.observations
        resident = process_bytes()[1]
        self._least_resident = min(self._least_resident, resident)
        has_worked = work != self._work_at_trim or resident > self._least_resident + TRIM_AFTER_BYTES
        if work == self._work_seen and has_worked:  # It has just fallen quiet, or large reads have been answered.
            self._work_at_trim = work
            self._least_resident = resident
            self._mailbox.workers.submit(_release_free_memory)
        self._work_seen = work
        if self._access.reload():  # Subscribers send nothing whose key could be checked, so all must connect anew.
            drop_peers(self._updates, self.endpoints["updates"])
        self._backend.keep_house(self._backend.now())
        if self._statsd and self._service.takes_pushes:
            self._statsd.close_interval(self._backend.now())

    def _drain(self) -> None:
        """Pushes cannot be resent, so those that have arrived are taken in. Then everything is stored."""
        deadline = time.monotonic() + DRAIN_SECONDS
        if not self._service.engine.storage_failure:
            while time.monotonic() < deadline and self._pushes.poll(20):
                self._intake.serve_pushes()
            if self._statsd:
                self._statsd.serve(self._backend.now())
                self._statsd.close_interval(self._backend.now(), early=True)
            while self._intake.backlog and time.monotonic() < deadline:
                self._intake.work()
        self._backend.finish(self._wait_for_mail)
        self._intake.close()
        self._commands.close(linger=500)

    def _wait_for_mail(self) -> None:
        zmq.zmq_poll([(self._mailbox.waker.fileno(), _POLLIN)], 100)
        self._mailbox.read()

    def _about(self) -> dict[str, Any]:
        return {"pid": os.getpid(), "disk_bytes": self._backend.disk_bytes, "endpoints": self.endpoints}


def _release_free_memory() -> None:
    """glibc keeps what batches and snapshots freed, which under load is what makes the next ones fast."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
