"""What each model takes, and what it says of data that does not suit it."""

import time

import numpy as np
import pytest
from pytest import approx

from conjugated_client import Refused


@pytest.mark.parametrize(
    ("model", "good", "bad", "cause"),
    [
        ("poisson", 3, {"value": 2.5}, "whole number"),
        ("poisson", 3, {"value": -1}, "whole number"),
        ("poisson", 3, {"value": 1, "exposure": 0}, "exposure from"),
        ("exponential", 0.5, {"value": -0.1}, "a duration"),
        ("lognormal", 0.5, {"value": 0}, "positive number"),
        ("multivariate_normal", [1, 2], {"value": [1, 2, 3]}, "vector of 2 numbers"),
        ("multivariate_normal", [1, 2], {"value": [1, float("inf")]}, "finite"),
        ("multivariate_normal", [1, 2], {"value": 4}, "vector of 2 numbers"),
        ("categorical", "a", {"value": {"a": -1}}, "whole counts"),
        ("normal", 1, {"value": 1, "weight": -1}, "weight from 0"),
        ("normal", 1, {"value": 1, "at": time.time() + 7200}, "ahead of the daemon's clock"),
        ("normal", 1, {"value": 1, "trials": 3}, "takes no trials="),
    ],
)
def test_a_value_outside_the_support_is_refused_alone(client, model, good, bad, cause):
    client.create("x", model)
    client.observe("x", good)
    client.observe("x", **bad)
    client.observe("x", good)
    with pytest.raises(Refused, match=cause):
        client.flush()
    assert client.query("x").count == 2


def test_trials_and_count_maps_stand_for_single_observations(client):
    client.observe("short.1", 2, trials=5)
    client.observe_many("long.1", [True, False, False, True, False])
    client.observe("short.2", {"a": 2, 7: 1})
    client.observe_many("long.2", ["a", "7", "a"])
    short, long = (client.table(pattern) | {"stream": None} for pattern in ("short.*", "long.*"))
    assert short == long


def test_an_exposure_or_a_vector_tells_the_model(client, rng):
    vectors = rng.normal(1e9, 1, (50, 3))
    client.observe("calls", 3, exposure=2)
    client.observe_many("position", vectors)
    assert client.posterior("calls").params == {"shape": 3.5, "rate": 2}
    np.testing.assert_allclose(client.mle("position")["covariance"], np.cov((vectors - 1e9).T, ddof=0), rtol=1e-12)


def test_vectors_on_a_line_have_no_proper_posterior(client, rng):
    client.observe_many("x", np.outer(rng.normal(size=50), [0.1, 0.7]))
    assert "improper" in client.query("x").undefined["interval.mean"]


@pytest.mark.parametrize("mean", [0.05, 4, 1e6])
def test_overdispersed_counts_are_flagged_and_poisson_counts_are_not(client, rng, mean):
    for number in range(30):
        client.observe_many(f"fits.{number}", rng.poisson(mean, 2000), exposure=1)
        assert client.query(f"fits.{number}").notes == []
    counts = rng.poisson(rng.gamma(mean / 3, 3, 20_000))
    client.observe_many("bursty", counts, exposure=1)
    (note,) = client.query("bursty").notes
    assert float(note.split()[8]) == approx(counts.var() / counts.mean(), rel=0.01)
