"""A last line without a line end: as an editor saves it, or half written."""

import os
import random
from types import SimpleNamespace

import pytest
from pytest import approx

from conjugated.importing import last_line
from tests.cli.importer import Importer, totals, totals_of
from tests.harness import counts
from tests.server.test_security import SECURE, Secured


@pytest.fixture
def run(client, tmp_path):
    return Importer(tmp_path, client.endpoint)


FORMS = {
    "csv": ("utf-8", "sensor,note,reading\n", "{sensor},é€,{value}\n"),
    "windows": ("utf-8-sig", "Export\r\nsensor;reading;note\r\n", '{sensor};{value};"two\r\nlines, ""é"""\r\n'),
    "utf-16": ("utf-16", "sensor\treading\r\n", '{sensor}\t"{value}"\r\n'),
    "names-last": ("utf-8", "reading,sensor\n", "{value},{sensor}\n"),
    "json": ("utf-8", "", '{{"sensor": "{sensor}", "note": "é", "reading": {value}}}\n'),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_grows_at_random_bytes_ends_with_each_row_once(run, client, form, soak):
    encoding, header, row = FORMS[form]
    dice = random.Random(form)
    table = [(dice.choice(["a", "ab"]), dice.randrange(-999, 9999)) for _ in range(400 if soak else 25)]
    content = (header + "".join(row.format(sensor=sensor, value=value) for sensor, value in table)).encode(encoding)
    size = 0
    while size < len(content):
        size += dice.choice([0, 1, 1, 2, dice.randrange(len(row) * 3)])
        run(content[:size], "--encoding", encoding)
    for sensor in ("a", "ab"):
        assert totals(client, sensor) == totals_of([value for name, value in table if name == sensor])
    assert set(counts(client)) == {"a", "ab"}


def test_a_last_line_without_its_end_counts_and_is_corrected_if_it_goes_on(run, client):
    assert run("sensor,reading\na,1\na,12").stdout == "2 observations taken, 0 refused\n"
    assert "already imported" in run().stderr
    assert "1 taken back" in run("sensor,reading\na,1\na,123").stdout
    assert run("sensor,reading\na,1\na,123\na,5").stdout == "1 observations taken, 0 refused\n"
    assert totals(client) == (3, 129)
    assert run("sensor,reading\na,1\na,123\na,5\nb,tr").exit_code == 0
    assert run("sensor,reading\na,1\na,123\na,5\nb,true\n").exit_code == 0
    assert client.mle("b") == {"p": 1}


def test_half_a_line_that_the_daemon_refused_is_not_taken_back(run, client):
    client.create("a", "normal", min=10)
    assert run("sensor,reading\na,20\na,40\na,3").exit_code == 1
    assert run("sensor,reading\na,20\na,40\na,30\n").output == "1 observations taken, 0 refused\n"
    assert totals(client) == (3, 90)


@pytest.fixture
def values(client, tmp_path):
    """Imports the column v into the stream s."""
    return Importer(tmp_path, client.endpoint, columns=["--value", "v", "--stream", "s"])


@pytest.mark.parametrize(
    ("half", "rest", "model", "mle"),
    [
        ("21.5\n" * 50 + "2", "1.5\n", "normal", {"mean": 21.5, "variance": 0}),
        ("48.858369\n48.858371\n" * 25 + "4", "8.85837\n", "normal", {"mean": 48.85837, "variance": 50e-12 / 51}),
        ("tr", "ue\nfalse\ntrue\n", "bernoulli", {"p": 2 / 3}),
        ("2", "xx\n4xx\n2xx\n", "categorical", {"2xx": 2 / 3, "4xx": 1 / 3}),
        ("red\nre", "d\n", "categorical", {"red": 1}),
    ],
    ids=["steady", "precise", "flag", "status", "label"],
)
def test_half_a_line_leaves_no_trace(values, client, half, rest, model, mle):
    assert values("v\n" + half).exit_code == 0
    assert values("v\n" + half + rest).exit_code == 0
    estimate = client.query("s")
    assert (estimate.model, estimate.count) == (model, (half + rest).count("\n"))
    assert estimate.mle == approx(mle, rel=1e-7, abs=0)


def test_nothing_is_taken_from_a_stream_that_has_changed_since(values, client):
    assert values("v\n10\n20\n30\n1").exit_code == 0
    client.reset("s")
    client.observe_many("s", [-50, 0, 70, 100])
    client.flush()
    outcome = values("v\n10\n20\n30\n15\n")
    assert (outcome.exit_code, "--from-line 5 (nothing was sent)" in outcome.stderr) == (1, True)
    assert totals(client, "s") == (4, 120)
    assert values(None, "--from-line", "5").exit_code == 0
    assert values("v\n10\n20\n30\n15\n5\n").exit_code == 0
    assert totals(client, "s") == (6, 140)


def test_half_a_line_that_cannot_be_undone_stops_the_import(run, client):
    options = ["--model", "logistic", "--feature", "x"]
    assert run("sensor,reading,x\na,1,2\na,0,1", *options).exit_code == 0
    outcome = run("sensor,reading,x\na,1,2\na,0,15\n", *options)
    assert (outcome.exit_code, "line 3 was counted while it was half written" in outcome.stderr) == (1, True)
    assert counts(client) == {"a": 2}


def test_only_an_admin_can_undo_half_a_line(daemons, tmp_path):
    secured = Secured(daemons(SECURE))
    run = Importer(tmp_path, secured.daemon.start().endpoint)

    def keys(name):
        return "--key", str(secured.folder / f"{name}.key"), "--server-key", str(secured.folder / "server.pub")

    assert run("sensor,reading\na,1\na,2", *keys("write")).exit_code == 0
    assert "needs the admin right" in run("sensor,reading\na,1\na,25\n", *keys("write")).stderr
    assert run(None, *keys("admin")).exit_code == 0
    with secured.client("read") as client:
        assert totals(client) == (2, 26)


def test_the_last_line_waits_while_the_file_is_open_for_writing(values, client, tmp_path):
    with (tmp_path / "log").open("a"):
        for _ in range(2):
            outcome = values("v\n10\n2")
            assert (outcome.exit_code, "left for the next import" in outcome.stderr) == (0, True)
            assert counts(client) == {"s": 1}
    with (tmp_path / "log").open():
        assert values("v\n10\n25").output == "1 observations taken, 0 refused\n"
    assert totals(client, "s") == (2, 35)


@pytest.mark.parametrize(("added", "counted"), [("", 2), ("5", 1)])
def test_a_file_that_was_just_written_is_looked_at_again(values, client, tmp_path, monkeypatch, added, counted):
    file = tmp_path / "log"
    file.write_text("v\n10\n2")

    def sleep(seconds):
        with file.open("a") as log:
            log.write(added)

    monkeypatch.setattr(last_line, "time", SimpleNamespace(time=lambda: os.path.getmtime(file), sleep=sleep))
    assert values().exit_code == 0
    assert counts(client) == {"s": counted}
