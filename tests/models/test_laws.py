"""What holds for every model. A new model joins by itself, and fails here until it has a case."""

import msgspec
import numpy as np
import pytest
from scipy import optimize

from conjugated.inference.estimates import all_estimates
from conjugated.models import MODELS
from conjugated.models.base import Given
from conjugated.streams.batch import read_batch
from conjugated.streams.ingest import ingest
from conjugated.streams.rules import Policy, Rule
from conjugated.streams.store import Streams
from conjugated_client.protocol.messages import ObserveMany
from tests.models.cases import CASES

NOW = 1e9
EVERY = pytest.mark.parametrize("name", sorted(MODELS))
EXACT = pytest.mark.parametrize("name", [name for name in sorted(MODELS) if CASES[name].tolerance <= 1e-9])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def summarise(name, *batches, at=None, **settings):
    """A stream's sample after these batches, by the daemon's own path."""
    streams, policy = Streams(), Policy([Rule(match="*", model=name, **{**CASES[name].settings, **settings})])
    for batch in batches:
        columns = {key: column.tolist() if column.dtype == object else column for key, column in batch.items()}
        names, observations = read_batch(ObserveMany(stream="x", **columns), NOW)
        ingest(streams, policy, names, observations, NOW)
        assert observations.rejections.grouped() == []
    return streams.sufficient_statistics(streams.find("x"), at, NOW)


def answers(sample):
    return all_estimates(sample, "x", 0.95)


def draw(name, rng, size):
    case = CASES[name]
    truth = case.draw_truth(rng, case.settings["prior"])
    return truth, case.draw_data(rng, truth, size)


def rows(data, chosen):
    return {key: column[chosen] for key, column in data.items()}


def flat(figures):
    if isinstance(figures, dict):
        return np.concatenate([flat(figure) for figure in figures.values()])
    return np.ravel(np.array(figures, float))


def assert_alike(left, right):
    left, right = answers(left), answers(right)
    assert left["weight"] == pytest.approx(right["weight"], rel=1e-12)
    for figure in ("mle", "standard_error", "map", "mean"):
        np.testing.assert_allclose(flat(left[figure]), flat(right[figure]), rtol=1e-10, err_msg=figure)
    np.testing.assert_allclose(flat(left["posterior"]["params"]), flat(right["posterior"]["params"]), rtol=1e-10)


@EXACT
@pytest.mark.parametrize("memory", [{}, {"half_life": 30}, {"window": 60}], ids=str)
def test_any_order_and_batching_give_the_same_answer(name, memory, rng):
    _, data = draw(name, rng, 600)
    data |= {"weight": rng.exponential(size=600), "at": NOW - rng.uniform(0, 200, 600)}
    pieces = np.split(rng.permutation(600), np.sort(rng.choice(599, 40, replace=False)) + 1)
    assert_alike(summarise(name, data, **memory), summarise(name, *(rows(data, piece) for piece in pieces), **memory))


@EXACT
def test_weight_two_equals_a_duplicate(name, rng):
    _, data = draw(name, rng, 30)
    assert_alike(summarise(name, {**data, "weight": np.full(30, 2.0)}), summarise(name, data, data))


@EXACT
def test_decay_composes_into_one_weight_for_each_age(name, rng):
    _, data = draw(name, rng, 40)
    ages = np.sort(rng.integers(0, 3200, 40))[::-1] / 64  # Exact when taken from NOW.
    one_by_one = [rows({**data, "at": NOW - ages}, [row]) for row in range(40)]
    decayed = summarise(name, *one_by_one, half_life=20, at=NOW + 7)
    assert_alike(decayed, summarise(name, {**data, "weight": 0.5 ** ((ages + 7) / 20)}))


@EXACT
def test_prior_times_likelihood_is_posterior_times_evidence(name, rng):
    case, (_, data) = CASES[name], draw(name, rng, 25)
    sample = summarise(name, data)
    model, point = sample.spec.model, case.draw_truth(rng, case.settings["prior"])
    log_likelihood = case.log_likelihoods(point, data).sum()
    as_sent = msgspec.to_builtins(point, enc_hook=lambda item: item.tolist())
    assert model.log_likelihood(sample.data, as_sent) == pytest.approx(log_likelihood, rel=1e-10)
    joint = case.log_density(case.settings["prior"], point) + log_likelihood
    posterior = case.log_density(answers(sample)["posterior"]["params"], point)
    assert model.log_evidence(sample.data) == pytest.approx(joint - posterior, rel=1e-9)


