import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from river import datasets, linear_model, preprocessing
from scipy import integrate, linalg, optimize, special, stats

from conjugated_client import Refused
from tests.harness import nist
from tests.models.test_published import digits

DEGREES = {"Norris": 1, "NoInt1": 1, "Filip": 10, "Longley": None, "Wampler1": 5, "Wampler5": 5}


@pytest.mark.parametrize("name", DEGREES)
def test_nist_regressions_row_by_row_get_the_digits_of_a_batch_qr(daemon, name):
    header, rows = nist(name)
    certified = re.findall(r"^\s+B\d+\s+(\S+)", "\n".join(header), re.MULTILINE)
    targets, features = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    if DEGREES[name]:
        features = features ** np.arange(1, DEGREES[name] + 1)
    intercept = name != "NoInt1"
    q, r = np.linalg.qr(np.column_stack([np.ones(len(rows)), features]) if intercept else features)
    batch = linalg.solve_triangular(r, q.T @ targets)
    with daemon.client() as client:
        client.create(name, "linear", features=[f"x{i}" for i in range(features.shape[1])], intercept=intercept)
        for target, row in zip(targets, features, strict=True):
            client.observe(name, target, features=row)
            client.flush()
        streamed = list(client.mle(name).values())[:-1]
    ours, theirs = (min(digits(*pair) for pair in zip(fit, certified, strict=True)) for fit in (streamed, batch))
    print(f"{name}: {ours:.1f} digits, batch QR {theirs:.1f}")
    assert ours >= theirs - 1


def test_the_default_prior_gives_the_classical_intervals_far_from_zero(client, rng):
    x = 1.7e9 + rng.uniform(0, 10, 50)
    y = 3 * (x - 1.7e9) + rng.normal(size=50)
    client.create("y", "linear", features=["time"])
    client.observe_many("y", y, features={"time": x})
    line = stats.linregress(x - 1.7e9, y)
    assert client.query("y").interval["time"] == approx(stats.t.interval(0.95, 48, line.slope, line.stderr), rel=1e-12)


def test_the_map_under_a_normal_prior_is_ridge(client, rng):
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    client.create(
        "y", "linear", features=list("abc"), intercept=False, prior={"mean": 0, "kappa": 5, "alpha": 1, "beta": 1}
    )
    client.observe_many(
        "y", y, features=pd.DataFrame(x, columns=list("abc")).assign(unused=1)[["c", "unused", "a", "b"]]
    )
    assert list(client.map("y").values())[:3] == approx(np.linalg.solve(x.T @ x + 5 * np.eye(3), x.T @ y))


@pytest.mark.parametrize("third", [lambda a, b: 0.1 * a + b / 3, lambda a, b: 0 * a + 0.7, lambda a, b: a + 1e9])
@pytest.mark.parametrize("size", [2, 20, 300_000])
def test_collinear_features_give_null_with_a_reason(client, rng, third, size):
    a, b, y = rng.normal(5, 1, (3, size))
    client.create("y", "linear", features=["c", "a", "b"])
    client.observe_many("y", y, features={"a": a, "b": b, "c": third(a, b)})
    estimate = client.query("y")
    assert set(estimate.mle.values()) == set(estimate.interval.values()) == {None}
    assert "collinear" in estimate.undefined["mle.a"] and "collinear" in estimate.undefined["map.a"]
    assert client.query("y", prior={"mean": 0, "kappa": 1, "alpha": 1, "beta": 1}).map["a"] is not None


def test_an_exact_fit_has_coefficients_but_no_interval(client):
    client.create("y", "linear", features=["x"])
    client.observe_many("y", [0.1 + 0.3 * x for x in range(9)], features=np.arange(9))
    estimate = client.query("y")
    assert (estimate.mle, estimate.interval["x"]) == (
        approx({"intercept": 0.1, "x": 0.3, "variance": 0}, abs=1e-15),
        None,
    )


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"a": 1}, "needs the feature 'b'"),
        ([1, 2, 3], "a number for each"),
        ({"a": 1, "b": "two"}, "a number for each"),
        ({"a": 1, "b": float("nan")}, "finite features"),
        (None, "needs features="),
    ],
)
def test_bad_features_are_refused_alone(client, model, features, cause):
    client.create("y", model, features=["a", "b"])
    for given in ({"b": 2, "a": True}, features, [1, 2.5]):
        client.observe("y", 1, features=given)
    with pytest.raises(Refused, match=cause):
        client.flush()
    assert client.query("y").count == 2


