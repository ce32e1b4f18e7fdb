"""What a client does while its daemon is away."""

import contextlib
import http.client
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.servers import free_ports
from conjugated_client import Unavailable, UnknownStream
from tests.harness import ROOT, wait_until


def test_every_call_ends_in_unavailable_and_says_whether_the_data_is_kept(daemons):
    daemon = daemons()
    client = daemon.client(timeout=0.2)
    client.observe("x", 1.0)
    for call, queued in ((client.flush, True), (lambda: client.create("y", "normal"), False)):
        with pytest.raises(Unavailable, match=daemon.endpoint.replace(",", "|")) as error:
            call()
        assert (error.value.code, error.value.queued) == ("unavailable", queued)
    with pytest.raises(Unavailable):
        daemon.client(timeout=0.2).mle("x")
    daemon.start()
    client.sender.timeout = 30
    with client:
        assert client.query("x").count == 1
        with pytest.raises(UnknownStream):
            client.query("y")


def test_a_full_buffer_pushes_back_and_says_how_much_it_took(daemons):
    daemon = daemons()
    client = daemon.client(timeout=1, buffer=1000)
    with pytest.raises(Unavailable, match="buffer is full") as many:
        client.observe_many("x", np.ones(2500))
    with pytest.raises(Unavailable, match="buffer is full") as single:
        client.observe("x", 1.0)
    assert (many.value.taken, many.value.queued, single.value.queued) == (1000, False, True)
    daemon.start()
    client.sender.timeout = 30
    with client:
        assert client.query("x").count == 1001


def test_a_dropping_client_never_waits_and_counts_what_it_lost(daemons, caplog):
    daemon = daemons()
    start = time.monotonic()
    client = daemon.client(buffer=1000, when_full="drop")
    for _ in range(3000):
        client.observe("x", 1.0)
    client.observe_many("x", np.ones(500))
    assert time.monotonic() - start < 10  # Far below the time-out that blocking would wait for.
    assert client.dropped == 2500
    assert "dropped" in caplog.text
    daemon.start()
    with client:
        assert client.query("x").count == 1000
        client.observe("x", 1.0)
        assert client.query("x").count == 1001


def test_closing_without_a_daemon_reports_the_loss(daemons):
    client = daemons().client(timeout=0.2)
    client.observe_many("x", [1, 2, 3])
    with pytest.raises(Unavailable, match="3 observations") as error:
        client.close()
    assert (error.value.queued, client.dropped) == (False, 3)


def test_a_long_outage_costs_a_running_producer_nothing_that_fits_its_buffer(daemons, soak):
    daemon = daemons().start()
    with daemon.client() as client:
        client.observe("x", 1.0)
        client.flush()
        daemon.kill()
        sent, until = 1, time.monotonic() + (60 if soak else 1)
        while time.monotonic() < until:
            for _ in range(100):
                client.observe("x", 1.0)
            sent += 100
            time.sleep(0.005)
        daemon.start()
        assert (client.query("x").count, client.dropped) == (sent, 0)


def test_a_gunicorn_application_keeps_answering_and_accounts_for_every_observation(daemons, soak, flavour):
    daemon, port = daemons().start(), free_ports(1)
    command = [sys.executable, "-m", "gunicorn", "--preload", "-w2", f"-b127.0.0.1:{port}", "--no-control-socket"]
    environment = {**os.environ, "CONJUGATED_ENDPOINT": daemon.endpoint, "FLAVOUR": flavour}
    dropped = {}

    def request(path):
        start = time.monotonic()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path)
            worker, dropped[worker] = map(int, connection.getresponse().read().split())
        return time.monotonic() - start

    def is_up():
        with contextlib.suppress(ConnectionError):
            return request("/")

    def work(seconds):
        until, took = time.monotonic() + seconds, []
        while time.monotonic() < until or len(took) < 500:
            took.append(request("/work"))
            time.sleep(0.002)
        return took

    with subprocess.Popen([*command, "tests.client.web_application"], cwd=ROOT, env=environment) as gunicorn:
        try:
            wait_until(is_up)
            healthy = work(1)
            daemon.kill()
            outage = work(60 if soak else 1)
            sent = 10 * (len(healthy) + len(outage))
            with daemon.start().client() as client:
                wait_until(lambda: request("/") and client.query("requests").count + sum(dropped.values()) == sent)
        finally:
            gunicorn.terminate()
    print(f"median ms: {np.median(healthy) * 1e3:.2f} with the daemon, {np.median(outage) * 1e3:.2f} without")
    print(f"worst ms: {max(healthy) * 1e3:.1f} and {max(outage) * 1e3:.1f}; dropped {dropped} of {sent}")
    assert sum(dropped.values()) > 0
    assert max(outage) < 5  # A blocked request would wait for 30 s.
