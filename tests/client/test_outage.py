"""What a client does while its daemon is away."""

import time

import numpy as np
import pytest

from conjugated_client import Unavailable, UnknownStream


def test_every_call_ends_in_unavailable_and_says_whether_the_data_is_kept(daemons):
    daemon = daemons()
    client = daemon.client(timeout=0.2)
    client.observe("x", 1.0)
    for call, queued in ((client.flush, True), (lambda: client.create("y", "normal"), False)):
        with pytest.raises(Unavailable, match=daemon.endpoint) as error:
            call()
        assert (error.value.code, error.value.queued) == ("unavailable", queued)
    with pytest.raises(Unavailable):
        daemon.client(timeout=0.2).mle("x")
    daemon.start()
    time.sleep(0.2)  # Longer than the pause between attempts to connect.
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
