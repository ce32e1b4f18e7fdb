"""Taking observations back with `retract` and `amend`, and refusing where that is impossible or imprecise."""

import numpy as np
import pytest
from pytest import approx

from conjugated_client import Refused


def test_late_conversions(embed):
    with embed() as client:
        client.observe_many("x", [False] * 100)
        for _ in range(30):
            client.amend("x", False, True)
    with embed() as client:
        estimate = client.query("x")
    assert (estimate.count, estimate.mle) == (100, {"p": 0.3})


@pytest.mark.parametrize("retention", [{"half_life": 10}, {"window": 100}], ids=str)
def test_a_late_conversion_counts_from_its_own_time(client, retention):
    for name, first in (("amended", False), ("direct", True)):
        client.create(name, "bernoulli", **retention)
        client.observe_many(name, [first, False, True], at=[3, 20, 27])
    with pytest.raises(Refused, match="needs at="):
        client.amend("amended", False, True)
    client.amend("amended", False, True, at=3)
    assert client.posterior("amended", at=30).params == approx(client.posterior("direct", at=30).params)


def test_retracting_what_has_left_the_window_changes_nothing(client):
    client.create("x", "bernoulli", window=60)
    client.observe_many("x", [True, True], at=[0, 60])
    client.retract("x", True, at=0)
    assert client.query("x", at=60).count == 1


def test_a_mistyped_label_goes_without_a_trace(client):
    client.observe_many("x", ["red", "rde", "blue"])
    client.amend("x", "rde", "red")
    assert client.posterior("x").params == {"alpha": {"blue": 2, "red": 3}}


def test_retracting_everything_leaves_an_empty_stream(client):
    client.observe_many("x", [0.1, 0.2, 0.4])
    for value in (0.4, 0.1, 0.2):
        client.retract("x", value)
    client.observe_many("x", [1, 3])
    assert client.mle("x") == {"mean": 2, "variance": 1}


@pytest.mark.parametrize(
    ("model", "held", "value", "cause"),
    [
        ("bernoulli", [False, False], True, "cannot have been"),
        ("categorical", ["a"], "b", "cannot have been"),
        ("categorical", ["a", "b"], {"a": 1, "b": 2}, "cannot have been"),
        ("poisson", [1, 2], 4, "cannot have been"),
        ("normal", [1, 2, 3], 50, "cannot have been"),
        ("normal", [], 1, "cannot have been"),
        ("normal", [1, 2, 3, 1e12], 1e12, "too few digits"),
        ("normal", [1, 2], "two", "takes a number"),
        ("multivariate_normal", [[0, 1], [1, 0], [2, 2], [1, 3]], [9, 9], "cannot have been"),
        ("multivariate_normal", [[0, 1], [1, 0], [2, 2], [1e9, 3]], [1e9, 3], "too few digits"),
    ],
)
def test_an_impossible_or_imprecise_retraction_is_refused_and_changes_nothing(client, model, held, value, cause):
    client.create("x", model)
    client.observe_many("x", held)
    before = client.query("x")
    with pytest.raises(Refused, match=cause):
        client.retract("x", value)
    assert client.query("x") == before


def test_many_small_retractions_cannot_wear_the_precision_away(client):
    values = np.append([1.0, 2.0, 3.0], 10.0 ** np.arange(1, 13))
    client.observe_many("x", values)
    with pytest.raises(Refused, match="too few digits"):
        for size in range(len(values) - 1, 2, -1):
            client.retract("x", values[size])
            assert client.mle("x")["variance"] == approx(values[:size].var(), rel=1e-8)
