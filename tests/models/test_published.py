"""Certified and textbook answers, through a daemon process."""

import re
from decimal import Decimal

import numpy as np
import pytest
from pytest import approx

from tests.harness import nist

MIDGES = [1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08]  # Hoff, A First Course in Bayesian Statistical Methods.


def digits(figure, certified):
    """NIST's log relative error; its figures have 15 digits."""
    error = abs(Decimal(float(figure)) - Decimal(certified)) / abs(Decimal(certified))
    return min(-float(error.log10()), 15) if error else 15


@pytest.mark.parametrize("name", ["Lew", "Mavro", "Michelso", "NumAcc1", "NumAcc2", "NumAcc3", "PiDigits"])
@pytest.mark.parametrize("feed", ["array", "one message each"])
def test_nist_univariate_sets(daemon, name, feed):
    header, rows = nist(name)
    values = np.ravel(rows)
    mean, deviation = (re.search(rf"{key}:\s+(\S+)", "\n".join(header))[1] for key in ("ybar", r"\) +s"))
    with daemon.client() as client:
        if feed == "array":
            client.observe_many(name, values)
        else:
            plain = daemon.plain()
            for value in values.tolist():
                assert plain.ask({"op": "observe", "stream": name, "value": value})["ok"]
        mle = client.mle(name)
    ours = np.sqrt(mle["variance"] * len(values) / (len(values) - 1))
    assert digits(mle["mean"], mean) >= 14
    assert digits(ours, deviation) >= digits(np.std(values, ddof=1), deviation) - 1


def test_placenta_previa(client):
    """Gelman et al., Bayesian Data Analysis, 2.4."""
    client.observe_many("girl", [True] * 437 + [False] * 543)
    estimate = client.query("girl")
    assert estimate.posterior.params == {"alpha": 438, "beta": 544}
    assert estimate.interval["p"] == approx([0.415065, 0.477200], abs=1e-6)


def test_midges_with_known_variance(client):
    client.create("wing", "normal_known_variance", variance=0.01687778, prior={"mean": 1.9, "variance": 0.9025})
    client.observe_many("wing", MIDGES)
    assert client.posterior("wing").params == approx({"mean": 1.8046426, "variance": 0.00187142}, rel=3e-6)


def test_midges_with_unknown_variance(client):
    client.create("wing", "normal", prior={"mean": 1.9, "kappa": 1, "alpha": 0.5, "beta": 0.005})
    client.observe_many("wing", MIDGES)
    estimate = client.query("wing")
    assert estimate.posterior.params == approx({"mean": 1.814, "kappa": 10, "alpha": 5, "beta": 0.07662})
    assert estimate.interval["mean"] == approx([1.726778, 1.901222], abs=1e-6)
