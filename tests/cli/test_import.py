import csv
import io
import json
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pytest import approx

from conjugated.cli import main
from tests.harness import COMMAND, conjugated, counts, public_data, wait_until

LONG = ["--value", "reading", "--stream-column", "sensor"]
MARCH_14 = 1710374400  # 2024-03-14, 00:00 UTC.


@pytest.fixture
def run(client, tmp_path):
    def run(content, *options):
        file = tmp_path / "input"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(
            main, ["import", str(file), *options, "--endpoint", client.endpoint], catch_exceptions=False
        )

    return run


@pytest.mark.parametrize(
    "content",
    [
        "sensor,reading\na,1234.5\na,-0.5\n",
        "\ufeffSensor; Reading \r\na;1.234,5\r\n\r\n;\r\n a ;-0,5",
        'Readings, March\n\nsensor\treading\tnote\na\t1,234.5\t"two\nlines"\nsensor\treading\tnote\na\t−.5\n',  # noqa: RUF001
        'sep=,\nnote,sensor,reading\n5" disk,a,1 234.5\n, "a", -5e-1,\n',
        '{"Sensor": "a", "reading": 1234.5}\n\n{"sensor": "a", "reading": "-0.5", "other": [1]}\n',
        pd.DataFrame({"sensor": pd.Categorical(["a", "a"]), "reading": [1234.5, -0.5]}).to_parquet(),
    ],
    ids=["clean", "european", "titled", "untidy", "json", "parquet"],
)
def test_files_as_people_save_them(run, client, content):
    outcome = run(content, *LONG)
    assert (outcome.exit_code, outcome.output) == (0, "2 observations taken, 0 refused\n")
    assert client.table("*", ["mle.mean"]) == {"stream": ["a"], "mle.mean": [617]}


@pytest.mark.parametrize(
    ("time", "options", "hours"),
    [
        ("2024-03-14T13:30:00Z", [], 13.5),
        ("2024-03-14 13:30:00", ["--timezone", "America/New_York"], 17.5),
        ("14.03.2024 13:30", ["--timezone", "Europe/Paris"], 12.5),
        ("3/14/24 1:30 PM", [], 13.5),
        ("Thu, 14 Mar 2024 13:30:00 +0130", [], 12),
        ("March 14th, 2024", [], 0),
        ("20240314", [], 0),
        ("1710423000000", [], 13.5),
        ("04/03/2024", ["--date-order", "dmy"], -240),
    ],
)
def test_spellings_of_a_time(run, client, time, options, hours):
    client.create("x", "normal", half_life="1d")
    assert run(f'when,v\n"{time}",1\n', "--value", "v", "--stream", "x", "--time", "when", *options).exit_code == 0
    assert client.summary("x")["parts"][0]["time"] == MARCH_14 + 3600 * hours


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("sensor;reading\na;1.234\n", [], "'1.234' on line 2, the mark may be decimal"),
        ('sensor,reading\na,"1,234"\n', [], "--decimal"),
        ("sensor;reading\na;1.5\na;2,5\n", [], "'2,5' on line 3 a decimal comma"),
        ("sensor,reading,t\na,1,01/02/2024\n", ["--time", "t"], "--date-order dmy or --date-order mdy"),
        ("sensor,reading,t\na,1,45360.5\n", ["--time", "t"], "spreadsheet's day number"),
        ("sensor,reading\na,$12\na,$13.50\n", [], "a number with a unit"),
        ("sensor,reading\nOven,1\noven,2\n", [], "--exact-names"),
        ("sensor,value\na,1\n", [], "no column 'reading'"),
        ('sensor,reading\n"a,1\nb,2\nc,3\n', [], "line 2 cannot be read"),
        ("sensor,reading\ncafé,1\n".encode("cp1252"), [], "--encoding"),
        ("sensor,reading\nforgets,1\n", [], "pass --time"),
        ("sensor,reading\nforgets,1\n", ["--model", "poisson"], "is normal"),
        ('[{"sensor": "a"}]', [], "JSON array"),
    ],
)
def test_what_is_ambiguous_gets_its_cause_before_anything_is_sent(run, client, content, options, cause):
    client.create("forgets", "normal", window=5)
    outcome = run(content, *LONG, *options)
    assert (outcome.exit_code, cause in outcome.stderr, "nothing was sent" in outcome.stderr) == (1, True, True)
    assert counts(client) == {"forgets": 0}


def test_bad_rows_are_refused_alone_with_their_lines(run, client):
    outcome = run('sensor,reading\na,n/a\n"two\nlines",1\n\na,1e200\na,2\na,1,5\n,3\na,4\nTotal,10\n', *LONG)
    assert (outcome.exit_code, outcome.stdout) == (1, "3 observations taken, 5 refused\n")
    assert [line.split(":")[0] for line in outcome.stderr.splitlines()] == [f"line {n}" for n in (2, 6, 8, 9, 11)]
    assert counts(client) == {"a": 2, "two\nlines": 1}


