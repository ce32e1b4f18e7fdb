"""Disks that fill, files that rot, and folders that are taken."""

import contextlib
import resource
import shutil
import sqlite3
import stat

import numpy as np
import pytest

import conjugated as package
from conjugated.storage.journal import StorageError
from conjugated_client import Unavailable
from tests.harness import DaemonProcess, conjugated, counts, wait_until


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_disk_that_refuses_writes_stops_acknowledgements_says_so_and_recovers(daemons):
    daemon = daemons().start()
    names = [f"s{number}" for number in range(5000)]
    with daemon.client(timeout=2) as client, daemon.client() as reader:
        client.observe_many(names, np.ones(5000))
        client.flush()
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        client.observe_many(names, np.ones(5000))
        wait_until(lambda: not reader.status()["healthy"])
        client.observe_many(names, np.ones(5000))
        with pytest.raises(Unavailable, match="nothing can be stored") as error:
            client.flush()
        assert error.value.queued
        assert "conjugated.db" in daemon.events("commit_failed")[0]["cause"]
        assert conjugated("status", "--endpoint", daemon.endpoint).returncode == 1
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        client.sender.timeout = 30
        client.flush()
        assert daemon.events("storage_recovered")
    with daemon.restart().client() as client:
        assert counts(client) == dict.fromkeys(names, 3)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The same data as a killed daemon left it, and as a stopped one did."""
    root = tmp_path_factory.mktemp("folders")
    with contextlib.closing(DaemonProcess(root)) as daemon:
        with daemon.start().client() as client:
            for _ in range(5):
                client.observe_many([f"s{number}" for number in range(3000)], np.ones(3000))
                client.flush()
        daemon.kill()
        shutil.copytree(daemon.data, root / "killed")
        daemon.start().stop()
    return {"killed": root / "killed", "stopped": daemon.data}


def flip_the_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 + 1000] ^= 1
    path.write_bytes(content)


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def run_sql(statement):
    def damage(path):
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return damage


@pytest.mark.parametrize(
    ("state", "file", "damage", "cause"),
    [
        ("stopped", "conjugated.db", flip_the_middle, "checksum"),
        ("stopped", "conjugated.db", cut_in_half, "damaged"),
        ("stopped", "conjugated.db", lambda path: path.write_bytes(b""), "empty"),
        ("stopped", "conjugated.db", lambda path: path.write_text("notes " * 100), "damaged"),
        ("stopped", "conjugated.db", lambda path: path.unlink(), "missing"),
        ("stopped", "conjugated.db", run_sql("PRAGMA user_version = 99"), "version 99, from a newer release"),
        ("stopped", "conjugated.db", run_sql("DELETE FROM pieces WHERE position = 2"), "checksum"),
        ("stopped", "conjugated.db", run_sql("DELETE FROM pieces WHERE position > 2"), "lacks commits"),
        ("killed", "conjugated.db-wal", flip_the_middle, "lacks commits"),
        ("killed", "conjugated.db-wal", cut_in_half, "lacks commits"),
        ("killed", "conjugated.db-wal", lambda path: path.unlink(), "lacks commits"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_and_left_untouched(folders, tmp_path, state, file, damage, cause):
    folder = shutil.copytree(folders[state], tmp_path / "data")
    damage(folder / file)
    before = files(folder)
    with pytest.raises(StorageError, match=cause), package.embedded(folder):
        pass
    assert files(folder) == before


def test_removing_the_mark_accepts_the_loss(folders, tmp_path):
    folder = shutil.copytree(folders["killed"], tmp_path / "data")
    cut_in_half(folder / "conjugated.db-wal")
    (folder / "conjugated.db-mark").unlink()
    with package.embedded(folder) as client:
        assert 0 < client.query("s0").count < 5


def test_data_is_readable_by_its_owner_only(folders):
    folder = folders["killed"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_second_daemon_on_the_same_folder_port_or_path_is_refused(daemons, tmp_path):
    path = f'[endpoints]\nupdates = "ipc://{tmp_path}/socket"'
    first, same_folder, same_port, same_path = daemons(path).start(), daemons(), daemons(), daemons(path)
    same_folder.data, same_port.port = first.data, first.port
    assert "in use by another daemon" in same_folder.refusal_to_start()
    assert "Address already in use" in same_port.refusal_to_start()
    assert "it is in use" in same_path.refusal_to_start()
    with first.client() as client:
        assert client.status()["pid"] == first.process.pid


def test_disk_use_follows_the_streams_and_not_time(embed):
    sizes = []
    with embed() as client:
        for round in range(300):
            client.observe_many([f"s{number}" for number in range(5000)], np.ones(5000))
            client.observe_many([f"passing.{round}.{number}" for number in range(1000)], ["label"] * 1000)
            client.delete(pattern="passing.*")
            sizes.append(client.status()["disk_bytes"])
    assert max(sizes) < 30e6  # The commits add up to more than 100 MB.
    with embed() as client:
        assert counts(client) == {f"s{number}": 300 for number in range(5000)}
