import stat
import time

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from conjugated.config import SettingsError, load
from conjugated_client import Forbidden
from conjugated_client.protocol.keys import read_key_pair, read_public_key
from tests.harness import Collected, conjugated, counts, wait_until

SECURE = '[security]\nkey = "server.key"\nclients = "clients.toml"'


class Secured:
    def __init__(self, daemon):
        self.daemon, self.folder = daemon, daemon.folder
        for arguments in (["server"], ["stranger"], *([name, "--right", name] for name in ("read", "write", "admin"))):
            assert conjugated("keygen", *arguments, cwd=self.folder).returncode == 0

    def client(self, name, server="server"):
        return self.daemon.client(key=self.folder / f"{name}.key", server_key=self.folder / f"{server}.pub")

    def plain(self, kind, name):
        public, secret = read_key_pair(self.folder / f"{name}.key")
        server = read_public_key(self.folder / "server.pub")
        return self.daemon.plain(kind, curve_publickey=public, curve_secretkey=secret, curve_serverkey=server)

    def admits(self, kind, name):
        socket = self.plain(kind, name).socket
        endpoint = socket.last_endpoint.decode()
        socket.disconnect(endpoint)
        with socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH) as monitor:
            socket.connect(endpoint)
            assert monitor.poll(30_000)
            event = recv_monitor_message(monitor)["event"]
            socket.disable_monitor()
        return event == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def revoke(self, name):
        entries = (self.folder / "clients.toml").read_text().split("\n\n")
        (self.folder / "clients.toml").write_text("\n\n".join(entry for entry in entries if f'"{name}"' not in entry))
        wait_until(lambda: self.daemon.events("clients_reloaded"))


@pytest.fixture
def secured(daemons):
    secured = Secured(daemons(SECURE))
    secured.daemon.start()
    with secured.client("write") as client:
        client.observe("x", 1.0)
    return secured


def test_an_unlisted_key_can_neither_read_nor_write_nor_subscribe(secured):
    sockets = (zmq.REQ, zmq.PUSH, zmq.SUB)
    assert [secured.admits(kind, "stranger") for kind in sockets] == [False, False, False]
    assert [secured.admits(kind, "read") for kind in sockets] == [True, False, True]
    assert [secured.admits(kind, "write") for kind in sockets] == [True, True, True]
    assert secured.daemon.events("key_rejected")


def test_a_wrong_key_is_an_error_and_not_a_time_out(secured):
    attempts = [
        (secured.client("stranger"), "does not accept this client's key"),
        (secured.client("read", server="stranger"), "server_key"),
        (secured.daemon.client(), "requires a key"),
    ]
    start = time.monotonic()
    for client, cause in attempts:
        with pytest.raises(Forbidden, match=cause):
            client.mle("x")
        client.observe("x", 2.0)
        with pytest.raises(Forbidden, match=cause):
            client.close()
        assert client.dropped == 1
    assert time.monotonic() - start < 20  # One time-out is 30 s.


def test_each_right_stops_where_the_next_begins(secured):
    with secured.client("read") as reader, secured.client("write") as writer, secured.client("admin") as admin:
        reader.observe("x", 5.0)
        with pytest.raises(Forbidden, match="needs the write right"):
            reader.flush()
        assert not secured.plain(zmq.REQ, "read").ask({"op": "observe", "stream": "x", "value": 5})["ok"]
        with pytest.raises(Forbidden, match="needs the admin right"):
            writer.delete("x")
        assert counts(reader) == {"x": 1}
        assert admin.delete("x") == 1


def test_revoking_a_key_stops_its_live_connections(secured):
    push = secured.plain(zmq.PUSH, "write")
    with secured.client("write") as writer, secured.client("read") as reader:
        push.send(["x", 1.0])
        writer.observe("x", 1.0)
        wait_until(lambda: counts(writer) == {"x": 3})
        secured.revoke("write")
        push.send(["x", 1.0])
        writer.observe("x", 1.0)
        for call in (writer.flush, writer.status):
            with pytest.raises(Forbidden, match="revoked"):
                call()
        wait_until(lambda: reader.status()["pushes_dropped"])
        assert counts(reader) == {"x": 3}


def test_a_stranger_cannot_subscribe_and_a_revoked_subscriber_hears_no_more(secured):
    with pytest.raises(Forbidden):
        next(secured.client("stranger").subscribe())
    plain = secured.plain(zmq.SUB, "read")
    plain.socket.subscribe(b"")
    assert plain.socket.poll(30_000)
    with secured.client("read") as reader, secured.client("write") as writer:
        revoked, kept = Collected(reader.subscribe()), Collected(writer.subscribe())
        wait_until(lambda: revoked and kept)
        secured.revoke("read")
        assert isinstance(wait_until(lambda: revoked.error), Forbidden)
        writer.observe("secret", 1.0)
        wait_until(lambda: kept[-1].stream == "secret")
    while plain.socket.poll(200):
        assert b"secret" not in plain.socket.recv()


def test_http_is_no_way_around_the_keys(secured):
    status, text = secured.daemon.http("/v1/table", {})
    assert (status, "http.token" in text) == (401, True)


def test_key_files_are_private_and_never_replaced(daemons):
    daemon = Secured(daemons(SECURE)).daemon
    assert {stat.S_IMODE((daemon.folder / name).stat().st_mode) for name in ("server.key", "clients.toml")} == {0o600}
    assert "never replaced" in conjugated("keygen", "server", cwd=daemon.folder).stderr
    (daemon.folder / "server.key").chmod(0o644)
    assert "others can read the secret key" in daemon.refusal_to_start()


@pytest.mark.parametrize("variables", [{"CONJUGATED_HOST": "0.0.0.0"}, {"CONJUGATED_ENDPOINTS_PUSH": "tcp://*:7411"}])
def test_listening_beyond_loopback_needs_keys_or_the_word_insecure(variables):
    with pytest.raises(SettingsError, match="--insecure"):
        load(None, variables, {})
    assert load(None, variables, {"insecure": True}).insecure
    assert load(None, {}, {}).endpoint("commands") == "tcp://127.0.0.1:7410"
