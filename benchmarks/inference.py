"""Comparing and pooling, and what slow questions cost other clients."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

from conjugated_client import Client

from . import servers
from .measure import Row, benchmark, generator, median_microseconds, stream_codes, stream_names
from .scale import flood, p99, queries_beside


def _best_by_drawing(successes: Any, trials: Any) -> Any:
    draws = generator.beta(1 + successes[:, None], 1 + (trials - successes)[:, None], (len(trials), 10_000))
    return np.bincount(draws.argmax(axis=0), minlength=len(trials)) / 10_000


@benchmark
def compare() -> Iterator[Row]:
    with servers.product() as ours, ours.client() as client:
        for arms, size in ((5, 1000), (5, 10**8), (100, 1000)):
            names, trials = stream_names(arms), generator.integers(size // 2, size, arms)
            successes = generator.binomial(trials, 0.1)
            client.delete(pattern="*")
            client.observe_many(names, successes, trials=trials)
            took = median_microseconds(partial(client.compare, names), 100) / 1000
            by_draws = median_microseconds(partial(_best_by_drawing, successes, trials), 30) / 1000
            yield Row(
                f"`compare`, {arms} arms of up to {size:,} trials",
                "ms",
                took,
                "10,000 NumPy draws each",
                by_draws,
                at_most=1,
            )


def _fit_with_scipy(successes: Any, trials: Any) -> Any:
    def cost(logs: Any) -> Any:
        alpha, beta = np.exp(logs)
        return special.betaln(alpha, beta) - special.betaln(alpha + successes, beta + trials - successes).mean()

    return np.exp(optimize.minimize(cost, [0, 0], method="L-BFGS-B").x)


def _fill_rates(client: Client, streams: int, most_trials: int) -> tuple[Any, Any]:
    trials = generator.integers(1, most_trials, streams)
    successes = generator.binomial(trials, generator.beta(3, 20, streams))
    client.delete(pattern="*")
    client.observe_many([f"item.{number}" for number in range(streams)], successes, trials=trials)
    return successes, trials


def _pool_and_read(client: Client) -> Any:
    pooled = client.pool("item.*")
    return pooled.mean, pooled.interval


@benchmark
def pool() -> Iterator[Row]:
    with servers.product() as ours, ours.client() as client:
        for most_trials in (200, 1_000_000):
            outcomes = _fill_rates(client, 100_000, most_trials)
            # With a million trials, SciPy's finite differences stop it a few percent short of the peak.
            if not np.allclose(list(client.pool("item.*").prior.values()), _fit_with_scipy(*outcomes), rtol=0.1):
                raise RuntimeError("the two fits disagree")
            by_scipy = median_microseconds(partial(_fit_with_scipy, *outcomes), 3) / 1000
            work = f"`pool`, 100,000 streams of up to {most_trials:,} trials"
            yield Row(
                work,
                "ms",
                median_microseconds(partial(client.pool, "item.*"), 5) / 1000,
                "scipy.optimize",
                by_scipy,
                at_most=0.2,
            )
            took = median_microseconds(partial(_pool_and_read, client), 5) / 1000
            yield Row("and with every mean and interval in a dict", "ms", took, "scipy.optimize", by_scipy)


def _repeat(endpoint: str, call: Callable[[Client], Any], until: float) -> None:
    with Client(endpoint) as client:
        while time.monotonic() < until:
            call(client)


@benchmark
def beside_slow_questions() -> Iterator[Row]:
    cauchy = {"mean": {"family": "cauchy", "location": 0, "scale": 1}}
    questions: dict[str, Callable[[Client], Any]] = {
        "full `pool` of 10,000 streams": lambda client: client.pool("item.????", "full"),
        "empirical `pool` of 100,000 streams": lambda client: client.pool("item.*"),
        "`compare` of 1,000 arms": lambda client: client.compare("item.???"),
        "`mcmc` with 400,000 draws": lambda client: client.mcmc("sensor.7", cauchy, 400_000),
        "`sample` of 5,000,000 draws": lambda client: client.sample("sensor.7", 5_000_000),
    }
    names, values = stream_names(1000), generator.normal(size=1 << 20)
    with servers.product() as ours, ours.client() as client:
        _fill_rates(client, 100_000, 200)
        client.observe_many(names, values, codes=stream_codes(1000, values.size))
        producer = partial(flood, client.endpoint, names, values, codes=stream_codes(1000, values.size))
        for name, question in questions.items():
            before, start = client.status()["observations"], time.monotonic()
            took = queries_beside(client, "sensor.7", 3, [producer, partial(_repeat, client.endpoint, question)])
            rate = (client.status()["observations"] - before) / 1e6 / (time.monotonic() - start)
            yield Row(f"`query` p99 beside full-rate ingest and {name}", "ms", p99(took), at_most=20)
            yield Row("ingest meanwhile", "M/s", rate, at_least=1)
