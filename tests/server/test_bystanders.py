"""Long work holds up nobody else. The daemons here pause in that work until the test lets them go on."""

import json
import socket

import numpy as np
import pytest
import zmq

from tests.harness import patched, wait_until

HOLD = """
import importlib, pathlib, time
owner, folder = {owner}, pathlib.Path({folder!r})
work = owner.{name}
def held(*arguments, **options):
    if {condition} and (folder / "hold").exists():
        with (folder / "calls").open("a") as calls:
            calls.write("x")
        while (folder / "hold").exists():
            time.sleep(0.01)
    return work(*arguments, **options)
owner.{name} = held
"""


def calls(folder):
    return len((folder / "calls").read_text()) if (folder / "calls").exists() else 0


def test_a_query_is_answered_while_100_000_windows_are_copied_for_a_table(daemons, tmp_path):
    owner = 'importlib.import_module("conjugated.streams.texts").Texts'
    patch = HOLD.format(owner=owner, name="take", condition="arguments[1].size >= 100_000", folder=str(tmp_path))
    daemon = daemons('[[streams]]\nmatch = "*"\nwindow = "1h"', patched(patch)).start()
    with daemon.client() as client:
        client.observe_many([f"s{number}" for number in range(100_000)], np.ones(100_000))
    (tmp_path / "hold").touch()
    reader = daemon.plain()
    reader.send({"op": "table", "fields": ["count"]})
    wait_until(lambda: calls(tmp_path))
    with daemon.client(timeout=10) as client:
        assert client.query("s7").count == 1
    (tmp_path / "hold").unlink()
    assert reader.receive()["ok"]


def ask_by_zeromq(daemon):
    caller = daemon.plain(zmq.DEALER)
    caller.send({"op": "table"})
    caller.ask({"op": "flush"})  # It is answered in turn, so the table has its place by now.
    return caller.socket


def ask_by_http(daemon):
    caller = socket.create_connection(("127.0.0.1", daemon.port + 3))
    caller.sendall(b"POST /v1/table HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\n\r\n{}")
    assert daemon.http("/v1/flush", {})[0] == 200
    return caller


@pytest.mark.parametrize("ask", [ask_by_zeromq, ask_by_http])
def test_tables_whose_callers_left_hold_up_no_scrape_and_give_up_their_places(daemons, tmp_path, ask):
    owner = 'importlib.import_module("conjugated.service.operations.estimating")'
    patch = HOLD.format(owner=owner, name="tabulate", condition="True", folder=str(tmp_path))
    daemon = daemons(command=patched(patch)).start()
    with daemon.client() as client:
        client.observe_many("x", [1.0, 2.0])

    def has_room():
        status, text = daemon.http("/v1/pool", {"pattern": "*"})
        return status != 503 and "at least 3 streams" in json.loads(text)["error"]["message"]

    (tmp_path / "hold").touch()
    callers = [ask(daemon) for _ in range(24)]
    wait_until(lambda: not has_room())
    for caller in callers:
        caller.close()
    status, text = daemon.http("/metrics")
    assert (status, 'conjugated_stream_observations{model="normal",stream="x"} 2.0' in text) == (200, True)
    wait_until(has_room)
    (tmp_path / "hold").unlink()
