import itertools
import json
import os
import pty
import signal
import subprocess
import time

import msgpack
import numpy as np
import zmq

from tests.harness import COMMAND, Collected, patched, wait_until


def latest(estimates):
    return {estimate.stream: estimate.count for estimate in list(estimates)}


def test_the_current_state_comes_first_and_then_changes_to_matching_streams(client):
    client.observe_many(["a.1.x", "a.1.y", "b"], [1.0, 1.0, 1.0])
    updates = client.subscribe("a.*.x")
    assert next(updates) == client.query("a.1.x")
    client.observe_many(["a.1.y", "b", "a.2.x"], [2.0, 2.0, 2.0])
    assert next(updates) == client.query("a.2.x")
    client.reset("a.1.x")
    assert next(updates).count == 0


def test_a_list_of_names_may_hold_large_streams_and_ones_to_come(client):
    client.observe("small", 1.0)
    updates = client.subscribe(["small", "wide"])
    assert next(updates).stream == "small"
    client.observe_many("wide", [str(label) for label in range(2000)])
    assert len(next(updates).mle) == 2000


def test_a_plain_subscriber_gets_numbered_updates_at_a_bounded_rate(daemon):
    subscriber = daemon.plain(zmq.SUB).socket
    subscriber.subscribe(b"oven")
    first = msgpack.unpackb(subscriber.recv_multipart()[1])["numbers"]["oven"]
    start, updates = time.monotonic(), []
    with daemon.client() as client:
        for _ in range(500):
            client.observe_many(["oven.1", "other"], [1.0, 1.0])
            client.flush()
    while not updates or updates[-1]["estimate"]["count"] < 500:
        topic, content = subscriber.recv_multipart()
        updates += [msgpack.unpackb(content)] * (topic == b"oven.1")
    assert [update["numbers"]["oven"] - first for update in updates] == list(range(1, len(updates) + 1))
    assert len(updates) <= 10 * (time.monotonic() - start) + 1


def test_a_subscriber_that_fell_behind_still_ends_with_the_latest_values(daemons):
    daemon = daemons(command=patched("from conjugated.server import publisher; publisher.WORK_SECONDS = 1")).start()
    names = [f"{number:0900}" for number in range(2000)]
    with daemon.client() as client:
        client.observe(names[0], 1.0)
        updates, witness = client.subscribe(), Collected(client.subscribe())
        next(updates)
        for round in range(1, 11):
            client.observe_many(names[1:], np.ones(1999))
            wait_until(lambda round=round: latest(witness).get(names[-1]) == round)
        seen = Collected(updates)
        wait_until(lambda: all(latest(seen).get(name) == 10 for name in names[1:]))
        assert len(seen) < 10 * 1999  # Some were dropped on the way.


def test_a_subscription_goes_on_after_a_restart(daemons):
    daemon = daemons().start()
    with daemon.client() as client:
        client.observe("x", 1.0)
        updates = client.subscribe("x")
        next(updates)
        daemon.restart()
        client.observe("x", 1.0)
        assert 2 in (estimate.count for estimate in itertools.islice(updates, 2))


def test_watch_prints_lines_to_a_pipe_and_a_table_to_a_terminal(daemon):
    command = [*COMMAND, "watch", "--endpoint", daemon.endpoint]
    screen, terminal = pty.openpty()
    with (
        daemon.client() as client,
        subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as piped,
        subprocess.Popen(command, stdout=terminal) as shown,
    ):
        try:
            client.observe("[bold]x", 12.5)
            assert json.loads(piped.stdout.readline())["mle"]["mean"] == 12.5
            text = b""
            while b"12.5" not in text:
                text += os.read(screen, 4096)
            assert b"[bold]x" in text
        finally:
            piped.send_signal(signal.SIGINT)
            shown.send_signal(signal.SIGINT)
    assert (piped.returncode, shown.returncode) == (0, 0)
    os.close(screen)
    os.close(terminal)
