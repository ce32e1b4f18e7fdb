import numpy as np
import pytest
from pytest import approx
from river import bandit, datasets, evaluate, linear_model, metrics, preprocessing, proba

from conjugated_client import Refused
from conjugated_client.river import LinearRegression, LogisticRegression, ThompsonSampling, distribution
from tests.harness import counts


def test_evaluate_offline_and_a_second_process_shares_the_bandit(daemon, rng):
    rates = [0.05, 0.1, 0.6]
    history = [([0, 1, 2], None, arm, int(rng.random() < rates[arm])) for arm in rng.integers(0, 3, 1500).tolist()]
    with daemon.client() as client, daemon.client() as other:
        reward, used = bandit.evaluate_offline(ThompsonSampling(client, "arm.").clone(), history)
        assert reward.get() / used > 0.5
        assert sum(counts(client).values()) == used
        assert [ThompsonSampling(other, "arm.").pull([0, 1, 2]) for _ in range(50)].count(2) > 40


def test_progressive_validation_of_the_regressor(client):
    dataset = datasets.TrumpApproval()
    ours = evaluate.progressive_val_score(dataset, LinearRegression(client, "approval"), metrics.MAE())
    rivers = evaluate.progressive_val_score(
        dataset, preprocessing.StandardScaler() | linear_model.LinearRegression(), metrics.MAE()
    )
    assert ours.get() < rivers.get()
    assert counts(client) == {"approval": dataset.n_samples}


def test_progressive_validation_of_the_classifier_in_a_pipeline(client):
    model = preprocessing.StandardScaler() | LogisticRegression(client, "phishing")
    assert evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.88


def test_a_stream_as_its_river_distribution(client):
    for name, values, own in (
        ("n", [1.0, 4.0, 9.5], proba.Gaussian()),
        ("b", [True, True, False], proba.Beta()),
        ("c", list("aab"), proba.Multinomial()),
    ):
        client.observe_many(name, values)
        for value in values:
            own.update(value)
        point = {"n": 2.0, "b": 0.3, "c": "a"}[name]
        assert distribution(client, name)(point) == approx(own(point))
    client.observe("v", np.ones(2))
    with pytest.raises(Refused, match="no distribution"):
        distribution(client, "v")
