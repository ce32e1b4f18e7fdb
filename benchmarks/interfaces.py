"""Every way in and out, at one stream, a thousand and a million."""

import asyncio
import http.client
import json
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgpack
import zmq

from conjugated_client import AsyncClient, Client

from . import servers
from .ingest import await_each, observe_each, push_and_count
from .measure import (
    Row,
    benchmark,
    check,
    generator,
    median_microseconds,
    millions_a_second,
    stream_codes,
    stream_names,
)
from .peers.clients import connect
from .watchers import request

VALUES, BATCH, BURST = 200_000, 10_000, 100


def _ask(plain: Any, message: bytes) -> None:
    plain.send(message)
    check(msgpack.unpackb(plain.recv())["ok"], True)


def _each(send: Callable[[bytes], None], messages: list[bytes]) -> None:
    for message in messages:
        send(message)


def _send_datagrams(client: Client, sender: socket.socket, datagrams: list[bytes], lines_each: int) -> None:
    """In bursts that fit the socket's buffer, so that none is lost."""
    expected = client.status()["observations"]
    for start in range(0, len(datagrams), BURST):
        burst, deadline = datagrams[start : start + BURST], time.monotonic() + 5
        _each(sender.sendall, burst)
        expected += len(burst) * lines_each
        while (counted := client.status()["observations"]) < expected and time.monotonic() < deadline:
            pass
        check(counted, expected)


async def _awaited_microseconds(endpoint: str, stream: str) -> float:
    async with AsyncClient(endpoint) as client:
        took = []
        for _ in range(1000):
            start = time.perf_counter()
            await client.mle(stream)
            took.append(time.perf_counter() - start)
    return statistics.median(took) * 1e6


def _ways_in(
    ours: servers.Server, client: Client, names: list[str], values: list[float]
) -> Iterator[tuple[str, float]]:
    rate, pairs = partial(millions_a_second, len(values)), list(zip(names, values, strict=True))
    yield "`observe`", rate(partial(observe_each, client, names, values))
    yield "`await observe`", rate(partial(await_each, client.endpoint, names, values))
    with connect(zmq.PUSH, ours.port + 1) as push:
        yield "PUSH", rate(partial(push_and_count, client, push, names, values))
    batches = [{"stream": names[at : at + BATCH], "values": values[at : at + BATCH]} for at in range(0, VALUES, BATCH)]
    with connect(zmq.REQ, ours.port) as plain:
        packed = [msgpack.packb({"op": "observe_many", **batch}) for batch in batches]
        yield "REQ, lists of 10,000", rate(partial(_each, partial(_ask, plain), packed))
    post = partial(request, http.client.HTTPConnection("127.0.0.1", ours.port + 3), "/v1/observe_many")
    yield "HTTP, lists of 10,000", rate(partial(_each, post, [json.dumps(batch).encode() for batch in batches]))
    lines = [f"{name}:{value:.1f}|ms" for name, value in pairs]
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", ours.port))
        for size, total in ((1, VALUES // 10), (50, VALUES)):
            datagrams = ["\n".join(lines[start : start + size]).encode() for start in range(0, total, size)]
            send = partial(_send_datagrams, client, sender, datagrams, size)
            yield f"StatsD, {size} to a datagram", millions_a_second(total, send)


def _ways_out(ours: servers.Server, client: Client, stream: str) -> Iterator[tuple[str, float]]:
    time_of = partial(median_microseconds, calls=1000)
    yield "`mle`", time_of(partial(client.mle, stream))
    yield "`await mle`", asyncio.run(_awaited_microseconds(client.endpoint, stream))
    with connect(zmq.REQ, ours.port) as plain:
        yield "REQ, `mle`", time_of(partial(_ask, plain, msgpack.packb({"op": "mle", "stream": stream})))
        one = msgpack.packb({"op": "observe", "stream": stream, "value": 1.0})
        yield "REQ, `observe`, synced", time_of(partial(_ask, plain, one))
    post = partial(request, http.client.HTTPConnection("127.0.0.1", ours.port + 3))
    yield "HTTP, `mle`", time_of(partial(post, "/v1/mle", json.dumps({"stream": stream}).encode()))
    yield "the dashboard's list, refreshed", median_microseconds(partial(post, "/v1/browse", b"{}"), 21)
    yield "`/metrics`", median_microseconds(partial(post, "/metrics"), 21)


@benchmark
def interfaces() -> Iterator[Row]:
    values = generator.normal(100, 15, VALUES).tolist()
    for streams in (1, 1000, 1_000_000):
        distinct = stream_names(streams)
        names = [distinct[code] for code in stream_codes(streams, VALUES)]
        with servers.product(statsd=True) as ours, ours.client() as client:
            client.observe_many(distinct, generator.normal(100, 15, streams))
            client.flush()
            for way, rate in _ways_in(ours, client, names, values):
                yield Row(f"{way}, of {streams:,}", "M/s", rate)
            for way, took in _ways_out(ours, client, names[0]):
                yield Row(f"{way}, of {streams:,}", "µs", took)
