"""The daemon as a program in another language meets it."""

import time

import numpy as np
import pytest
import zmq

from benchmarks.servers import Server
from tests.harness import wait_until


def test_a_plain_req_socket_observes_and_asks(daemon):
    plain = daemon.plain()
    assert plain.ask({"op": "observe", "stream": "x", "value": 2})["ok"]
    assert plain.ask({"op": "observe_many", "stream": "x", "values": [4, "?"]})["result"] == {
        "accepted": 1,
        "refused": [{"reason": "is normal, so it takes a number", "positions": [1]}],
    }
    assert plain.ask({"op": "mle", "stream": "x"}) == {"ok": True, "result": {"mean": 3, "variance": 1}}
    error = {"code": "unknown_stream", "message": "there is no stream 'y'"}
    assert plain.ask({"op": "mle", "stream": "y"}) == {"ok": False, "error": error}


def test_arrays_travel_in_frames_of_their_own(daemon):
    plain = daemon.plain(zmq.DEALER)
    header = {"op": "observe_many", "id": 7, "arrays": [["stream", "text"], ["codes", "u2"], ["values", "f4"]]}
    reply = plain.ask(header, b"a\0b\0", np.array([1, 0, 1], "<u2"), np.array([1, 5, 3], "<f4"))
    assert reply == {"ok": True, "id": 7, "result": {"accepted": 3, "refused": []}}
    assert plain.ask({"op": "table", "fields": ["mle.mean"]})["result"] == {"stream": ["a", "b"], "mle.mean": [5, 2]}


def test_a_numbered_request_is_applied_once_and_gets_its_first_answer(daemons):
    daemon = daemons().start()
    producer = daemon.plain().ask({"op": "register"})["result"]
    batch = {"op": "observe_many", "stream": "x", "values": [1, None], "producer": producer, "sequence": 1, "floor": 1}
    first = daemon.plain().ask(batch)
    assert daemon.plain().ask(batch) == first
    plain = daemon.restart().plain()
    assert plain.ask(batch) == first
    assert plain.ask({**batch, "sequence": 2, "floor": 2})["ok"]
    assert "below the producer's floor" in plain.ask(batch)["error"]["message"]
    assert plain.ask({**batch, "producer": "stranger"})["error"]["code"] == "unknown_producer"
    assert plain.ask({"op": "query", "stream": "x"})["result"]["count"] == 2


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\xc1", "not a valid msgpack map"),
        ([1, 2], "not a valid msgpack map"),
        ({"op": "average"}, "op must be one of"),
        ({"op": "mle"}, "stream"),
        ({"op": "mle", "stream": "x", "colour": 1}, "colour"),
        ({"op": "query", "stream": "x", "level": 95}, "level"),
        ({"op": "mle", "stream": "x", "version": 2}, "version 1"),
        ({"op": "observe_many", "stream": ["a", "b"], "values": [1]}, "2 names and 1 values"),
        ({"op": "observe_many", "stream": ["a"], "values": [1], "codes": [1]}, "codes must be from 0 to 0"),
        ({"op": "observe_many", "stream": "a", "arrays": [["values", "f8"]]}, "0 frames follow"),
    ],
)
def test_a_malformed_message_gets_its_cause_and_changes_nothing(daemon, message, cause):
    plain = daemon.plain()
    error = plain.ask(message)["error"]
    assert error["code"] == "bad_request"
    assert cause in error["message"]
    assert plain.ask({"op": "table"})["result"]["stream"] == []


def test_pushes_count_and_bad_ones_are_logged_at_a_bounded_rate(daemons):
    daemon = daemons().start()
    push = daemon.plain(zmq.PUSH)
    for _ in range(500):
        for message in (["x", 1.5], b"\xc1", ["x", "text"], ["x"]):
            push.send(message)
    with daemon.client() as client:
        wait_until(lambda: client.status()["pushes_dropped"] == 1000)
        assert (client.query("x").count, client.status()["pushes_refused"]) == (500, 500)
    assert len(daemon.events("push_dropped")) == len(daemon.events("push_refused")) == 1


def test_an_idle_daemon_uses_under_one_percent_of_a_core(daemon):
    with daemon.client() as client:
        client.observe("x", 1.0)
        client.query("x")
        server = Server(daemon.port, daemon.process)
        before = server.cpu_seconds
        time.sleep(2)
        assert server.cpu_seconds - before < 0.02
