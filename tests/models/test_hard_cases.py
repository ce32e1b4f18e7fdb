"""Inputs that running statistics are known to get wrong."""

import math
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from conjugated.compiled.kernels import ABSENT
from conjugated.models.normal import NormalModel
from conjugated.statistics.moments import Moments
from conjugated_client import Refused


def test_a_large_offset_costs_no_digits(client):
    client.observe_many("x", [1e9 + 4, 1e9 + 7, 1e9 + 13, 1e9 + 16])
    assert client.mle("x") == {"mean": 1e9 + 10, "variance": 22.5}


def test_the_mean_keeps_moving_after_a_hundred_million_values(client, rng):
    for _ in range(10):
        client.observe_many("x", np.full(10**7, 1e9))
    ends = np.cumsum(rng.integers(1, 11, 200_000))
    # The client gathers small batches, so the statistic is also given each of them by itself.
    statistic, zeros = NormalModel.statistic, np.zeros(10, np.uint32)
    cells = np.array([[1e8, 1e8, 1e9, 0, 0, 0, 0]])
    for batch in np.split(np.full(10**6, 1e9 + 1), ends[ends < 10**6]):
        client.observe_many("x", batch)
        statistic.update(cells, zeros[:1], zeros[: batch.size], batch, ABSENT, ABSENT)
    exact = approx(float(10**9 + Fraction(1, 101)), abs=math.ulp(1e9), rel=0)
    assert (client.mle("x")["mean"], Moments.read(cells[0]).mean) == (exact, exact)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9, 1e90])
@pytest.mark.parametrize("weighted", [False, True])
def test_mean_and_variance_agree_with_exact_arithmetic(client, rng, scale, weighted):
    values = (1e6 + rng.standard_t(2, 3000)) * scale
    weights = 10.0 ** rng.uniform(-8, 8, 3000) if weighted else np.ones(3000)
    for part in np.array_split(np.arange(3000), 7):
        client.observe_many("x", values[part], weight=weights[part] if weighted else None)
    exact = [(Fraction(value), Fraction(weight)) for value, weight in zip(values, weights, strict=True)]
    total = sum(weight for _, weight in exact)
    mean = sum(value * weight for value, weight in exact) / total
    variance = sum((value - mean) ** 2 * weight for value, weight in exact) / total
    assert client.mle("x") == {"mean": approx(mean, rel=3e-16, abs=0), "variance": approx(variance, rel=1e-14, abs=0)}


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_default_prior_gives_students_interval_in_any_unit(client, rng, scale):
    values = rng.normal(5, 2, 6) * scale
    client.observe_many("x", values)
    expected = stats.t.interval(0.95, 5, values.mean(), stats.sem(values))
    assert client.query("x").interval["mean"] == approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("values", [[0.1] * 1000, [7.25]], ids=["constant data", "one value"])
def test_data_without_spread_has_no_interval(client, values):
    client.observe_many("x", values)
    estimate = client.query("x")
    assert estimate.mle == {"mean": values[0], "variance": 0}
    assert estimate.interval == estimate.map == estimate.mean == {"mean": None, "variance": None}
    assert "improper" in estimate.undefined["interval.mean"]


@pytest.mark.parametrize("poison", [math.nan, math.inf, -math.inf, 1e200, 10**400, None, "two", True, [1], {"a": 1}])
def test_poison_is_refused_alone(client, poison):
    for value in (1, poison, 3):
        client.observe("x", value)
    with pytest.raises(Refused) as refusal:
        client.flush()
    assert (refusal.value.stream, refusal.value.count) == ("x", 1)
    estimate = client.query("x")
    assert (estimate.count, estimate.mle["mean"]) == (2, 2)


def test_a_zero_weight_may_come_first(client):
    client.observe_many("x", [1, 1, 1], weight=[0, 0.5, 1])
    client.observe_many("y", [9, 9, 9, 1, 5, 5], weight=[0, 0, 0, 1, 0, 0])
    assert client.table("?", ["weight", "mle.mean"]) == {"stream": ["x", "y"], "weight": [1.5, 1], "mle.mean": [1, 1]}


def test_more_successes_than_trials_are_refused(client):
    client.observe("x", 3, trials=8)
    before = client.query("x")
    client.observe("x", 10, trials=8)
    with pytest.raises(Refused, match="more successes than trials"):
        client.flush()
    assert client.query("x") == before


@pytest.mark.parametrize(("values", "mode"), [([False, False], 0), ([True], 1), ([], None)])
def test_a_mode_at_the_edge(client, values, mode):
    client.create("x", "bernoulli", prior={"alpha": 0.5, "beta": 0.5})
    client.observe_many("x", values)
    estimate = client.query("x")
    assert estimate.map == {"p": mode}
    assert ("map.p" in estimate.undefined) == (mode is None)


def test_a_density_at_big_counts(client):
    client.observe("x", 999, trials=1998)
    assert client.posterior("x").to_scipy().pdf(0.5) == approx(35.678022)


def test_an_unseen_label_keeps_its_share(client):
    client.create("x", "categorical", categories=["a", "b", "c"])
    client.observe_many("x", ["a", "a", "b"])
    estimate = client.query("x")
    assert (estimate.mean["c"], estimate.mle["c"]) == (approx(1 / 6), 0)


def test_one_label_so_far_has_no_interval(client):
    client.observe_many("x", ["a", "a", "a"])
    estimate = client.query("x")
    assert estimate.interval == {"a": None}
    assert "one label" in estimate.undefined["interval.a"]
    assert "conditional" in estimate.notes[0]


def test_an_integer_label_is_its_decimal_text_also_after_a_restart(embed):
    with embed() as client:
        client.create("x", "categorical")
        client.observe_many("x", [200, "200", True, 1.0])
        with pytest.raises(Refused) as refusal:
            client.flush()
        assert (refusal.value.count, refusal.value.value) == (2, True)
    with embed() as client:
        assert client.posterior("x").params == {"alpha": {"200": 3}}
        client.observe_many("x", np.array([200]))
        assert client.posterior("x").params == {"alpha": {"200": 4}}


def test_milliseconds_for_seconds_are_named(client):
    client.observe("x", 1.0, at=1767225600000)
    with pytest.raises(Refused, match="milliseconds"):
        client.flush()
    assert client.table()["stream"] == []


def test_a_reused_buffer_does_not_change_what_was_observed(client):
    buffer = np.ones(200_000)
    for _ in range(20):
        buffer[:] = 1
        client.observe_many("x", buffer)
        buffer[:] = 1000
    assert client.mle("x") == {"mean": 1, "variance": 0}
