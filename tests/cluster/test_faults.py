"""Daemons and NATS servers fail under load, and every count stays exact."""

import asyncio
import contextlib
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nats import connect

from conjugated.cluster.bus import Bus
from conjugated.config import Cluster, Config
from conjugated_client import Client, Unavailable
from tests.cluster.harness import NatsServers
from tests.harness import counts, patched, wait_until
from tests.storage.test_crashes import check_exact_under

EVERY_PARTITION = [f"s{stream:04}" for stream in range(50)]


@pytest.fixture
def nats(tmp_path):
    with contextlib.closing(NatsServers(tmp_path)) as servers:
        yield servers.start()


def seconds_without_service(cluster, fault):
    """From the fault until a client of each daemon has written to every partition, and read from them."""

    def use(client):
        client.observe_many(EVERY_PARTITION, np.zeros(50), weight=0)
        client.flush()
        client.table(EVERY_PARTITION, ["count"])

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(cluster.nodes)) as threads:
        clients = [stack.enter_context(cluster.client(timeout=45)) for _ in cluster.nodes]
        for client, node in zip(clients, cluster.nodes, strict=True):
            client.sender.target.endpoint = node.endpoint
        list(threads.map(use, clients))
        fault()
        start = time.monotonic()
        list(threads.map(use, clients))
        cluster.probes += 2 * len(clients)
        return time.monotonic() - start


def streams_of(nats):
    return nats.report(0, "jsz?streams=true")["account_details"][0]["stream_detail"]


def has_trimmed(nats):
    """Whether logs have been trimmed and an older snapshot deleted, which NATS must replay when it restarts."""
    streams = streams_of(nats)
    return any(stream["name"].startswith("OBJ_") and stream["state"]["first_seq"] > 1 for stream in streams)


def check(cluster, faults):
    """Run `faults` under load, and check that every count is exact, allowing for the probes' own observations."""
    cluster.probes = 0
    check_exact_under(cluster, faults, lambda: np.append(np.full(50, cluster.probes), np.zeros(1950)))


def test_losing_any_one_daemon(clusters, soak):
    cluster = clusters(more="log_megabytes = 16").start()

    def faults():
        for number, node in list(enumerate(cluster.nodes))[: 3 if soak else 1]:
            usual = seconds_without_service(cluster, lambda: None)
            paused = seconds_without_service(cluster, lambda node=node: node.process.send_signal(signal.SIGSTOP))
            time.sleep(10 if soak else 1)
            node.process.send_signal(signal.SIGCONT)
            cluster.settled()
            killed = seconds_without_service(cluster, node.kill)  # A daemon keeps no files, so also wiped.
            print(f"daemon {number}: {usual:.2f} s as usual, {paused:.2f} s paused, {killed:.2f} s killed")
            node.start()
            cluster.settled()

    check(cluster, faults)


@pytest.mark.parametrize("fault", ["kill", "pause", "wipe"])
def test_losing_any_one_nats_server(clusters, nats, soak, fault):
    if fault == "kill" and not soak:
        pytest.skip("runs with --soak; wiping begins with a kill")
    cluster = clusters(more="log_megabytes = 16").start()

    def faults():
        # NATS 2.9 was seen to lose records only once both survivors had been restarted.
        for number in [0, 1, 2] * (3 if fault == "kill" else 1) if soak else [0]:
            stop = signal.SIGSTOP if fault == "pause" else signal.SIGKILL
            took = seconds_without_service(
                cluster, lambda number=number, stop=stop: nats.processes[number].send_signal(stop)
            )
            print(f"NATS server {number}, {fault}: {took:.1f} s")
            if fault == "pause":
                nats.processes[number].send_signal(signal.SIGCONT)
            else:
                nats.kill(number)
                if fault == "wipe":
                    shutil.rmtree(nats.folder / str(number))
                nats.bring_back(number)
            time.sleep(8 if soak else 2)  # It must have caught up before the next one fails.

    check(cluster, faults)
    print(f"{sum(len(node.events('log_rewound')) for node in cluster.nodes)} times a replica saw the log rewound")


def test_killing_everything_and_losing_the_quorum(clusters, nats):
    cluster = clusters(more="log_megabytes = 16").start()

    def faults():
        wait_until(lambda: has_trimmed(nats), 60)
        nats.kill(0, 1)
        with Client(cluster.nodes[0].endpoint, timeout=4) as client, pytest.raises(Unavailable):
            client.create("never", "normal")
        cluster.kill()
        nats.kill(2)
        nats.start()
        cluster.start()

    check(cluster, faults)


