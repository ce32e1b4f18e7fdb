"""The running daemon: one thread that owns the state, with commits and slow work beside it."""

import contextlib
import functools
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from socket import SOCK_DGRAM
from typing import Any, Self

import numpy as np
import zmq

from conjugated_client.waker import Waker
from conjugated_client.wire import keep_heap

from ..config import ZEROMQ_SOCKETS, Config
from ..logs import log
from ..storage.journal import Journal, StorageError
from ..storage.state import Commit, State
from .access import Access
from .engine import Engine, Right
from .housekeeping import keep_house, log_differing_rules, release_free_memory
from .publisher import Publisher
from .service import Respond, Service
from .sockets import ListenError, Replier, Socket, bind_plain, claim, listen
from .statsd import StatsdListener

# A client that just got an answer often asks again at once; waking from sleep would double its wait.
POLL_AFTER_REPLY_SECONDS = 300e-6
TURN_SECONDS = 0.002
PUSHES_PER_TURN = 4096
PUSH_COMMIT_SECONDS = 0.05
RETRY_COMMIT_SECONDS = 0.25
HOUSEKEEPING_SECONDS = 0.5
DRAIN_SECONDS = 5.0

_DONTWAIT, _POLLIN = int(zmq.DONTWAIT), int(zmq.POLLIN)


