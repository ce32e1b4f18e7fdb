import json
import shutil
import stat
import threading

import numpy as np
import pytest

import conjugated as package
from conjugated.storage.journal import StorageError
from conjugated.storage.portable import read_portable
from conjugated_client import Refused
from tests.harness import conjugated, counts
from tests.storage.every_kind import NOW, feed


def everything(client):
    return [client.query(name, at=NOW) for name in counts(client)]


def run(daemon, *arguments):
    outcome = conjugated(*arguments, "--endpoint", daemon.endpoint)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@pytest.mark.parametrize(("out", "back"), [("backup", "restore"), ("export", "load")])
def test_every_kind_of_stream_comes_back_to_the_bit(daemons, tmp_path, out, back):
    source, target, file = daemons().start(), daemons().start(), tmp_path / "copy"
    with source.client() as client:
        feed(client)
        before = everything(client)
    run(source, out, file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert f"{len(before)} streams" in run(target, back, file)
    with target.restart().client() as client:
        assert everything(client) == before


def test_a_stream_larger_than_a_message_is_restored(daemon, tmp_path):
    with daemon.client() as client:
        client.create("wide", "categorical", window="1d")
        client.observe_many("wide", np.arange(50_000))
        before = client.posterior("wide")
        run(daemon, "backup", tmp_path / "copy")
        client.observe("wide", "later")
        run(daemon, "restore", tmp_path / "copy")
        assert client.posterior("wide") == before


def test_backup_and_restore_of_a_pattern_beside_a_running_producer(daemon, tmp_path):
    stop, sent = threading.Event(), []

    def produce():
        with daemon.client() as producer:
            while not stop.wait(0.001):
                producer.observe_many(["live.a", "live.b"], [1.0, 1.0])
                sent.append(1)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        with daemon.client() as client:
            client.observe_many(["old.a", "old.b", "other"], [1, 2, 3])
            client.flush()
            run(daemon, "backup", tmp_path / "copy")
            client.observe_many(["old.a", "other"], [99, 99])
            client.delete("old.b")
            run(daemon, "restore", tmp_path / "copy", "--pattern", "old.*")
    finally:
        stop.set()
        thread.join()
    with daemon.client() as client:
        assert counts(client) == {"live.a": len(sent), "live.b": len(sent), "old.a": 1, "old.b": 1, "other": 2}
    (folder := tmp_path / "folder").mkdir()
    shutil.copy(tmp_path / "copy", folder / "conjugated.db")
    with package.embedded(folder) as client:  # A backup is a data file, from one instant.
        assert counts(client)["live.a"] == counts(client)["live.b"] > 0


def test_a_producer_goes_on_when_the_daemon_comes_back_from_an_older_backup(daemons, tmp_path):
    daemon = daemons().start()
    run(daemon, "backup", tmp_path / "copy")
    with daemon.client() as client:
        client.observe("before", 1.0)
        client.flush()
        daemon.stop()
        shutil.rmtree(daemon.data)
        daemon.data.mkdir()
        shutil.copy(tmp_path / "copy", daemon.data / "conjugated.db")
        daemon.start()
        client.observe("after", 1.0)
        client.flush()
        assert counts(client) == {"after": 1}


HEADING = {"format": "conjugated", "version": 1}
LINE = {"stream": "x", "settings": {"model": "normal"}, "parts": [{"count": 4, "weight": 4, "mean": 2.5, "squares": 5}]}


def written(path, *lines, **options):
    path.write_text("\n".join(map(json.dumps, lines)) + "\n\n", **options)
    return path


def test_a_file_written_by_another_program_loads_and_replaces_nothing_unasked(daemon, tmp_path):
    file = written(tmp_path / "in", HEADING, {**LINE, "stream": "w"}, LINE, encoding="utf-8-sig", newline="\r\n")
    with daemon.client() as client:
        client.observe("x", 9.0)
        client.flush()
        assert "--replace" in conjugated("load", file, "--endpoint", daemon.endpoint).stderr
        assert counts(client) == {"x": 1}
        run(daemon, "load", file, "--replace")
        assert client.mle("x") == client.mle("w") == {"mean": 2.5, "variance": 1.25}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "empty"),
        ([LINE], "line 1 is not the heading"),
        ([{**HEADING, "version": 2}], "version"),
        ([HEADING, LINE, LINE], "line 3.*each comes once"),
        ([HEADING, {**LINE, "settings": {"model": "odd"}}], "line 2: model must be"),
        ([HEADING, {**LINE, "parts": [{"count": 1}]}], "needs weight"),
        ([HEADING, {**LINE, "parts": [{**LINE["parts"][0], "squares": -1}]}], "cannot come from any observations"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, lines, cause):
    with pytest.raises((StorageError, Refused), match=cause):
        read_portable(written(tmp_path / "in", *lines))
