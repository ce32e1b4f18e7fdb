"""The `demo` command, which runs a throwaway daemon with something to look at.

The daemon keeps its data in a temporary folder. A thread feeds it through an ordinary client, with real data sets that
come with river, a simulated A/B test, and a simulated web service whose incidents set off the alerts.
"""

import contextlib
import itertools
import tempfile
import threading
from collections.abc import Iterator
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
# The pause between steps of the feed. Each step sends a little to every stream.
STEP_SECONDS = 0.05
CONVERSION_RATES = {"control": 0.10, "one-click": 0.12, "free-shipping": 0.11}
VISITORS_PER_STEP = 4
MEDIAN_SECONDS = {"search": 0.12, "cart": 0.05, "pay": 0.2}
REQUESTS_PER_STEP = 10
# The route "pay" has an incident for about 15 seconds of every minute.
STEPS_PER_MINUTE = 1200
INCIDENT_STEPS = range(151, 450)


def _endless(dataset: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """A data set's rows, over and over. Each is a pair of features and a target."""
    return itertools.cycle(list(dataset))


class _RealData:
    """Replays river's data sets, each into a stream of a different model."""

    def __init__(self, client: Client) -> None:
        from river import datasets  # It is slow to import, and no other command needs it.

        self._client = client
        self._water = _endless(datasets.WaterFlow())
        self._polls = _endless(datasets.TrumpApproval())
        self._sites = _endless(datasets.Phishing())
        self._images = _endless(datasets.ImageSegments())
        self._flares = _endless(datasets.SolarFlare())
        self._bananas = _endless(datasets.Bananas())
        # The other streams get their models from their first observations, but a regression must be declared.
        client.create("polls.approval", "linear", features=POLLS)
        site_features, _ = next(self._sites)
        client.create("sites.phishing", "logistic", features=list(site_features))

    def send_next_rows(self) -> None:
        _, flow = next(self._water)
        self._client.observe("water.flow", flow)
        _, segment = next(self._images)
        self._client.observe("images.segment", segment)
        _, flare_counts = next(self._flares)
        self._client.observe("sun.flares", flare_counts["c-class-flares"], exposure=1)
        position, _ = next(self._bananas)
        self._client.observe("bananas.position", list(position.values()))
        polls, approval = next(self._polls)
        self._client.observe("polls.approval", approval, features=polls)
        site_features, is_phishing = next(self._sites)
        self._client.observe("sites.phishing", is_phishing, features=site_features)


def _simulate_ab_test(client: Client, random: "np.random.Generator") -> None:
    for arm, rate in CONVERSION_RATES.items():
        converted = random.random(VISITORS_PER_STEP) < rate
        client.observe_many(f"checkout.{arm}", converted)


def _simulate_service(client: Client, random: "np.random.Generator", step: int) -> None:
    for route, median_seconds in MEDIAN_SECONDS.items():
        failure_rate = 0.005
        if route == "pay" and step % STEPS_PER_MINUTE in INCIDENT_STEPS:
            failure_rate = 0.08
            median_seconds *= 3
        failed = random.random(REQUESTS_PER_STEP) < failure_rate
        seconds = random.lognormal(mean=np.log(median_seconds), sigma=0.5, size=REQUESTS_PER_STEP)
        client.observe_many(f"api.{route}.failed", failed)
        client.observe_many(f"api.{route}.seconds", seconds)


def _feed(endpoint: str, stop: threading.Event) -> None:
    """Send data until `stop` is set. The daemon stops first, so finding it unavailable is no error."""
    # The empty keys override any in the environment, which are meant for the user's real daemon.
    with contextlib.suppress(Unavailable), Client(endpoint, key="", server_key="", timeout=2) as client:
        real_data = _RealData(client)
        random = np.random.default_rng()
        for step in itertools.count():
            real_data.send_next_rows()
            _simulate_ab_test(client, random)
            _simulate_service(client, random, step)
            if stop.wait(STEP_SECONDS):
                return


@click.command()
@click.option("--port", type=int, default=0, help="The first of its ports.  [default: free ones]")
def demo(port: int) -> None:
    """Run a throwaway daemon on river's data sets and a simulated A/B test, and print the dashboard's address."""
    stop = threading.Event()

    def on_ready(endpoints: dict[str, str]) -> None:
        threading.Thread(target=_feed, args=[endpoints["commands"], stop]).start()
        click.echo(f"The dashboard is ready at {endpoints['http']}/")
        click.echo(f"Or try: conjugated compare 'checkout.*' --endpoint {endpoints['commands']}\nCtrl-C ends it.")

    with tempfile.TemporaryDirectory(prefix="conjugated-demo-") as folder:
        settings_file = Path(folder, "demo.toml")
        settings_file.write_text(SETTINGS)
        flags = {"data": str(Path(folder, "data")), "port": port}
        try:
            # The environment is left out, so that the demo cannot pick up a real daemon's settings.
            run_daemon(settings_file, environment={}, flags=flags, on_ready=on_ready)
        finally:
            stop.set()
