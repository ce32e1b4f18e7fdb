"""Producers' clocks that are wrong, and a daemon's own that leaps."""

import signal
import time

import numpy as np
import pytest
from pytest import approx

from tests.harness import COMMAND, patched, wait_until

RETENTIONS = pytest.mark.parametrize("retention", [{"window": "30s"}, {"half_life": "30s"}], ids=str)
# The daemon's wall clock is ahead by the seconds that a file holds.
OFFSET_CLOCK = """
import pathlib, time
real, offset = time.time, pathlib.Path({path!r})
time.time = lambda: real() + float(offset.read_text())
"""


class Clock:
    """Sets the wall clock of a daemon that was started with `command`."""

    def __init__(self, folder):
        self.file = folder / "offset"
        self.command = patched(OFFSET_CLOCK.format(path=str(self.file)))
        self.set(0)

    def set(self, seconds):
        draft = self.file.with_suffix(".draft")
        draft.write_text(str(seconds))
        draft.replace(self.file)  # In one step, so that the daemon never reads half a number.


@RETENTIONS
def test_a_fast_clock_hides_nobody_elses_data(client, retention):
    client.create("x", "normal", **retention)
    client.observe_many("x", np.full(1000, 10.0))
    client.observe("x", 99.0, at=time.time() + 55)
    client.flush()
    client.observe_many("x", np.full(1000, 10.0))
    estimate = client.query("x")
    assert (estimate.count, estimate.weight) == (2001, approx(2001, rel=0.2))
    assert estimate.mle["mean"] == approx((20_000 + 99) / 2001, rel=1e-3)
    assert client.table("*", ["count"])["count"] == [client.combine("*").count] == [2001]


@RETENTIONS
@pytest.mark.parametrize("ahead", [0.2, 55])
def test_a_producer_with_a_fast_clock_can_amend_what_it_sent(client, retention, ahead):
    client.create("x", "bernoulli", **retention)
    at = time.time() + ahead
    client.observe("x", False, at=at)
    client.amend("x", False, True, at=at)
    estimate = client.query("x")
    assert (estimate.count, estimate.mle) == (1, {"p": 1})


@pytest.mark.parametrize("wrong_by", [-90, 1e6])
def test_a_batch_with_an_age_counts_by_the_daemons_clock(daemon, wrong_by):
    with daemon.client() as client:
        client.create("x", "normal", window="1m")
        for age, value in ((0, 1.0), (30, 3.0), (70, 99.0)):
            batch = {"op": "observe_many", "stream": "x", "values": [value], "time": time.time() - age + wrong_by}
            assert daemon.plain().ask({**batch, "age": age})["result"].get("late", 0) == (age > 60)
        assert client.mle("x")["mean"] == 2


def test_what_waited_while_the_daemon_was_paused_counts_as_of_when_it_was_observed(daemons):
    daemon = daemons().start()
    with daemon.client() as client:
        client.create("x", "normal", half_life=1)
        daemon.process.send_signal(signal.SIGSTOP)
        observed = time.time()
        client.observe("x", 1.0)
        time.sleep(2)
        daemon.process.send_signal(signal.SIGCONT)
        assert client.summary("x")["parts"][0]["time"] == approx(observed, abs=0.7)


def test_data_that_is_too_late_for_its_window_is_counted(client, caplog):
    client.create("x", "normal", window="1m")
    client.create("labels", "categorical", window="1m")
    client.observe_many("x", [1, 2, 3, 4], at=time.time() - np.array([90, 0, 3600, 30]))
    client.observe("labels", {"a": 1, "b": 1}, at=time.time() - 90)
    client.observe("plain", 1.0, at=0)
    assert (client.query("x").count, client.status()["late"]) == (2, 3)
    assert "data_too_late" in caplog.text


def test_reads_follow_the_daemons_clock_again_after_it_leapt_ahead_and_back(daemons, tmp_path):
    clock = Clock(tmp_path)
    daemon = daemons('[[streams]]\nmatch = "idle"\nexpire_after = "10m"', command=clock.command).start()
    with daemon.client() as client:
        client.create("window", "normal", window="30s")
        client.create("half_life", "normal", half_life="30s")

        def observe(value, times):
            batch = {"op": "observe_many", "stream": ["window", "half_life"] * times, "values": [value] * 2 * times}
            assert daemon.plain().ask(batch)["ok"]

        observe(10.0, 100)
        client.observe("idle", 1.0)
        client.flush()
        clock.set(3600)
        observe(99.0, 1)
        time.sleep(0.6)  # Housekeeping sees the wrong time too.
        clock.set(0)
        observe(10.0, 100)
        assert client.query("window").count == 201
        assert client.query("half_life").mle["mean"] == approx((1000 + 99) / 101)
        assert client.query("idle").count == 1

        # The value that was stamped an hour ahead leaves with the rest, for good.
        time.sleep(0.6)
        clock.set(45)
        wait_until(lambda: client.query("window").count == 0)
        clock.set(45 + 300)
        assert client.query("half_life").weight == approx(101 / 2**10, rel=0.3)
    clock.set(3600)
    with daemon.restart().client() as client:
        assert client.query("window").count == 0


@RETENTIONS
def test_a_daemons_clock_that_is_behind_for_a_moment_loses_nothing(daemons, tmp_path, retention):
    clock = Clock(tmp_path)
    with daemons(command=clock.command).start().client() as client:
        client.create("x", "normal", **retention)
        client.observe_many("x", np.ones(100))
        client.flush()
        clock.set(-86_400)
        client.observe("x", 1.0)
        client.flush()
        time.sleep(0.6)
        clock.set(0)
        assert client.query("x").weight == approx(100, rel=0.3)


@pytest.mark.parametrize("wrong_by", [-3600, 3600])
def test_one_daemon_of_a_cluster_with_a_wrong_clock_hides_nothing(clusters, tmp_path, wrong_by):
    clock = Clock(tmp_path)
    cluster = clusters(command=COMMAND)
    clock.set(wrong_by)
    cluster.nodes[0].command = clock.command
    names = [f"x{number}" for number in range(20)]
    with cluster.start().client() as client:
        client.configure("x*", window="5m")
    for node in cluster.nodes:
        with node.client() as client:
            client.observe_many(names, np.ones(20))
            client.observe_many(names, np.ones(20), at=time.time() - np.arange(20) * 1000)
            client.flush()
            assert client.status()["late"] == 19
    for node in cluster.nodes:
        with node.client() as client:
            assert [client.query(name).count for name in names] == [6] + [3] * 19
            assert client.combine("x*").count == 63
