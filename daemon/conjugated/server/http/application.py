"""The routes."""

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
from .asking import Asker, Lane
from .connections import Connection
from .guard import Guard, NeedsToken
from .metrics import Readings
from .openapi import EXPOSED, description
from .transcoding import json_pieces

LARGE_REPLY_BYTES = 1 << 18

_LANES = {
    op: Lane.CHANGE if issubclass(shape, Change) else Lane.SLOW_READ if OPERATIONS[shape].slow else Lane.READ
    for op, shape in EXPOSED.items()
}
_STATUS = {
    "bad_request": 400,
    "forbidden": 403,
    "unknown_stream": 404,
    "unknown_producer": 409,
    "over_limit": 413,
    "refused": 422,
    "unavailable": 503,
}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


class _LargeReply(Response):
    """Is turned into JSON as fast as its caller reads it, with other requests served between the pieces."""

    def __init__(self, content: bytes, connection: Connection) -> None:
        self._content = content
        self._connection = connection
        connection.hold_reply(len(content))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content, self._content = self._content, b""  # The caller's frames may keep this object until a collection.
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        for piece in json_pieces(content):
            if self._connection.is_lost:
                break
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body"})


async def _failure(request: Request, error: Any) -> Response:
    status = 401 if isinstance(error, NeedsToken) else _STATUS.get(error.code, 500)
    response = _json({"ok": False, "error": {"code": error.code, "message": str(error)}}, status)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


async def _fields(request: Request) -> dict[str, Any]:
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
    try:
        return msgspec.msgpack.encode(fields)
    except OverflowError:
        raise BadRequest("an integer is beyond 64 bits: write it as a float") from None


def _connection(scope: Scope) -> Connection:
    connection: Connection = scope["state"]["connection"]
    return connection


def application(config: Config, asker: Asker) -> ASGIApp:
    """The routes, as an ASGI application for `Connection` to serve."""
    guard, described = Guard(config), functools.cache(description)

    async def result_of(request: Request, op: str, **fields: Any) -> Any:
        header = _header({"op": op, **fields})
        reply = msgpack.unpackb(await asker.ask(_connection(request.scope), header, Right.READ, Lane.PROBE))
        if not reply["ok"]:
            raise from_wire(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]

    async def operate(request: Request) -> Response:
        right, op = guard.right(request.headers), request.path_params["op"]
        if op not in EXPOSED:
            raise BadRequest(f"op must be one of {', '.join(sorted(EXPOSED))}; got {brief(op)}")
        # Only the bytes are kept while it waits: parsed JSON can take twenty times the room.
        header = _header({**await _fields(request), "op": op})
        connection = _connection(request.scope)
        content = await asker.ask(connection, header, right, _LANES[op])
        if len(content) > LARGE_REPLY_BYTES:  # No refusal is so large.
            return _LargeReply(content, connection)
        reply = msgpack.unpackb(content)
        # A browser logs every other status as an error, though to a dashboard a refusal is just an answer.
        as_success = reply["ok"] or request.headers.get("prefer") == "status=200"
        return _json(reply, 200 if as_success else _STATUS.get(reply["error"]["code"], 500))

    async def metrics(request: Request) -> Response:
        guard.right(request.headers)
        shown = config.metrics
        status, alerts, overview = await asyncio.gather(  # Together, so that a busy daemon is waited for once.
            result_of(request, "status"),
            result_of(request, "alerts"),
            result_of(request, "overview", pattern=shown.match, limit=shown.streams, level=shown.level),
        )
        readings = Readings(status, alerts, overview)
        return Response(generate_latest(readings), media_type="text/plain; version=0.0.4; charset=utf-8")

    async def health(request: Request) -> Response:
        healthy = (await result_of(request, "status"))["healthy"]
        return _json({"ok": healthy}, 200 if healthy else 503)

    async def openapi(request: Request) -> Response:
        return _json(described())

    routes = [
        Route("/v1/{op}", operate, methods=["POST"]),
        Route("/metrics", metrics),
        Route("/healthz", health),
        Route("/openapi.json", openapi),
        Mount("/", StaticFiles(directory=str(resources.files("conjugated_dashboard") / "static"), html=True)),
    ]
    inner = Starlette(routes=routes, exception_handlers={ConjugatedError: _failure})

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        connection = _connection(scope)
        try:
            await connection.writable.wait()  # A caller that has not read its last reply gets no more made for it.
            await inner(scope, receive, send_with)
        finally:
            connection.request_ended()

    return serve
