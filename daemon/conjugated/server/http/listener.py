"""uvicorn, on a thread beside the daemon's own."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

import uvicorn

from ...config import Config
from ...service.base import Respond
from ...service.engine import Right
from ..sockets import bind_plain
from .application import application

Submit = Callable[[bytes, Right, Respond], None]


@contextlib.contextmanager
def serve_http(config: Config, submit: Submit) -> Iterator[str]:
    """`submit` hands a request to the daemon's thread. Gives the address."""

    async def ask(header: bytes, right: Right) -> bytes:
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[bytes] = loop.create_future()

        def respond(content: bytes) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(lambda: None if reply.done() else reply.set_result(content))

        submit(header, right, respond)
        return await reply

    settings = uvicorn.Config(
        application(config, ask),
        loop="asyncio",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=512,
        timeout_graceful_shutdown=1,
    )
    settings.load()
    server = uvicorn.Server(settings)
    with bind_plain("http", config.endpoint("http"), socket.SOCK_STREAM) as (listener, address):
        listener.listen(512)
        thread = threading.Thread(target=server.run, args=[[listener]], name="conjugated-http", daemon=True)
        thread.start()
        try:
            yield f"http://{address}"
        finally:
            server.should_exit = True
            thread.join()
