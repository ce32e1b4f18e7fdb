"""`limits.megabytes` bounds the daemon, and no request takes memory out of proportion to its size."""

import resource
import subprocess
import sys
import time

import msgpack
import numpy as np
import pytest
import zmq

from benchmarks.servers import Server
from conjugated.budget import container_bytes
from conjugated.storage.journal import read_data_file
from conjugated_client import OverLimit, Refused
from tests.harness import conjugated, counts, wait_until

LIMIT = "[limits]\nmegabytes = 600"


def peak_megabytes(daemon):
    return Server(daemon.port, daemon.process).peak_memory_bytes / 2**20


def capped(gigabytes):
    """For a process that must not take the machine down if it does grow."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30,) * 2)}


def test_a_random_walk_under_a_change_detector_takes_memory_in_proportion(daemons, rng):
    daemon = daemons('[[changes]]\nmatch = "*"').start(**capped(2))
    with daemon.client() as client:
        client.observe_many("walk", rng.normal(size=300_000).cumsum())
        assert counts(client) == {"walk": 300_000}
        assert client.status()["alert_events"] > 1000
    assert peak_megabytes(daemon) < 500


def test_a_small_batch_that_makes_large_windows_is_taken_and_survives_a_restart(daemons, rng):
    daemon = daemons('[[streams]]\nmatch = "*"\nwindow = "1h"').start(**capped(4))
    names = [f"wide.{number}" for number in range(100)]
    with daemon.client() as client:
        client.observe_many(names, rng.normal(size=(100, 256)))
        client.flush()
    daemon.kill()
    with daemon.start(**capped(4)).client() as client:
        assert counts(client) == dict.fromkeys(names, 1)
    assert peak_megabytes(daemon) < 800


def flood(client, values):
    """Makes new streams until some are refused. Gives how many were sent."""
    for start in range(0, 100 * len(values), len(values)):
        client.observe_many([f"flood.{start + number}" for number in range(len(values))], values)
        try:
            client.flush()
        except Refused as error:
            assert "limits.megabytes" in str(error)
            return start + len(values) - error.count
    raise AssertionError("nothing was refused")


@pytest.mark.parametrize("shape", [(100_000,), (20, 256)], ids=["numbers", "vectors"])
def test_at_the_limit_only_what_needs_more_memory_is_refused(daemons, rng, shape):
    daemon = daemons(LIMIT).start()
    with daemon.client() as client:
        client.observe_many(["old", "old"], [1.0, 3.0])
        taken = flood(client, rng.normal(size=shape))
        assert client.status()["streams"] == taken + 1
        with pytest.raises(OverLimit, match=r"limits\.megabytes"):
            client.create("another", "categorical", categories=[str(number) for number in range(100_000)])
        with pytest.raises(OverLimit, match=r"limits\.megabytes"):
            client.sample("old", 5_000_000)
        client.observe("old", 5.0)
        assert client.mle("old")["mean"] == 3
    for command in ("backup", "restore"):
        assert conjugated(command, daemon.folder / "copy", "--endpoint", daemon.endpoint).returncode == 0
    assert peak_megabytes(daemon) < 600

    with daemon.restart().client() as client:
        assert client.delete(pattern="flood.*") == taken
        assert flood(client, rng.normal(size=shape)) >= 0.99 * taken
        assert client.query("old").count == 3
    assert peak_megabytes(daemon) < 600
    assert "conjugated_memory_limit_bytes 6.291456e+08" in daemon.http("/metrics")[1]


def test_data_beyond_a_lowered_limit_is_kept_and_only_its_growth_refused(daemons, rng):
    daemon = daemons().start()
    names = [f"wide.{number}" for number in range(300)]
    with daemon.client() as client:
        client.observe_many(names, rng.normal(size=(300, 256)))
    daemon.settings_file.write_text(LIMIT)
    with daemon.restart().client() as client:
        client.observe_many([names[0], "new"], np.ones((2, 256)))
        with pytest.raises(Refused, match=r"'new'.*limits\.megabytes"):
            client.flush()
        assert (client.status()["streams"], client.query(names[0]).count) == (300, 2)
    assert conjugated("backup", daemon.folder / "copy", "--endpoint", daemon.endpoint).returncode == 0


def test_a_cluster_refuses_alike_on_every_replica_and_can_be_backed_up_when_full(clusters, rng):
    cluster = clusters(LIMIT).start()
    with cluster.client(timeout=100) as client:
        taken = flood(client, rng.normal(size=(20, 256)))
    for _ in range(2):
        for node in cluster.nodes:
            with node.client() as client:
                assert client.query(f"flood.{taken - 20}").count == 1
                wait_until(lambda client=client: client.status()["streams"] == taken)
        cluster.restart()
    copy = cluster.nodes[0].folder / "copy"
    assert conjugated("backup", copy, "--endpoint", cluster.endpoint).returncode == 0
    assert read_data_file(copy).streams.count == taken


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pods/ours", {"pods/ours/memory.max": "max", "pods/memory.max": "1073741824"}),
        ("5:cpu:/\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "1073741824"}),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limit_is_found(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert container_bytes(tmp_path / "membership", tmp_path) == [1 << 30]


def test_the_default_limit_stays_under_the_processs_own():
    script = "from conjugated.budget import default_megabytes; print(default_megabytes())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, **capped(2))
    assert 100 < int(printed.stdout) < 1024


def test_large_pushes_are_all_counted_within_the_limit(daemons):
    daemon = daemons(LIMIT).start(**capped(3))
    push, message = daemon.plain(zmq.PUSH), msgpack.packb(["x", {f"l{number}": 1 for number in range(7000)}])
    for _ in range(1000):
        push.send(message)
    with daemon.client() as client:
        wait_until(lambda: counts(client) == {"x": 7_000_000}, 120)
    assert peak_megabytes(daemon) < 600


def test_windows_that_fell_silent_give_their_room_to_others(daemons, rng):
    daemon = daemons(f'{LIMIT}\n[[streams]]\nmatch = "idle.*"\nwindow = "1h"').start()
    long_ago = time.time() - 7200
    with daemon.client() as client:
        client.observe_many("idle.0", rng.normal(size=(3, 256)), at=long_ago)
        assert client.query("idle.0", at=long_ago).count == 3
        each = 8 * 256 * 257
        many = int(0.8 * client.status()["stream_limit_bytes"] / each)
        client.observe_many([f"idle.{number}" for number in range(many)], rng.normal(size=(many, 256)), at=long_ago)
        client.flush()
        wait_until(lambda: client.status()["stream_bytes"] < many * each / 2)
        client.observe("idle.0", np.ones(256))
    with daemon.restart().client() as client:
        assert client.status()["stream_bytes"] < many * each / 2
        assert (client.status()["streams"], client.query("idle.0").count) == (many, 1)


def test_the_priors_that_configure_remembers_count_against_the_limit(daemons):
    daemon = daemons(LIMIT).start()
    prior = {"alpha": {f"label{number}": 1 for number in range(20_000)}}
    with daemon.client() as client:
        with pytest.raises(OverLimit, match=r"limits\.megabytes"):
            for number in range(1000):
                client.configure(f"p{number}.*", model="categorical", prior=prior)
        held = client.status()["stream_bytes"]
        client.configure("p0.*", prior=None)
        assert client.status()["stream_bytes"] < held - 1e6
    assert peak_megabytes(daemon) < 600


def test_a_full_daemons_backup_fits_a_slightly_smaller_one(daemons, rng):
    full = daemons(f'{LIMIT}\n[[streams]]\nmatch = "*"\nwindow = "1h"').start()
    with full.client(on_refused=lambda _: None) as client:
        for age in range(0, 3000, 100):
            client.observe_many([f"s{n}" for n in range(10)], rng.normal(size=(10, 256)), at=time.time() - age)
        expected = {f"s{number}": client.query(f"s{number}").count for number in range(10)}
    assert sum(expected.values()) < 300
    assert conjugated("backup", full.folder / "copy", "--endpoint", full.endpoint).returncode == 0
    other = daemons("[limits]\nmegabytes = 595").start()
    assert conjugated("restore", full.folder / "copy", "--endpoint", other.endpoint).returncode == 0
    with other.client() as client:
        assert {name: client.query(name).count for name in expected} == expected


def test_replies_that_repeat_long_names_are_refused_before_they_are_made(daemons):
    daemon = daemons(LIMIT).start()
    arms = ["a" * 1000, "b" * 1000]
    with daemon.client() as client:
        client.observe_many(arms, [True, False])
        client.observe_many("labels", [f"{number:01000}" for number in range(40_000)])
        for read in (lambda: client.choose(arms, n=1_000_000), lambda: client.table("labels")):
            with pytest.raises(OverLimit, match=r"limits\.megabytes"):
                read()
    assert peak_megabytes(daemon) < 600
