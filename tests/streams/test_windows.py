"""Windows keep only the panes and labels that they use."""

import random
import sqlite3
import time
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from conjugated_client import Refused


def journal_bytes(folder):
    with sqlite3.connect(folder / "conjugated.db") as database:
        return database.execute("SELECT sum(length(records)) FROM pieces").fetchone()[0]


@pytest.mark.parametrize(("value", "pane_bytes"), [(1.0, 64), ([1.0] * 256, 8 * (3 + 3 * 256 + 256 * 257))], ids=type)
def test_one_value_journals_about_one_pane(embed, tmp_path, value, pane_bytes):
    with embed('[[streams]]\nmatch = "*"\nwindow = "1h"') as client:
        client.observe("x", value)
        client.flush()
        before = journal_bytes(tmp_path / "embedded")
        client.observe("x", value)
        client.flush()
        assert pane_bytes <= journal_bytes(tmp_path / "embedded") - before < pane_bytes + 300


def test_labels_that_left_their_window_make_room_for_new_ones(embed):
    now = time.time()
    with embed() as client:
        client.create("x", "categorical", window="1m")
        for generation, at in enumerate([now - 400, now - 200, now]):
            client.observe_many("x", [f"{generation}.{number}" for number in range(100_000)], at=at)
            client.flush()
        assert client.status()["stream_bytes"] < 20e6
    with embed() as client:
        client.observe("x", "one too many")
        with pytest.raises(Refused, match=r"limits\.labels"):
            client.flush()
        assert client.table("x", ["count"])["count"] == [100_000]


def test_a_label_that_was_taken_back_makes_room_for_another(embed):
    with embed("[limits]\nlabels = 2") as client:
        client.observe_many("x", ["a", "typo"])
        client.amend("x", "typo", "b")
        client.retract("x", "a")
        client.observe("x", "c")
    with embed("[limits]\nlabels = 2") as client:
        assert client.mle("x") == {"b": 0.5, "c": 0.5}


def test_memory_stays_level_while_labels_and_panes_come_and_go(embed):
    sizes = []
    with embed() as client:
        client.create("x", "categorical", window=60)
        for step in range(400):
            client.observe_many("x", [f"{step:03}.{number:0100}" for number in range(200)], at=step * 7)
            sizes.append(client.status()["stream_bytes"])
        assert client.status()["disk_bytes"] < 20e6
    assert max(sizes[200:]) == max(sizes[20:200])


def check_window(client, name, observations, now):
    """Compares a stream with those of its observations that lie in the last sixty panes, of a second each."""
    inside = [value for value, at in observations if at // 1 > now // 1 - 60]
    estimate = client.query(name, at=now)
    assert estimate.count == len(inside)
    if inside and name[0] == "n":
        assert estimate.mle == approx({"mean": np.mean(inside), "variance": np.var(inside)})
    elif inside:
        assert estimate.mle == approx({key: n / len(inside) for key, n in Counter(inside).items()})


@pytest.mark.parametrize("seed", range(4))
def test_windows_agree_with_plain_lists_through_disorder_restarts_and_backups(embed, seed):
    chance = random.Random(seed)
    held = {name: [] for name in ("n0", "n1", "c0", "c1")}  # Values and times, of normal and categorical streams.
    now = -300.0
    rules = '[[streams]]\nmatch = "*"\nwindow = 60'
    for _ in range(4):
        with embed(rules) as client:
            for _ in range(40):
                now += chance.choice([0, 0.3, 2, 15, 70])
                names = chance.choices(list(held), k=chance.choice([1, 5, 600]))
                values = [chance.gauss(0, 1) if name[0] == "n" else str(chance.randrange(30)) for name in names]
                times = [now - chance.expovariate(1 / 30) for _ in names] if chance.random() < 0.5 else now
                client.observe_many(names, values, at=times)
                for name, value, at in zip(names, values, np.broadcast_to(times, len(names)), strict=True):
                    held[name].append((value, at))
                for name in set(names):
                    check_window(client, name, held[name], now)
            before = client.status()["stream_bytes"], [client.query(name, at=now) for name in held]
        with embed(rules) as client:
            assert (client.status()["stream_bytes"], [client.query(name, at=now) for name in held]) == before


def rows_of(shape, rng, size):
    """Continuous features, or a rare flag and a count, which leave most panes without spread in some direction."""
    if shape == "continuous":
        features = rng.normal([0, 1000], [1, 5], (size, 2))
    else:
        features = np.column_stack([rng.random(size) < 0.15, rng.poisson(1, size)]).astype(float)
    return features, features @ [2, -1] + rng.normal(size=size)


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("shape", ["continuous", "discrete"])
@pytest.mark.parametrize("model", ["linear", "multivariate_normal", "normal"])
def test_rows_are_taken_back_from_panes_that_hold_few(client, rng, model, shape, at_once):
    features, targets = rows_of(shape, rng, 150)
    times = time.time() - 20.0 * np.arange(150)
    gone = rng.permutation(150)[:90]
    columns = {
        "linear": {"values": targets, "features": features},
        "multivariate_normal": {"values": np.column_stack([features, targets])},
        "normal": {"values": features[:, 1]},
    }[model] | {"at": times}
    client.create("x", model, window="1h", **{"features": ["a", "b"]} if model == "linear" else {})
    client.observe_many("x", **columns)
    for chosen in [gone] if at_once else gone[:, None]:
        client.retract_many("x", **{key: column[chosen] for key, column in columns.items()})
    kept = np.setdiff1d(np.arange(150), gone)
    estimate = client.query("x")
    assert estimate.count == 60
    if model == "linear":
        fit = np.linalg.lstsq(np.column_stack([np.ones(60), features[kept]]), targets[kept])[0]
        assert list(estimate.mle.values())[:3] == approx(fit, rel=1e-8)
    else:
        spread = estimate.mle["variance" if model == "normal" else "covariance"]
        np.testing.assert_allclose(spread, np.cov(columns["values"][kept].T, ddof=0), rtol=1e-8)


@pytest.mark.parametrize(("value", "cause"), [([9.0, -7.0], "cannot have been"), ([1e12, 3.0], "too few digits")])
def test_a_window_still_refuses_what_cannot_be_taken_back(client, rng, value, cause):
    client.create("x", "multivariate_normal", window=60)
    client.observe_many("x", rng.normal(size=(100, 2)), at=np.arange(100) // 2)
    if cause == "too few digits":
        client.observe_many("x", [value, [0.5, 0.1]], at=20)
    with pytest.raises(Refused, match=cause):
        client.retract("x", value, at=20)
