"""Several daemons that tests can treat as one."""

import contextlib
import json
import secrets
import time

import zmq

from benchmarks import nats_servers
from tests import harness
from tests.harness import COMMAND, DaemonProcess, missing, wait_until


class NatsServers(nats_servers.NatsServers):
    def __init__(self, *arguments, **options):
        if not nats_servers.nats_program():
            missing("the program nats-server")
        super().__init__(*arguments, **options)

    def bring_back(self, number):
        """Until it is healthy. Now and then 2.10.27 starts and never answers its peers, which another start cures."""
        for _ in range(3):
            deadline = time.monotonic() + 20
            self.start(number)
            while time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    return self.report(number, "healthz")
                time.sleep(0.1)
            print(f"NATS server {number} did not become healthy")
            self.kill(number)
        raise AssertionError("it never did")


class Cluster:
    def __init__(self, folder, nats, settings="", command=COMMAND, partitions=4, more="", name=None):
        self.name = name or f"t{secrets.token_hex(4)}"
        cluster = f'servers = {json.dumps(nats.urls)}\nname = "{self.name}"\npartitions = {partitions}\n{more}'
        self._arguments = folder, f'sync = "{nats.sync}"\n{settings}\n[cluster]\n{cluster}', command
        self.nodes = []
        for _ in range(3):
            self.add()
        self.endpoint = ",".join(node.endpoint for node in self.nodes)

    def add(self):
        folder, *rest = self._arguments
        self.nodes.append(DaemonProcess(folder / str(len(self.nodes)), *rest))
        return self.nodes[-1]

    def start(self):
        for node in [node.spawn() for node in self.nodes]:
            node.until_ready()
        return self.settled()

    def holdings(self):
        with self.nodes[0].client() as client:
            return client.status()["cluster"]

    def settled(self):
        def is_settled():
            cluster = self.holdings()
            return len(cluster["members"]) == len(self.nodes) and {
                len(each["lag"]) for each in cluster["partitions"]
            } == {2}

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
        for node in self.nodes:
            node.close()
        assert [event for node in self.nodes if node.process for event in node.events("internal_error")] == []
