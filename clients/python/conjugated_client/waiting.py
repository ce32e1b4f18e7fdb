"""How the blocking client waits: by stopping its thread or, under gevent, only its greenlet."""

import contextlib
import functools
import math
import os
import queue
import select
import sys
import time
from typing import Any, Protocol

from zmq import zmq_poll

from .jobs import Job, Readable, Result, Steps
from .native import clock, new_poll, new_queue, select_sockets

_LONGEST_SLEEP = 3600.0  # The system's waits take no infinite time-out.


class JobTaker(Protocol):
    def submit(self, job: Job) -> bool: ...

    def abandon(self, job: Job, interrupted: bool) -> None: ...


def seconds_left(job: Job) -> float:
    return min(job.deadline - clock(), _LONGEST_SLEEP)


def run_steps(steps: Steps[Result], sender: JobTaker) -> Result:
    """Carries out the steps of one call, and gives its result."""
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(step, Readable):
            answer = wait_readable(step)
        elif step is not None:
            _wait_for_job(step, sender)
        elif _gevent_hub() is not None:
            sys.modules["gevent"].sleep(0)


def _gevent_hub() -> Any:
    """The event loop of this thread's greenlets, if there is one and the caller may yield to it."""
    module = sys.modules.get("gevent.hub")
    if module is None or not hasattr(module, "_get_hub"):
        return None
    hub = module._get_hub()
    # Signal handlers and finalizers can run in the hub itself, which has nothing to yield to.
    if hub is None or hub.dead or hub is module.getcurrent():
        return None
    return hub


def _wait_for_job(job: Job, sender: JobTaker) -> None:
    """Waits on something that is private to this call, so that an interruption leaves nothing locked."""
    if (hub := _gevent_hub()) is not None:
        from gevent.event import Event

        event = Event()
        job.notify = functools.partial(_call_in_hub, hub, event.set)
        sleep = event.wait
    else:
        signals = new_queue()
        job.notify = functools.partial(signals.put, None)
        sleep = functools.partial(signals.get, True)
    try:
        can_wait = sender.submit(job)
        while can_wait and not job.is_settled and (seconds := seconds_left(job)) > 0:
            try:
                sleep(seconds)
            except queue.Empty:
                continue
    except BaseException:
        sender.abandon(job, interrupted=True)
        raise
    if not job.is_settled:
        sender.abandon(job, interrupted=False)


def _call_in_hub(hub: Any, action: Any) -> None:
    with contextlib.suppress(AttributeError, ValueError):  # The hub has been destroyed.
        hub.loop.run_callback_threadsafe(action)


def wait_readable(step: Readable) -> bool:
    """Gives whether the socket has a message.

    Its descriptor signals only changes, so its own state is read before and after. ZeroMQ's own waits will not do:
    each signal makes pyzmq start their time-out afresh.
    """
    watched = step.watched
    hub = _gevent_hub()
    while hub is None and time.monotonic() < step.busy_until:
        os.sched_yield()
        if zmq_poll(watched, 0):
            return True
    if zmq_poll(watched, 0):
        return True
    if hub is None:
        wait_for_descriptor(step.descriptor, step.seconds)
    else:
        from gevent.socket import wait_read

        expired = TimeoutError()
        try:
            wait_read(step.descriptor, step.seconds, expired)
        except TimeoutError as error:
            if error is not expired:
                raise
    return bool(zmq_poll(watched, 0))


def wait_for_descriptor(descriptor: int, seconds: float) -> None:
    """Stops this thread until the descriptor is readable, or the time is up."""
    if new_poll is None:
        select_sockets([descriptor], [], [], seconds)
        return
    poll = new_poll()  # Outside Windows, `select` takes no descriptor above 1,023.
    poll.register(descriptor, select.POLLIN)
    poll.poll(math.ceil(seconds * 1000))
