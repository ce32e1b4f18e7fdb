"""The progress of imports goes where their streams go: through backups, exports and clusters."""

import subprocess

import pytest
from click.testing import CliRunner

import conjugated
from conjugated.cli import backups, main
from conjugated.importing import transfer
from conjugated.importing.sending import Feed
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, BeginImport
from tests.cli.importer import HEADER, Importer, dying_after, rows, totals, totals_of
from tests.harness import counts

WAYS = pytest.mark.parametrize(("out", "back"), [("backup", ["restore"]), ("export", ["load", "--replace"])])


@pytest.fixture
def run(client, tmp_path):
    return Importer(tmp_path, client.endpoint)


@pytest.fixture
def elsewhere():
    """A client of a second daemon."""
    with conjugated.embedded() as client:
        yield client


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def log(last, sensors="ab"):
    """Each sensor has the readings from 0 on. Sensor c joins at 60."""
    lines = (rows(n, n + 1, sensor) for n in range(last) for sensor in sensors if sensor != "c" or n >= 60)
    return HEADER + "".join(lines)


def assert_has(client, last, sensors="ab"):
    expected = {sensor: totals_of(range(60 if sensor == "c" else 0, last)) for sensor in sensors}
    assert {sensor: totals(client, sensor) for sensor in sensors} == expected


@WAYS
@pytest.mark.parametrize("streams", ["--stream=a", "--stream-column=sensor"])
def test_an_import_goes_on_from_where_the_copy_was_made(client, elsewhere, tmp_path, copy, out, back, streams):
    run = Importer(tmp_path, client.endpoint, ["--value=reading", streams])
    run(log(50, "a"))
    run.command(out, copy)
    run(log(80, "a"))
    for target in (client, elsewhere):
        run.endpoint = target.endpoint
        run.command(*back, copy)
        assert "already imported" in run(log(50, "a")).stderr
        assert run(log(100, "a")).output == "50 observations taken, 0 refused\n"
        assert_has(target, 100, "a")


@WAYS
@pytest.mark.parametrize("pattern", ["*", "a", "other"])
def test_streams_that_stay_keep_their_progress(run, client, copy, out, back, pattern):
    client.create("other", "normal")
    run(log(50, "abc"))
    run.command(out, copy)
    for last in (80, 100, 120):
        assert run(log(last, "abc")).exit_code == 0
        assert_has(client, last, "abc")
        if last < 120:
            run.command(*back, copy, "--pattern", pattern)
    assert "already imported" in run().stderr


@pytest.mark.parametrize(
    ("out", "back"),
    [(["backup"], ["restore", "--pattern=a"]), (["export", "--pattern=a"], ["load"])],
)
def test_streams_that_were_left_behind_count_from_the_start(run, elsewhere, copy, out, back):
    run(log(50))
    run.command(*out, copy)
    run.endpoint = elsewhere.endpoint
    run.command(*back, copy)
    assert run(log(70)).stdout == "90 observations taken, 0 refused\n"
    assert_has(elsewhere, 70)


def test_a_file_that_was_first_imported_after_the_backup_counts_again_in_restored_streams(run, client, copy):
    client.create("a", "normal")
    run.command("backup", copy)
    run(log(50))
    run.command("restore", copy)
    assert counts(client) == {"a": 0, "b": 50}
    assert run().exit_code == 0
    assert_has(client, 50)


def test_a_deleted_stream_does_not_come_back_from_old_rows(run, client, elsewhere, copy):
    run(log(50))
    client.delete("b")
    run.command("backup", copy)
    run.endpoint = elsewhere.endpoint
    run.command("restore", copy)
    run(log(51))
    assert counts(elsewhere) == {"a": 51, "b": 1}


def test_half_a_line_is_undone_in_a_restored_stream(run, elsewhere, copy):
    run(log(50)[:-2])
    run.command("backup", copy)
    run.endpoint = elsewhere.endpoint
    run.command("restore", copy)
    assert run(log(60)).exit_code == 0
    assert_has(elsewhere, 60)


