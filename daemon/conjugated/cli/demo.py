"""A throwaway daemon with something to look at."""

import contextlib
import itertools
import tempfile
import threading
from pathlib import Path
from typing import Any

import click
import numpy as np

from conjugated_client import Client, Unavailable

from .serve import run_daemon

SETTINGS = """
[[streams]]
match = "api.*.failed"
model = "bernoulli"
half_life = "10s"

[[streams]]
match = "api.*.seconds"
model = "lognormal"
window = "30s"

[[streams]]
match = "water.*"
half_life = "15s"

[[alerts]]
name = "errors"
match = "api.*.failed"
when = "P(p > 0.02) above 0.95"

[[alerts]]
name = "slow"
match = "api.*.seconds"
when = "quantile(0.99) above 1"

[[changes]]
match = "water.*"
"""
POLLS = ["gallup", "ipsos", "morning_consult", "rasmussen", "you_gov"]


def _replay(client: Client, stop: threading.Event) -> None:
    from river import datasets

    sets = (
        datasets.WaterFlow,
        datasets.TrumpApproval,
        datasets.Phishing,
        datasets.ImageSegments,
        datasets.SolarFlare,
        datasets.Bananas,
    )
    water, polls, sites, images, flares, bananas = (itertools.cycle(list(dataset())) for dataset in sets)
    client.create("polls.approval", "linear", features=POLLS)
    client.create("sites.phishing", "logistic", features=list(next(sites)[0]))
    random = np.random.default_rng()
    for step in itertools.count():
        client.observe("water.flow", next(water)[1])
        client.observe("images.segment", next(images)[1])
        client.observe("sun.flares", next(flares)[1]["c-class-flares"], exposure=1)
        client.observe("bananas.position", list(next(bananas)[0].values()))
        for stream, rows in (("polls.approval", polls), ("sites.phishing", sites)):
            features, target = next(rows)
            client.observe(stream, target, features=features)
        # Simulated: an A/B test, and a service that has an incident every minute.
        for arm, rate in (("control", 0.10), ("one-click", 0.12), ("free-shipping", 0.11)):
            client.observe_many(f"checkout.{arm}", random.random(4) < rate)
        for route, typical in (("search", 0.12), ("cart", 0.05), ("pay", 0.2)):
            incident = route == "pay" and 150 < step % 1200 < 450
            client.observe_many(f"api.{route}.failed", random.random(10) < (0.08 if incident else 0.005))
            client.observe_many(f"api.{route}.seconds", random.lognormal(np.log(typical * (1 + 2 * incident)), 0.5, 10))
        if stop.wait(0.05):
            return


@click.command()
@click.option("--port", type=int, default=0, help="The first of its ports.  [default: free ones]")
def demo(port: int) -> None:
    """Run a throwaway daemon on river's data sets and a simulated A/B test, and print the dashboard's address."""

    stop = threading.Event()

    def feed(endpoint: str) -> None:
        with contextlib.suppress(Unavailable), Client(endpoint, key="", server_key="", timeout=2) as client:
            _replay(client, stop)

    def announce(endpoints: dict[str, Any]) -> None:
        threading.Thread(target=feed, args=[endpoints["commands"]]).start()
        click.echo(f"The dashboard is ready at {endpoints['http']}/")
        click.echo(f"Or try: conjugated compare 'checkout.*' --endpoint {endpoints['commands']}\nCtrl-C ends it.")

    with tempfile.TemporaryDirectory(prefix="conjugated-demo-") as folder, contextlib.ExitStack() as ending:
        ending.callback(stop.set)
        Path(folder, "demo.toml").write_text(SETTINGS)
        run_daemon(Path(folder, "demo.toml"), {}, {"data": str(Path(folder, "data")), "port": port}, announce)
