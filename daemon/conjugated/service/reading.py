"""Answering reads from this process's own state.

A read's handler runs on the daemon's thread. It gives either the result, or a `Later` that computes the result from
copies, on a worker's thread. One `Reservation` holds the memory that the read claims on both threads.
"""

from ..budget import Reservation
from ..monitoring.monitor import RunSlowly
from .base import Dispatcher, Job
from .codec import success
from .engine import Lane, Later
from .lanes import Queue, Task


class Reader:
    """Runs the handlers of reads, and keeps a queue for each lane of workers."""

    def __init__(self, service: Dispatcher, run_slowly: RunSlowly) -> None:
        """`run_slowly` computes a reply on another thread, and hands it to a function on this one."""
        self._service = service
        self._engine = service.engine
        self._queues = {lane: Queue(run_slowly, lane.workers) for lane in Lane}

    def answer(self, job: Job, now: float) -> bytes | None:
        """The reply, or None if the job's `respond` will get it later."""
        if job.operation.slow:  # Refusing now spares the copy of the streams.
            job.check_is_wanted()
            self._queues[job.operation.lane].check_has_room()
        reservation = Reservation(self._engine.budget, self._engine.streams.live_bytes)
        try:
            result = reservation.run(job.operation.handle, self._engine, job.request, now)
            if type(result) is Later:
                self._defer(job, result, reservation, now)
                return None  # The reservation now belongs to the queued task.
        except BaseException:
            reservation.release()
            raise
        reservation.release()
        return success(result, job.request.id)

    def _defer(self, job: Job, later: Later, reservation: Reservation, now: float) -> None:
        """Queues the rest of a read for a worker, which also encodes the reply."""

        def compute() -> bytes:
            try:
                job.check_is_wanted()
                result = reservation.run(later.compute)
                return success(result, job.request.id)
            except Exception as error:
                return self._service.failure(error, job.request.id, now)

        def finish(reply: bytes) -> None:
            reservation.release()
            if later.afterwards is not None:
                later.afterwards()
            job.respond(reply)

        queue = self._queues[job.operation.lane]
        queue.check_has_room()
        queue.add(Task(job, compute, finish))
