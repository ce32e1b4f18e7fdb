"""Observations in, timed up to the acknowledgement."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import zmq

from conjugated_client import AsyncClient, Client

from . import servers
from .measure import Row, benchmark, check, generator, in_turns, millions_a_second, stream_codes, stream_names
from .peers.clients import connect, push_each, send_arrays, send_each_to_river

# Streams, whether they are drawn from a Zipf law, and whether their names are long. Targets are for the first.
SHAPES = {
    "1,000 streams": (1000, False, False),
    "1 stream": (1, False, False),
    "1,000 streams, Zipf, long names": (1000, True, True),
}


def rate_of_many(client: Client, names: Any, values: Any, **columns: Any) -> float:
    passes, before = 0, client.status()["observations"]

    def send() -> None:
        nonlocal passes
        client.observe_many(names, values, **columns)
        client.flush()
        passes += 1

    rate = millions_a_second(len(values), send)
    check(client.status()["observations"] - before, passes * len(values))
    return rate


@benchmark
def arrays() -> Iterator[Row]:
    values = generator.normal(100, 15, 1 << 24)
    with servers.product() as ours, servers.peer("river_daemon") as river, servers.peer("wire") as wire:
        to_river, to_wire = connect(zmq.DEALER, river.port), connect(zmq.DEALER, wire.port)
        for position, (shape, (streams, zipf, long)) in enumerate(SHAPES.items()):
            names, codes = stream_names(streams, long), stream_codes(streams, values.size, zipf)
            narrow, part = codes.astype(np.uint16), 1 << 21
            with ours.client() as client:
                rate, from_narrow, by_river, bare = in_turns(
                    partial(rate_of_many, client, names, values, codes=codes),
                    partial(rate_of_many, client, names, values, codes=narrow),
                    partial(
                        millions_a_second, part, partial(send_arrays, to_river, names, narrow[:part], values[:part])
                    ),
                    partial(millions_a_second, values.size, partial(send_arrays, to_wire, names, narrow, values)),
                )
            for work, ours_rate in ((f"arrays, {shape}", rate), ("with 16-bit codes, as the peers get", from_narrow)):
                yield Row(work, "M/s", ours_rate, "river daemon", by_river, at_least=2 if position else 25)
                yield Row(work, "M/s", ours_rate, "bare ZeroMQ", bare, at_least=None if position else 0.4)


def observe_each(client: Client, names: list[str], values: list[float]) -> None:
    observe = client.observe
    for name, value in zip(names, values, strict=True):
        observe(name, value)
    client.flush()


def await_each(endpoint: str, names: list[str], values: list[float]) -> None:
    async def send() -> None:
        async with AsyncClient(endpoint) as client:
            observe = client.observe
            for name, value in zip(names, values, strict=True):
                await observe(name, value)

    asyncio.run(send())


def _observe_in_tens(client: Client, names: list[str], values: list[float]) -> None:
    for start in range(0, len(values), 10):
        client.observe_many(names[start], values[start : start + 10])
    client.flush()


def push_and_count(client: Client, push: Any, names: list[str], values: list[float]) -> None:
    expected, deadline = client.status()["observations"] + len(values), time.monotonic() + 60
    push_each(push, names, values)
    while (counted := client.status()["observations"]) < expected and time.monotonic() < deadline:
        time.sleep(0.001)
    check(counted, expected)


@benchmark
def single_values() -> Iterator[Row]:
    values = generator.normal(100, 15, 1_000_000).tolist()
    with servers.product() as ours, servers.peer("river_daemon") as river, ours.client() as client:
        to_river = connect(zmq.DEALER, river.port), connect(zmq.PUSH, river.port + 1)
        push = connect(zmq.PUSH, ours.port + 1)
        for position, (shape, (streams, zipf, long)) in enumerate(SHAPES.items()):
            distinct = stream_names(streams, long)
            names = [distinct[code] for code in stream_codes(streams, len(values), zipf)]
            rate = partial(millions_a_second, len(values))
            called, by_river, pushed = in_turns(
                partial(rate, partial(observe_each, client, names, values)),
                partial(rate, partial(send_each_to_river, *to_river, names, values)),
                partial(rate, partial(push_and_count, client, push, names, values)),
            )
            yield Row(f"`observe` a value, {shape}", "M/s", called, "river daemon", by_river, 2 if position else 6)
            yield Row(f"PUSH a value, {shape}", "M/s", pushed, "river daemon", by_river, None if position else 1)
            if not position:
                awaited = millions_a_second(len(values), partial(await_each, client.endpoint, names, values))
                yield Row(f"`await observe` a value, {shape}", "M/s", awaited, "river daemon", by_river, at_least=2)
                in_tens = millions_a_second(200_000, partial(_observe_in_tens, client, names, values[:200_000]))
                yield Row(
                    f"`observe_many` of ten values, {shape}", "M/s", in_tens, "river daemon", by_river, at_least=2
                )
                listed = rate_of_many(client, names, values)
                yield Row(f"lists of names and values, {shape}", "M/s", listed, "river daemon", by_river, at_least=2)
