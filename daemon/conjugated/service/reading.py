"""Answering reads from this process's own state: at once, or from a copy on a worker's thread."""

from ..budget import Reservation
from ..monitoring.monitor import RunSlowly
from .base import Dispatcher, Job
from .codec import success
from .engine import Lane, Later
from .lanes import Queue, Task


class Reader:
    def __init__(self, service: Dispatcher, run_slowly: RunSlowly) -> None:
        """`run_slowly` computes a reply on another thread, and hands it to a function on this one."""
        self._service = service
        self._engine = service.engine
        self._queues = {lane: Queue(run_slowly, lane.workers) for lane in Lane}

    def answer(self, job: Job, now: float) -> bytes | None:
        """The reply, or None if the job's `respond` will get it later."""
        if job.operation.slow:  # Before the streams are copied.
            job.check_is_wanted()
            self._queues[job.operation.lane].check_has_room()
        reservation = Reservation(self._engine.budget, self._engine.streams.live_bytes)
        try:
            result = reservation.run(job.operation.handle, self._engine, job.request, now)
            if type(result) is Later:
                self._defer(job, result, reservation, now)
                return None
        except BaseException:
            reservation.release()
            raise
        reservation.release()
        return success(result, job.request.id)

    def _defer(self, job: Job, later: Later, reservation: Reservation, now: float) -> None:
        def compute() -> bytes:
            try:
                job.check_is_wanted()
                return success(reservation.run(later.compute), job.request.id)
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
