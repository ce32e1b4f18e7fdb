"""How the asyncio client waits: it takes the same steps as the blocking client, and awaits where that one blocks."""

import asyncio
import contextlib
import functools

from zmq import zmq_poll

from .jobs import Job, Readable, Result, Steps
from .sender import Sender
from .waiting import seconds_left, wait_for_descriptor


async def run_steps(steps: Steps[Result], sender: Sender) -> Result:
    """Carries out the steps of one call, and gives its result."""
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(step, Readable):
            answer = await wait_readable(step)
        elif step is not None:
            await _wait_for_job(step, sender)
        else:
            await asyncio.sleep(0)


async def _wait_for_job(job: Job, sender: Sender) -> None:
    """The job carries its own way of waking the caller, so any number of event loops can share a client."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    job.notify = functools.partial(_wake_from_any_thread, loop, woken)
    try:
        if sender.submit(job):
            while not job.is_settled and (seconds := seconds_left(job)) > 0:
                await _sleep_until_woken(woken, seconds)
                woken = loop.create_future()  # In case it was the timer, which may fire a little early.
                job.notify = functools.partial(_wake_from_any_thread, loop, woken)
    except BaseException:
        sender.abandon(job, interrupted=True)
        raise
    if not job.is_settled:
        sender.abandon(job, interrupted=False)


async def wait_readable(step: Readable) -> bool:
    """ZeroMQ's descriptor signals only changes, so the socket's own state is read before and after."""
    if zmq_poll(step.watched, 0):
        return True
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    try:
        loop.add_reader(step.descriptor, _wake, woken)
    except NotImplementedError:  # Windows' default loop cannot watch a descriptor, so one of its threads does.
        await asyncio.to_thread(wait_for_descriptor, step.descriptor, step.seconds)
    else:
        try:
            await _sleep_until_woken(woken, step.seconds)
        finally:
            loop.remove_reader(step.descriptor)
    return bool(zmq_poll(step.watched, 0))


async def _sleep_until_woken(woken: asyncio.Future[None], seconds: float) -> None:
    timer = woken.get_loop().call_later(seconds, _wake, woken)
    try:
        await woken
    finally:
        timer.cancel()


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def _wake_from_any_thread(loop: asyncio.AbstractEventLoop, woken: asyncio.Future[None]) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(_wake, woken)
