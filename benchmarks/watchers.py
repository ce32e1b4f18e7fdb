"""What dashboards and scrapes cost ingest."""

import http.client
import json
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from typing import Any

from . import servers
from .ingest import rate_of_many
from .measure import (
    Row,
    benchmark,
    check,
    generator,
    stream_codes,
    stream_names,
)


def request(connection: http.client.HTTPConnection, path: str, body: bytes | None = None) -> None:
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    response.read()
    check(response.status, 200)


def _view(viewer: int, step: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """What one dashboard asks for in half a second. The browsers themselves would run on other machines."""
    name = f"sensor.{viewer}"
    if step % 4 == 0:
        yield "status", {}
    if viewer < 4:
        yield "browse", {"sort": ("stream", "count")[viewer % 2], "limit": 50}
    elif viewer < 8:
        yield from (("query", {"stream": name}), ("density", {"streams": [name]}))
        yield from (("history", {"stream": name}), ("alerts", {"stream": name})) if step % 2 else ()
    elif viewer == 8:
        names = stream_names(3)
        yield from (
            ("overview", {"pattern": names, "limit": 1}),
            ("compare", {"streams": names}),
            ("density", {"streams": names}),
        )
    else:
        yield "status", {}


def _watch(port: int, watching: Any) -> None:
    connection, step = http.client.HTTPConnection("127.0.0.1", port), 0
    while watching.wait():
        due, step = time.monotonic() + 0.05, step + 1
        for op, fields in _view(step % 10, step // 10):
            request(connection, f"/v1/{op}", json.dumps(fields).encode())
        if step % 20 == 0:
            request(connection, "/metrics")
        time.sleep(max(due - time.monotonic(), 0))


@benchmark
def dashboards() -> Iterator[Row]:
    names, values = stream_names(1000), generator.normal(100, 15, 1 << 24)
    codes, context = stream_codes(1000, values.size), multiprocessing.get_context("fork")
    with servers.product() as ours, ours.client() as client:
        watching = context.Event()
        watcher = context.Process(target=_watch, args=[ours.port + 3, watching], daemon=True)
        watcher.start()
        rates: dict[bool, list[float]] = {False: [], True: []}
        for watched in [False, True] * 3:
            watching.set() if watched else watching.clear()
            rates[watched] += [rate_of_many(client, names, values, codes=codes) for _ in range(2)]
        check(watcher.is_alive(), True)
        watcher.kill()
        alone, beside = (statistics.mean(rates[watched]) for watched in (False, True))
        yield Row("arrays beside ten dashboards and a scrape a second", "M/s", beside, "alone", alone, at_least=0.85)
