import json

import numpy as np
import pytest
from pytest import approx

from benchmarks.changes import DETECTORS, SETTINGS, alarms
from tests.harness import public_data

EACH = pytest.mark.parametrize("detector", DETECTORS)
SCALES = pytest.mark.parametrize("scale", [1, 1e9, 1e-9])


def series(name):
    return np.array(json.loads(public_data(f"monitoring/{name}.json").read_text())["series"][0]["raw"])


@EACH
@SCALES
def test_the_quality_control_step_is_found_and_the_noise_raises_nothing(embed, detector, scale):
    with embed(SETTINGS) as client:
        (found,) = alarms(client, f"{detector}.step", series("quality_control_2") * scale)
        assert 97 <= found < 157
        assert alarms(client, f"{detector}.noise", series("quality_control_5") * scale) == []


@EACH
@SCALES
def test_freshly_drawn_steps_are_found_and_noise_raises_nothing(embed, rng, detector, scale):
    names, events = [f"{detector}.{number}" for number in range(50)], []
    with embed(SETTINGS) as client:
        for level, size in ((7, 300), (rng.choice([5.5, 8.5], 50), 150)):
            client.observe_many(names * size, rng.normal(level, 1, (size, 50)).ravel() * scale)
            events.append(client.status()["alert_events"])
        client.observe_many(f"{detector}.long", rng.normal(7, 1, 100_000) * scale)
        assert [*events, client.status()["alert_events"]] == [0, 50, 50]


def test_a_lone_outlier_is_no_change_but_leaving_a_constant_is(embed, rng):
    with embed(SETTINGS) as client:
        assert alarms(client, "page_hinkley.a", [*rng.normal(size=100), 1e12, *rng.normal(size=100)]) == []
        assert len(alarms(client, "page_hinkley.b", [3] * 100 + [4] * 100)) == 1


def test_a_change_can_restart_the_stream_within_a_batch_and_backfill_alerts_nobody(embed, rng):
    values = np.append(rng.normal(0, 1, 500), rng.normal(10, 1, 500))
    with embed('[[changes]]\nmatch = "*"\nrestart = true') as client:
        client.observe_many("old", values, at=0)
        assert client.status()["alert_events"] == 0
        client.observe_many("live", values)
        assert client.status()["alert_events"] == 1
        for estimate in map(client.query, ["old", "live"]):
            assert 490 < estimate.count < 500
            assert estimate.mle["mean"] == approx(values[-estimate.count :].mean())
