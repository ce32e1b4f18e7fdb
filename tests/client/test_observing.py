import datetime
import decimal
import multiprocessing
import os
import threading

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from conjugated_client import Client, Refused, Unavailable
from tests.harness import counts, python, wait_until


@pytest.mark.parametrize("streams", [3, 40_000])
@pytest.mark.parametrize("form", ["calls", "lists", "arrays", "codes", "series", "categorical"])
def test_every_form_of_input_gives_what_pandas_computes(client, rng, form, streams):
    distinct, codes = [f"é{number}" for number in range(streams)], rng.integers(0, streams, 100_000)
    frame = pd.DataFrame({"name": np.array(distinct, object)[codes], "value": rng.normal(size=codes.size)})
    match form:
        case "calls":
            for name, value in zip(frame.name, frame.value, strict=True):
                client.observe(name, value)
        case "lists":
            client.observe_many(frame.name.tolist(), frame.value.tolist())
        case "arrays":
            client.observe_many(frame.name.to_numpy(str), frame.value.to_numpy().astype(">f8"))
        case "codes":
            client.observe_many(distinct, frame.value.to_numpy(), codes=codes)
        case "series":
            client.observe_many(frame.name, frame.value)
        case "categorical":
            client.observe_many(frame.name.astype("category"), frame.value)
    ours = pd.DataFrame(client.table("*", ["count", "mle"])).set_index("stream")
    theirs = frame.groupby("name").value
    assert ours["count"].to_dict() == theirs.count().to_dict()
    np.testing.assert_allclose(ours["mle.mean"], theirs.mean()[ours.index], atol=1e-14)
    np.testing.assert_allclose(ours["mle.variance"], theirs.var(ddof=0)[ours.index], atol=1e-13)


@pytest.mark.parametrize("value", [np.float32(2), np.int8(2), np.array(2.0), decimal.Decimal(2), 2])
def test_any_kind_of_number_is_a_number(client, value):
    client.observe("x", value, weight=np.float32(3), at=datetime.datetime.now(datetime.UTC))
    client.observe_many("x", [value, value])
    estimate = client.query("x")
    assert (estimate.model, estimate.weight, estimate.mle["mean"]) == ("normal", 5, 2)


def test_the_first_value_chooses_the_model(client):
    client.observe_many(["a", "b", "c"], [1.5, True, "red"])
    assert client.table("*", ["model"])["model"] == ["normal", "bernoulli", "categorical"]


def test_a_refusal_names_stream_value_and_reason_once(client):
    client.observe("checkout.paid", True)
    client.observe("checkout.paid", 7.5)
    with pytest.raises(Refused) as refusal:
        client.flush()
    assert str(refusal.value) == "stream 'checkout.paid' is bernoulli, so it takes true/false or 1/0; got 7.5"
    assert (refusal.value.code, refusal.value.stream, refusal.value.value) == ("refused", "checkout.paid", 7.5)
    client.flush()


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 1025, "\ud800", None, 7])
def test_a_bad_name_is_refused_alone(embed, name):
    refusals = []
    with embed(on_refused=refusals.append) as client:
        client.observe_many(["good", name, "good"], [1.0, 2.0, 3.0])
        assert counts(client) == {"good": 2}
    assert [(refusal.stream, refusal.value) for refusal in refusals] == [(name, 2.0)]


def test_missing_items_of_pandas_columns_are_refused_alone(embed):
    refusals = []
    with embed(on_refused=refusals.append) as client:
        client.observe_many("number", pd.Series([1, None, 3], dtype="Int64"))
        client.observe_many("label", pd.Series(["a", None, "b"], dtype="category"))
        client.observe_many("timed", [1.0, 2.0], at=pd.to_datetime(["2020-01-01", None], utc=True))
        assert counts(client) == {"label": 2, "number": 2, "timed": 1}
    assert sorted(refusal.stream for refusal in refusals) == ["label", "number", "timed"]


def test_columns_of_unequal_length_observe_nothing(client):
    with pytest.raises(Refused, match="3 values but 2 weight"):
        client.observe_many("x", [1, 2, 3], weight=[1, 1])
    assert counts(client) == {}


