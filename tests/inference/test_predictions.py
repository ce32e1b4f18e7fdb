import math

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from conjugated.models import MODELS
from conjugated_client import OverLimit, Refused
from tests.models.cases import CASES
from tests.models.test_laws import draw, flat
from tests.models.test_published import MIDGES


def test_midges(client):
    client.create("wing", "normal", prior={"mean": 1.9, "kappa": 1, "alpha": 0.5, "beta": 0.005})
    client.observe_many("wing", MIDGES)
    assert client.predict("wing").interval == approx([1.524716, 2.103284], abs=1e-6)
    assert client.evidence("wing") == approx(3.3792766, abs=1e-7)


def test_asthma(client):
    """Gelman et al., Bayesian Data Analysis, 2.6."""
    client.create("deaths", "poisson", prior={"shape": 3, "rate": 5})
    client.observe("deaths", 3, exposure=2)
    assert client.posterior("deaths").params == {"shape": 6, "rate": 7}
    assert client.probability("deaths", "rate", above=1) == approx(0.300708, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "settings", "given", "value", "expected"),
    [
        ("normal_known_variance", {"variance": 16, "prior": {"mean": 2, "variance": 9}}, {}, 40, stats.norm(2, 5)),
        ("normal", {"prior": {"mean": 1, "kappa": 4, "alpha": 2, "beta": 10}}, {}, -6, stats.t(4, 1, 2.5)),
        ("exponential", {"prior": {"shape": 3, "rate": 8}}, {}, 0.01, stats.lomax(3, 0, 8)),
        ("poisson", {"prior": {"shape": 2.5, "rate": 2}}, {"exposure": 30}, 90, stats.nbinom(2.5, 1 / 16)),
        ("poisson", {"prior": {"shape": 4e6, "rate": 1e6}}, {}, 0, stats.nbinom(4e6, 1e6 / (1e6 + 1))),
        ("bernoulli", {"prior": {"alpha": 3, "beta": 9}}, {"trials": 20_000}, 17_000, stats.betabinom(20_000, 3, 9)),
        ("bernoulli", {"prior": {"alpha": 3, "beta": 9}}, {}, True, stats.bernoulli(0.25)),
    ],
)
def test_predictions_agree_with_scipy(client, model, settings, given, value, expected):
    client.create("x", model, **settings)
    prediction = client.predict("x", value, 0.9, [0.3, 0.999], **given)
    discrete = hasattr(expected, "pmf")
    assert prediction.mean == approx(expected.mean())
    assert [*prediction.interval, *prediction.quantiles] == approx(expected.ppf([0.05, 0.95, 0.3, 0.999]))
    assert prediction.log_density == approx(expected.logpmf(value) if discrete else expected.logpdf(value))
    assert prediction.tail_probability == approx(
        2 * min(expected.cdf(value), expected.sf(value - discrete)), rel=1e-4, abs=0
    )


def test_a_label_is_predicted_even_if_it_was_never_seen(client):
    client.create("closed", "categorical", categories=["a", "b", "c"])
    for name in ("closed", "open"):
        client.observe_many(name, ["a", "a", "b"])
        prediction = client.predict(name, "c")
        assert (math.exp(prediction.log_density), prediction.tail_probability, prediction.interval) == (
            approx(1 / 6),
            approx(1 / 6),
            None,
        )
    assert client.predict("open").mean == approx({"a": 0.6, "b": 0.4})
    with pytest.raises(Refused, match="only its categories"):
        client.predict("closed", "d")


@pytest.mark.parametrize("name", ["lognormal", "multivariate_normal", "linear"])
def test_tail_probabilities_are_uniform_and_intervals_cover(client, rng, name):
    tails, covered = [], []
    client.create("x", name, **CASES[name].settings)
    for _ in range(400):
        _, data = draw(name, rng, 5)
        client.reset("x")
        client.observe_many("x", **{key: column[:4] for key, column in data.items()})
        value = data.pop("values")[4]
        prediction = client.predict("x", value, 0.8, **{key: column[4] for key, column in data.items()})
        tails.append(prediction.tail_probability)
        covered.append((prediction.interval[0] < value) & (value < prediction.interval[1]))
    assert stats.kstest(tails, "uniform").pvalue > 0.001
    assert np.mean(covered) == approx(0.8, abs=0.06)


@pytest.mark.parametrize("name", sorted(MODELS))
def test_draws_are_seeded_and_have_the_posteriors_means_and_intervals(client, rng, name):
    client.create("x", name, **CASES[name].settings)
    client.observe_many("x", **draw(name, rng, 12)[1])
    draws, estimate = client.sample("x", 200_000, seed=5), client.query("x", 0.8)
    assert draws.keys() == estimate.mle.keys()
    np.testing.assert_array_equal(flat(client.sample("x", 200_000, seed=5)), flat(draws))
    for parameter, values in draws.items():
        if estimate.mean[parameter] is not None:
            assert (np.abs(values.mean(axis=0) - estimate.mean[parameter]) < 0.012 * values.std(axis=0)).all()
        low, high = np.array(estimate.interval[parameter], float)
        inside = ((low < values) & (values < high)).mean(axis=0)
        np.testing.assert_allclose(inside[~np.isnan(low)], 0.8, atol=0.005)


