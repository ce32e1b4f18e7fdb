import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

from conjugated_client import OverLimit, Refused
from tests.harness import public_data


def named(size):
    return [f"s.{number:06}" for number in range(size)]


def table(name):
    return pd.read_csv(public_data(f"pooling/{name}.csv"), comment="#")


def test_rat_tumours(daemon):
    rats = table("rat_tumors")
    with daemon.client() as client:
        client.observe_many(named(71), rats.iloc[:, -2], trials=rats.iloc[:, -1])
        assert client.pool(named(70)).prior == approx({"alpha": 2.3048, "beta": 14.080}, rel=1e-4)
        assert client.pool("*", "full").prior == approx({"alpha": 2.4, "beta": 14.3}, abs=0.05)


@pytest.fixture
def schools(daemon):
    with daemon.client() as client:
        for name, (effect, error) in zip(named(8), table("eight_schools").iloc[:, -2:].to_numpy(), strict=True):
            client.create(name, "normal_known_variance", variance=error**2)
            client.observe(name, effect)
        yield client


def test_eight_schools_in_full(schools):
    hyperprior = {
        "mean": {"family": "normal", "location": 0, "scale": 5},
        "spread": {"family": "cauchy", "location": 0, "scale": 5},
    }
    pooled = schools.pool("*", "full", hyperprior=hyperprior)
    assert pooled.hyperparameters == approx({"mean": 4.41, "spread": 3.60}, abs=0.06)
    assert list(pooled.mean.values()) == approx([6.15, 4.94, 3.91, 4.80, 3.61, 4.05, 6.32, 4.88], abs=0.12)

    effect, error = table("eight_schools").iloc[:, -2:].to_numpy().T
    mu, tau = np.linspace(-20, 30, 251)[:, None, None], np.linspace(0.02, 60, 1500)[:, None]
    weights = (
        stats.norm.pdf(effect, mu, np.hypot(error, tau)).prod(axis=2, keepdims=True)
        * stats.norm.pdf(mu, 0, 5)
        / (25 + tau**2)
    )
    weights, variance = weights / weights.sum(), 1 / (error**-2.0 + tau**-2)
    centre = (effect / error**2 + mu / tau**2) * variance
    assert list(pooled.mean.values()) == approx((weights * centre).sum(axis=(0, 1)), abs=0.002)
    for ends, level in zip(np.array(list(pooled.interval.values())).T, (0.025, 0.975), strict=True):
        assert (weights * stats.norm.cdf(ends, centre, variance**0.5)).sum(axis=(0, 1)) == approx(level, abs=0.002)


def test_eight_schools_is_on_the_boundary_and_says_so_with_real_intervals(schools):
    pooled = schools.pool("*")
    assert (pooled.on_boundary, pooled.hyperparameters["spread"]) == (True, 0)
    assert "boundary" in pooled.notes[0]
    assert list(pooled.mean.values()) == approx([7.69] * 8, abs=0.01)
    assert all(high - low > 15 for low, high in pooled.interval.values())
    assert pooled.prior == approx({"mean": 7.69, "variance": 4.07**2}, rel=0.002)


def test_baseball(daemon):
    players = table("efron_morris_1975")
    rest = players.remaining_hits / players.remaining_at_bats
    with daemon.client() as client:
        client.observe_many(named(18), players.hits, trials=players.at_bats)
        assert ((client.table("*", ["mle"])["mle.p"] - rest) ** 2).sum() == approx(0.0857, abs=1e-4)
        for method in ("empirical", "full"):
            error = ((list(client.pool("*", method).mean.values()) - rest) ** 2).sum()
            print(f"{method}: {error:.4f}")
            assert error == approx(0.0268, abs=0.003)


def maximise(log_likelihood, start):
    return optimize.minimize(
        lambda x: -log_likelihood(x).sum(),
        start,
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-7, "maxfev": 9999},
    ).x


