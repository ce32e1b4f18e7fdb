import multiprocessing
import time

import numpy as np
import pytest
import zmq

from benchmarks.servers import Server
from conjugated_client import Client, OverLimit, Refused
from conjugated_client.protocol import limits
from tests.harness import counts, wait_until


def test_past_the_limit_on_streams_only_new_ones_are_refused(embed):
    with embed("[limits]\nstreams = 2") as client:
        client.observe_many(["a", "b", "c", "a"], [1, 1, 1, 1])
        with pytest.raises(Refused, match=r"'c'.*limits\.streams"):
            client.flush()
        with pytest.raises(OverLimit, match=r"limits\.streams"):
            client.create("d", "normal")
        assert counts(client) == {"a": 2, "b": 1}
        client.delete("b")
        assert client.create("d", "normal")


def test_past_the_limit_on_labels_only_new_ones_are_refused(embed):
    with embed("[limits]\nlabels = 2") as client:
        client.observe_many("x", ["a", "b", "c", "a"])
        client.observe("x", {"a": 5, "d": 1})
        with pytest.raises(Refused, match=r"limits\.labels") as refusal:
            client.flush()
        assert refusal.value.count == 2
        assert client.posterior("x").params == {"alpha": {"a": 3, "b": 2}}


def test_past_the_limit_on_producers_the_longest_silent_takes_a_new_id(daemons):
    daemon = daemons("[limits]\nproducers = 2").start()
    clients = [daemon.client() for _ in range(3)]
    for client in clients * 3:
        client.observe("x", 1.0)
        client.flush()
    assert (counts(client), client.status()["producers"]) == ({"x": 9}, 2)
    assert daemon.events("producer_forgotten")[0]["limit"] == "limits.producers"


def test_a_reply_past_the_limit_is_refused(client, monkeypatch):
    monkeypatch.setattr(limits, "REPLY_BYTES", 10_000)
    client.observe_many([f"s{number}" for number in range(2000)], np.ones(2000))
    with pytest.raises(OverLimit, match="the limit is 10000"):
        client.table()


def test_an_observation_too_large_to_send_is_refused_alone(client):
    client.observe_many("x", ["a", "b" * limits.HEADER_BYTES, "a"])
    with pytest.raises(Refused, match="limit"):
        client.flush()
    assert counts(client) == {"x": 2}


def test_idle_streams_expire_only_by_rule(embed):
    rule = '[[streams]]\nmatch = "session.*"\nexpire_after = "1s"'
    with embed(rule) as client:
        client.observe_many(["session.idle", "kept"], [1, 1])
        wait_until(lambda: client.observe("session.busy", 1.0) or "session.idle" not in counts(client))
        assert set(counts(client)) == {"kept", "session.busy"}
    with embed(rule) as client:
        assert "session.idle" not in counts(client)


def test_a_client_that_stops_reading_costs_bounded_memory_and_holds_up_nobody(daemons):
    daemon = daemons().start()
    server, deaf = Server(daemon.port, daemon.process), daemon.plain(zmq.DEALER, rcvhwm=1, rcvbuf=4096)
    with daemon.client() as client:
        client.observe_many("wide", [f"{number:01000}" for number in range(900)])
        client.mle("wide")
        before = server.memory_bytes
        for _ in range(1000):
            deaf.send({"op": "mle", "stream": "wide"})  # A megabyte each.
            client.observe("x", 1.0)
            client.flush()
        for _ in range(20_000):
            deaf.send({"op": "observe", "stream": "deaf", "value": 1})
        wait_until(lambda: counts(client).get("deaf") == 20_000)
        assert counts(client)["x"] == 1000
        assert server.memory_bytes - before < 150e6


def flood(endpoint, until, results):
    names, codes, sent = [f"s{number}" for number in range(1000)], np.arange(100_000) % 1000, 0
    with Client(endpoint, timeout=120, buffer=400_000) as client:
        while time.monotonic() < until:
            client.observe_many(names, np.ones(codes.size), codes=codes)
            sent += codes.size
    results.put(sent)


def test_overload_slows_producers_keeps_memory_flat_and_queries_answered(daemons, soak):
    daemon, context = daemons().start(), multiprocessing.get_context("fork")
    until, results = time.monotonic() + (600 if soak else 12), context.Queue()
    producers = [context.Process(target=flood, args=[daemon.endpoint, until, results], daemon=True) for _ in range(50)]
    for producer in producers:
        producer.start()
    memory, waits = [], []
    with daemon.client() as client:
        wait_until(lambda: counts(client))
        while (start := time.monotonic()) < until:
            assert client.query("s0").mle["mean"] == 1
            waits.append(time.monotonic() - start)
            memory.append(Server(daemon.port, daemon.process).memory_bytes / 1e6)
            time.sleep(0.05)
        sent = sum(results.get(timeout=120) for _ in producers)
        assert sum(counts(client).values()) == sent
    thirds = [round(max(third)) for third in np.array_split(memory, 3)]
    print(f"{sent} sent; MB by thirds {thirds}; query median {np.median(waits):.3f} s, worst {max(waits):.3f} s")
    assert thirds[2] < 1.2 * thirds[1]
