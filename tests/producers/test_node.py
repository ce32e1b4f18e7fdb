import json
import shutil
import subprocess

import pytest
from pytest import approx

from tests.harness import ROOT, counts, program, wait_until

SCRIPT = """
import { Client } from "./index.js";
const client = new Client(process.argv[2], { timeout: 60, buffer: 10000 });
await client.change("create", { stream: "calls", model: "poisson" });
await client.observe("calls", 2.5);
const refusal = await client.flush().catch((error) => error.message);
let sent = 0, sending = true;
process.stdin.on("end", () => (sending = false)).resume();
while (sending) {
  await client.observe("calls", sent++ % 2 ? 3 : 5);
  if (sent % 1000 === 0) await new Promise((resolve) => setImmediate(resolve));
}
const unknown = await client.ask("mle", { stream: "none" }).catch((error) => error.code);
console.log(JSON.stringify({ sent, refusal, unknown, mle: await client.ask("mle", { stream: "calls" }) }));
await client.close();
"""


SLOW_CLOCK = """
import { Client } from "./index.js";
const now = Date.now;
Date.now = () => now() - 90_000;
const client = new Client(process.argv[2]);
await client.change("create", { stream: "x", model: "normal", window: "1m" });
await client.observe("x", 2.5);
await client.close();
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the client, with its dependencies installed."""
    tmp_path = tmp_path_factory.mktemp("node")
    folder = shutil.copytree(
        ROOT / "clients" / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules")
    )
    subprocess.run([program("npm"), "ci", "--silent", "--no-audit"], cwd=folder, check=True)
    return folder


def test_the_node_clients_clock_may_be_wrong(daemon, folder):
    (folder / "slow.js").write_text(SLOW_CLOCK)
    subprocess.run([program("node"), "slow.js", daemon.endpoint], cwd=folder, check=True, timeout=60)
    with daemon.client() as client:
        assert counts(client) == {"x": 1}


def test_the_node_client_counts_exactly_once_across_a_crash(daemons, folder):
    (folder / "script.js").write_text(SCRIPT)
    daemon = daemons().start()
    command = [program("node"), "script.js", daemon.endpoint]
    with (
        daemon.client() as client,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node,
    ):
        for _ in range(3):
            wait_until(lambda: client.status()["observations"] > 20_000)
            daemon.restart()
        report = json.loads(node.communicate(timeout=60)[0])
        assert counts(client) == {"calls": report["sent"]}
    assert (node.returncode, report["mle"], report["unknown"]) == (0, {"rate": approx(4, abs=1e-4)}, "unknown_stream")
    assert report["refusal"] == "stream 'calls' is poisson, so it takes a count: a whole number, 0 or more; got 2.5"