def simulate(client, model, size, rng):
    """Observes streams drawn from a hierarchy. Gives their truths, and SciPy's fit of the prior."""
    names, n = named(size), rng.integers(2, 60, size)
    owners = np.repeat(np.arange(size), n)
    if model == "bernoulli":
        k = rng.binomial(n, truths := rng.beta(3, 9, size))
        client.observe_many(names, k, trials=n)
        return truths, lambda: np.exp(maximise(lambda x: stats.betabinom.logpmf(k, n, *np.exp(x)), [1, 2]))
    if model == "poisson":
        k = rng.poisson(n / 7 * (truths := rng.gamma(2, 3, size)))
        client.observe_many(names, k, exposure=n / 7)
        return truths, lambda: np.exp(
            maximise(lambda x: stats.nbinom.logpmf(k, np.exp(x[0]), 1 / (1 + n / 7 / np.exp(x[1]))), [1, 0])
        )
    if model == "categorical":
        k = rng.multinomial(n, truths := rng.dirichlet([2, 5, 1], size))
        client.observe_many(names, [dict(zip("abc", row, strict=True)) for row in k.tolist()])
        return truths, lambda: np.exp(
            maximise(lambda x: stats.dirichlet_multinomial.logpmf(k, np.exp(x), n), [1, 1, 1])
        )
    variances = 8 / rng.gamma(5, 1, size)
    truths = rng.normal(100, (variances / 2) ** 0.5)
    values = rng.normal(truths[owners], variances[owners] ** 0.5)
    client.observe_many(names, values, codes=owners)
    means, squares = (np.bincount(owners, x) for x in (values / n[owners], (values - 100) ** 2))
    squares -= n * (means - 100) ** 2

    def log_evidence(x):
        kappa, alpha, beta = np.exp(x[1:])
        after = beta + squares / 2 + kappa * n * (means - x[0]) ** 2 / (2 * (kappa + n))
        gain = special.gammaln(alpha + n / 2) - special.gammaln(alpha) + np.log(kappa / (kappa + n)) / 2
        return gain + alpha * np.log(beta) - (alpha + n / 2) * np.log(after)

    return truths, lambda: np.append((x := maximise(log_evidence, [100, 1, 1, 2]))[0], np.exp(x[1:]))


def numbers(figures):
    return np.array([list(x.values()) if isinstance(x, dict) else x for x in figures.values()])


MODELS = pytest.mark.parametrize("model", ["bernoulli", "poisson", "categorical", "normal"])


@MODELS
@pytest.mark.parametrize("size", [60, 6000])
def test_the_empirical_prior_is_scipys_and_configure_gives_the_same_estimates(client, rng, model, size):
    _, fit = simulate(client, model, size, rng)
    pooled = client.pool("s.*")
    assert numbers(pooled.prior).ravel() == approx(fit(), rel=5e-3 if model == "normal" else 1e-4)
    if model != "categorical":
        client.configure("s.*", prior=pooled.prior)
        parameter = {"bernoulli": "p", "poisson": "rate", "normal": "mean"}[model]
        each = client.table("s.*", ["mean", "interval"])
        np.testing.assert_allclose(numbers(pooled.mean), each[f"mean.{parameter}"], rtol=1e-12)
        np.testing.assert_allclose(numbers(pooled.interval), each[f"interval.{parameter}"], rtol=1e-8)


@MODELS
def test_full_intervals_cover_the_truths(client, rng, model):
    truths, _ = simulate(client, model, 400, rng)
    full, empirical = client.pool("s.*", "full", 0.8), client.pool("s.*")
    low, high = np.moveaxis(numbers(full.interval), -1, 0)
    assert ((low < truths) & (truths < high)).mean() == approx(0.8, abs=0.06)
    assert (np.abs(numbers(full.mean) - numbers(empirical.mean)) < 0.05 * (high - low)).all()


def test_a_new_stream_starts_from_what_its_siblings_taught(client, rng):
    simulate(client, "bernoulli", 200, rng)
    prior = client.pool("s.*").prior
    client.configure("s.*", prior=prior)
    client.observe("s.new", 1)
    assert client.posterior("s.new").params == {"alpha": prior["alpha"] + 1, "beta": prior["beta"]}


@pytest.mark.parametrize("method", ["empirical", "full"])
def test_identical_streams_still_get_intervals(client, method):
    client.observe_many(named(20), [10] * 20, trials=50)
    pooled = client.pool("*", method)
    assert pooled.on_boundary == (method == "empirical")
    assert all(low < 0.19 and high > 0.21 for low, high in pooled.interval.values())


def test_what_cannot_be_pooled_is_refused(client):
    client.observe_many(named(10_001), np.arange(10_001) % 3 == 0)
    client.observe_many(["n.1", "n.2", "n.3"], [1.0, 2.0, 3.0])
    for pattern, cause in (
        ("s.*", "cannot bound the spread"),
        ("n.*", "values vary"),
        ("*", "differ in model"),
        ("n.1", "at least 3"),
    ):
        with pytest.raises(Refused, match=cause):
            client.pool(pattern)
    with pytest.raises(OverLimit, match="10000"):
        client.pool("s.*", "full")
