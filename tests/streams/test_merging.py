"""Data that moves: into new settings with `configure`, into another stream with `merge`, and into totals."""

import json
import time

import pytest
from pytest import approx

from conjugated_client import Refused
from tests.harness import counts

PRIOR = {"alpha": 3, "beta": 7}


def test_configure_keeps_the_data_and_shapes_later_streams_also_after_a_restart(embed):
    with embed() as client:
        client.observe_many(["ctr.a", "ctr.b", "other"], [True, False, True])
        assert client.query("ctr.a", prior=PRIOR).posterior.params == {"alpha": 4, "beta": 7}
        assert client.posterior("ctr.a").params == {"alpha": 2, "beta": 1}
        assert client.configure("ctr.*", prior=PRIOR) == 2
    with embed() as client:
        client.observe("ctr.c", 1)
        client.create("ctr.d", "bernoulli")
        client.create("ctr.e", "bernoulli", prior={"alpha": 9, "beta": 9})
        assert client.create("ctr.a", "bernoulli") is False
        assert client.table("*", ["posterior.alpha"])["posterior.alpha"] == [4, 3, 4, 3, 9, 2]


def test_the_model_may_change_where_the_statistic_is_the_same(client):
    client.observe_many("x", [1, 2, 6])
    client.configure("x", model="normal_known_variance", variance=3)
    assert client.posterior("x").params == {"mean": 3, "variance": 1}
    with pytest.raises(Refused, match="different statistics"):
        client.configure("x", model="lognormal")


def test_a_change_that_one_stream_cannot_take_changes_none(client):
    client.observe_many(["a", "b"], [True, 1.5])
    with pytest.raises(Refused, match="stream 'b' cannot take"):
        client.configure("*", prior=PRIOR)
    with pytest.raises(Refused, match="suits no model"):
        client.configure("later.*", prior={"alfa": 1})
    client.observe("c", True)
    assert client.table(["a", "c"], ["posterior.alpha"])["posterior.alpha"] == [2, 2]


def test_a_stream_starts_changes_and_stops_forgetting(client):
    client.observe_many("x", ["a", "b", "a", "a"])
    client.configure("x", half_life="1h")
    assert client.query("x", at=time.time() + 3600).weight == approx(2, rel=0.01)
    client.configure("x", window="1h")
    assert [client.query("x", at=time.time() + ahead).count for ahead in (3400, 3700)] == [4, 0]
    client.configure("x", window=None)
    assert client.mle("x", at=time.time() + 1e6) == approx({"a": 0.75, "b": 0.25})


def test_a_summary_is_plain_data_that_creates_or_adds_to_a_stream(client):
    client.create("edge", "bernoulli", prior=PRIOR)
    client.observe("edge", 2, trials=5)
    for _ in range(2):
        client.merge("centre", json.loads(json.dumps(client.summary("edge"))))
    assert client.posterior("centre").params == {"alpha": 7, "beta": 13}


@pytest.mark.parametrize(
    ("settings", "part", "cause"),
    [
        ({"model": "lognormal"}, {}, "different statistics"),
        ({"model": "normal", "half_life": 5}, {"time": 0}, "forget differently"),
        ({"model": "normal", "half_life": 5}, {"time": 9e9}, "ahead"),
        ({"model": "normal"}, {"squares": -1}, "cannot come from any observations"),
        ({"model": "normal"}, {"mean": float("nan")}, "needs mean as a number"),
        ({"model": "normal"}, {"variance": 1}, "has 'variance'"),
    ],
)
def test_a_summary_that_does_not_fit_is_refused(client, settings, part, cause):
    client.observe("x", 1.0)
    with pytest.raises(Refused, match=cause):
        client.merge("x", {"settings": settings, "parts": [{"count": 2, "weight": 2, "mean": 1, "squares": 1, **part}]})
    assert counts(client) == {"x": 1}


def test_combine_uses_the_union_of_labels_and_needs_like_settings(client):
    client.observe_many(["c.1", "c.2", "c.2", "b.1"], ["a", "a", "b", True])
    assert client.combine("c.*").posterior.params == {"alpha": {"a": 3, "b": 2}}
    client.create("b.2", "bernoulli", prior=PRIOR)
    for pattern, cause in (("b.*", "differ in prior"), ("*", "differ in model"), ("z*", "no stream matches")):
        with pytest.raises(Refused, match=cause):
            client.combine(pattern)
    assert client.combine("b.*", prior=PRIOR).posterior.params == {"alpha": 4, "beta": 7}


def test_an_impossible_likelihood_is_none_with_a_reason(client, caplog):
    client.observe_many("x", [True, False])
    assert client.log_likelihood("x", {"p": 0.5}) == approx(-1.3862943611)
    assert client.log_likelihood("x", {"p": 0}) is None
    assert "impossible" in caplog.text


@pytest.mark.parametrize("change", [{"half_life": "1h"}, {"prior": PRIOR}], ids=str)
def test_patterns_that_were_undone_make_room_for_others(embed, change):
    rule = '[[streams]]\nmatch = "audit.*"\nhalf_life = 1'
    with embed(rule) as client:
        client.configure("audit.kept.*", half_life=None)
        client.observe_many([f"test{number}.a" for number in range(1005)], [True] * 1005)
        for number in range(1005):
            client.configure(f"test{number}.*", **change)
            client.configure(f"test{number}.*", **dict.fromkeys(change))
        client.configure("another.*", prior=PRIOR, model="bernoulli")
    with embed(rule) as client:
        client.observe_many(["another.a", "audit.kept.a"], [1, 1], at=0)
        assert client.posterior("another.a").params == {"alpha": 4, "beta": 7}
        assert client.query("audit.kept.a").weight == 1  # That None cancels the rule, so it was not forgotten.


def test_patterns_that_still_say_something_are_never_forgotten(client):
    for number in range(1000):
        client.configure(f"test{number}.*", max=number)
    with pytest.raises(Refused, match="at most 1000 patterns"):
        client.configure("another.*", max=1)
