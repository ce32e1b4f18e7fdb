"""Results as data frames, as plain mappings, and as text."""

import json
import pickle
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from conjugated_client import History
from conjugated_client.display import Layout


@pytest.fixture
def flavour():
    """Results are the same objects with either client."""
    return "blocking"


def test_an_estimate_has_a_row_for_each_parameter(client):
    client.observe("paid", 3, trials=10)
    frame = client.query("paid", level=0.9).to_pandas()
    low, high = stats.beta.interval(0.9, 4, 8)
    expected = {"mle": 0.3, "standard_error": 0.021**0.5, "map": 0.3, "mean": 1 / 3, "low": low, "high": high}
    assert (frame.index.name, list(frame.index)) == ("parameter", ["p"])
    assert frame.loc["p"].to_dict() == approx(expected)
    assert client.posterior("paid").to_pandas().to_dict("index") == {"beta": {"alpha": 4, "beta": 8}}


def test_what_is_undefined_is_nan_in_a_column_of_numbers(client):
    client.create("empty", "normal")
    frame = client.query("empty").to_pandas()
    assert list(frame.index) == ["mean", "variance"]
    assert np.isnan(frame.to_numpy()).all()
    assert np.isnan(client.table("*", ["mle"]).to_pandas().to_numpy()).all()


def test_a_table_is_indexed_by_stream(client):
    assert client.table().to_pandas().empty
    client.observe_many(["b", "a", "a"], [5.0, 1.0, 2.0])
    frame = client.table("*", ["count", "mle.mean"]).to_pandas()
    assert frame.to_dict("index") == {"a": {"count": 2, "mle.mean": 1.5}, "b": {"count": 1, "mle.mean": 5}}
    assert (frame.index.name, frame["count"].dtype) == ("stream", np.int64)
    assert list(client.table("*", []).to_pandas().index) == ["a", "b"]


def test_a_history_is_indexed_by_time(client):
    client.observe("paid", 3, trials=10)
    frame = client.history("paid").to_pandas()
    low, high = stats.beta.interval(0.95, 4, 8)
    assert frame.iloc[-1].to_dict() == approx({"mle": 0.3, "map": 0.3, "mean": 1 / 3, "low": low, "high": high})
    index = History(parameter="p", time=[86_400.5], mle=[0.3]).to_pandas().index
    assert (index.name, list(index)) == ("time", [datetime(1970, 1, 2, 0, 0, 0, 500_000, UTC)])
    assert History(parameter=None, time=[], mle=[]).to_pandas().empty


def test_vectors_stay_whole_in_an_estimate_and_are_spread_out_in_draws(client):
    client.observe_many("point", np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 4.0], [2.0, 4.0]]))
    assert client.query("point").to_pandas().loc["mean", "mle"] == [1, 2]
    assert client.predict("point").to_pandas().loc["point", "mean"] == approx([1, 2])
    assert client.posterior("point").to_pandas()["mean"].tolist() == [[1, 2]]
    draws = client.sample("point", 3, seed=1)
    frame = draws.to_pandas()
    assert list(frame) == ["mean[0]", "mean[1]", *(f"covariance[{row},{column}]" for row in "01" for column in "01")]
    assert frame["mean[1]"].tolist() == draws["mean"][:, 1].tolist()
    assert frame["covariance[0,1]"].tolist() == draws["covariance"][:, 0, 1].tolist()


def test_a_prediction_is_one_row(client):
    client.observe("paid", 3, trials=10)
    row = client.predict("paid", 50, quantiles=[0.5], trials=100).to_pandas().loc["paid"]
    law = stats.betabinom(100, 4, 8)
    expected = {"mean": law.mean(), "low": law.ppf(0.025), "high": law.ppf(0.975), "quantile.0.5": law.median()}
    assert row.to_dict() == approx(expected | {"log_density": law.logpmf(50), "tail_probability": 2 * law.sf(49)})
    client.observe_many("colour", ["red", "red", "blue"])
    row = client.predict("colour").to_pandas().loc["colour"]
    assert row.dropna().to_dict() == approx({"mean.red": 0.6, "mean.blue": 0.4})


