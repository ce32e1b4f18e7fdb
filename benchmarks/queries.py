"""Estimates out."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import servers
from .measure import Row, benchmark, check, generator, median_microseconds, seconds, stream_names
from .peers.clients import read_from_redis, redis_count, send_to_redis


@contextlib.contextmanager
def placed(server: servers.Server, apart: bool) -> Iterator[None]:
    """Sharing a core with its client halves a server's round trip, so the scheduler must not choose."""
    cores = os.sched_getaffinity(0)
    servers.pin(os.getpid(), {min(cores)})
    server.pin({max(cores) if apart else min(cores)})
    try:
        yield
    finally:
        servers.pin(os.getpid(), cores)
        server.pin(cores)


@benchmark
def round_trips() -> Iterator[Row]:
    values = generator.normal(100, 15, 1000)
    with servers.product() as ours, servers.redis_server() as (theirs, redis), ours.client() as client:
        client.observe_many("x", values)
        send_to_redis(redis, ["x"] * len(values), values)
        check(client.query("x").count, redis_count(redis, "x"))
        for apart in (True, False):
            with placed(theirs, apart):
                get = median_microseconds(partial(redis.get, "x"))
            for call, target in (("mle", 1), ("map", 1), ("posterior", 1), ("query", 1.5)):
                with placed(ours, apart):
                    took = median_microseconds(partial(getattr(client, call), "x"))
                work = f"one `{call}`, {'a core each' if apart else 'one core shared'}"
                yield Row(work, "µs", took, "Redis GET", get, at_most=target if apart else None)


@benchmark
def table() -> Iterator[Row]:
    names = stream_names(100_000)
    with servers.product() as ours, servers.redis_server() as (_, redis), ours.client() as client:
        for values in generator.normal(100, 15, (2, len(names))):
            client.observe_many(names, values)
            send_to_redis(redis, names, values)
        check(len(client.table("sensor.*", ["mle"])["mle.mean"]), len(names))
        took = median_microseconds(partial(client.table, "sensor.*", ["mle"]), 9)
        by_redis = median_microseconds(partial(read_from_redis, redis, names), 9)
        yield Row("`table` of 100,000 MLEs", "a second", 1e6 / took, "Redis MGET", 1e6 / by_redis, at_least=5)


@benchmark
def at_rest() -> Iterator[Row]:
    with servers.product() as ours, ours.client() as client:
        client.observe_many("x", [1.0, 2.0, 4.0])
        client.flush()
        command = [str(Path(sys.executable).with_name("conjugated")), "query", "x", "--endpoint", client.endpoint]
        took = [seconds(partial(subprocess.run, command, check=True, capture_output=True)) for _ in range(5)]
        yield Row("`conjugated query`, start to exit", "ms", 1000 * statistics.median(took), at_most=300)
        before = ours.cpu_seconds
        time.sleep(3)
        yield Row("idle daemon", "% of a core", 100 * (ours.cpu_seconds - before) / 3, at_most=1)
