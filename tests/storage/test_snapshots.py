"""A snapshot's rows are copied beside the daemon's thread, which goes on changing them."""

from collections import Counter

import msgspec
import pytest

from conjugated.config import Config
from conjugated.service.engine import Engine, Right
from conjugated.service.local import LocalService
from conjugated.storage import state
from conjugated.storage.state import State


@pytest.mark.parametrize("copied_after", range(6))
def test_changes_before_and_after_the_copy_count_once(monkeypatch, copied_after):
    monkeypatch.setattr(state, "SMALLEST_JOURNAL_BYTES", 0)
    monkeypatch.setattr(state, "JOURNAL_RATIO", 0)
    service, many = LocalService(Engine(Config(data=""), State(), 0), None), [f"new.{n}" for n in range(20_000)]

    def change(op, **fields):
        service.receive(msgspec.msgpack.encode({"op": op, **fields}), [], Right.ADMIN, len, 0)

    change("observe_many", stream=["kept", "gone", "colour", "shape", "shape"], values=[1.0, 1.0, "red", "a", "b"])
    service.begin_commit(0)
    service.commit_succeeded()
    change("observe", stream="kept", value=2.0)
    copy = service.engine.state.prepare_snapshot(0)
    later = [
        lambda: change("observe_many", stream=["kept", "colour", "colour"], values=[3.0, "red", "blue"]),
        lambda: change("delete", stream="gone"),
        lambda: change("reset", stream="shape"),
        lambda: change("observe_many", stream=many, values=[1.0, "x"] * 10_000),  # Every column moves.
        lambda: change("observe_many", stream=["kept", "shape"], values=[6.0, "b"]),
    ]
    later.insert(copied_after, copy)
    for step in later:
        step()
    commit = service.begin_commit(0)
    assert commit.snapshot

    streams = State((piece, True) for piece in commit.pieces()).streams
    assert Counter(streams.sample(name, None, 0).count for name in many) == {1: 20_000}
    assert streams.count == 20_003 and not streams.exists("gone")
    assert streams.sample("kept", None, 0).data[:2] == (4, 3.0)
    for name, expected in {"colour": {"red": 2, "blue": 1}, "shape": {"b": 1}}.items():
        assert dict(zip(*streams.sample(name, None, 0).data, strict=True)) == expected
