"""Files that version 0.1 imported. It knew a file by its size and its two ends, and kept only a producer for it."""

import hashlib
import os

from conjugated_client import Client
from conjugated_client.calls import giving
from conjugated_client.protocol.messages import FINISHED, BeginImport

from .plan import Plan

_END_BYTES = 1 << 20
_BLOCK_SIZES = 1 << 21, 1 << 17  # In bytes and in values. An import that it began resumes only with these.


def find_old_import(client: Client, descriptor: int, plan: Plan) -> str | None:
    """The fingerprint of its import of this file. With --again, only of an unfinished one that had that option."""
    size = os.fstat(descriptor).st_size
    identity = size, *_BLOCK_SIZES, plan.values, plan.stream, plan.stream_column, plan.until
    head = os.pread(descriptor, _END_BYTES, 0)
    tail = os.pread(descriptor, _END_BYTES, max(size - _END_BYTES, 0))
    fingerprint = hashlib.sha256(repr(identity).encode() + head + tail).hexdigest()[:32]
    if plan.again:
        fingerprint += ".again"
    _, floor = client.perform(BeginImport(fingerprint, peek=True), giving(tuple[str, int]))
    if floor == 0 or (plan.again and floor == FINISHED):
        return None
    return fingerprint
