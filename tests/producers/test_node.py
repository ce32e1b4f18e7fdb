import json
import shutil
import subprocess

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


def test_the_node_client_counts_exactly_once_across_a_crash(daemons, tmp_path):
    folder = shutil.copytree(
        ROOT / "clients" / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules")
    )
    subprocess.run([program("npm"), "ci", "--silent", "--no-audit"], cwd=folder, check=True)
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
