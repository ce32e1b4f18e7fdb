"""A last line without a line end, which is either how an editor saved the file or half of a row.

While the file is being written, the line is left for the next run. Otherwise it counts. That can still be wrong, as
for a copy that was taken of a live log, so the line's streams are noted as they were before and after it. If the
line grows later and a stream is still exactly as the line left it, the daemon puts back what it was before. Nothing
is ever subtracted from a stream, so an undo can neither lose precision nor remove someone else's observation.
"""

import contextlib
import os
import stat
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from conjugated_client import Client
from conjugated_client.calls import giving
from conjugated_client.protocol.errors import Forbidden, Refused, UnknownStream
from conjugated_client.protocol.messages import GetSummary, Summary, UndoImport

from .content import stamp_of

QUIET_SECONDS = 1.0
_MOST_UNDO_BYTES = 1 << 17

Summaries = dict[str, Summary | None]  # With None for a stream that does not exist.


def is_being_written(descriptor: int, as_read: os.stat_result) -> bool:
    """Whether a file is open for writing, or changes before it has been quiet for a moment. That may mean a wait."""
    if _is_open_for_writing(as_read):
        return True
    age = max(time.time() - as_read.st_mtime, 0)  # A file server's clock may be ahead.
    if age < QUIET_SECONDS:
        time.sleep(QUIET_SECONDS - age)
    return stamp_of(os.fstat(descriptor)) != stamp_of(as_read)


def _is_open_for_writing(file: os.stat_result) -> bool:
    """As far as Linux shows it, which is for this user's processes, or for all to root."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # The process has ended, or is someone else's.
            if any(_writes_to(link, file) for link in (process / "fd").iterdir()):
                return True
    return False


def _writes_to(link: Path, file: os.stat_result) -> bool:
    try:
        # The link's own permissions are the mode in which its file was opened.
        return bool(link.lstat().st_mode & stat.S_IWUSR) and os.path.samestat(link.stat(), file)
    except OSError:  # It was closed meanwhile.
        return False


def summaries_of(client: Client, streams: list[str]) -> Summaries | None:
    """The streams as they are now, or None if one of them has no summary, as a logistic one has not."""
    summaries: Summaries = {}
    for stream in streams:
        try:
            summaries[stream] = client.perform(GetSummary(stream), giving(Summary))
        except UnknownStream:
            summaries[stream] = None
        except Refused:
            return None
    return summaries


def undo_between(before: Summaries | None, after: Summaries | None, observations: int) -> list[UndoImport] | None:
    """The requests that undo a line's observations, or None unless those are all that changed in their streams."""
    if before is None or after is None:
        return None
    undo = []
    for stream, summary in after.items():
        if summary == before[stream]:
            continue
        if summary is None or _count(summary) != _count(before[stream]) + 1:
            return None
        undo.append(UndoImport(stream, after=summary, before=before[stream]))
    if len(undo) != observations or len(msgspec.json.encode(undo)) > _MOST_UNDO_BYTES:
        return None
    return undo


def _count(summary: Summary | None) -> float:
    return sum(part["count"] for part in summary.parts) if summary else 0


def obstacle_to(client: Client, undo: list[UndoImport] | None) -> str | None:
    """Why a line cannot be undone now, or None if it can."""
    if undo is None:
        return "its stream cannot be put back as it was"
    try:
        if all(client.perform(replace(request, peek=True), giving(bool)) for request in undo):
            return None
    except Forbidden:
        return "undoing that needs the admin right"
    return "its stream has changed since"
