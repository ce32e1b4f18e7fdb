"""Every operation at ten times its usual size, under a hard cap on the daemon's memory.

Each must succeed or be refused quickly, and meanwhile another process keeps asking for one stream's estimate.
"""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from conjugated_client import Client, Refused
from conjugated_client.protocol import messages

from . import servers
from .measure import Row, benchmark, check, generator, stream_codes, stream_names

CAP_BYTES = 3 << 30
STREAMS, WINDOWED_STREAMS, LABELS, VALUES, DIMENSION = 1_000_000, 100_000, 100_000, 4_000_000, 256

Case = tuple[str, Callable[[], Any]]


def _keep_asking(endpoint: str, longest_wait: Any, asked: Any) -> None:
    with Client(endpoint, timeout=120) as client:
        while True:
            start = time.perf_counter()
            client.query("bystander")
            longest_wait.value = max(longest_wait.value, time.perf_counter() - start)
            asked.value += 1
            time.sleep(0.002)


def _observing(client: Client, stream: Any, values: Any, **columns: Any) -> Callable[[], None]:
    def observe() -> None:
        client.observe_many(stream, values, **columns)
        client.flush()

    return observe


def _raw(client: Client, request: messages.Request) -> Callable[[], Any]:
    return partial(client.perform, request, msgspec.msgpack.decode)


def _many_streams(client: Client, folder: str) -> Iterator[Case]:
    def command(line: str) -> None:
        program = str(Path(sys.executable).with_name("conjugated"))
        options = ["--endpoint", client.endpoint, "--timeout", "120"]
        ended = subprocess.run([program, *line.split(), *options], capture_output=True, text=True, cwd=folder)
        if "limits.megabytes" in ended.stderr:
            raise Refused(ended.stderr)
        ended.check_returncode()

    names, successes = stream_names(STREAMS), generator.binomial(50, generator.beta(3, 20, STREAMS))
    yield "creating 1,000,000 streams", _observing(client, names, successes, trials=50)
    codes = stream_codes(STREAMS, VALUES)
    yield "4,000,000 values into them", _observing(client, names, np.ones(VALUES), codes=codes)
    yield "4,000,000 values that are refused", _observing(client, names[0], np.full(VALUES, 7.5))
    yield "`table` of their MLEs", partial(client.table, "sensor.*", ["mle"])
    yield "`table` with intervals", partial(client.table, "sensor.*")
    yield "`table` of a list of 200,000", partial(client.table, names[:200_000], ["count"])
    yield "`combine`", partial(client.combine, "sensor.*")
    yield "`choose`", partial(client.choose, "sensor.*")
    yield "`pool`", partial(client.pool, "sensor.*")
    yield "full `pool` of 10,000", partial(client.pool, "sensor.1????", "full")
    yield "`compare` of 1,000", partial(client.compare, "sensor.1???")
    yield "`classify` among 1,000", partial(client.classify, "sensor.1???", 5, trials=10_000)
    yield "`query_many` of 1,000", _raw(client, messages.QueryMany(names[:1000]))
    yield "`overview` of 10,000", _raw(client, messages.Overview("sensor.*", 10_000))
    yield "`browse`, sorted", _raw(client, messages.Browse("sensor", "estimate", limit=200))
    yield "`preview` of 10,000", _raw(client, messages.Preview(names[:10_000]))
    yield "`configure`, a prior", partial(client.configure, "sensor.*", prior={"alpha": 2, "beta": 9})
    yield "`configure`, a half-life", partial(client.configure, "sensor.*", half_life="1h")
    for line in ("backup copy", "restore copy", "export lines", "load lines --replace"):
        yield f"`conjugated {line.split()[0]}`", partial(command, line)
    yield "`reset`", partial(client.reset, pattern="sensor.*")
    yield "`delete`", partial(client.delete, pattern="sensor.*")


