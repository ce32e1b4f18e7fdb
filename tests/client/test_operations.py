import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from conjugated_client import BadRequest, Refused, UnknownStream


def test_normal_normal_by_hand(client):
    client.create("oven", "normal_known_variance", variance=4.0, prior={"mean": 180.0, "variance": 100.0})
    client.observe("oven", 183.2)
    mean, variance = (180 / 100 + 183.2 / 4) / 0.26, 1 / 0.26
    assert client.mle("oven") == {"mean": 183.2}
    assert client.map("oven") == {"mean": approx(mean)}
    assert client.posterior("oven").to_scipy().var() == approx(variance)
    estimate = client.query("oven", level=0.8)
    assert estimate.interval["mean"] == approx(stats.norm.interval(0.8, mean, variance**0.5))
    assert (estimate.standard_error, estimate.undefined) == ({"mean": 2}, {})


def test_dirichlet_multinomial_by_hand(client):
    client.create("colour", "categorical", prior={"alpha": 2})
    client.observe_many("colour", ["red", "red", "blue", "green"], weight=[1, 2, 1, 4])
    estimate = client.query("colour")
    assert estimate.posterior.params == {"alpha": {"blue": 3, "green": 6, "red": 5}}
    assert estimate.map == approx({"blue": 2 / 11, "green": 5 / 11, "red": 4 / 11})
    assert estimate.interval["red"] == approx(stats.beta.interval(0.95, 5, 9))
    assert estimate.posterior.to_scipy().mean() == approx([3 / 14, 6 / 14, 5 / 14])


def test_creating_again_does_nothing_or_is_refused(client):
    assert client.create("x", "bernoulli", prior={"alpha": 1, "beta": 1}) is True
    client.observe("x", True)
    assert client.create("x", "bernoulli") is False
    with pytest.raises(Refused, match="exists with prior"):
        client.create("x", "bernoulli", prior={"alpha": 2, "beta": 1})
    assert client.query("x").count == 1


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        ("gaussian", {}, "model must be one of"),
        ("normal_known_variance", {}, "needs variance="),
        ("normal", {"variance": 1}, "does not apply"),
        ("normal", {"min": 2, "max": 1}, "above max"),
        ("bernoulli", {"prior": {"alpha": -1, "beta": 1}}, "alpha"),
        ("bernoulli", {"prior": {"a": 1, "b": 1}}, "it takes alpha, beta"),
        ("categorical", {"categories": ["a", "a"]}, "different labels"),
        ("normal", {"half_life": "soon"}, "half_life takes seconds"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(client, model, settings, cause):
    with pytest.raises(Refused, match=cause):
        client.create("x", model, **settings)
    assert client.table()["stream"] == []


def test_a_range_and_closed_categories_refuse_outsiders(client):
    client.create("age", "normal", min=0, max=120)
    client.create("size", "categorical", categories=["S", "M"])
    client.observe_many(["age"] * 3 + ["size"] * 2, [-1, 40, 121, "S", "XL"])
    with pytest.raises(Refused) as refusal:
        client.flush()
    assert refusal.value.count == 3
    assert client.table("*", ["count"])["count"] == [1, 1]


def test_reset_keeps_the_settings_and_delete_does_not(client):
    client.create("x", "bernoulli", prior={"alpha": 3, "beta": 4})
    client.observe("x", True)
    client.reset("x")
    client.observe("x", False)
    assert client.posterior("x").params == {"alpha": 3, "beta": 5}
    client.delete("x")
    with pytest.raises(UnknownStream) as error:
        client.query("x")
    assert error.value.code == "unknown_stream"
    client.observe("x", "label")
    assert client.query("x").model == "categorical"


def test_a_name_is_deleted_as_it_stands_and_a_pattern_only_when_asked(client):
    client.observe_many(["a*", "ab", "ac", "b"], [1, 1, 1, 1])
    assert client.delete("a*") == 1
    assert client.delete(pattern="a*") == 2
    with pytest.raises(BadRequest):
        client.delete()
    assert client.table()["stream"] == ["b"]


def test_a_table_of_mixed_models_agrees_with_each_query(client):
    client.observe_many(["n2", "n1", "n1", "n1", "b", "b2", "c", "c"], [5, 1, 2, 4, True, False, "x", "y"])
    groups = ["mle", "standard_error", "map", "mean", "interval"]
    table = client.table("*", ["count", *groups], level=0.9)
    assert table["stream"] == list(pd.DataFrame(table).stream) == ["b", "b2", "c", "n1", "n2"]
    for row, name in enumerate(table["stream"]):
        estimate = client.query(name, 0.9)
        expected = {f"{group}.{key}": figure for group in groups for key, figure in getattr(estimate, group).items()}
        found = {column: figures[row] for column, figures in table.items() if "." in column}
        assert found == dict.fromkeys(found) | expected


def test_a_table_takes_exact_names_in_their_order(client):
    client.observe_many(["a", "b[1]"], [1.0, 2.0])
    assert client.table(["b[1]", "a"], ["mle.mean"]) == {"stream": ["b[1]", "a"], "mle.mean": [2, 1]}
    with pytest.raises(UnknownStream, match="'c'"):
        client.table(["a", "c"])
    with pytest.raises(Refused, match="a field is one of"):
        client.table("*", ["average"])


def test_a_forgotten_pattern_shapes_no_new_stream_and_leaves_the_old_ones(client):
    client.configure("*.tenant.*", model="normal", max=10)
    client.observe("old.tenant.x", 1.0)
    assert client.configure("*.tenant.*", forget=True) == 1
    client.observe_many(["old.tenant.x", "new.tenant.x"], [50.0, 50.0])
    with pytest.raises(Refused, match=r"old\.tenant\.x"):
        client.flush()
    assert (client.query("old.tenant.x").count, client.query("new.tenant.x").count) == (1, 1)
