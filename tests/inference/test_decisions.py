import itertools

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats

from conjugated_client import OverLimit, Refused


def bernoulli_arms(client, outcomes):
    names = [f"arm.{number:03}" for number in range(len(outcomes))]
    client.observe_many(names, [successes for successes, _ in outcomes], trials=[trials for _, trials in outcomes])
    return names


def test_cookie_cats(client):
    """Day-7 retention, from Tactile Entertainment."""
    names = bernoulli_arms(client, [(8502, 44_700), (8279, 45_489)])
    assert client.compare(names).p_best[names[0]] == approx(0.999223, abs=1e-6)


def test_many_arms(client):
    comparison = client.compare(bernoulli_arms(client, [(k, 1000) for k in (100, 105, 110, 115, 120)]))
    assert list(comparison.p_best.values()) == approx([0.022026, 0.058949, 0.136004, 0.276637, 0.506385], abs=1e-6)
    assert client.compare("arm.*") == comparison


def reference_p_best(outcomes):
    """A Stieltjes sum over SciPy's distribution functions at every arm's quantiles, with Richardson's step."""
    alpha, beta = (np.array(column)[:, None] + 1.0 for column in zip(*((k, n - k) for k, n in outcomes), strict=True))
    ends = special.betaincinv(alpha, beta, special.ndtr(np.linspace(-7, 7, max(4000 // len(outcomes), 57))))
    coarse = np.unique(np.append(ends, [0, 1]))
    sums = []
    for grid in (coarse, np.unique(np.append(coarse, (coarse[1:] + coarse[:-1]) / 2))):
        below = np.maximum(special.betainc(alpha, beta, grid), 1e-300)
        others = np.exp(np.log(below).sum(axis=0) - np.log(below))
        sums.append((np.diff(below) * (others[:, 1:] + others[:, :-1]) / 2).sum(axis=1))
    return (4 * sums[1] - sums[0]) / 3


def test_the_reference_agrees_with_mpmath():
    exact = mpmath.quad(lambda x: x**3 * (1 - x) ** 7 * mpmath.betainc(31, 71, 0, x, True), np.linspace(0, 1, 21))
    assert reference_p_best([(3, 10), (30, 100)])[0] == approx(float(exact / mpmath.beta(4, 8)), abs=1e-9)


def drawn(arms, sizes, rate, seed):
    rng = np.random.default_rng(seed)
    trials = np.round(10 ** rng.uniform(*sizes, arms)).astype(int)
    return list(zip(rng.binomial(trials, rate).tolist(), trials.tolist(), strict=True))


@pytest.mark.parametrize(
    "outcomes",
    [
        [(0, 0), (0, 0)],
        [(0, 0), (300_000_000, 10**9)],
        [(0, 10**9), (1, 10**9), (0, 5)],
        [(10**9, 10**9), (10**9 - 2, 10**9), (7, 7)],
        [(500_000_000, 10**9), (500_020_000, 10**9), (1, 2), (49, 100)],
        drawn(10, (-1, 9), 0.3, 1),
        drawn(30, (8, 9), 0.02, 2),
        drawn(100, (-1, 9), 0.3, 3),
        drawn(100, (2, 7), 1e-4, 4),
    ],
    ids=lambda outcomes: f"{len(outcomes)} arms from {outcomes[0]}",
)
def test_p_best_is_within_a_millionth(client, outcomes):
    names = bernoulli_arms(client, outcomes)
    errors = np.array(list(client.compare(names).p_best.values())) - reference_p_best(outcomes)
    print(f"largest error {np.abs(errors).max():.1e}")
    assert np.abs(errors).max() < 1e-6


def test_a_hundred_equal_arms_share_equally(client):
    assert list(client.compare(bernoulli_arms(client, [(5, 50)] * 100)).p_best.values()) == approx(
        [0.01] * 100, abs=1e-8
    )


CONTRASTS = {
    "beta": (
        "bernoulli",
        "p",
        [{"alpha": 12, "beta": 90}, {"alpha": 20, "beta": 85}],
        lambda p: stats.beta(*p.values()),
    ),
    "flat and narrow": (
        "bernoulli",
        "p",
        [{"alpha": 1, "beta": 1}, {"alpha": 4e5, "beta": 6e5}],
        lambda p: stats.beta(*p.values()),
    ),
    "U-shaped": (
        "bernoulli",
        "p",
        [{"alpha": 3, "beta": 2}, {"alpha": 0.5, "beta": 0.5}],
        lambda p: stats.beta(*p.values()),
    ),
    "gamma": (
        "poisson",
        "rate",
        [{"shape": 6, "rate": 7}, {"shape": 0.5, "rate": 1}],
        lambda p: stats.gamma(p["shape"], 0, 1 / p["rate"]),
    ),
    "student": (
        "normal",
        "mean",
        [{"mean": -50, "kappa": 3, "alpha": 8, "beta": 20}, {"mean": -49, "kappa": 2, "alpha": 1, "beta": 3}],
        lambda p: stats.t(2 * p["alpha"], p["mean"], (p["beta"] / p["alpha"] / p["kappa"]) ** 0.5),
    ),
    "inverse gamma": (
        "normal",
        "variance",
        [{"mean": 0, "kappa": 1, "alpha": 1.5, "beta": 2}, {"mean": 0, "kappa": 1, "alpha": 9, "beta": 20}],
        lambda p: stats.invgamma(p["alpha"], 0, p["beta"]),
    ),
}


@pytest.mark.parametrize("case", CONTRASTS)
@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_loss_difference_and_lift_agree_with_scipys_quadrature(client, case):
    model, parameter, priors, distribution = CONTRASTS[case]
    for name, prior in zip("ab", priors, strict=True):
        client.create(name, model, prior=prior)
    a, b = map(distribution, priors)
    largest, smallest = (client.compare(["a", "b"], parameter, best, level=0.9) for best in ("max", "min"))
    levels = special.ndtr(np.linspace(-6.5, 6.5, 40_001))
    of_a, of_b, shares = a.ppf((levels[1:] + levels[:-1]) / 2), b.ppf((levels[1:] + levels[:-1]) / 2), np.diff(levels)
    assert largest.p_best["a"] == approx(shares @ a.sf(of_b), abs=1e-6) == smallest.p_best["b"]

    edges = np.unique([a.support()[0], a.support()[1], *of_a[::2000], *of_b[::2000]])
    loss = sum(integrate.quad(lambda x: a.cdf(x) * b.sf(x), *ends)[0] for ends in itertools.pairwise(edges))
    assert largest.expected_loss["a"] == approx(loss, rel=1e-5) == smallest.expected_loss["b"]
    for figure, shifted in (
        (largest.difference, lambda gap: of_a + gap),
        (largest.lift, lambda gap: of_a + gap * abs(of_a)),
    ):
        gaps = [figure["b"]["median"], *figure["b"]["interval"]]
        tolerance = 2e-4 if case == "flat and narrow" else 1e-5  # The reference's own grid.
        assert [shares @ b.cdf(shifted(gap)) for gap in gaps] == approx([0.5, 0.05, 0.95], abs=tolerance)
        assert figure["a"] == {"median": 0, "interval": [0, 0]}


def test_a_large_offset_changes_no_comparison(client, rng):
    for name, values in zip("ab", np.round(rng.normal(size=(2, 30)) * 1024) / 1024, strict=True):
        client.observe_many(f"near.{name}", values)
        client.observe_many(f"far.{name}", values + 1e9)
    near, far = client.compare("near.*"), client.compare("far.*")
    assert far.p_best["far.a"] == approx(near.p_best["near.a"], abs=1e-6)
    assert far.difference["far.b"]["interval"] == approx(near.difference["near.b"]["interval"], abs=1e-6)
    assert near.lift["near.b"] is None and "includes zero" in near.undefined["lift.near.b"]


@pytest.mark.parametrize("size", [2, 6, 5000])
def test_lognormal_medians_and_means_can_rank_differently(client, rng, size):
    for name, (centre, spread) in {"steady": (1.2, 0.1), "erratic": (1, 0.66)}.items():
        client.create(name, "lognormal")
        client.observe_many(name, np.exp(centre + spread * stats.zscore(rng.normal(size=size))))
    with pytest.raises(Refused, match="needs parameter="):
        client.compare("*")
    draws = [client.sample(name, 1_000_000, seed) for seed, name in enumerate(["steady", "erratic"])]
    for parameter, of_draws in (
        ("median", lambda x: x["log_mean"]),
        ("mean", lambda x: x["log_mean"] + x["log_variance"] / 2),
    ):
        steady, erratic = map(of_draws, draws)
        comparison = client.compare(["steady", "erratic"], parameter)
        assert comparison.p_best["steady"] == approx((steady > erratic).mean(), abs=0.002)
        assert (erratic - steady < np.log1p(comparison.lift["erratic"]["median"])).mean() == approx(0.5, abs=0.002)
        assert comparison.expected_loss["steady"] is None
        assert client.probability("erratic", parameter, above=3.3) == approx((erratic > np.log(3.3)).mean(), abs=0.002)


def test_labels_are_compared_over_their_union(client):
    client.observe_many(["a"] * 3 + ["b"] * 2, ["x", "x", "y", "y", "z"])
    expected = integrate.quad(lambda p: stats.beta.pdf(p, 3, 3) * stats.beta.cdf(p, 1, 4), 0, 1)[0]
    assert client.compare("*", "x").p_best["a"] == approx(expected, abs=1e-7)


def test_what_cannot_be_compared_is_refused(client):
    client.observe_many(["one", "two", "two", "flag"], [1.0, 1.0, 2.0, True])
    for streams, options, cause in [
        (["one", "two"], {}, "'one' cannot be compared yet.*improper"),
        (["two", "flag"], {}, "no parameter in common"),
        (["two"], {}, "at least 2"),
        (["one", "two"], {"parameter": "p"}, "one of"),
        (["one", "two"], {"baseline": "flag"}, "not among"),
    ]:
        with pytest.raises(Refused, match=cause):
            client.compare(streams, **options)
    bernoulli_arms(client, [(1, 2)] * 1001)
    with pytest.raises(OverLimit, match="at most 1000"):
        client.compare("arm.*")


def test_thompson_sampling_chooses_each_arm_as_often_as_it_is_best(client):
    outcomes = [(10, 100), (14, 100), (1, 10)]
    names = bernoulli_arms(client, outcomes)
    choices = client.choose(names, n=100_000, seed=1)
    assert [choices.count(name) / 1e5 for name in names] == approx(reference_p_best(outcomes), abs=0.006)
    assert client.choose(names, n=100_000, seed=1) == choices
    assert client.choose("arm.*") in names


def test_arms_that_are_new_or_improper_get_an_equal_share(client):
    client.observe_many(["low"] * 3 + ["high"] * 3 + ["young"], [1, 1.001, 1.002, 9, 9.001, 9.002, 100])
    choices = client.choose(["low", "high", "young", "unseen"], best="min", n=40_000, seed=1)
    assert [choices.count(name) / 4e4 for name in ("low", "high", "young", "unseen")] == approx(
        [0.5, 0, 0.25, 0.25], abs=0.01
    )
    assert client.choose(["unseen"]) == "unseen"