class Daemon:
    """Entering it takes the data folder and the ports; `run` serves until `stop`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._stopping = False
        self._mail: deque[Callable[[], Any]] = deque()
        self._commit_due = 0.0
        self._writing = False
        self._work_seen = self._work_at_trim = 0

    def __enter__(self) -> Self:
        config = self._config
        keep_heap()
        with contextlib.ExitStack() as stack:
            self._journal = None if config.cluster.servers else Journal(Path(config.data), config.sync == "disk")
            if self._journal:
                stack.callback(self._journal.close)
            self._waker = stack.enter_context(contextlib.closing(Waker()))
            for name in ZEROMQ_SOCKETS:
                stack.enter_context(claim(config.endpoint(name)))
            self._context: zmq.Context[Socket] = zmq.Context()
            stack.callback(self._context.destroy)
            self._access = Access(self._context, config.security)
            state = self._journal.open() if self._journal else State()
            self._sockets = {
                name: listen(self._context, name, config.endpoint(name), self._access.keys) for name in ZEROMQ_SOCKETS
            }
            self.endpoints = {
                name: socket.getsockopt_string(zmq.LAST_ENDPOINT) for name, socket in self._sockets.items()
            }
            self._replier = Replier(self._sockets["commands"])
            self._writer = stack.enter_context(ThreadPoolExecutor(1, "conjugated-commit"))
            self._workers = ThreadPoolExecutor(3, "conjugated-slow", functools.partial(np.seterr, all="ignore"))
            stack.callback(self._workers.shutdown, wait=False, cancel_futures=True)
            self.engine = Engine(config, state, time.time())
            self.engine.about = self._about
            self._publisher = Publisher(self._sockets["updates"], self.engine)
            self._service = Service(self.engine, self._run_slowly) if self._journal else self._join_cluster(stack)
            self._statsd = None
            if config.statsd.endpoint:
                listener, address = stack.enter_context(bind_plain("statsd", config.statsd.endpoint, SOCK_DGRAM))
                self._statsd = StatsdListener(listener, config.statsd, self._service, time.time())
                self.endpoints["statsd"] = f"udp://{address}"
            if config.http.enabled:
                from .http.listener import serve_http

                self.endpoints["http"] = stack.enter_context(serve_http(config, self._submit))
            log_differing_rules(self.engine)
            self._resources = stack.pop_all()
        return self

    def _join_cluster(self, stack: contextlib.ExitStack) -> Service:
        from ..cluster.service import ClusterService

        service = ClusterService(self.engine, self._post, self._publisher.subscribed)
        stack.enter_context(service.joined())
        return service

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def stop(self) -> None:
        """Safe in a signal handler, and on any thread."""
        self._stopping = True
        self._waker.wake()

    def run(self) -> None:
        log(logging.INFO, "started", streams=self.engine.streams.count, data=self._config.data, **self.endpoints)
        # Formulas compute undefined figures too, and then mask them.
        with np.errstate(all="ignore"):
            housekeeping_due = 0.0
            while not self._stopping:
                self._turn(housekeeping_due)
                if time.monotonic() >= housekeeping_due:
                    housekeeping_due = time.monotonic() + HOUSEKEEPING_SECONDS
                    self._keep_house()
            self._drain()
        log(logging.INFO, "stopped")

    def _turn(self, until: float) -> None:
        commands, pushes, storing = (self._sockets["commands"], self._sockets["push"], not self.engine.storage_failure)
        if not self._writing and (self.engine.state.has_changes or not storing):
            until = min(until, self._commit_due)
        taking = self._service.takes_pushes
        updates = self._sockets["updates"]
        watched: list[Any] = [self._waker.fileno(), commands, updates, *self._access.sockets, *[pushes] * taking]
        if self._statsd and taking:
            watched.append(self._statsd.socket.fileno())
        timeout_ms = max(int((min(until, self._publisher.due) - time.monotonic()) * 1000) + 1, 0)
        ready: dict[Any, int] = dict(zmq.zmq_poll([(source, _POLLIN) for source in watched], timeout_ms))
        if self._waker.fileno() in ready:
            self._read_mail()
        if any(source in ready for source in self._access.sockets):
            self._access.answer_handshakes()
        if commands in ready:
            self._serve_commands(commands)
        if pushes in ready and not self.engine.storage_failure:
            self._serve_pushes(pushes)
        if self._statsd and self._statsd.socket.fileno() in ready and not self.engine.storage_failure:
            self._statsd.serve(time.time())
        self._commit()
        if updates in ready:
            self._publisher.read_subscriptions(time.time())
        self._publisher.publish(time.time())

    def _serve_commands(self, router: Socket) -> None:
        now = time.monotonic()
        turn_end, poll_end = now + TURN_SECONDS, now
        while now < turn_end and not self._mail:
            if router.get(zmq.EVENTS) & _POLLIN:  # type: ignore[operator]
                if self._serve_command(router):
                    poll_end = time.monotonic() + POLL_AFTER_REPLY_SECONDS
                else:
                    self._commit()
            elif now < poll_end:
                os.sched_yield()
            else:
                break
            now = time.monotonic()

    def _serve_command(self, router: Socket) -> bool:
        envelope = [router.recv()]
        frames = [router.recv(copy=False)]
        while frames[-1].more:
            frames.append(router.recv(copy=False))
        if len(frames) > 1 and not len(frames[0]):  # REQ puts an empty frame first.
            envelope.append(frames.pop(0).bytes)
        right = self._access.right_of(frames[0])
        header, arrays = frames[0].buffer, [frame.buffer for frame in frames[1:]] if len(frames) > 1 else []
        return self._service.receive(
            header, arrays, right, functools.partial(self._replier.send, envelope), time.time()
        )

    def _serve_pushes(self, pull: Socket) -> bool:
        """Gives whether more may be waiting."""
        messages: list[bytes] = []
        forbidden = 0
        with contextlib.suppress(zmq.Again):
            if not self._access.keys:
                messages.extend(map(pull.recv, itertools.repeat(_DONTWAIT, PUSHES_PER_TURN)))
            while len(messages) + forbidden < PUSHES_PER_TURN:
                frame = pull.recv(_DONTWAIT, copy=False)
                if self._access.right_of(frame) >= Right.WRITE:
                    messages.append(frame.bytes)
                else:
                    forbidden += 1
        if forbidden:
            self.engine.counters.pushes_dropped.add(forbidden, time.time(), cause="the key may no longer write")
        self._service.push(messages, time.time())
        return bool(messages)

    def _commit(self) -> None:
        service = self._service
        if self._writing:
            return
        if service.commit is not None:
            commit = service.commit if time.monotonic() >= self._commit_due else None
        elif service.owes_replies or time.monotonic() >= self._commit_due:
            commit = service.begin_commit(time.time())
        else:
            return
        if commit is not None:
            self._write(commit)

    def _write(self, commit: Commit) -> None:
        journal = self._journal
        assert journal is not None

        def report(written: Future[None]) -> None:
            self._writing = False
            if error := written.exception():
                self._service.commit_failed(f"writing to {journal.path} failed: {error}", time.time())
            else:
                self._service.commit_succeeded()
            self._commit_due = time.monotonic() + (RETRY_COMMIT_SECONDS if error else PUSH_COMMIT_SECONDS)

        self._writing = True
        self._when_done(self._writer.submit(journal.write, commit.pieces(), commit.snapshot), report)

    def _submit(self, header: bytes, right: Right, respond: Respond) -> None:
        """A request from another thread."""
        self._post(lambda: self._service.receive(header, [], right, respond, time.time()))

    def _post(self, action: Callable[[], Any]) -> None:
        self._mail.append(action)
        self._waker.wake()

    def _run_slowly(self, compute: Callable[[], Any], respond: Callable[[Any], None]) -> None:
        self._when_done(self._workers.submit(compute), lambda computed: respond(computed.result()))

    def _when_done(self, future: Future[Any], action: Callable[[Future[Any]], None]) -> None:
        """Runs `action` on the daemon's own thread."""
        future.add_done_callback(lambda done: self._post(functools.partial(action, done)))

    def _read_mail(self) -> None:
        self._waker.clear()
        for _ in range(len(self._mail)):  # Only what is there now, or a busy sender could keep the sockets waiting.
            self._mail.popleft()()

    def _keep_house(self) -> None:
        self._replier.tidy()
        work = self.engine.counters.commits + self.engine.counters.observations
        if work == self._work_seen != self._work_at_trim:  # It has just fallen quiet.
            self._work_at_trim = work
            self._workers.submit(release_free_memory)
        self._work_seen = work
        if self._access.reload():
            self._drop_subscribers()
        if self._journal:  # In a cluster, each partition's holders do this.
            keep_house(self.engine, time.time())
        if self._journal and not self.engine.storage_failure:
            self.engine.monitor.tick(time.time(), self._run_slowly)
        if self._statsd and self._service.takes_pushes:
            self._statsd.close_interval(time.time())

    def _drop_subscribers(self) -> None:
        """Subscribers send nothing whose key could be checked, so after a revocation all must connect anew."""
        updates, endpoint = self._sockets["updates"], self.endpoints["updates"]
        updates.unbind(endpoint)
        for _ in range(100):  # The old listener closes on ZeroMQ's own thread.
            updates.poll(10)
            with contextlib.suppress(zmq.ZMQError):
                updates.bind(endpoint)
                return
        raise ListenError(f"cannot listen on {endpoint} again after a key was revoked")

    def _drain(self) -> None:
        """Pushes cannot be resent, so those that have arrived are taken in. Then everything is committed."""
        deadline = time.monotonic() + DRAIN_SECONDS
        pushes, service = self._sockets["push"], self._service
        while time.monotonic() < deadline and not self.engine.storage_failure and pushes.poll(20):
            self._serve_pushes(pushes)
        if self._statsd and not self.engine.storage_failure:
            self._statsd.serve(time.time())
            self._statsd.close_interval(time.time(), early=True)
        while service.under_way and time.monotonic() < deadline + DRAIN_SECONDS:
            zmq.zmq_poll([(self._waker.fileno(), _POLLIN)], 100)
            self._read_mail()
        failures = self.engine.counters.commit_failures.total
        while service.commit is not None or service.owes_replies or self.engine.state.has_changes:
            if self.engine.counters.commit_failures.total > failures:
                raise StorageError(f"stopped with data that was never acknowledged: {self.engine.storage_failure}")
            self._commit_due = 0.0
            self._commit()
            if self._writing:
                zmq.zmq_poll([(self._waker.fileno(), _POLLIN)])
                self._read_mail()
        self._sockets["commands"].close(linger=500)

    def _about(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "disk_bytes": self._journal.disk_bytes if self._journal else 0,
            "endpoints": self.endpoints,
        }