def test_a_wide_table_of_numbers_flags_and_labels(run, client):
    client.create("shop.status", "categorical")
    content = "Price,Paid,Colour,Status,n\n1.5,1,red,200,1\n,TRUE,blue,200,2\n4.5,no,red,500,1\n"
    assert (
        run(
            content,
            "--stream",
            "shop",
            "--weight",
            "n",
            *(f"--value={name}" for name in ("price", "paid", "colour", "status")),
        ).exit_code
        == 0
    )
    assert [client.mle(f"shop.{name}") for name in ("price", "paid", "colour", "status")] == [
        {"mean": 3, "variance": 2.25},
        {"p": 0.75},
        {"blue": 0.5, "red": 0.5},
        {"200": 0.75, "500": 0.25},
    ]


def test_a_model_with_features_until_a_time(run, client, rng):
    frame = pd.DataFrame(
        {"x": rng.normal(size=50), "on": rng.random(50) < 0.5, "y": rng.normal(size=50), "t": MARCH_14 + np.arange(50)}
    )
    options = [
        "--value=y",
        "--stream=y",
        "--model=linear",
        "--feature=x",
        "--feature=on",
        "--time=t",
        "--until=2024-03-14T00:00:40",
    ]
    assert run(frame.to_csv(), *options).stdout == "40 observations taken, 0 refused, 10 skipped by --until\n"
    fit = np.linalg.lstsq(np.column_stack([np.ones(40), frame.x[:40], frame.on[:40]]), frame.y[:40])[0]
    assert list(client.mle("y").values())[:3] == approx(fit)


@pytest.mark.parametrize(
    "name", ["ec2_cpu_utilization_c6585a", "ec2_request_latency_system_failure", "machine_temperature_system_failure"]
)
def test_the_monitoring_files_give_what_pandas_computes(run, client, name):
    path = public_data(f"monitoring/{name}.csv")
    frame = pd.read_csv(path, parse_dates=["timestamp"])
    client.create("recent", "normal", half_life="1d")
    for stream in ("all", "recent"):
        assert run(path.read_bytes(), "--value", "value", "--stream", stream, "--time", "timestamp").exit_code == 0
    assert counts(client) == {"all": len(frame), "recent": len(frame)}
    assert client.mle("all") == approx({"mean": frame.value.mean(), "variance": frame.value.var(ddof=0)}, rel=1e-13)
    weights = 0.5 ** ((frame.timestamp.max() - frame.timestamp) / pd.Timedelta(days=1))
    assert client.mle("recent", at=frame.timestamp.max())["mean"] == approx(
        np.average(frame.value, weights=weights), rel=1e-12
    )


def test_an_interrupted_import_resumes_and_a_finished_one_needs_again(daemons, tmp_path):
    daemon, file, rows = daemons().start(), tmp_path / "rows.csv", 6_000_000
    file.write_text("sensor,reading\n" + "a,1.5\nb,yes\nc,red\n" * (rows // 3))
    arguments = ["import", str(file), *LONG, "--endpoint", daemon.endpoint]
    with daemon.client() as client:

        def interrupt(share, *more):
            with subprocess.Popen([*COMMAND, *arguments, *more]) as interrupted:
                wait_until(lambda: sum(counts(client).values()) > share * rows)
                interrupted.kill()

        for share in (0.1, 0.5):
            interrupt(share)
            daemon.restart()
        assert sum(counts(client).values()) < rows
        assert "sent by an earlier run" in conjugated(*arguments).stdout
        assert counts(client) == dict.fromkeys("abc", rows // 3)
        assert "--again" in conjugated(*arguments).stderr
        interrupt(1.1, "--again")
        assert conjugated(*arguments, "--again").returncode == 0
        assert counts(client) == dict.fromkeys("abc", 2 * rows // 3)


def test_lines_from_a_live_pipe_count_as_they_arrive(daemon):
    command = [*COMMAND, "import", "-", *LONG, "--endpoint", daemon.endpoint]
    with (
        daemon.client() as client,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as piped,
    ):
        client.create("a", "normal", half_life="1h")
        piped.stdin.write(b"sensor,reading\n")
        for sent in (1, 2, 3):
            piped.stdin.write(b"a,1.5\n")
            wait_until(lambda sent=sent: counts(client) == {"a": sent})
        piped.send_signal(signal.SIGINT)
        assert piped.stderr.read().strip() == b"Aborted!"


def test_list_exports_csv_in_which_a_name_stays_text(daemon):
    names = ["+1", "=1+1", "@x", 'a,"b"']
    with daemon.client() as client:
        client.observe_many(names * 2, [-1.0] * 4 + [-3.0] * 4)
    listed = ["list", "--field", "mle.mean", "--field", "interval.mean", "--endpoint", daemon.endpoint]
    header, *rows = csv.reader(io.StringIO(conjugated(*listed, "--csv").stdout))
    assert header == ["stream", "mle.mean", "interval.mean.low", "interval.mean.high"]
    assert [row[:2] for row in rows] == [["'+1", "-2.0"], ["'=1+1", "-2.0"], ["'@x", "-2.0"], ['a,"b"', "-2.0"]]
    assert [row["stream"] for row in json.loads(conjugated(*listed, "--json").stdout)] == names


def test_version_and_completion():
    assert "0.1.0" in conjugated("--version").stdout
    assert "complete -o nosort -F _conjugated_completion conjugated" in conjugated("completion", "bash").stdout
