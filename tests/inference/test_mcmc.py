import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats

from conjugated.inference.diagnostics import effective_size, r_hat
from conjugated_client import Refused

CAUCHY = {"family": "cauchy", "location": 0, "scale": 1}


def assert_matches(chains, parameter, grid, density):
    """Within four Monte Carlo errors of the posterior on a grid."""
    shares = density / density.sum()
    mean, error = shares @ grid, chains.effective_size[parameter] ** -0.5
    assert chains.converged
    assert chains.mean[parameter] == approx(mean, abs=4 * error * (shares @ (grid - mean) ** 2) ** 0.5)
    assert np.interp(chains.interval[parameter], grid, np.cumsum(shares)) == approx(
        [0.025, 0.975], abs=0.7 * error + 0.001
    )


@pytest.mark.parametrize(("value", "scale"), [(1.5, 1), (4.5, 0.003)], ids=["one peak", "two peaks"])
def test_a_cauchy_prior_on_a_mean(client, value, scale):
    client.create("x", "normal_known_variance", variance=1)
    client.observe("x", value)
    chains = client.mcmc("x", {"mean": {**CAUCHY, "scale": scale}}, draws=400_000)
    grid = scale * np.sinh(np.linspace(-1, 1, 40_001) * np.arcsinh(20 / scale))
    assert_matches(
        chains, "mean", grid, stats.norm.pdf(value, grid) * stats.cauchy.pdf(grid, 0, scale) * np.gradient(grid)
    )


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_student_prior_on_the_mean_and_a_half_cauchy_on_the_deviation(client, rng, offset):
    values = rng.normal(3, 2, 8)
    client.observe_many("x", values + offset)
    priors = {
        "mean": {"family": "student_t", "location": offset, "scale": 1, "freedom": 3},
        "standard_deviation": CAUCHY,
    }
    chains = client.mcmc("x", priors)
    mean, deviation = np.linspace(-8, 14, 1101), np.linspace(0.01, 30, 3000)[:, None]
    density = (
        np.prod([stats.norm.pdf(x, mean, deviation) for x in values], axis=0)
        * stats.t.pdf(mean, 3)
        / (1 + deviation**2)
    )
    assert_matches(chains, "mean", mean + offset, density.sum(axis=0))
    assert_matches(chains, "variance", deviation[:, 0] ** 2, density.sum(axis=1))


def test_truncated_priors_on_a_proportion_and_a_rate(client):
    client.observe("p", 2, trials=20)
    client.observe("rate", 0, exposure=3)
    grid = np.linspace(0.15, 0.5, 20_001)
    prior = {"family": "normal", "location": 0.4, "scale": 0.2, "low": 0.15, "high": 0.5}
    assert_matches(
        client.mcmc("p", {"p": prior}), "p", grid, stats.binom.pmf(2, 20, grid) * stats.norm.pdf(grid, 0.4, 0.2)
    )
    assert_matches(
        client.mcmc("rate", {"rate": {"family": "uniform", "low": 0.15, "high": 0.5}}), "rate", grid, np.exp(-3 * grid)
    )


def test_a_vague_prior_on_correlated_coefficients_gives_the_conjugate_answer(client, rng):
    x = rng.normal(100, 1, (40, 2)) + rng.normal(0, 5, (40, 1))
    client.create("y", "linear", features=["a", "b"])
    client.observe_many("y", x @ [1, -2] + rng.normal(size=40), features=x)
    chains, estimate = client.mcmc("y", {"a": {**CAUCHY, "scale": 1000}}), client.query("y")
    for name, (low, high) in estimate.interval.items():
        assert chains.interval[name] == approx([low, high], abs=0.04 * (high - low))


def test_chains_are_seeded_and_give_no_estimate_until_they_converge(client):
    client.observe_many("x", [1, 2, 4, 8, 9])
    first, again, other = (client.mcmc("x", {"mean": CAUCHY}, seed=seed) for seed in (1, 1, 2))
    assert first.mean == again.mean != other.mean
    assert first.draws["mean"].mean() == approx(first.mean["mean"])
    short = client.mcmc("x", {"mean": CAUCHY}, draws=100)
    assert (short.converged, short.mean["mean"], short.interval["mean"], short.draws) == (False, None, None, None)
    assert "not converged" in short.undefined["mean.mean"]
    client.create("far", "normal_known_variance", variance=1)
    client.observe("far", 7.5)
    assert client.mcmc("far", {"mean": {**CAUCHY, "scale": 1e-10}}).r_hat["mean"] > 1.1  # Stuck on two peaks.


@pytest.mark.parametrize(
    ("values", "priors", "cause"),
    [
        ([1, 2], {"men": CAUCHY}, "priors here are for"),
        ([1, 2], {"mean": {"family": "student_t", "location": 0, "scale": 1}}, "freedom"),
        ([1, 2], {"variance": {"family": "uniform", "low": -2, "high": -1}}, "no possible value"),
        ([1, 1], {"mean": CAUCHY}, "improper"),
        (["a", "b"], {"a": CAUCHY}, "does not take categorical"),
    ],
)
def test_what_cannot_be_sampled_is_refused(client, values, priors, cause):
    client.observe_many("x", values)
    with pytest.raises(Refused, match=cause):
        client.mcmc("x", priors)


def test_the_diagnostics_on_chains_with_known_faults(rng):
    noise = rng.normal(size=(4, 20_000))
    assert r_hat(noise) < 1.001
    assert r_hat(noise + np.array([[0], [0], [0], [0.5]])) > 1.01
    assert r_hat(noise * np.array([[1], [1], [1], [2]])) > 1.01
    assert effective_size(signal.lfilter([1], [1, -0.8], noise)) == approx(80_000 * 0.2 / 1.8, rel=0.1)