def test_tiny_concentrations_draw_finite_numbers_at_both_ends(client):
    client.create("x", "bernoulli", prior={"alpha": 1e-4, "beta": 1e-4})
    draws = client.sample("x", 10_000, seed=1)["p"]
    assert [(draws < 0.01).mean(), (draws > 0.99).mean()] == approx([0.5, 0.5], abs=0.02)


def test_probabilities_keep_their_digits_in_both_tails(client):
    client.observe("x", 30, trials=100)
    posterior = stats.beta(31, 71)
    assert client.probability("x", "p", above=0.9) == approx(posterior.sf(0.9), rel=1e-10, abs=0)
    assert client.probability("x", "p", below=0.01) == approx(posterior.cdf(0.01), rel=1e-10, abs=0)
    assert client.probability("x", "p", 0.2, 0.4) == approx(posterior.cdf(0.4) - posterior.cdf(0.2))
    assert client.probability("x", "p", -5, 5) == 1


def test_a_bayes_factor_between_priors(client):
    client.observe("x", 7, trials=10)
    fair = {"alpha": 50, "beta": 50}
    assert client.log_bayes_factor("x", fair) == approx(
        special.betaln(57, 53) - special.betaln(50, 50) - special.betaln(8, 4)
    )
    assert client.log_bayes_factor("x", fair, {"alpha": 0, "beta": 0}) is None


def test_an_improper_posterior_is_refused_and_an_improper_prior_has_no_evidence(client, caplog):
    client.observe("x", 1.0)
    for call in (lambda: client.sample("x", 5), lambda: client.predict("x"), lambda: client.classify("x", 1)):
        with pytest.raises(Refused, match="improper"):
            call()
    client.observe_many(["x", "labels", "labels"], [2.0, "a", "b"])
    assert client.evidence("x") is client.evidence("labels") is None
    assert "the prior is improper" in caplog.text and "labels is open" in caplog.text
    with pytest.raises(OverLimit):
        client.sample("x", 10**9)


@pytest.mark.parametrize("vectorised", [False, True])
def test_the_expectation_of_any_function_comes_with_its_error(client, vectorised):
    client.observe("x", 30, trials=100)
    log = np.log if vectorised else math.log
    expectation = client.expectation("x", lambda draw: log(draw["p"] / (1 - draw["p"])), seed=1, vectorised=vectorised)
    assert expectation.standard_error == approx(special.polygamma(1, [31, 71]).sum() ** 0.5 / 100, rel=0.05)
    assert expectation.value == approx(special.digamma(31) - special.digamma(71), abs=4 * expectation.standard_error)


def test_classify_is_bayes_rule_with_priors_from_counts_or_given(client):
    values = {"cat": [3.5, 4.5, 4.0], "dog": [9.0, 20.0, 14.0, 30.0, 7.0]}
    densities = []
    for name, x in values.items():
        client.observe_many(name, x)
        densities.append(stats.t.pdf(6, len(x) - 1, np.mean(x), np.std(x, ddof=1) * (1 + 1 / len(x)) ** 0.5))
    assert client.classify("*", 6)["cat"] == approx(3 * densities[0] / np.dot([3, 5], densities))
    assert client.classify("*", 6, {"cat": 1, "dog": 9})["cat"] == approx(densities[0] / np.dot([1, 9], densities))


def test_classify_a_bag_of_words_over_the_union_of_labels(client):
    client.observe_many(["spam", "ham"], [{"win": 3, "now": 1}, {"lunch": 2, "now": 2}])
    spam, ham = 4 / 8 * 5 / 9 * 1 / 10, 1 / 8 * 2 / 9 * 1 / 10
    assert client.classify("*", {"win": 2, "new": 1})["spam"] == approx(spam / (spam + ham))


def test_streams_with_labels_of_their_own_are_judged_over_the_union_of_all(client):
    """A hundred million pairs of a stream and a label, which must not each be visited."""
    streams, each = 1000, 100
    names = [f"class.{number:04}" for number in range(streams)]
    client.observe_many(np.repeat(names, each).tolist(), [f"word.{number}" for number in range(streams * each)])
    client.observe_many(names[0], ["word.0"] * 900)
    union = streams * each
    odds = np.array([1000 * 902 / (union + 1000)] + [each / (union + each)] * (streams - 1))
    assert list(client.classify("class.*", "word.0").values()) == approx(odds / odds.sum())
    assert client.choose("class.*", "word.0", n=20, seed=1) == [names[0]] * 20
