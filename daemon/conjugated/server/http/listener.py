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

BACKLOG = 2048
ACCEPTS_AT_ONCE = 8


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio has one number for the kernel's queue and for how many it accepts before any can be closed.

        The second must be small, or a burst would use up the file descriptors. So the queue is lengthened afterwards.
        """
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(BACKLOG)


@contextlib.contextmanager
def serve_http(config: Config, submit: Submit) -> Iterator[str]:
    """`submit` hands a request to the daemon's thread, with a `Responder` for the reply. Gives the address."""
    connections = Connections()
    settings = uvicorn.Config(
        application(config, Asker(submit, connections)),
        loop="asyncio",
        http=functools.partial(Connection, connections),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,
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
