"""The routes.

POST /v1/OP     an operation, with its fields as a JSON object
/metrics        for Prometheus
/healthz        whether the daemon can store data; it needs no token
/openapi.json   the description of the operations
/               the dashboard's files
"""

import asyncio
import functools
from importlib import resources
from typing import Any

import msgpack
import msgspec
from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from conjugated_client.protocol import limits
from conjugated_client.protocol.errors import BadRequest, ConjugatedError, OverLimit, brief, from_wire
from conjugated_client.protocol.messages import Change

from ...config import Config
from ...service.engine import OPERATIONS, Right
from .asking import Asker, RequestKind
from .connections import Connection
from .guard import Guard, NeedsToken
from .metrics import Readings
from .openapi import EXPOSED, description
from .transcoding import json_pieces

LARGE_REPLY_BYTES = 1 << 18  # A reply beyond this is turned into JSON in pieces.

# For each error code. Any other is a fault of the daemon, and gets 500.
_STATUS = {
    "bad_request": 400,
    "forbidden": 403,
    "unknown_stream": 404,
    "unknown_producer": 409,
    "over_limit": 413,
    "refused": 422,
    "unavailable": 503,
}
# Every response gets these. They keep other sites from framing or embedding it, and a browser from showing it stale.
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def _kind_of(op: str) -> RequestKind:
    request_type = EXPOSED[op]
    if issubclass(request_type, Change):
        return RequestKind.CHANGE
    if OPERATIONS[request_type].slow:
        return RequestKind.SLOW_READ
    return RequestKind.READ


_KINDS = {op: _kind_of(op) for op in EXPOSED}


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


class _LargeReply(Response):
    """Is turned into JSON as fast as its caller reads it, with other requests served between the pieces."""

    def __init__(self, content: bytes, connection: Connection) -> None:
        self._content = content
        self._connection = connection
        connection.hold_reply(len(content))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content = self._content
        self._content = b""  # The caller's frames may keep this object until a collection.
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        for piece in json_pieces(content):
            if self._connection.is_lost:
                break
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)  # Gives the other requests a turn.
        await send({"type": "http.response.body"})


async def _failure(request: Request, error: Any) -> Response:
    """The response to an error that was raised on this thread, in the same form as the daemon's own."""
    status = 401 if isinstance(error, NeedsToken) else _STATUS.get(error.code, 500)
    response = _json({"ok": False, "error": {"code": error.code, "message": str(error)}}, status)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


async def _fields(request: Request) -> dict[str, Any]:
    """Reads the body as a JSON object, and stops as soon as it is too large. An empty body has no fields."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.HEADER_BYTES:
                raise OverLimit(f"the body is over the limit of {limits.HEADER_BYTES} bytes")
        return msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError, ClientDisconnect) as error:
        raise BadRequest(f"the body must be a JSON object: {error}") from None


def _header(fields: dict[str, Any]) -> bytes:
    """A request's fields, as the msgpack header that the daemon takes."""
    try:
        return msgspec.msgpack.encode(fields)
    except OverflowError:
        raise BadRequest("an integer is beyond 64 bits: write it as a float") from None


def _connection(scope: Scope) -> Connection:
    connection: Connection = scope["state"]["connection"]
    return connection


class _Endpoints:
    """What each route does."""

    def __init__(self, config: Config, asker: Asker) -> None:
        self._config = config
        self._asker = asker
        self._guard = Guard(config)
        self._description = functools.cache(description)  # Built when it is first asked for.

    async def operate(self, request: Request) -> Response:
        """Carries out the operation that the path names."""
        right = self._guard.right(request.headers)
        op = request.path_params["op"]
        if op not in EXPOSED:
            raise BadRequest(f"op must be one of {', '.join(sorted(EXPOSED))}; got {brief(op)}")
        # The fields get no name, so that only the bytes are kept while it waits: they can take twenty times the room.
        header = _header({**await _fields(request), "op": op})
        connection = _connection(request.scope)
        content = await self._asker.ask(connection, header, right, _KINDS[op])
        if len(content) > LARGE_REPLY_BYTES:  # No refusal is so large.
            return _LargeReply(content, connection)
        reply = msgpack.unpackb(content)
        # A browser logs every other status as an error, though to a dashboard a refusal is just an answer.
        if reply["ok"] or request.headers.get("prefer") == "status=200":
            return _json(reply)
        return _json(reply, _STATUS.get(reply["error"]["code"], 500))

    async def metrics(self, request: Request) -> Response:
        """The metrics, in Prometheus' text format."""
        self._guard.right(request.headers)  # Any right will do, and it raises if there is none.
        shown = self._config.metrics
        status, alerts, overview = await asyncio.gather(  # Together, so that a busy daemon is waited for once.
            self._probe(request, "status"),
            self._probe(request, "alerts"),
            self._probe(request, "overview", pattern=shown.match, limit=shown.streams, level=shown.level),
        )
        readings = Readings(status, alerts, overview)
        return Response(generate_latest(readings), media_type="text/plain; version=0.0.4; charset=utf-8")

    async def health(self, request: Request) -> Response:
        """200 while the daemon can store data, and 503 otherwise."""
        status = await self._probe(request, "status")
        healthy = status["healthy"]
        return _json({"ok": healthy}, 200 if healthy else 503)

    async def openapi(self, request: Request) -> Response:
        """The OpenAPI description."""
        return _json(self._description())

    async def _probe(self, request: Request, op: str, **fields: Any) -> Any:
        """The result of a read that passes the other waiting requests. Raises the daemon's error, if it gives one."""
        header = _header({"op": op, **fields})
        content = await self._asker.ask(_connection(request.scope), header, Right.READ, RequestKind.PROBE)
        reply = msgpack.unpackb(content)
        if not reply["ok"]:
            raise from_wire(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]


def application(config: Config, asker: Asker) -> ASGIApp:
    """The routes, as an ASGI application for `Connection` to serve."""
    endpoints = _Endpoints(config, asker)
    dashboard_folder = str(resources.files("conjugated_dashboard") / "static")
    routes = [
        Route("/v1/{op}", endpoints.operate, methods=["POST"]),
        Route("/metrics", endpoints.metrics),
        Route("/healthz", endpoints.health),
        Route("/openapi.json", endpoints.openapi),
        Mount("/", StaticFiles(directory=dashboard_folder, html=True)),
    ]
    router = Starlette(routes=routes, exception_handlers={ConjugatedError: _failure})

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        connection = _connection(scope)
        try:
            await connection.writable.wait()  # A caller that has not read its last reply gets no more made for it.
            await router(scope, receive, send_with_headers)
        finally:
            connection.request_ended()

    return serve