@EXACT
def test_one_streams_posterior_is_anothers_prior(name, rng):
    _, data = draw(name, rng, 40)
    first = answers(summarise(name, rows(data, slice(20))))["posterior"]["params"]
    second = answers(summarise(name, rows(data, slice(20, 40)), prior=first))["posterior"]["params"]
    np.testing.assert_allclose(flat(second), flat(answers(summarise(name, data))["posterior"]["params"]), rtol=1e-9)


@EVERY
def test_the_predictive_is_a_ratio_of_evidences(name, rng):
    _, data = draw(name, rng, 21)
    before, after = summarise(name, rows(data, slice(20))), summarise(name, data)
    model, last = before.spec.model, rows(data, 20)
    value = last.pop("values")
    density = model.predictive(before.posterior, Given(**last)).log_density(value)
    assert density == pytest.approx(model.log_evidence(after.data) - model.log_evidence(before.data), rel=1e-8)


@EVERY
@pytest.mark.parametrize("figure", ["mle", "map"])
def test_mle_and_map_agree_with_a_numerical_optimiser(name, figure, rng):
    case = CASES[name]
    _, data = draw(name, rng, 60 if case.tolerance <= 1e-9 else 5000)

    def cost(free):
        point = case.point(free)
        log_prior = case.log_density(case.settings["prior"], point) if figure == "map" else 0
        return -(case.log_likelihoods(point, data).sum() + log_prior) / len(data["values"])

    best = case.point(optimize.minimize(cost, np.zeros(case.freedom), jac="3-point", tol=1e-10).x)
    ours = answers(summarise(name, data))[figure]
    tolerance = max(case.tolerance, 1e-6)
    np.testing.assert_allclose(flat({key: ours[key] for key in best}), flat(best), rtol=tolerance, atol=tolerance)


@EVERY
def test_standard_errors_match_the_spread_of_repeated_estimates(name, rng):
    truth, _ = draw(name, rng, 1)
    results = [answers(summarise(name, CASES[name].draw_data(rng, truth, 1000))) for _ in range(300)]
    spread = np.std([flat(result["mle"]) for result in results], axis=0)
    claimed = np.mean([flat(result["standard_error"]) for result in results], axis=0)
    np.testing.assert_allclose(claimed, spread, rtol=0.15)


@EVERY
def test_95_percent_intervals_cover_95_percent_of_truths_from_the_prior(name, rng):
    covered = []
    for _ in range(1000):
        truth, data = draw(name, rng, 8)
        intervals = answers(summarise(name, data))["interval"]
        low, high = (flat({key: intervals[key][end] for key in truth}) for end in (0, 1))
        given = ~np.isnan(low)
        assert given.sum() == CASES[name].freedom + {"categorical": 1, "multivariate_normal": -1}.get(name, 0)
        covered.append(((low <= flat(truth)) & (flat(truth) <= high))[given])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.025)  # 3.6 standard errors.


@EXACT
@pytest.mark.parametrize("memory", [{}, {"half_life": 30}, {"window": 60}], ids=str)
def test_summaries_merge_combine_and_retract_as_the_data_would(name, memory, rng, client):
    _, data = draw(name, rng, 900)
    data["at"] = NOW - rng.uniform(0, 90, 900)
    if "window" in memory and name in ("linear", "multivariate_normal"):  # Each pane must keep a full rank.
        data["at"] = np.round(data["at"], -1)
    first, second = rows(data, slice(800)), rows(data, slice(800, 900))
    for stream, columns in {"part.1": first, "part.2": second, "whole": data, "merged": first}.items():
        client.create(stream, name, **CASES[name].settings, **memory)
        client.observe_many(stream, **columns)

    def figures(estimate):
        return flat({"count": estimate.count, "mle": estimate.mle, "params": estimate.posterior.params})

    whole = figures(client.query("whole", at=NOW))
    client.merge("merged", client.summary("part.2"))
    np.testing.assert_allclose(figures(client.query("merged", at=NOW)), whole, rtol=1e-11)
    np.testing.assert_allclose(figures(client.combine("part.*", at=NOW)), whole, rtol=1e-11)
    client.retract_many("whole", **second)
    np.testing.assert_allclose(
        figures(client.query("whole", at=NOW)), figures(client.query("part.1", at=NOW)), rtol=1e-10
    )
