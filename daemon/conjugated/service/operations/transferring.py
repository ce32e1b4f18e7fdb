"""Whole streams out and in, for backups.

A backup can be larger than any reply. So the first `backup` request takes a snapshot, which the daemon keeps under
a random name while the client fetches it piece by piece. A restore comes back as `load` requests, each with one
stream batch.
"""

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

MOST_BACKUPS = 2  # Each is a copy of the whole state. One more takes the place of the longest unused.
_OVERRIDES_PER_PAUSE = 8  # One can be slow to check, since a prior may name thousands of labels.
_UNPACKING_COST = 20  # Unpacking takes about as long as copying this many times the bytes.


@operation(Right.ADMIN, slow=True)
def backup(engine: Engine, request: messages.Backup, now: float) -> dict[str, Any]:
    """A piece of a copy of the whole state at one instant. Without `copy`, makes the copy."""
    name = request.copy or _make_copy(engine, now)
    # The copy is taken out, and put back as the newest unless this is its last piece.
    copy = engine.backups.pop(name, None)
    if copy and request.piece + 1 < len(copy.pieces):
        engine.backups[name] = copy._replace(fetched=now)
    elif copy:
        copy.reservation.release()
    if copy is None or request.piece >= len(copy.pieces):
        raise Refused("the daemon no longer holds that copy: it restarted, or other backups took its place")
    return {"copy": name, "pieces": len(copy.pieces), "content": copy.pieces[request.piece]}


def _make_copy(engine: Engine, now: float) -> str:
    """Takes a snapshot of the state, and gives the name under which it is kept."""
    if len(engine.backups) >= MOST_BACKUPS:
        longest_unused = next(iter(engine.backups))
        engine.backups.pop(longest_unused).reservation.release()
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
    overrides = [checked_override(*configured) for configured in paced(request.configured, _OVERRIDES_PER_PAUSE)]
    remembered = {override.pattern for override in engine.streams.overrides}
    new = [override for override in overrides if override.pattern not in remembered]
    if new:
        engine.streams.check_room_to_load(new[0].pattern, sum(override.held_bytes for override in new))
    if isinstance(request.parcel, bytes):
        stream_batch = aside(_UNPACKING_COST * len(request.parcel), lambda: unpack(request.parcel))
        if request.existing == "continue":
            _continue(engine, stream_batch, now)
        else:
            _install(engine, stream_batch, request.existing == "replace", now)
    elif request.parcel is not None:
        raise BadRequest(f"the parcel is malformed: it must be bytes; got {brief(request.parcel)}")
    for override in paced(overrides, _OVERRIDES_PER_PAUSE):
        engine.streams.override(override)


def _install(engine: Engine, stream_batch: StreamBatch, replace: bool, now: float) -> None:
    """Creates or replaces the streams of a batch, after checking the limits on labels, streams and memory."""
    streams = engine.streams
    policy = engine.policy
    names = stream_batch.names
    members = streams.names.find(names)
    exists = streams.spec_of[members] > 0
    if exists.any() and not replace:
        first_existing = names.text(int(exists.argmax()))
        raise Refused(f"stream {brief(first_existing)} exists already")
    sizes = np.bincount(stream_batch.owners, minlength=members.size)
    largest = names.text(int(sizes.argmax()))
    policy.check_labels(largest, int(sizes.max()))
    first_new = names.text(int(exists.argmin()))  # A refusal names this one.
    policy.check_room(first_new, streams.count + int((~exists).sum()))
    freed = sum(streams.bytes_of(table, own) for table, own in streams.by_table(members))
    needed = stream_batch.bytes_as(stream_batch.spec) + streams.bytes_to_define(stream_batch.spec)
    streams.check_room_to_load(first_new, needed - freed)
    # A stream that is replaced is empty for a moment, and no read may see that.
    with uninterrupted() if exists.any() else contextlib.nullcontext():
        install(streams, stream_batch, now)


def _continue(engine: Engine, stream_batch: StreamBatch, now: float) -> None:
    """Adds more labels to one stream, which was too large for a single `load`."""
    streams = engine.streams
    name = stream_batch.names.text(0)
    members = streams.names.find(stream_batch.names)
    if members.size > 1 or not streams.spec_of[members[0]] or streams.spec(members[0]).key != stream_batch.spec.key:
        raise Refused(f"stream {brief(name)} was changed while it was being loaded")
    new_labels, size = growth(streams, members, stream_batch, now)
    held_labels = streams.table(members[0]).series_counts(streams.slot_of.take(members))
    engine.policy.check_labels(name, int(held_labels[0] + new_labels[0]))
    streams.check_room_to_load(name, size)
    fill(streams, members, stream_batch, now)
