import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx
from scipy import stats

from benchmarks.servers import free_ports
from conjugated.config import load
from conjugated.server.http.guard import Guard, NeedsToken
from tests.harness import ROOT, program, wait_until
from tests.storage.every_kind import feed

AWKWARD = ["<img src=x onerror=alert(1)>", 'say "hi" \\ back\\', "line\nbreak é😀"]


def post(daemon, op, **fields):
    status, text = daemon.http(f"/v1/{op}", fields)
    return status, json.loads(text)


def test_the_same_operations_as_json(daemon):
    assert post(daemon, "observe_many", stream="x", values=[1, 3])[0] == 200
    assert post(daemon, "mle", stream="x") == (200, {"ok": True, "result": {"mean": 2, "variance": 1}})
    assert post(daemon, "table", fields=["count"])[1]["result"] == {"stream": ["x"], "count": [2]}
    assert daemon.http("/healthz") == (200, '{"ok":true}')


@pytest.mark.parametrize(
    ("op", "body", "status", "cause"),
    [
        ("mle", {"stream": "none"}, 404, "no stream"),
        ("mle", b"{", 400, "JSON object"),
        ("mle", b"[" * 100_000, 400, "JSON object"),
        ("mle", {"stream": 10**30}, 400, "64 bits"),
        ("average", {}, 400, "op must be"),
        ("observe", {"stream": "x", "value": 1e200}, 422, "finite"),
        ("mle", b" " * ((4 << 20) + 1), 413, "limit"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_errors_have_a_status_and_a_cause(daemon, op, body, status, cause):
    found, text = daemon.http(f"/v1/{op}", body)
    assert (found, cause in json.loads(text)["error"]["message"]) == (status, True)


def test_the_openapi_description_is_valid(daemon):
    described = json.loads(daemon.http("/openapi.json")[1])
    validate(described)
    assert described["components"]["schemas"]["Mle"]["required"] == ["stream"]
    assert "/v1/compare" in described["paths"]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://shop.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "shop.example:7413"},
        {"host": "localhost.example"},
        {"sec_fetch_site": "same-site"},
    ],
    ids=str,
)
def test_another_origin_can_neither_read_nor_write(daemon, headers):
    assert daemon.http("/v1/observe", {"stream": "x", "value": 1}, **headers)[0] == 403
    assert daemon.http("/metrics", **headers)[0] == 403
    assert json.loads(daemon.http("/v1/table", {}, origin=daemon.url)[1])["result"]["stream"] == []


def test_tokens_carry_rights(daemons):
    daemon = daemons(f'[http]\ntoken = "{"w" * 16}"\nread_token = "{"r" * 16}"').start()

    def statuses(token):
        asks = (("/metrics", None), ("/v1/table", {}), ("/v1/observe", {"stream": "x", "value": 1}), ("/", None))
        return [daemon.http(*ask, authorization=f"Bearer {token}")[0] for ask in asks]

    assert statuses("") == statuses("é" * 16) == [401, 401, 401, 200]
    assert statuses("r" * 16) == [200, 200, 403, 200]
    assert statuses("w" * 16) == [200, 200, 200, 200]


def test_beyond_loopback_it_needs_a_token_even_if_insecure():
    with pytest.raises(NeedsToken, match=r"http\.token"):
        Guard(load(None, {}, {"host": "0.0.0.0", "insecure": True})).right({"host": "localhost"})


def test_browsing_searches_sorts_and_pages(daemon):
    with daemon.client() as client:
        client.observe_many(["b.Tea", "a.tea", "c.coffee", "a.tea", "d.tea"], [5.0, 1.0, True, 1.0, 3.0])
        client.create("e.tea", "normal")

    def names(**fields):
        return [row["stream"] for row in post(daemon, "browse", **fields)[1]["result"]["rows"]]

    assert names(search="TEA", offset=1, limit=2) == ["b.Tea", "d.tea"]
    assert names(search="[ac].*") == ["a.tea", "c.coffee"]
    assert names(search="tea", sort="estimate", descending=True) == ["b.Tea", "d.tea", "a.tea", "e.tea"]
    assert (names(sort="count", descending=True)[0], names(sort="model")[0], names(search="milk")) == (
        "a.tea",
        "c.coffee",
        [],
    )


def test_densities_are_scipys(daemon):
    post(daemon, "create", stream="x", model="bernoulli", prior={"alpha": 2, "beta": 5})
    post(daemon, "observe", stream="x", value=30, trials=100)
    found = post(daemon, "density", streams=["x"])[1]["result"]
    for key, expected in (("prior", stats.beta(2, 5)), ("posterior", stats.beta(32, 75))):
        np.testing.assert_allclose(found["streams"]["x"][key], expected.pdf(found["x"]), rtol=1e-3, atol=1e-3)


def test_promtool_accepts_the_metrics_and_awkward_names_arrive_intact(daemon):
    with daemon.client() as client:
        feed(client)
        client.observe_many(AWKWARD, [1.0, 2.0, 3.0])
        client.observe_many([f"more.{number}" for number in range(100)], np.ones(100))
        total, interval = client.status()["streams"], client.query("bernoulli.all").interval["p"]
    text = daemon.http("/metrics")[1]
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    samples = {
        (x.name, x.labels.get("stream")): x.value
        for family in text_string_to_metric_families(text)
        for x in family.samples
    }
    assert [samples["conjugated_estimate_mle", name] for name in AWKWARD] == [0, 0, 0]  # The last is the variance.
    assert [samples[f"conjugated_estimate_{end}", "bernoulli.all"] for end in ("low", "high")] == approx(interval)
    assert samples["conjugated_streams_omitted", None] == total - 100


def test_a_real_prometheus_answers_every_query_of_the_grafana_dashboard(daemons, tmp_path):
    daemon, port = daemons((ROOT / "config" / "conjugated.toml").read_text()).start(), free_ports(1)
    scrape = (
        (ROOT / "config" / "prometheus.yml").read_text().replace("7413", str(daemon.port + 3)).replace("5s", "200ms")
    )
    (tmp_path / "prometheus.yml").write_text(scrape)
    dashboard = json.loads((ROOT / "config" / "grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [
        re.fullmatch(r"label_values\((.*), \w+\)", each["query"])[1] for each in dashboard["templating"]["list"][1:]
    ]

    def answer(query):
        query = query.replace("$stream", "http.pay.failed").replace("$parameter", "p").replace("$__rate_interval", "1m")
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            ) as response:
                return json.load(response)["data"]["result"]
        except urllib.error.URLError:
            return None

    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with daemon.client() as client, subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            client.observe("http.pay.failed", 30, trials=100)
            client.observe(AWKWARD[1], 1.0)
            answers = [wait_until(lambda query=query: answer(query), 60) for query in queries]
        finally:
            prometheus.kill()
    assert float(
        answers[queries.index('conjugated_estimate_mle{stream="$stream", parameter="$parameter"}')][0]["value"][1]
    ) == approx(0.3)
    assert AWKWARD[1] in [series["metric"]["stream"] for series in answers[-2]]