def test_a_fourth_daemon_takes_its_share_under_load(clusters):
    cluster = clusters(partitions=16).start()

    def faults():
        time.sleep(1)
        cluster.add().start()
        wait_until(lambda: len({node for each in cluster.status()["partitions"] for node in each["lag"]}) == 4)
        cluster.settled()

    check(cluster, faults)


def test_the_log_is_trimmed_behind_snapshots_that_new_daemons_load(clusters, nats):
    cluster = clusters(more="log_megabytes = 4", partitions=1).start()
    names = [f"s{number}" for number in range(10_000)]
    with cluster.client() as client:
        for _ in range(60):  # Three times what the log holds.
            client.observe_many(names, np.ones(10_000))
    with cluster.restart().client() as client:
        assert counts(client) == dict.fromkeys(names, 60)


def test_a_full_log_refuses_writes_and_still_answers(clusters):
    no_snapshots = "from conjugated.cluster.log import Log\nasync def nothing(*_): pass\nLog.trim_behind = nothing"
    cluster = clusters(command=patched(no_snapshots), more="log_megabytes = 1", partitions=1).start()
    client = cluster.nodes[0].client(timeout=2)
    names = [f"s{number}" for number in range(5000)]
    sent = 0
    with pytest.raises(Unavailable, match="refuses writes"):
        for sent in range(100):  # noqa: B007
            client.observe_many(names, np.ones(5000))
            client.flush()
    with cluster.client() as reader:
        wait_until(lambda: counts(reader) == dict.fromkeys(names, sent))
    with pytest.raises(Unavailable):
        client.close()


def lose_the_log(cluster, nats):
    """Empty the first partition's log, so that it gives out positions again, as after a server has lost records."""

    async def replace():
        connection = await connect(nats.urls)
        jetstream = connection.jetstream()
        config = (await jetstream.stream_info(f"{cluster.name}-0")).config
        await jetstream.delete_stream(config.name)
        await jetstream.add_stream(config)
        await connection.close()

    asyncio.run(replace())


def test_replicas_store_again_what_nats_has_lost(clusters, nats):
    cluster = clusters(partitions=1).start()
    with cluster.client() as client:
        for _ in range(20):
            client.observe("x", 1.0)
            client.flush()
        lose_the_log(cluster, nats)
        client.observe("x", 1.0)
    wait_until(lambda: any(stream["state"]["first_seq"] > 20 for stream in streams_of(nats)))
    assert any(node.events("log_rewound") for node in cluster.nodes)
    with cluster.restart().client() as client:
        assert counts(client) == {"x": 21}


def test_a_replica_that_missed_what_nats_has_lost_misses_nothing_acknowledged(clusters, nats, tmp_path):
    deaf_while_marked = f"""
import os
from conjugated.cluster.replica import Replica
advance = Replica._advance
async def unless_deaf(replica, target):
    if os.path.exists(f"{tmp_path}/deaf-{{replica._config.port}}"):
        raise TimeoutError
    await advance(replica, target)
Replica._advance = unless_deaf
"""
    cluster = clusters(command=patched(deaf_while_marked), partitions=1).start()
    node_name = next(iter(cluster.status()["partitions"][0]["lag"]))
    port = node_name.rpartition("-")[2]
    mark = tmp_path / f"deaf-{port}"
    with cluster.client(timeout=2) as client:
        client.observe("x", 1.0)
        client.flush()
        mark.touch()
        client.observe("x", 1.0)
        with contextlib.suppress(Unavailable):
            client.flush()
        lose_the_log(cluster, nats)
        mark.unlink()
        client.sender.timeout = 30
        client.observe("x", 1.0)
    for node in cluster.nodes:
        with node.client() as reader:
            assert counts(reader) == {"x": 3}


def test_a_daemon_leaves_a_paused_server_even_with_data_unsent(nats):
    async def story():
        bus = Bus(Config(data="", sync=nats.sync, cluster=Cluster(nats.urls)))
        await bus.connect()
        paused = bus.connection.connected_url.port
        nats.processes[paused - nats.port].send_signal(signal.SIGSTOP)
        await bus.publish("unheard", bytes(30 << 20))  # More than the system buffers.
        async with asyncio.timeout(20):
            while not bus.connection.is_connected or bus.connection.connected_url.port == paused:
                await asyncio.sleep(0.05)
        await bus.close()

    asyncio.run(story())