def test_a_comparison_has_a_row_for_each_stream(client):
    for stream, value in (("old", 100.0), ("new", 101.0)):
        client.create(stream, "normal_known_variance", variance=2.0)
        client.observe(stream, value)
    comparison = client.compare(["old", "new"])
    frame = comparison.to_pandas()
    difference = stats.norm(1, 2)
    assert frame["p_best"].to_dict() == approx({"old": difference.cdf(0), "new": difference.sf(0)}, abs=1e-5)
    found = frame.loc["new", ["difference.low", "difference.median", "difference.high"]]
    assert found.tolist() == approx(difference.ppf([0.025, 0.5, 0.975]), abs=1e-3)
    assert frame.loc["new", "lift.median"] == approx(0.01, abs=1e-4)
    assert frame["expected_loss"].to_dict() == comparison.expected_loss


def test_pooled_estimates_have_a_row_for_each_stream_and_label(client):
    client.observe_many(["rate.a", "rate.b", "rate.c"], [10, 30, 60], trials=100)
    pooled = client.pool("rate.*")
    posterior = stats.beta(pooled.prior["alpha"] + 30, pooled.prior["beta"] + 70)
    row = pooled.to_pandas().loc["rate.b"]
    assert row["mean"] == approx(posterior.mean())
    assert [row["low"], row["high"]] == pooled.interval["rate.b"]

    for stream, reds in (("shop.a", 10), ("shop.b", 30), ("shop.c", 60)):
        client.observe(stream, {"red": reds, "blue": 100 - reds})
    pooled = client.pool("shop.*")
    frame = pooled.to_pandas()
    alpha = pooled.prior["alpha"]
    assert (frame.index.names, len(frame)) == (["stream", "label"], 6)
    assert frame.loc[("shop.b", "red"), "mean"] == approx((alpha["red"] + 30) / (sum(alpha.values()) + 100))
    assert frame.loc[("shop.b", "red"), ["low", "high"]].tolist() == pooled.interval["shop.b"]["red"]


def test_chains_and_expectations_are_frames_too(client):
    client.observe("paid", 30, trials=100)
    law = stats.beta(31, 71)
    chains = client.mcmc("paid", {"p": {"family": "uniform", "low": 0, "high": 1}})
    found = chains.to_pandas().loc["p", ["mean", "median", "low", "high", "r_hat"]]
    assert found.tolist() == approx([law.mean(), law.median(), *law.interval(0.95), 1], abs=0.01)
    assert chains.draws.to_pandas()["p"].std() == approx(law.std(), rel=0.1)
    frame = client.expectation("paid", lambda draw: [draw["p"], 1 - draw["p"]], n=10_000, seed=1).to_pandas()
    assert frame["value"].tolist() == approx([law.mean(), 1 - law.mean()], abs=0.01)
    assert frame["standard_error"].tolist() == approx([law.std() / 100] * 2, rel=0.1)


def test_tables_histories_and_draws_are_dicts(client):
    client.observe("paid", True)
    table, history, draws = client.table("*", ["count"]), client.history("paid"), client.sample("paid", 2)
    assert all(isinstance(result, dict) for result in (table, history, draws))
    assert table == json.loads(json.dumps(table)) == {"stream": ["paid"], "count": [1]}
    assert pickle.loads(pickle.dumps(table)).to_pandas().shape == (1, 1)
    assert list(history) == ["parameter", "time", "mle", "map", "mean", "low", "high"]


def test_a_missing_library_is_named_with_the_way_to_install_it(client, monkeypatch):
    client.observe("paid", True)
    results = [client.query("paid"), client.table(), client.history("paid"), client.sample("paid", 2)]
    posterior = client.posterior("paid")
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.setitem(sys.modules, "scipy.stats", None)
    for result in results:
        with pytest.raises(ImportError, match=r"to_pandas\(\) needs pandas.*pip install pandas"):
            result.to_pandas()
    with pytest.raises(ImportError, match="pip install scipy"):
        posterior.to_scipy()


def test_wide_and_combining_characters_keep_a_table_aligned():
    rows = [["赤い", 1], ["e\u0301", 2], ["🙂", 3]]
    assert Layout(["label", "n"], rows).text().splitlines() == ["label  n", "赤い   1", "e\u0301      2", "🙂     3"]
