"""Whole streams out and in, for backups."""

import secrets
from typing import Any

import numpy as np

from conjugated_client import messages
from conjugated_client.errors import Refused, brief

from ...streams.packed import unpack
from ...streams.parcels import fill, install
from ...streams.rules import checked_override
from ..engine import Engine, Right, operation

MOST_BACKUPS = 2


@operation(Right.ADMIN)
def backup(engine: Engine, request: messages.Backup, now: float) -> dict[str, Any]:
    """A piece of a copy of the whole state at one instant. Without `copy`, makes the copy."""
    copy = request.copy
    if copy is None:
        copy = secrets.token_hex(8)
        if len(engine.backups) >= MOST_BACKUPS:
            del engine.backups[next(iter(engine.backups))]
        engine.backups[copy] = list(engine.state.snapshot(now).pieces()), now
    pieces, _ = engine.backups.pop(copy, ([], now))
    if request.piece >= len(pieces):
        raise Refused("the daemon no longer holds that copy: it restarted, or other backups took its place")
    if request.piece + 1 < len(pieces):
        engine.backups[copy] = pieces, now
    return {"copy": copy, "pieces": len(pieces), "content": pieces[request.piece]}


@operation(Right.ADMIN)
def load(engine: Engine, request: messages.Load, now: float) -> None:
    """Takes in streams exactly as they are in a parcel, and what `configure` had said."""
    streams, policy = engine.streams, engine.policy
    overrides = [checked_override(*configured) for configured in request.configured]
    if request.parcel is not None:
        parcel = unpack(request.parcel)
        members = streams.names.find(parcel.names)
        held = streams.kind_of[members]
        sizes = np.bincount(parcel.owners, minlength=members.size)
        name = parcel.names.text(int(held.argmax()))
        if request.existing == "refuse" and held.any():
            raise Refused(f"stream {brief(name)} exists already")
        if request.existing == "continue":
            if members.size > 1 or not held[0] or streams.kind(members[0]).key != parcel.kind.key:
                raise Refused(f"stream {brief(name)} was changed while it was being loaded")
            sizes += streams.row_count(members[0])
        policy.check_labels(parcel.names.text(int(sizes.argmax())), int(sizes.max()))
        policy.check_room(parcel.names.text(int(held.argmin())), streams.count + int((held == 0).sum()))
        if request.existing == "continue":
            fill(streams, members, parcel, now)
        else:
            install(streams, parcel, now)
    for override in overrides:
        streams.override(override)
