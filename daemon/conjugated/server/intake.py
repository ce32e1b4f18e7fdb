"""Taking commands and pushes off their sockets, each for a bounded turn.

A quick read is answered as soon as it is read. A change or a slow read goes to the backlog, which `work` carries out.
Pushes are read by the thousand and applied as one batch. Every round trip and every push runs through this module, so
it avoids calls and copies where it can.
"""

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
TURN_SECONDS = 0.002  # How long commands, or the backlog, may keep the loop from its other sources.
PUSHES_PER_TURN = 4096  # Enough to spread a batch's fixed cost thinly.
PUSH_BYTES_PER_TURN = 1 << 18  # A map of labels takes twenty times its bytes once it is decoded.
_PUSHES_AT_ONCE = 128  # Read between two checks of those limits.

_DONTWAIT = int(zmq.DONTWAIT)  # pyzmq's flags are enums, which are slower to use than plain integers.


class Caller:
    """The `respond` of a request on the command socket. `abandoned` turns true once its connection has closed."""

    __slots__ = ("__weakref__", "_envelope", "_replier", "abandoned")

    def __init__(self, replier: Replier, envelope: list[bytes]) -> None:
        self._replier = replier
        self._envelope = envelope
        self.abandoned = False

    def __call__(self, reply: bytes) -> None:
        self._replier.send(self._envelope, reply)


class Intake:
    """Reads the command and push sockets, and keeps the backlog."""

    def __init__(
        self, commands: Socket, pushes: Socket, access: Access, backend: Backend, mailbox: Mailbox, pacer: Pacer
    ) -> None:
        self._commands = commands
        self._pushes = pushes
        self._access = access
        self._backend = backend
        self._service = backend.service
        self._mail = mailbox.waiting  # A turn ends early when there is mail, since replies may wait for it.
        self._pacer = pacer
        engine = self._service.engine
        self._poll_seconds = POLL_AFTER_REPLY_SECONDS if engine.config.busy_poll else 0.0
        self._watched = [(commands, int(zmq.POLLIN))]  # Built once, for the many polls.
        self.backlog = Backlog(engine.budget)
        self.replier = Replier(commands, engine.budget.queue_bytes)
        # ZeroMQ tells of a closed connection only by its descriptor, so waiting readers are kept by theirs.
        self.departures = commands.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        # The sets are weak, so a caller drops out by itself once it has been answered.
        self._readers: dict[Any, weakref.WeakSet[Caller]] = defaultdict(weakref.WeakSet)

    def close(self) -> None:
        """Stops watching for closed connections. A second call does nothing."""
        if not self.departures.closed:
            self._commands.disable_monitor()
            self.departures.close(linger=0)

    def serve_commands(self) -> None:
        """Takes the requests that have arrived. After an answer, it polls briefly for the next."""
        now = time.monotonic()
        turn_end = now + TURN_SECONDS
        poll_end = now
        while now < turn_end and not self._mail and len(self.backlog) < CROWDED:
            if zmq.zmq_poll(self._watched, 0):
                if self._take_command():
                    poll_end = time.monotonic() + self._poll_seconds
            elif now < poll_end and not self.backlog:
                os.sched_yield()  # The client, or ZeroMQ's own thread, may need this core.
            else:
                break
            now = time.monotonic()

    def serve_in_interlude(self) -> None:
        """Takes the requests that have arrived, however long the backlog is, since quick reads may be among them."""
        turn_end = time.monotonic() + TURN_SECONDS
        while time.monotonic() < turn_end and zmq.zmq_poll(self._watched, 0):
            self._take_command()

    def _take_command(self) -> bool:
        """Reads one request off the socket and submits it. Gives whether it was answered at once."""
        router = self._commands
        peer = router.recv()  # A ROUTER socket puts the sender's identity first.
        envelope = [peer]  # The frames that the reply must start with.
        # Uncopied frames spare copying large arrays, and carry the sender's key and descriptor.
        frames = [router.recv(copy=False)]
        while frames[-1].more:
            frames.append(router.recv(copy=False))
        if len(frames) > 1 and not len(frames[0]):  # REQ puts an empty frame first.
            envelope.append(frames.pop(0).bytes)
        header = frames[0]
        right = self._access.right_of(header)
        caller = Caller(self.replier, envelope)
        # Most reads have no arrays, and the test spares them the comprehension.
        arrays = [frame.buffer for frame in frames[1:]] if len(frames) > 1 else []
        if self.submit(peer, header.buffer, arrays, right, caller):
            return True
        with contextlib.suppress(zmq.ZMQError):
            descriptor = header.get(zmq.SRCFD)
            self._readers[descriptor].add(caller)
        return False

    def submit(self, peer: Hashable, header: Any, arrays: Frames, right: Right, respond: Respond) -> bool:
        """Answers a quick read, and queues anything else. Gives whether the request was answered."""
        service = self._service
        now = self._backend.now()
        job = service.accept(header, arrays, right, respond, now)
        if job is None:  # It was malformed or forbidden, and has been told so.
            return True
        if not job.operation.slow and not isinstance(job.request, Change):
            try:
                return service.perform(job, now)
            except TooLongForInterlude:
                pass  # It starts again from the backlog.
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
        """Marks the waiting requests of closed connections as abandoned, so that their reads are not computed."""
        while self.departures.poll(0):
            descriptor = recv_monitor_message(self.departures)["value"]
            for caller in self._readers.pop(descriptor, ()):
                caller.abandoned = True

    def serve_pushes(self) -> None:
        """Takes the pushes that have arrived as one batch, up to a number and a size."""
        messages: list[bytes] = []
        size = 0
        received = 0  # It also counts pushes that were dropped, so that a flood of those ends the turn too.
        with contextlib.suppress(zmq.Again):
            while received < PUSHES_PER_TURN and size < PUSH_BYTES_PER_TURN:
                last_start = len(messages)
                self._receive_pushes(messages)
                received += _PUSHES_AT_ONCE
                size += sum(map(len, messages[last_start:]))
        # Only the last few can have taken it past the size, and those are then applied one by one.
        fits_one_batch = sum(map(len, messages)) < 2 * PUSH_BYTES_PER_TURN
        batch_end = len(messages) if fits_one_batch else last_start
        self._service.push(messages[:batch_end], self._backend.now())
        for message in messages[batch_end:]:
            pause()
            self._service.push([message], self._backend.now())

    def _receive_pushes(self, messages: list[bytes]) -> None:
        """Appends a few pushes. Raises `zmq.Again` when there are no more, and what was appended by then stays."""
        if not self._access.keys:  # Without a loop in Python, which would take a third of a push's time.
            messages.extend(map(self._pushes.recv, itertools.repeat(_DONTWAIT, _PUSHES_AT_ONCE)))
            return
        for _ in range(_PUSHES_AT_ONCE):
            frame = self._pushes.recv(_DONTWAIT, copy=False)
            if self._access.right_of(frame) >= Right.WRITE:
                messages.append(frame.bytes)
            else:
                self._service.engine.counters.pushes_dropped.add(1, time.time(), cause="the key may no longer write")
