"""What models and statistics declare, and that the engine goes by nothing else."""

import re

import numpy as np
import pytest
from pytest import approx

from conjugated.inference.estimates import ESTIMATES
from conjugated.models import MODELS
from conjugated.statistics.logistic_filter import LogisticFilter
from conjugated_client.protocol.messages import Settings
from tests.harness import ROOT
from tests.models.cases import CASES
from tests.models.test_laws import NOW, draw, summarise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_nothing_outside_the_models_imports_one():
    shared = {"base", "hierarchies"}
    for file in ROOT.glob("daemon/conjugated/**/*.py"):
        if file.parent.name != "models":
            assert set(re.findall(r"from \S*\.models\.(\w+) import", file.read_text())) <= shared, file


@pytest.mark.parametrize("times", [None, np.array([NOW - 5, NOW - 9, NOW - 1])])
def test_a_filter_gets_each_observations_time_in_the_order_of_arrival(times, rng, monkeypatch):
    seen = []
    monkeypatch.setattr(LogisticFilter, "update", lambda *arguments: seen.extend(arguments[-1]))
    _, data = draw("logistic", rng, 3)
    summarise("logistic", data if times is None else {**data, "at": times})
    assert seen == ([NOW] * 3 if times is None else list(times))


@pytest.mark.parametrize("name", [name for name in sorted(MODELS) if MODELS[name].vectorised])
def test_a_vectorised_models_formulas_broadcast_over_its_prior(name, rng):
    settings = CASES[name].settings
    priors = [settings["prior"], None, {key: 3 * value for key, value in settings["prior"].items()}]
    models = [MODELS[name](Settings(model=name, **{**settings, "prior": prior})) for prior in priors]
    rows = np.array([summarise(name, draw(name, rng, 9)[1]).accumulators for _ in models])
    together = MODELS[name](Settings(model=name, **settings))
    fields = together.prior.__match_args__
    together.prior = type(together.prior)(*np.array([[getattr(m.prior, f) for m in models] for f in fields]))

    def answers(model, accumulators):
        data = model.read(accumulators, ())
        found = {kind: compute(model, data, model.posterior(data), 0.9) for kind, compute in ESTIMATES.items()}
        numbers = [number for estimates in found.values() for number in estimates.values()]
        return [*numbers, model.log_evidence(data)]

    at_once = answers(together, rows)
    for stream, model in enumerate(models):
        for many, one in zip(at_once, answers(model, rows[stream]), strict=True):
            expected = np.nan if isinstance(one, tuple) else one
            assert np.transpose(many)[stream] == approx(expected, rel=1e-12, nan_ok=True)


def test_a_bayes_factor_for_a_vector_stream_that_has_no_dimension_yet(client):
    prior = CASES["multivariate_normal"].settings["prior"]
    client.create("x", "multivariate_normal")
    assert client.log_bayes_factor("x", prior, {**prior, "nu": 9}) == 0
