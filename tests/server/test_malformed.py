"""Whatever arrives, the daemon answers, stays up, and changes nothing that it does not accept."""

import random

import msgpack
import msgspec
import numpy as np
import pytest
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conjugated.config import Config
from conjugated.service.engine import OPERATIONS, Engine, Right
from conjugated.service.local import LocalService
from conjugated.storage.state import State
from conjugated.streams.packed import pack
from conjugated.streams.stream_batches import extract
from conjugated_client.protocol import limits
from tests.harness import counts, wait_until
from tests.storage.every_kind import INPUTS, NOW, feed

NAMES = [f"{model}.{memory}" for model in INPUTS for memory in ("all", "window")]
WORDS = [*NAMES, *INPUTS, "*", "normal*", "new", "a", "p", "mean", "variance", "alpha", "beta", "count", "10m", ""]
NUMBERS = [0, 1, 2, -1, 0.5, 1e-320, 1e100, 1e308, NOW, 2**63, -(2**63), float("nan"), float("inf")]
LEAVES = st.none() | st.booleans() | st.sampled_from(NUMBERS) | st.sampled_from(WORDS) | st.binary(max_size=3)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=6,
)
# Values of the right shape, so that requests get past the decoder and into the handlers.
PLAUSIBLE = {
    "stream": st.sampled_from([*NAMES, "new"]),
    "streams": st.sampled_from(["*", "bernoulli.*", "normal.*", "categorical.*"]),
    "model": st.sampled_from(list(INPUTS)),
    "values": st.lists(VALUES, min_size=2, max_size=2),
    **dict.fromkeys(["weight", "at", "trials", "exposure", "half_life", "window", "value"], st.sampled_from(NUMBERS)),
}
PLAUSIBLE["pattern"] = PLAUSIBLE["streams"]
COMMON = ("id", "version", "arrays", "producer", "sequence", "floor")


@st.composite
def requests(draw):
    shape = draw(st.sampled_from(sorted(OPERATIONS, key=str)))
    request = {"op": shape.__struct_config__.tag}
    for field in msgspec.structs.fields(shape):
        likely = field.required or field.name in ("stream", "values")
        if likely or draw(st.integers(0, 40 if field.name in COMMON else 4)) == 1:
            odd = field.name not in PLAUSIBLE or draw(st.integers(0, 7)) == 1
            request[field.name] = draw(VALUES if odd else PLAUSIBLE[field.name])
    return request


@pytest.fixture(scope="module")
def stored(_shared_daemon):
    with _shared_daemon.client() as client:
        feed(client)
        piece = _shared_daemon.plain().ask({"op": "backup"})["result"]["content"]
        client.delete(pattern="*")
    return lambda: State([(piece, True)])


def contents(service):
    streams = service.engine.streams
    return [pack(parcel) for parcel, _ in extract(streams, streams.select("*"))]


def check_survives(stored, header, frames=()):
    service = LocalService(Engine(Config(data=""), stored(), NOW), lambda compute, respond: respond(compute()), list)
    before, replies = contents(service), []
    with np.errstate(all="ignore"):
        service.receive(header, list(frames), Right.ADMIN, replies.append, NOW)
    if service.begin_commit(NOW):
        service.commit_succeeded()
    (reply,) = map(msgpack.unpackb, replies)
    assert reply["ok"] or reply["error"]["code"] != "internal", reply
    assert not service.engine.counters.internal_errors.total
    assert reply["ok"] or contents(service) == before
    assert b"\xcb\x7f\xf8" not in replies[0][:1000] and b"\xcb\xff\xf8" not in replies[0][:1000], "a reply holds NaN"
    assert all(np.isfinite(table.rows[1:, :2]).all() for table in service.engine.streams.tables.values())
    return reply


@settings(max_examples=2500, suppress_health_check=list(HealthCheck))
@given(requests())
def test_mistyped_requests(stored, request_):
    check_survives(stored, msgpack.packb(request_))


@settings(max_examples=200)
@given(requests(), st.floats(0, 1, exclude_max=True))
def test_truncated_requests(stored, request_, share):
    header = msgpack.packb(request_)
    assert check_survives(stored, header[: int(len(header) * share)])["error"]["code"] == "bad_request"


