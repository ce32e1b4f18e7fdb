"""uvicorn, on a thread beside the daemon's own."""

import contextlib
import functools
import socket
import threading
from collections.abc import Iterator

import uvicorn

from ...config import Config
from ..sockets import bind_plain
from .application import application
from .asking import Asker, Submit
from .connections import Connection, Connections

BACKLOG = 2048  # Connections that may wait in the kernel's queue, where they take no descriptor.
ACCEPTS_AT_ONCE = 8  # Connections that are accepted before any can be closed to make room.


class _Server(uvicorn.Server):
    """uvicorn's server, with a long queue of connections from which it accepts few at a time."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio has one number for the kernel's queue and for how many it accepts before any can be closed.

        The second must be small, or a burst would use up the file descriptors. So the queue is lengthened afterwards.
        """
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(BACKLOG)


@contextlib.contextmanager
def serve_http(config: Config, submit: Submit) -> Iterator[str]:
    """Serves HTTP for the length of the block, and gives the address.

    `submit` hands a request to the daemon's thread, with a `Responder` for the reply.
    """
    connections = Connections()
    settings = uvicorn.Config(
        application(config, Asker(submit, connections)),
        loop="asyncio",
        http=functools.partial(Connection, connections),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,  # uvicorn must leave the process's logging as it is.
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=ACCEPTS_AT_ONCE,
        timeout_graceful_shutdown=1,
    )
    settings.load()
    server = _Server(settings)
    with bind_plain("http", config.endpoint("http"), socket.SOCK_STREAM) as (listener, address):
        listener.listen(BACKLOG)
        thread = threading.Thread(target=server.run, args=[[listener]], name="conjugated-http", daemon=True)
        thread.start()
        try:
            yield f"http://{address}"
        finally:
            server.should_exit = True
            thread.join()
