"""The model that CONTRIBUTING.md shows works in a real daemon, with no edit but its own file."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

from conjugated.models import MODELS
from conjugated_client import Refused
from tests.harness import DaemonProcess, conjugated, patched, wait_until

# Adds a folder to those that the models' package is read from, which is as if its files were in that package.
WITH_FOLDER = """
import importlib.util, sys
spec = importlib.util.find_spec("conjugated.models")
spec.submodule_search_locations.append({folder!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
"""
SETTINGS = """
[[alerts]]
name = "mean"
match = "live.*"
when = "P(mean > 2) above 0.95"

[[alerts]]
name = "tail"
match = "live.*"
when = "quantile(0.9) above 6"
"""
DATA = {"a": [0, 3, 1, 0, 7, 2, 2, 0, 1, 4, 0, 1], "b": [5, 0, 2, 9, 1, 3, 0, 6, 2], "c": [1, 0, 0, 2, 4, 1]}


def posterior(values):
    return stats.betaprime(1 + sum(values), 1 + len(values))


def predictive(values):
    return stats.betanbinom(1, 1 + len(values), 1 + sum(values))


@pytest.fixture(scope="module", params=["vectorised", "one stream at a time"])
def daemon(request, tmp_path_factory):
    assert "geometric" not in MODELS
    source = Path(__file__).with_name("geometric.py").read_text()
    assert "    vectorised = True\n" in source
    if request.param != "vectorised":
        source = source.replace("    vectorised = True\n", "")
    folder = tmp_path_factory.mktemp("models")
    (folder / "geometric.py").write_text(source)
    command = patched(WITH_FOLDER.format(folder=str(folder)))
    with contextlib.closing(DaemonProcess(tmp_path_factory.mktemp("daemon"), SETTINGS, command)) as daemon:
        with daemon.start().client() as client:
            for name, values in DATA.items():
                client.create(f"retries.{name}", "geometric")
                client.observe_many(f"retries.{name}", values)
            client.flush()
        yield daemon


@pytest.fixture
def client(daemon):
    with daemon.client() as client:
        yield client
        assert client.status()["internal_errors"] == 0


def ask(daemon, operation, **fields):
    """As the dashboard does."""
    return json.loads(daemon.http(f"/v1/{operation}", fields)[1])["result"]


def test_query(client):
    estimate, expected = client.query("retries.a"), posterior(DATA["a"])
    mode = optimize.minimize_scalar(lambda x: -expected.logpdf(x), bounds=(0.1, 9)).x
    assert estimate.mle == {"mean": approx(np.mean(DATA["a"]))}
    assert estimate.map == {"mean": approx(mode, rel=1e-4)}
    assert estimate.mean == {"mean": approx(expected.mean())}
    assert estimate.interval["mean"] == approx(expected.interval(0.95))
    assert client.probability("retries.a", above=2) == approx(expected.sf(2))
    assert client.probability("retries.a", below=1.2) == approx(expected.cdf(1.2))


def test_a_table_has_every_field(daemon):
    table = ask(daemon, "table", pattern="retries.*", fields=["standard_error", "interval", "posterior"])
    assert table["posterior.alpha"] == approx([1 + sum(values) for values in DATA.values()])
    assert table["interval.mean"] == [approx(posterior(values).interval(0.95)) for values in DATA.values()]
    assert table["standard_error.mean"] == [None] * 3


def test_predict(client):
    prediction, expected = client.predict("retries.a", value=6, quantiles=[0.5, 0.99]), predictive(DATA["a"])
    assert prediction.mean == approx(expected.mean())
    assert list(prediction.interval) == list(expected.interval(0.95))
    assert list(prediction.quantiles) == list(expected.ppf([0.5, 0.99]))
    assert prediction.log_density == approx(expected.logpmf(6))
    assert prediction.tail_probability == approx(2 * expected.sf(5))
    with pytest.raises(Refused, match="is geometric, so it takes a count of failures"):
        client.predict("retries.a", value=0.5)


def test_compare(daemon):
    a, b, c = map(posterior, DATA.values())
    found = ask(daemon, "compare", streams="retries.*")
    b_is_best = integrate.quad(lambda x: b.pdf(x) * a.cdf(x) * c.cdf(x), 0, np.inf)[0]
    best_mean = integrate.quad(lambda x: 1 - a.cdf(x) * b.cdf(x) * c.cdf(x), 0, np.inf)[0]
    assert found["p_best"]["retries.b"] == approx(b_is_best, abs=1e-7)
    assert found["expected_loss"]["retries.a"] == approx(best_mean - a.mean(), abs=1e-6)
    gap = found["difference"]["retries.b"]["interval"][1]
    assert integrate.quad(lambda x: a.pdf(x) * b.cdf(x + gap), 0, np.inf)[0] == approx(0.975, abs=1e-5)
    lift = found["lift"]["retries.b"]["median"]
    assert integrate.quad(lambda x: a.pdf(x) * b.cdf(x * (1 + lift)), 0, np.inf)[0] == approx(0.5, abs=1e-5)
    choices = ask(daemon, "choose", streams="retries.*", n=4000, seed=1)
    assert choices.count("retries.b") / 4000 == approx(b_is_best, abs=0.03)


def test_alerts(client):
    quiet, loud = [0, 1, 0, 2] * 5, [9, 2, 6, 4] * 5
    for name, values in (("live.quiet", quiet), ("live.loud", loud)):
        client.create(name, "geometric")
        client.observe_many(name, values)
    wait_until(lambda: len(client.firing()) >= 2)
    assert {(alert.name, alert.stream): alert.value for alert in client.firing()} == {
        ("mean", "live.loud"): approx(posterior(loud).sf(2), abs=1e-12),
        ("tail", "live.loud"): predictive(loud).ppf(0.9),
    }


def test_the_dashboards_operations(daemon):
    expected = posterior(DATA["b"])
    summary = {"mle": np.mean(DATA["b"]), "mean": expected.mean(), "low": expected.ppf(0.025)}
    rows = ask(daemon, "browse", search="retries", sort="estimate")["rows"]
    assert [row["stream"] for row in rows] == ["retries.c", "retries.a", "retries.b"]
    for row in (rows[-1], ask(daemon, "overview", pattern="retries.b")["rows"][0]):
        assert (row["model"], row["parameters"][0]["name"]) == ("geometric", "mean")
        assert {key: row["parameters"][0][key] for key in summary} == approx(summary)

    history = ask(daemon, "history", stream="retries.b")
    assert {key: history[key][-1] for key in summary} == approx(summary)

    density = ask(daemon, "density", streams=["retries.b"])
    curves = density["streams"]["retries.b"]
    assert len(density["x"]) >= 200
    assert curves["posterior"] == approx(expected.pdf(density["x"]), abs=2e-3)
    assert curves["prior"] == approx(posterior([]).pdf(density["x"]), abs=2e-3)


def test_the_command_line(daemon, client):
    assert conjugated("create", "typed", "geometric", "--endpoint", daemon.endpoint).returncode == 0
    assert client.query("typed").model == "geometric"
    shown = conjugated("query", "retries.a", "--endpoint", daemon.endpoint).stdout
    assert "geometric" in shown
    assert "1.75" in shown


def test_what_it_lacks_is_refused_or_null_with_a_reason(client):
    with pytest.raises(Refused, match="pool does not take geometric streams"):
        client.pool("retries.*")
    with pytest.raises(Refused, match="mcmc does not take geometric streams"):
        client.mcmc("retries.a", {"mean": {"family": "cauchy", "location": 0, "scale": 1}})
    with pytest.raises(Refused, match="log_likelihood does not take geometric streams"):
        client.log_likelihood("retries.a", {"mean": 2})
    estimate = client.query("retries.a")
    assert estimate.standard_error == {"mean": None}
    assert "no formula" in estimate.undefined["standard_error.mean"]
