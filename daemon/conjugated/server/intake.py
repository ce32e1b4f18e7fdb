"""Taking commands and pushes off their sockets, each for a bounded turn."""

import contextlib
import functools
import itertools
import os
import time

import zmq

from ..service.engine import Right
from .access import Access
from .backend import Backend
from .mailbox import Mailbox
from .sockets import Replier, Socket

# A client that just got an answer often asks again at once; waking from sleep would double its wait.
POLL_AFTER_REPLY_SECONDS = 300e-6
TURN_SECONDS = 0.002
PUSHES_PER_TURN = 4096

_DONTWAIT = int(zmq.DONTWAIT)


class Intake:
    def __init__(self, commands: Socket, pushes: Socket, access: Access, backend: Backend, mailbox: Mailbox) -> None:
        self._commands, self._pushes, self._access = commands, pushes, access
        self._backend, self._service, self._mail = backend, backend.service, mailbox.waiting
        self._watched = [(commands, int(zmq.POLLIN))]
        self.replier = Replier(commands)

    def serve_commands(self) -> None:
        now = time.monotonic()
        turn_end, poll_end = now + TURN_SECONDS, now
        while now < turn_end and not self._mail:
            if zmq.zmq_poll(self._watched, 0):
                if self._serve_command():
                    poll_end = time.monotonic() + POLL_AFTER_REPLY_SECONDS
                else:
                    self._backend.commit()
            elif now < poll_end:
                os.sched_yield()
            else:
                break
            now = time.monotonic()

    def _serve_command(self) -> bool:
        """Gives whether it was answered at once."""
        router = self._commands
        envelope = [router.recv()]
        frames = [router.recv(copy=False)]
        while frames[-1].more:
            frames.append(router.recv(copy=False))
        if len(frames) > 1 and not len(frames[0]):  # REQ puts an empty frame first.
            envelope.append(frames.pop(0).bytes)
        right, respond = self._access.right_of(frames[0]), functools.partial(self.replier.send, envelope)
        header, arrays = frames[0].buffer, [frame.buffer for frame in frames[1:]] if len(frames) > 1 else []
        return self._service.receive(header, arrays, right, respond, time.time())

    def serve_pushes(self) -> None:
        messages: list[bytes] = []
        forbidden = 0
        with contextlib.suppress(zmq.Again):
            if not self._access.keys:
                messages.extend(map(self._pushes.recv, itertools.repeat(_DONTWAIT, PUSHES_PER_TURN)))
            while len(messages) + forbidden < PUSHES_PER_TURN:
                frame = self._pushes.recv(_DONTWAIT, copy=False)
                if self._access.right_of(frame) >= Right.WRITE:
                    messages.append(frame.bytes)
                else:
                    forbidden += 1
        if forbidden:
            dropped = self._service.engine.counters.pushes_dropped
            dropped.add(forbidden, time.time(), cause="the key may no longer write")
        self._service.push(messages, time.time())
