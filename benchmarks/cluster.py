"""Three daemons and three NATS servers, all on this machine's cores."""

import contextlib
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import servers
from .ingest import rate_of_many
from .measure import Row, benchmark, check, generator, median_microseconds, stream_codes, stream_names
from .nats_servers import NatsServers


def _traffic(nats: NatsServers) -> int:
    """The bytes that the servers took in, from daemons and each other, and sent to daemons."""
    taken = sum(nats.report(number, "varz")["in_bytes"] for number in range(3))
    return int(
        taken + sum(each["out_bytes"] for number in range(3) for each in nats.report(number, "connz")["connections"])
    )


@contextlib.contextmanager
def _cluster() -> Iterator[tuple[NatsServers, list[servers.Server], contextlib.ExitStack, str]]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(servers.scratch()))
        nats = stack.enter_context(contextlib.closing(NatsServers(folder))).start()
        (settings := folder / "settings.toml").write_text(
            f'sync = "{nats.sync}"\n[cluster]\nservers = {json.dumps(nats.urls)}'
        )
        daemons = [stack.enter_context(servers.product(config=str(settings))) for _ in range(3)]
        time.sleep(2)  # For the first to hand over what the others should hold.
        yield nats, daemons, stack, str(settings)


@benchmark
def cluster() -> Iterator[Row]:
    with _cluster() as (nats, daemons, _, _), daemons[0].client() as client:
        for streams, size in ((1000, 1 << 22), (200_000, 1 << 19)):
            names, values, codes = stream_names(streams), generator.normal(100, 15, size), stream_codes(streams, size)
            client.observe_many(names, values, codes=codes)
            client.flush()
            before, counted = _traffic(nats), client.status()["observations"]
            yield Row(f"cluster, arrays, {streams:,} streams", "M/s", rate_of_many(client, names, values, codes=codes))
            traffic = (_traffic(nats) - before) / (client.status()["observations"] - counted)
            yield Row("its NATS traffic, with replication and snapshots", "B an observation", traffic)
        yield Row("cluster, one `mle`", "µs", median_microseconds(partial(client.mle, "sensor.7"), 300))


@benchmark
def cluster_memory() -> Iterator[Row]:
    names = stream_names(2_000_000)
    with _cluster() as (_, daemons, stack, settings), daemons[0].client() as client:
        empty = min(daemon.memory_bytes for daemon in daemons)
        client.observe_many(names, generator.normal(size=len(names)))
        client.flush()
        for size in (3, 4):
            daemons += [stack.enter_context(servers.product(config=settings))] if size == 4 else []
            time.sleep(8)
            partitions = client.status()["cluster"]["partitions"]
            check(sum(each["streams"] * len(each["lag"]) for each in partitions), 2 * len(names))
            held = [
                sum(each["streams"] for each in partitions for node in each["lag"] if node.endswith(f"-{daemon.port}"))
                for daemon in daemons
            ]
            each_stream = [
                (daemon.memory_bytes - empty) / streams for daemon, streams in zip(daemons, held, strict=True)
            ]
            for which, figure in (("least", min(each_stream)), ("most", max(each_stream))):
                yield Row(f"memory for each stream held, {which} of {size} daemons", "B", figure)
