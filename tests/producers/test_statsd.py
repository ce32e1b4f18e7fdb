import socket

import pytest
import statsd
from datadog.dogstatsd import DogStatsd
from pytest import approx

from conjugated.config import SettingsError, load
from tests.harness import counts, wait_until

SETTINGS = """
[statsd]
endpoint = "udp://127.0.0.1:0"
seconds = 0.5

[[statsd.rules]]
match = "web.paid"
each = true

[[statsd.rules]]
match = "web.*"
stream = "{name}.{route}"

[[streams]]
match = "web.paid"
model = "bernoulli"
"""


@pytest.fixture
def listening(daemons):
    daemon = daemons(SETTINGS).start()
    with daemon.client() as client:
        yield client, int(client.status()["endpoints"]["statsd"].rpartition(":")[2])


def test_the_statsd_client(listening):
    client, port = listening
    with statsd.StatsClient("127.0.0.1", port).pipeline() as sender:
        sender.timing("time", 10)
        sender.timing("time", 30)
        sender.gauge("depth", 10)
        sender.gauge("depth", -4, delta=True)
        sender.set("users", "ann")
        sender.incr("hits", 7)
    wait_until(lambda: counts(client).get("hits", 0) >= 2)  # The second is a quiet interval's.
    assert (client.mle("time")["mean"], client.mle("depth")["mean"], client.mle("users")) == (20, 8, {"ann": 1})
    assert client.posterior("hits").params["shape"] == 7.5


def test_the_datadog_client_with_tags_and_sampling(listening):
    client, port = listening
    sender = DogStatsd("127.0.0.1", port, disable_telemetry=True, origin_detection_enabled=False)
    sender.histogram("web.time", 5, tags=["route:pay", "host:a"])
    sender.distribution("web.time", 7, tags=["host:b", "route:pay"])
    sender.timing("web.time", 9)
    for _ in range(2):
        sender.gauge("cold", -5, tags=["unit:c"])
    for paid in (1, 0, 0, 0):
        sender.increment("web.paid", paid)
    wait_until(lambda: counts(client).get("web.paid") == 4)
    assert client.table(["web.time.pay", "web.time.none", "cold"], ["mle.mean"])["mle.mean"] == [6, 9, -5]
    assert client.mle("web.paid") == {"p": 0.25}


def test_a_sampled_counter_has_the_full_rate_and_bad_lines_are_counted(listening):
    client, port = listening
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(
            b"all:100|c\nsome:10|c|@0.1\nbad\nx:y|ms\nx:1|q\nx:-1|c\n\xff:1|g\nx:nan|ms\n", ("127.0.0.1", port)
        )
    wait_until(lambda: counts(client))
    rates = client.table("*", ["mle", "standard_error"])
    assert rates["mle.rate"][1] == approx(rates["mle.rate"][0])
    assert rates["standard_error.rate"][1] == approx(10**0.5 * rates["standard_error.rate"][0])
    assert (client.status()["pushes_dropped"], client.status()["pushes_refused"]) == (5, 1)


def test_it_is_off_by_default_and_stays_on_loopback():
    assert load(None, {}, {}).statsd.endpoint is None
    with pytest.raises(SettingsError, match="--insecure"):
        load(None, {"CONJUGATED_STATSD_ENDPOINT": "udp://0.0.0.0:8125"}, {})
