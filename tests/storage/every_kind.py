"""Streams of every model and memory, from fixed inputs. The stored fixtures hold what `feed` sends."""

from pathlib import Path

import conjugated
from conjugated.storage.journal import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
NOW = 1.7e9
AGES = [0, 4, 9, 15, 31, 50]
NUMBERS = [1.5, 0.25, 7.0, 3.125, 2.0, 11.0]
PAIRS = [[1, 2], [3, 1], [0, -4], [2.5, 2], [-1, 8], [6, 0.5]]
MEMORIES = {"all": {}, "half_life": {"half_life": 20}, "window": {"window": 40}}
INPUTS = {
    "normal": ({}, {"values": NUMBERS, "weight": [1, 2, 0.5, 1, 1, 3]}),
    "normal_known_variance": ({"variance": 2, "prior": {"mean": 1, "variance": 9}, "min": 0}, {"values": NUMBERS}),
    "lognormal": ({"expire_after": 1e12}, {"values": NUMBERS}),
    "bernoulli": ({}, {"values": [1, 0, 3, 2, 5, 0], "trials": [1, 4, 3, 9, 7, 2]}),
    "categorical": ({}, {"values": ["a", 200, 'é"\\\n', "a", {"a": 2, "b": 3}, "b"]}),
    "poisson": ({}, {"values": [3, 0, 7, 1, 2, 4], "exposure": NUMBERS}),
    "exponential": ({}, {"values": NUMBERS}),
    "multivariate_normal": ({}, {"values": PAIRS}),
    "linear": ({"features": ["u", "v"]}, {"values": NUMBERS, "features": PAIRS}),
    "logistic": ({"features": ["u", "v"]}, {"values": [1, 0, 0, 1, 1, 0], "features": PAIRS}),
}


def feed(client):
    client.create("empty", "categorical")
    client.create("deleted", "normal")
    client.delete("deleted")
    for model, (settings, columns) in INPUTS.items():
        for memory, forgetting in {"all": {}}.items() if model == "logistic" else MEMORIES.items():
            client.create(f"{model}.{memory}", model, **settings, **forgetting)
            client.observe_many(f"{model}.{memory}", **columns, at=[NOW - age for age in AGES])
    client.flush()


def churn(client):
    """Leaves traces that `feed` does not: panes and labels that came and went, changed settings, summaries."""
    client.configure("moving.*", window=60)
    for step in range(30):
        at = NOW - 7 * (29 - step)
        client.observe_many("moving.number", [float(step + x) for x in range(20)], at=at)
        client.observe_many("moving.label", [f"l{step}", "always"], at=at)
        client.flush()
    client.retract("moving.label", "l29", at=NOW)
    client.configure("normal.*", prior={"mean": 1, "kappa": 2, "alpha": 3, "beta": 4})
    client.configure(["poisson.window"], window=80)
    client.merge("merged", client.summary("exponential.window"))
    client.reset("bernoulli.all")
    client.observe_many("bernoulli.all", [1, 0] * 20)
    client.delete("lognormal.all")


if __name__ == "__main__":
    for suffix, steps in {"": [feed], "-churned": [feed, churn]}.items():
        if not (folder := FIXTURES / f"format-{FORMAT_VERSION}{suffix}").exists():
            with conjugated.embedded(folder) as writer:
                for step in steps:
                    step(writer)
