"""All that a cluster has stored in NATS, as a file. Running this module makes the fixture of the current format."""

import asyncio
import contextlib
import gzip
import tempfile
from pathlib import Path

import msgpack
import nats
from nats.js import api

from conjugated.storage.journal import FORMAT_VERSION
from tests.cluster.harness import Cluster, NatsServers
from tests.harness import patched, wait_until
from tests.storage.every_kind import FIXTURES, churn, feed

PARTITIONS = 2
# Snapshots come early, and the logs keep their beginnings, so that copying the messages keeps their positions.
EARLY_SNAPSHOTS = """
from conjugated.cluster import log, replica
replica.SNAPSHOT_RECORDS = 15
async def store_once(self, position, snapshot):
    if not await self.snapshots.positions():
        await self.snapshots.store(position, snapshot)
log.Log.trim_behind = store_once
"""


async def _read_streams(url):
    """The configuration and the messages of every JetStream stream."""
    connection = await nats.connect(url)
    jetstream, streams = connection.jetstream(), []
    for info in await jetstream.streams_info():
        stored = [await jetstream.get_msg(info.config.name, at + 1) for at in range(info.state.last_seq)]
        streams.append([info.config.as_dict(), [[message.subject, message.data] for message in stored]])
    await connection.close()
    return streams


async def _create(jetstream, config):
    """Servers that have just started take some seconds to elect a leader and to learn of each other."""
    for _ in range(60):
        with contextlib.suppress(nats.errors.Error):
            return await jetstream.add_stream(api.StreamConfig.from_response(config))
        await asyncio.sleep(0.5)
    return await jetstream.add_stream(api.StreamConfig.from_response(config))


async def _write_streams(url, streams):
    connection = await nats.connect(url)
    jetstream = connection.jetstream()
    for config, messages in streams:
        await _create(jetstream, config)
        for subject, content in messages:
            await jetstream.publish(subject, content)
    await connection.close()


def fixture_of(version):
    return FIXTURES / f"format-{version}-cluster.msgpack.gz"


def put_back(servers, version):
    """Load the fixture of a format version into NATS servers, and return the name of its cluster."""
    name, streams = msgpack.unpackb(gzip.decompress(fixture_of(version).read_bytes()))
    asyncio.run(_write_streams(servers.urls[0], streams))
    return name


def record(folder):
    """Run a cluster until each partition has a snapshot and records after it, and save that as the fixture."""
    with contextlib.ExitStack() as stack:
        servers = stack.enter_context(contextlib.closing(NatsServers(folder))).start()
        cluster = Cluster(folder / "cluster", servers, command=patched(EARLY_SNAPSHOTS), partitions=PARTITIONS)
        stack.callback(cluster.close)

        def snapshots():
            streams = asyncio.run(_read_streams(servers.urls[0]))
            return {subject for _, messages in streams for subject, _ in messages if ".M." in subject}

        with cluster.start().client() as client:
            feed(client)
            wait_until(lambda: len(snapshots()) >= PARTITIONS, 60)
            churn(client)
        cluster.kill()
        content = msgpack.packb([cluster.name, asyncio.run(_read_streams(servers.urls[0]))])
        with fixture_of(FORMAT_VERSION).open("xb") as file:
            file.write(gzip.compress(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
