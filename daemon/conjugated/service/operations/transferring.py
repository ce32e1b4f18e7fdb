"""Whole streams out and in, for backups."""

import contextlib
import secrets
from typing import Any

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import BadRequest, Refused, brief

from ...budget import Reservation
from ...pacing import aside, paced, uninterrupted
from ...streams.installing import fill, growth, install
from ...streams.packed import unpack
from ...streams.rules import checked_override
from ...streams.stream_batches import StreamBatch
from ..engine import BackupCopy, Engine, Right, operation

MOST_BACKUPS = 2


@operation(Right.ADMIN, slow=True)
def backup(engine: Engine, request: messages.Backup, now: float) -> dict[str, Any]:
    """A piece of a copy of the whole state at one instant. Without `copy`, makes the copy."""
    name = request.copy or _make_copy(engine, now)
    copy = engine.backups.pop(name, None)
    if copy and request.piece + 1 < len(copy.pieces):
        engine.backups[name] = copy._replace(fetched=now)
    elif copy:
        copy.reservation.release()
    if copy is None or request.piece >= len(copy.pieces):
        raise Refused("the daemon no longer holds that copy: it restarted, or other backups took its place")
    return {"copy": name, "pieces": len(copy.pieces), "content": copy.pieces[request.piece]}


def _make_copy(engine: Engine, now: float) -> str:
    if len(engine.backups) >= MOST_BACKUPS:
        engine.backups.pop(next(iter(engine.backups))).reservation.release()
    # The copy outlives this request, so it has a reservation of its own.
    reservation = Reservation(engine.budget, engine.streams.live_bytes)
    # A daemon that holds more than its limit allows needs a backup as much as any.
    reservation.add(min(engine.streams.live_bytes, engine.budget.stream_bytes))
    try:
        pieces = engine.state.snapshot(now)
    except BaseException:
        reservation.release()
        raise
    name = secrets.token_hex(8)
    engine.backups[name] = BackupCopy(pieces, now, reservation)
    return name


@operation(Right.ADMIN)
def load(engine: Engine, request: messages.Load, now: float) -> None:
    """Takes in streams exactly as they are in a stream batch, and what `configure` had said."""
    overrides = [checked_override(*configured) for configured in paced(request.configured, every=8)]
    remembered = {override.pattern for override in engine.streams.overrides}
    if new := [override for override in overrides if override.pattern not in remembered]:
        engine.streams.check_room_to_load(new[0].pattern, sum(override.held_bytes for override in new))
    if isinstance(request.parcel, bytes):
        stream_batch = aside(20 * len(request.parcel), lambda: unpack(request.parcel))
        if request.existing == "continue":
            _continue(engine, stream_batch, now)
        else:
            _install(engine, stream_batch, request.existing == "replace", now)
    elif request.parcel is not None:
        raise BadRequest(f"the parcel is malformed: it must be bytes; got {brief(request.parcel)}")
    for override in paced(overrides, every=8):
        engine.streams.override(override)


def _install(engine: Engine, stream_batch: StreamBatch, replace: bool, now: float) -> None:
    streams, policy = engine.streams, engine.policy
    members = streams.names.find(stream_batch.names)
    exists = streams.spec_of[members] > 0
    if exists.any() and not replace:
        raise Refused(f"stream {brief(stream_batch.names.text(int(exists.argmax())))} exists already")
    sizes = np.bincount(stream_batch.owners, minlength=members.size)
    policy.check_labels(stream_batch.names.text(int(sizes.argmax())), int(sizes.max()))
    name = stream_batch.names.text(int(exists.argmin()))
    policy.check_room(name, streams.count + int((~exists).sum()))
    freed = sum(streams.bytes_of(table, own) for table, own in streams.by_table(members))
    needed = stream_batch.bytes_as(stream_batch.spec) + streams.bytes_to_define(stream_batch.spec)
    streams.check_room_to_load(name, needed - freed)
    # A stream that is replaced is empty for a moment, and no read may see that.
    with uninterrupted() if exists.any() else contextlib.nullcontext():
        install(streams, stream_batch, now)


def _continue(engine: Engine, stream_batch: StreamBatch, now: float) -> None:
    streams, name = engine.streams, stream_batch.names.text(0)
    members = streams.names.find(stream_batch.names)
    if members.size > 1 or not streams.spec_of[members[0]] or streams.spec(members[0]).key != stream_batch.spec.key:
        raise Refused(f"stream {brief(name)} was changed while it was being loaded")
    new_labels, size = growth(streams, members, stream_batch, now)
    held_labels = streams.table(members[0]).series_counts(streams.slot_of.take(members))
    engine.policy.check_labels(name, int(held_labels[0] + new_labels[0]))
    streams.check_room_to_load(name, size)
    fill(streams, members, stream_batch, now)
