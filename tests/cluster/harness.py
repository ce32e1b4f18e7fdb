"""Real NATS servers and daemons on loopback. A `Cluster` has the methods of one daemon, so tests can use either."""

import contextlib
import json
import secrets
import time

import zmq

from benchmarks import nats_servers
from tests import harness
from tests.harness import COMMAND, DaemonProcess, missing, wait_until


class NatsServers(nats_servers.NatsServers):
    """The benchmarks' NATS servers, for tests, which cannot run without the program."""

    def __init__(self, *arguments, **options):
        if not nats_servers.nats_program():
            missing("the program nats-server")
        super().__init__(*arguments, **options)

    def bring_back(self, number):
        """Start a server and wait until it is healthy.

        Now and then 2.10.27 starts and never answers its peers, which another start cures.
        """
        for _ in range(3):
            deadline = time.monotonic() + 20
            self.start(number)
            while time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    return self.report(number, "healthz")
                time.sleep(0.1)
            print(f"NATS server {number} did not become healthy")
            self.kill(number)
        raise AssertionError(f"NATS server {number} did not become healthy in three starts")


class Cluster:
    """Three daemons. `settings` is the top of their settings file, and `more` goes in its [cluster] section."""

    def __init__(self, folder, nats, settings="", command=COMMAND, partitions=4, more="", name=None):
        self.name = name or f"t{secrets.token_hex(4)}"
        cluster = f'servers = {json.dumps(nats.urls)}\nname = "{self.name}"\npartitions = {partitions}\n{more}'
        self._folder = folder
        self._settings = f'sync = "{nats.sync}"\n{settings}\n[cluster]\n{cluster}'
        self._command = command
        self.nodes = []
        for _ in range(3):
            self.add()
        self.endpoint = ",".join(node.endpoint for node in self.nodes)

    def add(self):
        """Add a daemon, without starting it."""
        node = DaemonProcess(self._folder / str(len(self.nodes)), self._settings, self._command)
        self.nodes.append(node)
        return node

    def start(self):
        spawned = [node.spawn() for node in self.nodes]
        for node in spawned:
            node.until_ready()
        return self.settled()

    def status(self):
        """The members and the partitions' replicas, as the first daemon sees them."""
        with self.nodes[0].client() as client:
            return client.status()["cluster"]

    def settled(self):
        """Wait until every daemon is a member, and every partition has exactly two replicas."""

        def is_settled():
            status = self.status()
            replica_counts = {len(partition["lag"]) for partition in status["partitions"]}
            return len(status["members"]) == len(self.nodes) and replica_counts == {2}

        wait_until(is_settled, 60)
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    def restart(self):
        self.kill()
        return self.start()

    def client(self, **options):
        return harness.Client([node.endpoint for node in self.nodes], **options)

    def plain(self, kind=zmq.REQ, **options):
        return self.nodes[0].plain(kind, **options)

    def close(self):
        """Stop the daemons, and fail the test if any of them logged an internal error."""
        for node in self.nodes:
            node.close()
        assert [event for node in self.nodes if node.process for event in node.events("internal_error")] == []
