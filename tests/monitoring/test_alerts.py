import time

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.harness import Collected, wait_until


def rule(when, extra=""):
    return f'[[alerts]]\nname = "trouble"\nmatch = "api.*"\nwhen = "{when}"\n{extra}\n'


ERRORS = rule("P(p > 0.02) above 0.95")


def firing(client):
    return {alert.stream for alert in client.firing()}


def firing_once_judged(client):
    """Waits for a stream that must fire, so that all before it have been judged too."""
    name = f"api.witness.{time.monotonic()}"
    client.observe(name, 50, trials=100)
    wait_until(lambda: name in firing(client))
    client.delete(name)
    return {stream for stream in firing(client) if "witness" not in stream}


def test_an_alert_fires_and_clears_with_hysteresis(embed):
    with embed(ERRORS) as client:
        events = Collected(client.alerts("api.pay"))
        client.observe("api.pay", 6, trials=100)
        wait_until(lambda: events)
        assert (events[0].name, events[0].state, events[0].value) == (
            "trouble",
            "firing",
            approx(stats.beta.sf(0.02, 7, 95)),
        )
        client.observe("api.pay", 0, trials=110)
        assert 0.83 < client.probability("api.pay", above=0.02) < 0.95
        assert firing_once_judged(client) == {"api.pay"}
        client.observe("api.pay", 0, trials=200)
        wait_until(lambda: len(events) == 2)
        assert (events[1].state, firing(client) & {"api.pay"}) == ("cleared", set())


def test_neither_the_prior_alone_nor_backfill_fires_it(embed):
    with embed(ERRORS) as client:
        client.create("api.empty", "bernoulli")
        client.observe("api.quiet", False)
        client.create("api.gloomy", "bernoulli", prior={"alpha": 500, "beta": 500})
        client.observe("api.gloomy", 21, trials=1000)
        client.observe("api.backfill", 90, trials=100, at=time.time() - 86_400)
        client.observe("other", 90, trials=100)
        assert client.probability("api.quiet", above=0.02) == approx(0.9604)
        assert firing_once_judged(client) == set()


def test_a_trusted_prior_may_fire_it(embed):
    with embed(rule("P(p > 0.02) above 0.95", "trust_prior = true")) as client:
        client.observe("api.quiet", False)
        assert firing_once_judged(client) == {"api.quiet"}


def test_it_clears_once_its_data_is_forgotten(embed):
    with embed(ERRORS) as client:
        client.create("api.pay", "bernoulli", window=2)
        client.observe("api.pay", 50, trials=100)
        wait_until(lambda: firing(client))
        wait_until(lambda: not firing(client))


@pytest.mark.parametrize(
    ("when", "model", "calm", "bad"),
    [
        ("quantile(0.99) above 1", "lognormal", np.linspace(0.1, 0.2, 50), np.linspace(0.1, 1.2, 50)),
        ("quantile(0.1) below 3", "poisson", [9, 11] * 25, [3, 5] * 25),
        ("P(mean < -1e3) above 0.9", "normal", [0, 1] * 25, [-2000, -2001] * 25),
        ("P(500 > 0.1) above 0.99", "categorical", ["200"] * 50, ["200", "500"] * 25),
        ("P(mean[1] > 5) above 0.9", "multivariate_normal", [[9, 0], [8, 1], [7, 0]] * 9, [[0, 9], [1, 8], [0, 7]] * 9),
    ],
)
def test_conditions_on_other_models(embed, when, model, calm, bad):
    with embed(rule(when)) as client:
        for name, values in (("api.calm", calm), ("api.bad", bad)):
            client.create(name, model)
            client.observe_many(name, values)
        assert wait_until(lambda: firing(client)) == {"api.bad"}


def test_a_rule_that_does_not_suit_a_stream_is_logged(embed, caplog):
    with embed(ERRORS) as client:
        client.observe_many("api.seconds", [1.0, 2.0])
        assert firing_once_judged(client) == set()
    assert "alert_not_evaluated" in caplog.text


def test_silence(embed):
    with embed(rule("silent for 1s")) as client:
        client.observe("api.stops", 1.0)
        client.observe("api.backfill", 1.0, at=0)
        assert wait_until(lambda: client.observe("api.busy", 1.0) or firing(client)) == {"api.stops"}
        wait_until(lambda: client.observe_many(["api.busy", "api.stops"], [1, 1]) or not firing(client))


def test_a_firing_alert_outlives_a_crash_and_is_exported_until_its_rule_goes(daemons):
    daemon = daemons(ERRORS).start()
    with daemon.client() as client:
        client.observe("api.pay", 50, trials=100)
        before = wait_until(client.firing)
        client.create("barrier", "normal")
        daemon.restart()
        assert next(client.alerts()) == before[0]
        assert firing_once_judged(client) == {"api.pay"}
        assert before[0] in client.firing()
        assert 'conjugated_alert_firing{alert="trouble",stream="api.pay"} 1.0' in daemon.http("/metrics")[1]
        daemon.settings_file.write_text("")
        daemon.restart()
        wait_until(lambda: not client.firing())
