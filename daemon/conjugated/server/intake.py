"""Taking commands and pushes off their sockets, each for a bounded turn."""

import contextlib
import itertools
import os
import time
import weakref
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from conjugated_client.protocol.encoding import Frames
from conjugated_client.protocol.errors import ConjugatedError
from conjugated_client.protocol.messages import Change

from ..pacing import Pacer, TooLongForInterlude, pause
from ..service.base import Respond
from ..service.engine import Right
from .access import Access
from .backend import Backend
from .backlog import CROWDED, Backlog
from .mailbox import Mailbox
from .sockets import Replier, Socket

# A client that just got an answer often asks again at once; waking from sleep would double its wait.
POLL_AFTER_REPLY_SECONDS = 300e-6
TURN_SECONDS = 0.002
PUSHES_PER_TURN = 4096
PUSH_BYTES_PER_TURN = 1 << 18  # A map of labels takes twenty times its bytes once it is decoded.
_PUSHES_AT_ONCE = 128

_DONTWAIT = int(zmq.DONTWAIT)


class Caller:
    """Sends the reply to one request over the command socket."""

    __slots__ = ("__weakref__", "_envelope", "_replier", "abandoned")

    def __init__(self, replier: Replier, envelope: list[bytes]) -> None:
        self._replier = replier
        self._envelope = envelope
        self.abandoned = False

    def __call__(self, reply: bytes) -> None:
        self._replier.send(self._envelope, reply)


class Intake:
    def __init__(
        self, commands: Socket, pushes: Socket, access: Access, backend: Backend, mailbox: Mailbox, pacer: Pacer
    ) -> None:
        self._commands, self._pushes, self._access = commands, pushes, access
        self._backend, self._service, self._mail, self._pacer = backend, backend.service, mailbox.waiting, pacer
        engine = self._service.engine
        self._poll_seconds = POLL_AFTER_REPLY_SECONDS if engine.config.busy_poll else 0.0
        self._watched = [(commands, int(zmq.POLLIN))]
        self.backlog = Backlog(engine.budget)
        self.replier = Replier(commands, engine.budget.queue_bytes)
        # ZeroMQ tells of a closed connection only by its descriptor, so waiting readers are kept by theirs.
        self.departures = commands.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._readers: dict[Any, weakref.WeakSet[Caller]] = defaultdict(weakref.WeakSet)

    def close(self) -> None:
        if not self.departures.closed:
            self._commands.disable_monitor()
            self.departures.close(linger=0)

    def serve_commands(self) -> None:
        """Takes the requests that have arrived. After an answer, it polls briefly for the next."""
        now = time.monotonic()
        turn_end, poll_end = now + TURN_SECONDS, now
        while now < turn_end and not self._mail and len(self.backlog) < CROWDED:
            if zmq.zmq_poll(self._watched, 0):
                if self._take_command():
                    poll_end = time.monotonic() + self._poll_seconds
            elif now < poll_end and not self.backlog:
                os.sched_yield()
            else:
                break
            now = time.monotonic()

    def serve_in_interlude(self) -> None:
        turn_end = time.monotonic() + TURN_SECONDS
        while time.monotonic() < turn_end and zmq.zmq_poll(self._watched, 0):
            self._take_command()

    def _take_command(self) -> bool:
        """Gives whether it was answered at once."""
        router = self._commands
        envelope = [router.recv()]
        frames = [router.recv(copy=False)]
        while frames[-1].more:
            frames.append(router.recv(copy=False))
        if len(frames) > 1 and not len(frames[0]):  # REQ puts an empty frame first.
            envelope.append(frames.pop(0).bytes)
        right, caller = self._access.right_of(frames[0]), Caller(self.replier, envelope)
        header, arrays = frames[0].buffer, [frame.buffer for frame in frames[1:]] if len(frames) > 1 else []
        if self.submit(envelope[0], header, arrays, right, caller):
            return True
        with contextlib.suppress(zmq.ZMQError):
            self._readers[frames[0].get(zmq.SRCFD)].add(caller)
        return False

    def submit(self, peer: Hashable, header: Any, arrays: Frames, right: Right, respond: Respond) -> bool:
        """Answers a quick read, and queues anything else. Gives whether the request was answered."""
        service, now = self._service, self._backend.now()
        if (job := service.accept(header, arrays, right, respond, now)) is None:
            return True
        if not job.operation.slow and not isinstance(job.request, Change):
            try:
                return service.perform(job, now)
            except TooLongForInterlude:
                pass
        try:
            self.backlog.add(peer, job)
        except ConjugatedError as error:
            respond(service.failure(error, job.request.id, now))
            return True
        return False

    def work(self) -> None:
        """Carries out queued requests for one turn."""
        turn_end = time.monotonic() + TURN_SECONDS
        while self.backlog and time.monotonic() < turn_end:
            self._pacer.restart()
            self._service.perform(self.backlog.take(), self._backend.now())
            self._backend.commit()
            if self._mail:
                break

    def note_departures(self) -> None:
        while self.departures.poll(0):
            for caller in self._readers.pop(recv_monitor_message(self.departures)["value"], ()):
                caller.abandoned = True

    def serve_pushes(self) -> None:
        """Takes the pushes that have arrived as one batch, up to a number and a size."""
        messages: list[bytes] = []
        size = received = 0
        with contextlib.suppress(zmq.Again):
            while received < PUSHES_PER_TURN and size < PUSH_BYTES_PER_TURN:
                known = len(messages)
                self._receive_pushes(messages)
                received += _PUSHES_AT_ONCE
                size += sum(map(len, messages[known:]))
        # Only the last few can have taken it past the size, and those are then applied one by one.
        within = len(messages) if sum(map(len, messages)) < 2 * PUSH_BYTES_PER_TURN else known
        self._service.push(messages[:within], self._backend.now())
        for message in messages[within:]:
            pause()
            self._service.push([message], self._backend.now())

    def _receive_pushes(self, messages: list[bytes]) -> None:
        """Appends a few. Raises `zmq.Again` when there are no more."""
        if not self._access.keys:  # Without a loop in Python, which would take a third of a push's time.
            messages.extend(map(self._pushes.recv, itertools.repeat(_DONTWAIT, _PUSHES_AT_ONCE)))
            return
        for _ in range(_PUSHES_AT_ONCE):
            frame = self._pushes.recv(_DONTWAIT, copy=False)
            if self._access.right_of(frame) >= Right.WRITE:
                messages.append(frame.bytes)
            else:
                self._service.engine.counters.pushes_dropped.add(1, time.time(), cause="the key may no longer write")
