"""An observation without `at=` counts as of when it was observed, by the daemon's clock."""

import time

import msgpack
import pytest
import zmq

from conjugated_client import Client
from conjugated_client.batches import Detailed, from_pending

WRONG_CLOCK = """
true_time = time.time
time.time = lambda: true_time() + float(ARGUMENTS[0])
from conjugated_client import Client
with Client(ENDPOINT) as client:
    for stream in ("single", "many", "mixed"):
        client.create(stream, "normal", window="1m")
    client.observe("single", 1.0)
    client.observe_many("many", [1.0] * 1000)
    client.observe("mixed", 1.0, at=true_time())
    client.observe("mixed", 1.0)
    client.observe("mixed", 1.0, weight=2)
"""


@pytest.mark.parametrize("error", [-90, 3600])
def test_a_producers_wrong_clock_loses_nothing(program, counted, error):
    program(WRONG_CLOCK, error)
    assert counted() == {"single": 1, "many": 1000, "mixed": 3}


def test_each_copy_of_a_batch_says_its_age_then():
    with zmq.Context() as context, context.socket(zmq.ROUTER) as daemon:
        daemon.linger, daemon.rcvtimeo = 0, 20_000
        client = Client(f"tcp://127.0.0.1:{daemon.bind_to_random_port('tcp://127.0.0.1')}")

        def answer(delay=0, **reply):
            peer, header, *_ = daemon.recv_multipart()
            request = msgpack.unpackb(header)
            time.sleep(delay)
            daemon.send_multipart([peer, msgpack.packb({"id": request["id"], "ok": "error" not in reply, **reply})])
            return request

        start = time.monotonic()
        client.observe("x", 1.0)
        answer(0.2, result="producer")
        first = answer(0.3, error={"code": "unavailable", "message": "not now"})
        second = answer(result={"accepted": 1, "refused": []})
        elapsed = time.monotonic() - start
        client.close()
    assert 0.2 <= first["age"] <= second["age"] - 0.3 <= elapsed - 0.3
    assert first | {"age": None} == second | {"age": None}


def test_a_streams_observations_with_features_keep_their_order():
    details = [(None, None), (5.0, None), (None, 2), (None, None), (5.0, 2), (None, None)]
    rows = [Detailed(number, None, at, trials, None, [1.0]) for number, (at, trials) in enumerate(details)]
    batches = list(from_pending(["x"] * 6, rows))
    assert [value for batch in batches for value in batch.values] == [0, 1, 2, 3, 4, 5]