def test_observations_go_out_without_a_flush(daemon):
    with daemon.client() as producer, daemon.client() as reader:
        for sent in range(1, 30):
            producer.observe("x", 1.0)
            wait_until(lambda sent=sent: counts(reader) == {"x": sent}, 5)


@pytest.mark.parametrize("buffer", [1000, 1 << 20])
def test_threads_share_a_client_and_read_their_own_writes(daemon, buffer):
    seen = {}

    def produce(name):
        for value in range(20_000):
            client.observe(name, float(value))
        client.observe_many(name, np.arange(20_000.0))
        seen[name] = client.query(name)

    with daemon.client(buffer=buffer) as client:
        threads = [threading.Thread(target=produce, args=[name]) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [(seen[name].count, seen[name].mle["mean"]) for name in "abcd"] == [(40_000, approx(9999.5))] * 4


def test_a_forked_child_neither_repeats_the_parents_buffer_nor_loses_its_own(daemon):
    with daemon.client() as client:
        client.observe("parent", 1.0)
        client.query("parent")
        children = []
        for _ in range(3):
            client.observe("parent", 1.0)
            children.append(multiprocessing.get_context("fork").Process(target=client.observe, args=["child", 1.0]))
            children[-1].start()
        for child in children:
            child.join()
        assert counts(client) == {"child": 3, "parent": 4}


ENDS_WITHOUT_CLOSE = """
import sys
from conjugated_client import Client
client = Client(sys.argv[1], timeout=float(sys.argv[2]))
for value in range(1000):
    client.observe("x", float(value))
"""


def test_a_script_that_ends_without_close_loses_nothing(daemon):
    assert python(ENDS_WITHOUT_CLOSE, daemon.endpoint, 30).stderr == ""
    with daemon.client() as client:
        assert counts(client) == {"x": 1000}


def test_a_script_that_ends_without_a_daemon_says_how_many_did_not_count(daemons):
    assert "1000 observations did not count" in python(ENDS_WITHOUT_CLOSE, daemons().endpoint, 0.2).stderr


def test_a_client_that_is_let_go_delivers_and_frees_its_thread(daemon):
    threads = threading.active_count()
    for _ in range(20):
        Client(daemon.endpoint).observe("x", 1.0)
    wait_until(lambda: threading.active_count() <= threads)
    with daemon.client() as client:
        assert counts(client) == {"x": 20}


def test_a_closed_client_takes_nothing(daemon):
    with daemon.client() as client:
        client.observe("x", 1.0)
    for call in (lambda: client.observe("x", 1.0), lambda: client.observe_many("x", [1]), lambda: client.mle("x")):
        with pytest.raises(Unavailable, match="closed"):
            call()


def test_the_endpoint_can_come_from_the_environment(daemon):
    script = "from conjugated_client import Client; print(Client().status()['endpoints']['commands'])"
    reached = python(script, env={**os.environ, "CONJUGATED_ENDPOINT": daemon.endpoint}).stdout
    assert reached.strip() in daemon.endpoint.split(",")


def test_importing_the_client_or_the_command_line_loads_no_heavy_library():
    script = "import sys, conjugated, conjugated.cli, conjugated_client; print(*sys.modules)"
    loaded = set(python(script).stdout.split())
    assert "conjugated_client.client" in loaded
    assert not loaded & {"numba", "scipy", "river"}


def test_a_code_that_points_at_no_name_is_refused_alone(client):
    codes = np.zeros(600_000, np.int32)
    codes[[5, -1]] = -1, 2
    client.observe_many(["a", "b"], np.ones(codes.size), codes=codes)
    with pytest.raises(Refused) as refusal:
        client.flush()
    assert (refusal.value.count, counts(client)) == (2, {"a": 599_998})


@pytest.mark.parametrize("dtype", ["i1", ">i2"])
def test_a_narrow_negative_code_is_not_taken_for_a_large_one(client, dtype):
    client.observe_many([f"s{number}" for number in range(300)], np.ones(600), codes=np.array([127, -1] * 300, dtype))
    with pytest.raises(Refused) as refusal:
        client.flush()
    assert (refusal.value.count, counts(client)) == (300, {"s127": 300})
