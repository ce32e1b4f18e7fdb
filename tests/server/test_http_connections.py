"""HTTP callers that are silent, slow, greedy or gone."""

import contextlib
import http.client
import json
import os
import queue
import resource
import socket
import threading
from pathlib import Path

import msgpack
import pytest

from benchmarks.servers import free_ports
from conjugated.config import load
from conjugated.server.http.listener import serve_http
from tests.harness import patched, wait_until

USUAL_DESCRIPTORS = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
"""


def request(op, body=b"{}", length=None):
    return f"POST /v1/{op} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def connect():
    """Opens a connection, sends some bytes, and leaves it open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with contextlib.ExitStack() as stack:

        def connect(port, content=b""):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
            with contextlib.suppress(ConnectionError):  # It may be closed while it sends.
                connection.sendall(content)
            return connection

        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


def megabytes(daemon, key):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines())
    return int(status[key].split()[0]) / 1024


def limits_logged(daemon):
    return [event["limit"] for event in daemon.events("http_turned_away")]


def test_silent_connections_give_way_to_health_checks(daemons, connect):
    daemon = daemons().start()
    silent = [connect(daemon.port + 3) for _ in range(515)]
    assert [daemon.http(path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
    assert limits_logged(daemon) == ["http.connections"]
    assert silent[0].recv(1) == b""
    silent[-1].sendall(request("status"))
    assert reply_on(silent[-1])[0] == 200


def test_stalled_requests_leave_descriptors_for_the_rest_of_the_daemon(daemons, connect):
    daemon = daemons(command=patched(USUAL_DESCRIPTORS)).start()
    openings = [b"", b"GET /healthz HTTP/1.1\r\nhos", request("mle", b'{"str', 100)]
    stalled = [connect(daemon.port + 3, openings[number % 3]) for number in range(1500)]
    assert [daemon.http(path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
    assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < 512
    assert [daemon.plain().ask({"op": "observe", "stream": "x", "value": 1})["ok"] for _ in range(50)] == [True] * 50
    assert "Too many open files" not in daemon.log_file.read_text()
    status, text = reply_on(stalled[2])
    assert (status, "http.connections" in text) == (503, True)


TABLE = request("table", b'{"fields": ["count"]}')
GREEDY = {  # Each would take 600 MB or more.
    "bodies": (150, request("observe_many", b" " * 4_000_000, 4_000_001), "http.buffered_bytes"),
    "unread replies": (60, TABLE * 3, "http.buffered_bytes"),
    "pipelines": (30, TABLE * 2 + b"GET / HTTP/1.1\r\n\r\n" * 10_000, "http.buffered_bytes"),
    "headers": (60, b"GET / HTTP/1.1\r\nendless: " + b"x" * 10_000_000, "http.header_bytes"),
}


@pytest.mark.parametrize("kind", GREEDY)
def test_greedy_callers_take_bounded_memory(daemons, connect, kind):
    daemon = daemons().start()
    port = daemon.port + 3
    callers, content, limit = GREEDY[kind]
    with daemon.client() as client:
        client.observe_many([f"{number:01000}" for number in range(10_000)], [1.0] * 10_000)
    assert len(reply_on(connect(port, TABLE))[1]) > 10_000_000
    before = megabytes(daemon, "VmHWM")

    for _ in range(callers):
        connection = connect(port, content)
        if content.startswith(TABLE):  # One table at a time, so that the daemon's own work takes little.
            with contextlib.suppress(ConnectionError):
                connection.recv(1)

    assert [daemon.http(path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
    assert reply_on(connect(port, request("observe", b'{"stream": "x", "value": 1}'.ljust(4_000_000))))[0] == 200
    assert megabytes(daemon, "VmHWM") - before < 350
    assert set(limits_logged(daemon)) == {limit}


@pytest.fixture
def listener():
    """The HTTP server's port, with the test in the daemon's place: what is submitted arrives in a queue."""
    submitted = queue.Queue()
    port = free_ports()

    def submit(header, right, respond):
        submitted.put((msgpack.unpackb(header)["op"], respond))

    with serve_http(load(None, {}, {"port": port}), submit):
        yield port + 3, submitted


@pytest.mark.parametrize("op", ["table", "observe_many"])
@pytest.mark.parametrize("body", [b"{}", b"{}".ljust(3_000_000)], ids=["small", "large"])
def test_the_daemon_can_tell_that_a_caller_has_gone(listener, connect, op, body):
    port, submitted = listener
    staying = connect(port, request(op, body))
    _, respond_to_staying = submitted.get(timeout=30)
    leaving = connect(port, request(op, body))
    _, respond_to_leaving = submitted.get(timeout=30)
    assert respond_to_leaving.abandoned is False
    leaving.close()
    wait_until(lambda: respond_to_leaving.abandoned)
    assert respond_to_staying.abandoned is False
    for respond in (respond_to_leaving, respond_to_staying):
        respond(msgpack.packb({"ok": True, "result": 7}))
    assert reply_on(staying) == (200, '{"ok":true,"result":7}')


def test_a_health_check_passes_hundreds_of_waiting_requests(listener, connect):
    port, submitted = listener
    callers = [connect(port, request("mle")) for _ in range(700)]
    status, text = reply_on(callers[-1])
    assert (status, "http.waiting_requests" in json.loads(text)["error"]["message"]) == (503, True)

    probe = connect(port, b"GET /healthz HTTP/1.1\r\n\r\n")
    ahead = []
    while (item := submitted.get(timeout=30))[0] != "status":
        ahead.append(item[1])
    item[1](msgpack.packb({"ok": True, "result": {"healthy": True}}))
    assert (reply_on(probe)[0], len(ahead) < 20) == (200, True)

    def answer_all():
        for respond in ahead:
            respond(msgpack.packb({"ok": True}))
        for _, respond in iter(submitted.get, None):
            respond(msgpack.packb({"ok": True}))

    threading.Thread(target=answer_all, daemon=True).start()
    assert {reply_on(caller)[0] for caller in callers[:300]} == {200}
    submitted.put(None)


def test_callers_that_left_free_their_places(daemon, connect):
    for _ in range(1000):
        connect(daemon.port + 3, request("flush")).close()
    wait_until(lambda: daemon.http("/v1/status", {})[0] == 200)
    callers = [connect(daemon.port + 3, request("flush")) for _ in range(200)]
    assert {reply_on(caller)[0] for caller in callers} == {200}
