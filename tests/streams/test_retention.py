"""How streams forget, under a half-life and in a window."""

import itertools
import time

import numpy as np
import pytest
from pytest import approx

from conjugated_client import Refused
from tests.harness import wait_until


@pytest.mark.parametrize("order", list(itertools.permutations([(20, 20), (0, 10), (10, 0)])))
def test_late_data_under_a_half_life(client, order):
    client.create("x", "normal", half_life=10)
    for at, value in order:
        client.observe("x", value, at=at)
        client.flush()
    estimate = client.query("x", at=20)
    # The weights are 1, 1/4 and 1/2, so the mean is (20 + 10/4 + 0) / 1.75.
    assert (estimate.weight, estimate.mle["mean"]) == (1.75, approx(12.857142857))


@pytest.mark.parametrize("late", [0, 85, 90])
def test_data_older_than_the_window_does_not_count(client, late):
    client.create("x", "normal", window=10)
    client.observe("x", 1, at=100)
    client.flush()
    client.observe("x", 99, at=late)
    assert client.mle("x", at=100)["mean"] == 1


def test_an_outlier_leaves_the_window_without_a_trace(client):
    client.create("x", "normal", window=10)
    client.observe_many("x", [1e10, 0, -2, 1, 3, 0, 1], at=[0, 11, 12, 13, 14, 15, 16])
    assert client.mle("x", at=16)["variance"] == approx(2.25, rel=1e-15)


def test_a_window_holds_the_last_sixty_panes(client, rng):
    times = rng.uniform(0, 500, 5000)
    values = rng.normal(size=5000)
    client.create("x", "normal", window="2m")
    client.observe_many("x", values, at=times)
    for at in (500, 531.5, 617, 620):
        inside = values[times // 2 > at // 2 - 60]  # A pane lasts two seconds.
        estimate = client.query("x", at=at)
        assert (estimate.count, estimate.mle["mean"]) == (inside.size, approx(inside.mean()) if inside.size else None)


@pytest.mark.parametrize("retention", [{"half_life": 60}, {"window": 60}], ids=str)
def test_after_a_long_silence_the_posterior_is_the_prior(client, retention):
    client.create("x", "bernoulli", prior={"alpha": 2, "beta": 8}, **retention)
    client.observe("x", True, at=time.time() - 86_400)
    assert client.posterior("x").params == {"alpha": 2, "beta": 8}


def test_without_a_time_the_clock_does_the_forgetting(client):
    client.create("x", "normal", half_life="100ms")
    client.observe_many("x", np.ones(8))
    assert client.query("x").weight > 0
    wait_until(lambda: client.query("x").weight < 1)


def test_the_past_cannot_be_asked_about(client):
    client.create("x", "normal", half_life=10)
    client.observe("x", 1, at=100)
    with pytest.raises(Refused, match="before the newest observation"):
        client.query("x", at=99)