@WAYS
def test_an_import_that_was_unfinished_in_the_copy_resumes(run, client, elsewhere, tmp_path, copy, out, back):
    (tmp_path / "log").write_text(log(150_000))
    assert subprocess.run([*dying_after(2), *run.arguments()]).returncode == 9
    assert 0 < counts(client)["a"] < 150_000
    run.command(out, copy)
    assert run().exit_code == 0
    for target, pattern in [(client, "a"), (elsewhere, "*")]:
        run.endpoint = target.endpoint
        run.command(*back, copy, "--pattern", pattern)
        assert run(log(150_010)).exit_code == 0
        assert_has(target, 150_010)


def test_a_restore_during_an_import_is_noticed(run, client, copy, monkeypatch):
    run(log(50))
    run.command("backup", copy)
    send = Feed.send

    def restore_and_send(feed, batches):
        run.command("restore", copy)
        send(feed, batches)

    with monkeypatch.context() as patch:
        patch.setattr(Feed, "send", restore_and_send)
        assert "restore them once more" in run(log(80)).stderr
    assert "not known which rows" in run(log(90)).stderr
    run.command("restore", copy)
    assert run().exit_code == 0
    assert_has(client, 90)


def test_an_import_during_a_restore_is_noticed(run, client, copy, monkeypatch):
    run(log(50))
    run.command("backup", copy)
    load_streams = backups._load_streams

    def load_and_import(*arguments):
        load_streams(*arguments)
        run(log(80))

    with monkeypatch.context() as patch:
        patch.setattr(backups, "_load_streams", load_and_import)
        outcome = CliRunner().invoke(main, ["restore", str(copy), "--endpoint", client.endpoint])
    assert (outcome.exit_code, "run this again" in outcome.stderr) == (1, True)
    run.command("restore", copy)
    assert run().exit_code == 0
    assert_has(client, 80)


def test_a_scope_that_is_too_long_to_store_stops_the_import(run, client, copy, monkeypatch):
    monkeypatch.setattr(transfer, "_MOST_SCOPE_BYTES", 5)
    run(log(50))
    run.command("backup", copy)
    run(log(80))
    run.command("restore", copy, "--pattern", "a")
    assert "not known which rows" in run(log(90)).stderr
    assert counts(client) == {"a": 50, "b": 80}


def test_an_import_that_the_first_release_finished_is_restored(run, client, elsewhere, copy):
    fingerprint, answer = "f" * 32, giving(tuple[str, int])
    client.perform(BeginImport(fingerprint, again=True), answer)
    run.command("backup", copy)
    run.endpoint = elsewhere.endpoint
    run.command("restore", copy)
    assert elsewhere.perform(BeginImport(fingerprint, peek=True), answer)[1] == FINISHED


def test_a_backup_remembers_the_files(daemons, tmp_path):
    first, second = daemons().start(), daemons()
    assert Importer(tmp_path, first.endpoint)(HEADER + rows(0, 10)).exit_code == 0
    second.data.mkdir()
    backup = ["backup", str(second.data / "conjugated.db"), "--endpoint", first.endpoint]
    assert CliRunner().invoke(main, backup).exit_code == 0
    outcome = Importer(tmp_path, second.start().endpoint)(HEADER + rows(0, 11))
    assert outcome.stdout == "1 observations taken, 0 refused\n"


def test_into_a_cluster_and_out_of_it(run, clusters, tmp_path, copy):
    run(log(50)[:-2])
    run.command("backup", copy)
    cluster = clusters().start()
    run.endpoint = cluster.endpoint
    run.command("restore", copy)
    assert run(log(60)).exit_code == 0
    (tmp_path / "folder").mkdir()
    run.command("backup", tmp_path / "folder" / "conjugated.db")
    with cluster.client() as client:
        assert_has(client, 60)

    (tmp_path / "log").write_text(log(150_000))
    assert subprocess.run([*dying_after(1), *run.arguments()]).returncode == 9
    assert "an import is unfinished" in run.command("backup", copy).stderr
    with conjugated.embedded(tmp_path / "folder") as client:
        run.endpoint = client.endpoint
        assert run(log(70)).stdout == "20 observations taken, 0 refused\n"
        assert_has(client, 70)
        run.command("restore", copy)
        assert "not known which rows" in run(log(150_000)).stderr