ARRAY = st.tuples(
    st.sampled_from(["values", "codes", "weight", "at", "trials", "features", "stream", "op", "parcel"]),
    st.sampled_from(["f8", "f4", "i8", "u1", "bool", "text", "bytes", "c16"]),
    st.sampled_from([0, 0, 0, 1, 2, 2**40]),
)
FRAME = st.binary(max_size=17) | st.binary(min_size=16, max_size=16)


@settings(max_examples=600)
@given(st.sampled_from([*NAMES, None]), st.lists(st.tuples(ARRAY, FRAME), max_size=3))
def test_frames_that_are_not_what_the_header_says(stored, stream, arrays):
    header = {"op": "observe_many", "stream": stream, "arrays": [array for array, _ in arrays]}
    check_survives(stored, msgpack.packb(header), [frame for _, frame in arrays])


@pytest.mark.parametrize("depth", [300, 900, 5000, 1_000_000])
@pytest.mark.parametrize("opening", [b"\x91", b"\x81\xa1a"], ids=["lists", "maps"])
@pytest.mark.parametrize("start", [{"op": "observe", "value": 0}, {"op": "observe_many", "values": 0}, {"op": 0}])
def test_deeply_nested_requests(stored, depth, opening, start):
    reply = check_survives(stored, msgpack.packb({"stream": "normal.all", **start})[:-1] + opening * depth + b"\x01")
    assert not reply["ok"] or reply["result"]["accepted"] == 0


def test_oversized_requests_name_the_limit(stored):
    batch = {"op": "observe_many", "stream": "x", "arrays": [["values", "u1"]]}
    for header, frames, limit in [
        ({"op": "mle", "stream": "x" * limits.HEADER_BYTES}, [], limits.HEADER_BYTES),
        (batch, [bytes(limits.BATCH_VALUES + 1)], limits.BATCH_VALUES),
        (batch, [bytes(limits.MESSAGE_BYTES + 1)], limits.MESSAGE_BYTES),
    ]:
        error = check_survives(stored, msgpack.packb(header), frames)["error"]
        assert (error["code"], str(limit) in error["message"]) == ("over_limit", True)


def malformed(chance):
    stream = chance.choice([*NAMES, "new"])
    whole = msgpack.packb({"op": "observe_many", "stream": stream, "values": [1.0, 2.0]})
    frames = {"op": "observe_many", "stream": stream, "arrays": [["values", "f8"]]}
    return chance.choice(
        [
            [whole[: chance.randrange(len(whole))]],
            [whole + b"\x01"],
            [whole, b"an unannounced frame"],
            [chance.randbytes(chance.randrange(1, 100))],
            [b"\x91" * chance.randrange(1, 3000)],
            [{"op": "observe_many", "stream": stream, "values": chance.choice([None, 1, "x", {}])}],
            [{"op": chance.choice(["delete", "reset", "create"]), "stream": chance.choice([1, {}, [1]])}],
            [{"op": "delete", "stream": stream, "sequence": 1}],
            [frames, bytes(8 * chance.randrange(9) + 1)],
        ]
    )


def test_a_hundred_thousand_malformed_messages_change_nothing(daemon):
    chance, commands, push = random.Random(0), daemon.plain(zmq.DEALER), daemon.plain(zmq.PUSH)
    with daemon.client() as client:
        feed(client)
        before, dropped = [client.query(name, at=NOW) for name in counts(client)], client.status()["pushes_dropped"]
        for _ in range(1000):
            for _ in range(100):
                commands.send(*malformed(chance))
            assert {commands.receive()["error"]["code"] for _ in range(100)} == {"bad_request"}
            push.send(chance.choice([b"\x92\xa1x", b"\x91" * 3000, ["x", 1, 2], {"x": 1}, b"", bytes(100_000)]))
        wait_until(lambda: client.status()["pushes_dropped"] == dropped + 1000)
        assert [client.query(name, at=NOW) for name in counts(client)] == before
    assert len(daemon.events("malformed_request")) < 20
