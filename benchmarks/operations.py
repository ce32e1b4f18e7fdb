"""Operations over all streams, at 100,000 and at a million."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from conjugated_client.protocol.messages import Browse

from . import servers
from .measure import Row, benchmark, generator, median_microseconds, stream_names


def _timed(streams: int) -> dict[str, float]:
    names, changes = stream_names(streams), itertools.count(1)
    with servers.scratch() as folder, servers.product() as ours, ours.client() as client:

        def command(*arguments: str) -> None:
            program = str(Path(sys.executable).with_name("conjugated"))
            options = ["--endpoint", client.endpoint, "--timeout", "120"]
            subprocess.run([program, *arguments, *options], check=True, stdout=subprocess.DEVNULL, cwd=folder)

        def sort_afresh() -> None:  # Another search each time, so that no earlier order serves.
            client.perform(Browse("*" * next(changes), "estimate"), msgspec.msgpack.decode)

        for _ in range(2):
            client.observe_many(names, generator.binomial(50, generator.beta(3, 20, streams)), trials=50)
        client.flush()
        calls: dict[str, Callable[[], Any]] = {
            "`table` of MLEs": partial(client.table, "*", ["mle"]),
            "`table` with intervals": client.table,
            "`combine`": partial(client.combine, "*"),
            "`choose`": partial(client.choose, "*"),
            "`pool`": partial(client.pool, "*"),
            "sorting the dashboard's list": sort_afresh,
            "`configure`": lambda: client.configure("*", prior={"alpha": next(changes), "beta": 9}),
        }
        commands = (
            "list",
            "list --csv",
            "list --json",
            "backup copy",
            "restore copy",
            "export lines",
            "load lines --replace",
        )
        took = {work: median_microseconds(call, 3) for work, call in calls.items()}
        for line in commands:
            took[f"`conjugated {line}`"] = median_microseconds(partial(command, *line.split()), 1)
        return took


@benchmark
def over_all_streams() -> Iterator[Row]:
    tenth, whole = _timed(100_000), _timed(1_000_000)
    for work, took in whole.items():
        yield Row(f"{work}, 1,000,000 streams", "s", took / 1e6, "100,000", tenth[work] / 1e6, at_most=11)
