"""A cluster answers as a single daemon does."""

import json
import subprocess
import time

import msgspec
import numpy as np
import pytest
import zmq
from playwright.sync_api import expect, sync_playwright
from pytest import approx

from conjugated_client import Refused, UnknownStream
from tests.cluster.harness import NatsServers
from tests.harness import Collected, conjugated, counts, program, wait_until
from tests.storage.every_kind import NOW, feed


def close_to(expected):
    """A nested result in which floats match approximately, since a cluster adds them up in another order."""
    if isinstance(expected, dict):
        return {key: close_to(item) for key, item in expected.items()}
    if isinstance(expected, list):
        return [close_to(item) for item in expected]
    return approx(expected, rel=1e-6, abs=1e-9) if isinstance(expected, float) else expected


def as_builtins(result):
    return msgspec.to_builtins(list(result) if type(result) is tuple else result)


def test_every_operation_gives_what_one_daemon_gives(shared_cluster, client, rng):
    names = [f"arm.{number}" for number in range(12)]
    codes = rng.integers(0, 12, 5000)
    flags = rng.random(5000)

    def story(client):
        feed(client)
        for _ in range(4):  # Later batches go as summaries.
            client.observe_many(names, flags < 0.2 + codes / 50, codes=codes)
            client.observe_many(["t.1", "t.2"], codes, codes=codes % 2, at=NOW - 30 * flags)
            client.flush()
            time.sleep(0.1)
        yield client.configure("arm.*", prior={"alpha": 2, "beta": 3}), client.configure("arm.1", expire_after="9d")
        client.observe("arm.new", 1)
        client.amend("arm.2", False, True)
        client.retract_many("arm.3", np.array([True, False]))
        client.merge("copy", client.summary("normal.all"))
        yield client.reset(["arm.4", "arm.5"]), client.delete(pattern="arm.1?")
        yield client.table("*", ["model", "count", "mle", "interval"], at=NOW)
        yield (
            client.combine(names[2:9]),
            client.compare("arm.*"),
            client.pool("arm.*").prior,
            client.classify("arm.*", True),
        )
        yield client.predict("poisson.all", 3), client.choose(["unseen"])

    with shared_cluster.client() as clustered:
        for ours, expected in zip(story(clustered), story(client), strict=True):
            assert as_builtins(ours) == close_to(as_builtins(expected))
        before = counts(clustered)
        with pytest.raises(UnknownStream):
            clustered.delete([*names[:9], "absent"])
        with pytest.raises(Refused, match="cannot take this change"):
            clustered.configure("*", prior={"alpha": 9, "beta": 9})
        assert (counts(clustered), clustered.posterior("arm.4").params) == (before, {"alpha": 2, "beta": 3})


def test_a_batch_summarised_under_outdated_settings_is_judged_again(shared_cluster):
    values = np.arange(200_000.0)
    with shared_cluster.nodes[0].client() as client, shared_cluster.nodes[1].client() as other:
        for _ in range(3):
            client.observe_many("ranged", values)
            client.flush()
        other.configure("ranged", max=99_999)
        client.observe_many("ranged", values)
        with pytest.raises(Refused) as refusal:
            client.flush()
        assert (refusal.value.value, refusal.value.count, other.query("ranged").count) == (100_000, 100_000, 700_000)


def test_pushes_http_subscriptions_alerts_and_the_dashboard_from_any_node(clusters):
    rules = '[[alerts]]\nname = "errors"\nmatch = "api.*"\nwhen = "P(p > 0.02) above 0.95"\n'
    rules += '[[changes]]\nmatch = "level"\nrestart = true\n[[streams]]\nmatch = "brief"\nexpire_after = 1'
    first, second, third = clusters(rules).start().nodes
    names = [f"api.{number}" for number in range(10)]
    with first.client() as producer, second.client() as one, third.client() as other:
        updates, alerts = Collected(one.subscribe("api.*")), [Collected(each.alerts()) for each in (one, other)]
        producer.observe_many(names, [50] * 10, trials=100)
        third.plain(zmq.PUSH).send(["api.0", True])
        assert json.loads(second.http("/v1/observe", {"stream": "brief", "value": 1})[1])["ok"]
        wait_until(
            lambda: {each.stream: each.count for each in list(updates)} == dict.fromkeys(names, 100) | {"api.0": 101}
        )
        wait_until(lambda: min(map(len, alerts)) >= 10)
        producer.observe_many("level", [0.0, 1.0] * 50 + [50.0] * 20)
        wait_until(lambda: counts(producer)["level"] == 0 and "brief" not in counts(producer))
        wait_until(lambda: min(map(len, alerts)) >= 11)
        assert alerts[0] == alerts[1]
        assert sorted(event.stream for event in alerts[0]) == [*names, "level"]
    assert third.http("/metrics")[1].count("conjugated_alert_firing{") == 10
    assert "holders and their lag" in conjugated("status", "--endpoint", first.endpoint).stdout
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.goto(third.url)
        expect(page.locator(".row .badge.firing")).to_have_count(10, timeout=20_000)
        page.get_by_role("link", name="api.7").click()
        expect(page.locator("canvas")).to_have_count(2, timeout=20_000)


def test_a_single_daemons_data_moves_into_a_cluster_and_out_again(clusters, daemon, tmp_path):
    cluster = clusters().start()
    with daemon.client() as single, cluster.client() as clustered:
        feed(single)
        before = [single.query(name, at=NOW) for name in counts(single)]
        for source, target, client in ((daemon, cluster, clustered), (cluster, daemon, single)):
            assert conjugated("backup", tmp_path / "copy", "--endpoint", source.endpoint).returncode == 0
            client.delete(pattern="*")
            assert conjugated("restore", tmp_path / "copy", "--endpoint", target.endpoint).returncode == 0
            assert [client.query(name, at=NOW) for name in counts(client)] == before


def test_an_old_server_needs_sync_os_and_the_number_of_partitions_is_fixed(shared_cluster, nats, daemons):
    settings = shared_cluster.nodes[0].settings_file.read_text()
    assert (
        "partitions cannot change" in daemons(settings.replace("partitions = 4", "partitions = 5")).refusal_to_start()
    )
    if nats.sync == "os":
        assert "2.10.23 or later" in daemons(settings.replace('sync = "os"', "")).refusal_to_start()


def test_credentials_and_tls(daemons, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=nats"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split()], cwd=tmp_path, check=True, capture_output=True)
    secured = 'tls { cert_file: cert.pem, key_file: key.pem }\nauthorization { user: daemon, password: "open sesame" }'
    nats = NatsServers(tmp_path, secured, size=1)
    try:
        settings = f'sync = "os"\n[cluster]\nservers = {json.dumps(nats.start().urls)}\nreplicas = 1\npartitions = 2\n'
        settings += f'user = "daemon"\ntls_ca = "{tmp_path}/cert.pem"\n'
        assert "Authorization Violation" in daemons(settings + 'password = "wrong"').refusal_to_start()
        with daemons(settings + 'password = "open sesame"').start().client() as client:
            client.observe("x", 1.0)
            assert counts(client) == {"x": 1}
    finally:
        nats.close()