def _windows(client: Client) -> Iterator[Case]:
    client.configure("windowed.*", window="1h")
    names = [f"windowed.{number}" for number in range(WINDOWED_STREAMS)]
    values, codes = generator.normal(size=VALUES // 4), stream_codes(WINDOWED_STREAMS, VALUES // 4)
    times = time.time() - generator.uniform(0, 3000, values.size)
    yield "1,000,000 values into 100,000 windows", _observing(client, names, values, codes=codes, at=times)
    yield "`table` of their counts", partial(client.table, "windowed.*", ["count"])
    yield "`configure`, another window", partial(client.configure, "windowed.*", window="2h")
    yield "`delete` of the windows", partial(client.delete, pattern="windowed.*")
    vectors = generator.normal(size=(1000, DIMENSION))
    yield "500 windows of dimension 256", _observing(client, names[:500], vectors[:500])
    yield "1,000 more, of which few fit", _observing(client, names[500:1500], vectors)
    yield "`table` of those", partial(client.table, "windowed.*")
    yield "`delete` of those", partial(client.delete, pattern="windowed.*")


def _large_streams(client: Client) -> Iterator[Case]:
    labels = [f"label.{number}" for number in range(LABELS)]
    yield "100,000 labels into one stream", _observing(client, "labels", labels * 2)
    yield "one `observe` of 100,000 labels", _raw(client, messages.Observe("labels", dict.fromkeys(labels, 1)))
    yield "`create` with 100,000 categories", partial(client.create, "closed", "categorical", categories=labels)
    for read in (client.mle, client.map, client.posterior, client.query, client.predict, client.history):
        yield f"`{read.__name__}` of 100,000 labels", partial(read, "labels")
    yield "`probability`", partial(client.probability, "labels", labels[0], above=0.1)
    yield "`evidence`", partial(client.evidence, "closed")
    yield "`log_bayes_factor`", partial(client.log_bayes_factor, "closed", {"alpha": 2})
    yield "`log_likelihood`", partial(client.log_likelihood, "labels", dict.fromkeys(labels, 1 / LABELS))
    yield "`density`", _raw(client, messages.Density(["labels", "closed"]))
    yield "`summary`, and `merge` of 50,000 labels", lambda: client.merge("merged", _half(client.summary("labels")))
    yield "`retract_many` of 100,000 labels", partial(client.retract_many, "labels", labels)
    yield "`retract`", partial(client.retract, "labels", dict.fromkeys(labels, 1))
    yield "`amend`", partial(client.amend, "labels", dict.fromkeys(labels, 1), dict.fromkeys(labels, 2))
    owners = [f"words.{number % 1000}" for number in range(LABELS)]
    yield "1,000 streams of 100 labels each", _observing(client, owners, labels)
    yield "`classify` among those", partial(client.classify, "words.*", labels[0])
    yield "`compare` of those", partial(client.compare, "words.*", labels[0])

    features = generator.normal(size=(10_000, DIMENSION - 1))
    client.create("linear", "linear", features=[f"x{number}" for number in range(DIMENSION - 1)])
    yield "10,000 rows of 255 features", _observing(client, "linear", features.sum(axis=1), features=features)
    yield "`query` of that regression", partial(client.query, "linear")
    yield "`sample` of 10,000,000 numbers", partial(client.sample, "bystander", 5_000_000)
    prior = {"mean": {"family": "cauchy", "location": 0, "scale": 1}}
    yield "`mcmc` of 400,000 draws", partial(client.mcmc, "bystander", prior, 400_000)
    walk = generator.normal(size=3_000_000).cumsum()
    yield "3,000,000 values under a change detector", _observing(client, "walk", walk)
    yield "`alerts`", _raw(client, messages.Alerts())
    yield "`status`", client.status


def _half(summary: dict[str, Any]) -> dict[str, Any]:
    """All of it would pass the limit on a request's header."""
    return summary | {"parts": summary["parts"][: LABELS // 2]}


def _timed(work: str, call: Callable[[], Any], longest_wait: Any, asked: Any) -> Iterator[Row]:
    longest_wait.value = 0.0
    start = time.perf_counter()
    try:
        call()
        outcome = "done"
    except Refused as error:
        outcome = "refused by the memory limit" if "limits.megabytes" in str(error) else "refused"
    took = time.perf_counter() - start
    # The commit, snapshot or compaction that follows belongs to the request too.
    asked_before = asked.value
    while asked.value < asked_before + 150:
        time.sleep(0.01)
    yield Row(f"{work}: {outcome}", "s", took, at_most=None if outcome == "done" else 2)
    yield Row("the longest `query` meanwhile", "ms", 1000 * longest_wait.value, at_most=100)


@benchmark
def large_requests() -> Iterator[Row]:
    context = multiprocessing.get_context("fork")
    longest_wait, asked = context.RawValue("d"), context.RawValue("q")
    with servers.scratch() as folder:
        settings = Path(folder, "settings.toml")
        rules = (
            '[[changes]]\nmatch = "walk"\n[[alerts]]\nname = "high"\nmatch = "sensor.*"\nwhen = "P(p > 0.9) above 0.95"'
        )
        settings.write_text(f"{rules}\n[limits]\nmegabytes = {CAP_BYTES // 2 >> 20}")
        with servers.product(config=str(settings), cap_bytes=CAP_BYTES) as ours, ours.client() as client:
            _observing(client, "bystander", generator.normal(size=100))()
            bystander = context.Process(target=_keep_asking, args=[client.endpoint, longest_wait, asked], daemon=True)
            bystander.start()
            try:
                for cases in (_many_streams(client, folder), _windows(client), _large_streams(client)):
                    for work, call in cases:
                        yield from _timed(work, call, longest_wait, asked)
            finally:
                bystander.kill()
            status = client.status()
            check(status["internal_errors"], 0)
            limit = status["memory_limit_bytes"] / 1e6
            yield Row("the daemon's peak memory", "MB", ours.peak_memory_bytes / 1e6, "its limit", limit, at_most=1)