@pytest.mark.parametrize(("mean", "variance"), [(0, 100), (3, 0.01), (-40, 4), (-300, 1e4), (50, 1e8), (2, 1e-6)])
@pytest.mark.parametrize("weight", [0.3, 1, 500])
def test_one_logistic_update_matches_the_exact_moments(client, mean, variance, weight):
    client.create("y", "logistic", features=["x"], intercept=False, prior={"mean": mean, "covariance": variance})
    client.observe("y", True, weight=weight, features=[1])
    wide = np.linspace(mean - 12 * variance**0.5, max(mean + 12 * variance**0.5, 0), 400_001)
    grid = np.unique(np.append(wide, np.linspace(-60, 60, 100_001)))
    logs = weight * special.log_expit(grid) - (grid - mean) ** 2 / (2 * variance)
    density = np.exp(logs - logs.max()) / integrate.trapezoid(np.exp(logs - logs.max()), grid)
    centre = integrate.trapezoid(density * grid, grid)
    spread = integrate.trapezoid(density * (grid - centre) ** 2, grid)
    params = client.posterior("y").params
    assert params["mean"][0] == approx(centre, abs=1e-5 * spread**0.5)
    assert params["covariance"][0][0] == approx(spread, rel=1e-5)


def log_loss(probabilities, outcomes):
    return -np.log(np.clip(np.where(outcomes, probabilities, 1 - probabilities), 1e-15, 1)).mean()


@pytest.mark.parametrize("dataset", [datasets.Phishing, datasets.Shuttle])
@pytest.mark.parametrize("scaled", [False, True], ids=["unscaled", "scaled"])
def test_one_logistic_pass_is_near_a_batch_fit_and_better_than_river(client, dataset, scaled):
    rows, outcomes = zip(*dataset(), strict=True)
    frame, outcomes, split = pd.DataFrame(rows).astype(float), np.array(outcomes, bool), len(rows) * 4 // 5
    if scaled:
        frame = (frame - frame[:split].mean()) / frame[:split].std()
    design, signs = np.column_stack([np.ones(len(frame)), frame]), 2.0 * outcomes[:split] - 1
    train = design[:split]

    def hessian(w):
        return (train.T * special.expit(train @ w) * special.expit(-train @ w)) @ train + np.eye(w.size) / 100

    batch = optimize.minimize(
        lambda w: w @ w / 200 - special.log_expit(signs * (train @ w)).sum(),
        np.zeros(design.shape[1]),
        jac=lambda w: w / 100 - train.T @ (signs * special.expit(-signs * (train @ w))),
        hess=hessian,
        method="trust-exact",
    ).x
    by_river = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    records = frame.to_dict("records")
    for record, outcome in zip(records[:split], outcomes[:split].tolist(), strict=True):
        by_river.learn_one(record, outcome)
    client.create("y", "logistic", features=frame.columns)
    client.observe_many("y", outcomes[:split], features=frame[:split])

    ours = log_loss(special.expit(design[split:] @ list(client.map("y").values())), outcomes[split:])
    best = log_loss(special.expit(design[split:] @ batch), outcomes[split:])
    rivers = log_loss(
        np.array([by_river.predict_proba_one(record)[True] for record in records[split:]]), outcomes[split:]
    )
    print(f"{dataset.__name__}, scaled {scaled}: {ours:.5f}, batch {best:.5f}, river {rivers:.5f}")
    assert ours <= max(1.03 * best, best + 0.002)
    # Standardised and in the file's order, Shuttle is the known exception: river is 0.7% better there.
    assert ours < rivers or (dataset is datasets.Shuttle and scaled)


def test_logistic_says_it_is_approximate_and_refuses_what_needs_an_exact_merge(client):
    client.create("y", "logistic", features=["x"])
    client.observe_many("y", [0, 0, 1, 1], features=[[-2], [-1], [1], [2]])
    estimate = client.query("y")
    assert "approximate" in estimate.notes[0] and "order" in estimate.notes[0]
    assert estimate.mle["x"] is None  # The data is separable.
    for call in (
        lambda: client.create("z", "logistic", features=["x"], half_life=5),
        lambda: client.retract("y", 1, features=[1]),
        lambda: client.combine("y"),
        lambda: client.summary("y"),
        lambda: client.configure("y", prior={"mean": 0, "covariance": 1}),
        lambda: client.query("y", prior={"mean": 0, "covariance": 1}),
    ):
        with pytest.raises(Refused, match="approximate"):
            call()
    assert client.query("y") == estimate
