"""What a benchmark reports, and the inputs that benchmarks share."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    """One figure beside a peer's, or beside nothing if its target is a limit in its own unit."""

    work: str
    unit: str
    ours: float
    against: str = ""
    theirs: float = 1.0
    at_least: float | None = None
    at_most: float | None = None


Benchmark = Callable[[], Iterator[Row]]
BENCHMARKS: dict[str, Benchmark] = {}
generator = np.random.default_rng()


def benchmark(function: Benchmark) -> Benchmark:
    BENCHMARKS[function.__name__] = function
    return function


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def millions_a_second(size: int, work: Callable[[], Any], least_seconds: float = 0.5) -> float:
    """After one untimed pass, which creates the streams."""
    work()
    passes, spent = 0, 0.0
    while spent < least_seconds:
        passes, spent = passes + 1, spent + seconds(work)
    return size * passes / spent / 1e6


def in_turns(*measures: Callable[[], float]) -> list[float]:
    """Each one's median of three, taken in turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(3)]
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def median_microseconds(call: Callable[[], Any], calls: int = 3000) -> float:
    return statistics.median(seconds(call) for _ in range(calls)) * 1e6


def stream_names(count: int, long: bool = False) -> list[str]:
    prefix = "production.eu-west.checkout-service.http.request.duration.by-customer." if long else "sensor."
    return [f"{prefix}{number}" for number in range(count)]


def stream_codes(streams: int, size: int, zipf: bool = False) -> Any:
    if not zipf:
        return generator.integers(0, streams, size)
    shares = 1 / np.arange(1, streams + 1)
    return generator.permutation(streams)[generator.choice(streams, size, p=shares / shares.sum())]


def check(counted: float, sent: float) -> None:
    if counted != sent:
        raise RuntimeError(f"{sent} observations were sent, but {counted} were counted")
