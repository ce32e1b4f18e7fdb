"""A million streams."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from conjugated_client import Client

from . import servers
from .ingest import rate_of_many
from .measure import Row, benchmark, check, generator, seconds, stream_codes, stream_names
from .peers.clients import send_to_redis

MILLION = 1_000_000


def _fill(server: servers.Server, names: list[str]) -> tuple[float, float]:
    """The seconds and the bytes that creating these streams takes."""
    with server.client() as client:
        client.observe_many(["warm"] * 50_000, np.ones(50_000))
        client.flush()
        before = server.memory_bytes
        values = generator.normal(100, 15, len(names))
        took = seconds(partial(client.observe_many, names, values)) + seconds(client.flush)
    time.sleep(1.5)
    return took, server.memory_bytes - before


@benchmark
def million_streams() -> Iterator[Row]:
    names = stream_names(MILLION)
    values = generator.normal(100, 15, 2 * MILLION)
    shuffled = [names[code] for code in stream_codes(MILLION, values.size)]
    with servers.redis_server() as (theirs, redis):
        before = theirs.memory_bytes
        send_to_redis(redis, names, values[:MILLION])
        redis_bytes = (theirs.memory_bytes - before) / MILLION
        by_redis = 1 / seconds(partial(send_to_redis, redis, shuffled[:MILLION], values[:MILLION]))
    with servers.product() as ours:
        tenth_seconds, tenth_bytes = _fill(ours, names[: MILLION // 10])
    with servers.scratch() as data:
        with servers.product(data) as ours, ours.client() as client:
            took, held = _fill(ours, names)
            yield Row("memory for a stream, of 1,000,000", "B", held / MILLION, "Redis", redis_bytes, at_most=1.25)
            yield Row("creating 1,000,000 streams", "s", took, "100,000", tenth_seconds, at_most=11)
            yield Row("memory for 1,000,000 streams", "MB", held / 1e6, "100,000", tenth_bytes / 1e6, at_most=11)
            rate = rate_of_many(client, shuffled, values)
            yield Row("1,000,000 streams in random order", "M/s", rate, "Redis script", by_redis, at_least=6)
            rate = rate_of_many(client, names, values, codes=stream_codes(MILLION, values.size, zipf=True))
            yield Row("1,000,000 streams, Zipf, as codes", "M/s", rate, "Redis script", by_redis, at_least=6)
            snapshots = client.status()["snapshots"]
            took_ms = queries_beside(client, "sensor.7", 5, [partial(flood, client.endpoint, shuffled, values)])
            check(client.status()["snapshots"] > snapshots, True)
            yield Row("`query` p99 during that ingest and its snapshots", "ms", p99(took_ms), at_most=10)
            yield Row("the slowest of those queries", "ms", max(took_ms))
        start = time.perf_counter()
        with servers.product(data) as ours, ours.client() as client:
            took = time.perf_counter() - start
            check(client.status()["streams"], MILLION + 1)
        yield Row("restart after SIGKILL with 1,000,000 streams", "s", took, at_most=3)


def flood(endpoint: str, names: Any, values: Any, until: float, codes: Any = None) -> None:
    with Client(endpoint) as client:
        while time.monotonic() < until:
            client.observe_many(names, values, codes=codes)


def p99(figures: list[float]) -> float:
    return float(np.percentile(figures, 99))


def queries_beside(client: Client, stream: str, duration: float, loads: list[Callable[[float], None]]) -> list[float]:
    """The milliseconds of queries made one after another while other processes run the loads."""
    until = time.monotonic() + duration
    processes = [multiprocessing.get_context("fork").Process(target=load, args=[until]) for load in loads]
    for process in processes:
        process.start()
    took = []
    while time.monotonic() < until:
        took.append(1000 * seconds(partial(client.query, stream)))
        time.sleep(0.001)
    for process in processes:
        process.join()
        check(process.exitcode or 0, 0)
    return took
