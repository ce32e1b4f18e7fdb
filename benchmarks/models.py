"""Every model's rate of ingest."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from . import servers
from .ingest import rate_of_many
from .measure import Row, benchmark, generator, millions_a_second, stream_codes, stream_names

SIZE = 1 << 23


@benchmark
def scalar_models() -> Iterator[Row]:
    names, codes, numbers = stream_names(1000), stream_codes(1000, SIZE), generator.exponential(size=SIZE)
    inputs: dict[str, tuple[Any, dict[str, Any]]] = {
        "normal": (numbers, {}),
        "normal_known_variance": (numbers, {"variance": 1}),
        "lognormal": (numbers, {}),
        "exponential": (numbers, {}),
        "bernoulli": (numbers > 1, {}),
        "poisson": (generator.poisson(20, SIZE), {}),
        "categorical": (generator.integers(0, 1000, SIZE), {}),
    }
    with servers.product() as ours, ours.client() as client:

        def rate(model: str, streams: int, half_life: float | None) -> float:
            values, settings = inputs[model]
            client.delete(pattern="*")
            for name in names[:streams]:
                client.create(name, model, half_life=half_life, **settings)
            return rate_of_many(client, names[:streams], values, codes=codes % streams)

        for model in inputs:
            # 1,000 labels in each of 1,000 streams are a million rows of state, where the others have a thousand.
            for streams in (1, 10, 1000) if model == "categorical" else (1000,):
                normal = rate("normal", streams, None)
                for half_life in (60,) if model == "normal" else (None, 60):
                    work = (
                        f"`{model}`{' with a half-life' if half_life else ''}, {streams:,} stream{'s' * (streams > 1)}"
                    )
                    work += " of 1,000 labels" * (model == "categorical")
                    yield Row(work, "M/s", rate(model, streams, half_life), "`normal`", normal, at_least=1 / 3)


def _learn_each(model: Any, rows: list[dict[str, float]], targets: list[Any]) -> None:
    learn = model.learn_one
    for row, target in zip(rows, targets, strict=True):
        learn(row, target)


@benchmark
def regressions() -> Iterator[Row]:
    from river import linear_model

    names, features = [f"x{number}" for number in range(10)], generator.normal(size=(1 << 19, 10))
    targets = features @ generator.normal(size=10) / 3 + generator.normal(size=len(features))
    rows = [dict(zip(names, row, strict=True)) for row in features[:20_000].tolist()]
    peers = {"linear": linear_model.BayesianLinearRegression, "logistic": linear_model.LogisticRegression}
    with servers.product() as ours, ours.client() as client:
        for model, values in (("linear", targets), ("logistic", np.greater(targets, 0))):
            client.create(model, model, features=names)
            rate = rate_of_many(client, model, values, features=features)
            by_river = millions_a_second(
                len(rows), partial(_learn_each, peers[model](), rows, values[: len(rows)].tolist())
            )
            against = f"river's {peers[model].__name__}"
            yield Row(
                f"`{model}`, 10 features", "M/s", rate, against, by_river, at_least=20 if model == "linear" else 2
            )
