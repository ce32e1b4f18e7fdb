"""Which of a file's rows are new: from what the daemon remembers to the next round of work.

A file that begins with all that an imported one had is that file, and goes on from where it stopped. Any other file
counts from its first row, unless `kinship` finds that it is an imported one, changed. Whatever is unclear raises
`Refused` before a round is stored, and so before anything is sent.
"""

import functools
import math
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from conjugated_client import Client, Refused
from conjugated_client.protocol.messages import UndoImport

from .blocks import Position
from .kinship import Comparison, Kinship
from .last_line import obstacle_to
from .outline import Outline, outline_of
from .plan import Plan
from .progress import Counted, Ledger, Progress, Round, new_name
from .scope import Scope
from .sources import Source

_MOST_COMPARED = 16
_REFUSALS = {
    Kinship.SHORTER_COPY: (
        "this file seems to be a shorter copy of one {extent}, so its rows were already imported: "
        "pass --again to count them once more"
    ),
    Kinship.REORDERED: (
        "this file has the rows of one {extent} in another order or form, so they were already imported: "
        "pass --again to count them once more"
    ),
    Kinship.EDITED: (
        "this file has many rows of one {extent}, but some were edited, moved, added or removed: "
        "with its new rows last, pass --from-line with the line of the first, or pass --again to count all of it"
    ),
}


class AlreadyImported(Refused):
    """The file has no row that is new."""

    def __init__(self) -> None:
        super().__init__("this file was already imported into these streams: pass --again to count it once more")


class Recogniser:
    """Compares a file with those that were imported into the same streams, and claims rounds until it is counted."""

    def __init__(
        self, source: Source, path: str, plan: Plan, client: Client, old_import: Callable[[], str | None]
    ) -> None:
        """`old_import` gives the fingerprint under which version 0.1 imported this file, if it did."""
        self.ledger = Ledger(client, plan.destination(source.header))
        self._source = source
        self._plan = plan
        self._client = client
        self._old_import = old_import
        path_checksum = zlib.crc32(path.encode(errors="surrogateescape"))
        # The outline of the file up to an offset.
        self.outline_to: Callable[[int], Outline] = functools.cache(
            functools.partial(outline_of, source.content, path_checksum, source.first_row.offset)
        )
        self._outline = self.outline_to(source.end)
        self._again = plan.again
        self._pending = plan.scope  # The streams that this run has yet to bring up to date.

    def claim(self) -> Progress | None:
        """Stores and gives the next round, or None if no row is left. Raises where it is unclear which are new."""
        # Another import may store something at any moment, perhaps for these same rows. Then this looks again.
        while self._pending:
            related = self.ledger.find(self._outline)
            try:
                changed = self._next_claim(related)
            except Refused:
                if self.ledger.find(self._outline) == related:
                    raise
                continue
            if not changed:
                break
            if self.ledger.save(changed):
                self._again = False  # Later rounds of this run add to this one.
                return changed[0]
        return None

    def finish(self, claim: Progress) -> None:
        """Notes that a round has brought its streams up to date."""
        self._pending -= claim.scope

    def _next_claim(self, related: list[Progress]) -> list[Progress]:
        """The file with its next round, and then any other record that must change with it. Empty if none is due."""
        ancestors = [each for each in related if each.outline.is_start_of(self._source.content)]
        ancestors.sort(key=lambda each: (each.outline.size, each.doubt is None), reverse=True)

        # Each stream goes on from the furthest ancestor that covers it. All are checked before any is claimed.
        claims = []
        unknown = self._pending
        for known in ancestors:
            scope = known.scope & unknown
            if not scope:
                continue
            if self._again and not (known.under_way and known.under_way.again):
                break  # With --again, only an unfinished import that had that option is taken up.
            unknown -= scope
            claims.append(self._go_on(known, scope))
        if unknown:
            claims.append(self._begin(unknown, related))
        return next(filter(None, claims), [])

    def _begin(self, scope: Scope, related: list[Progress]) -> list[Progress]:
        """The first round of a file that these streams have not had."""
        if self._source.end <= self._source.first_row.offset:
            return []
        if self._plan.from_line:
            return self._first_round(scope)
        related = [each for each in related if each.scope & scope]
        old_fingerprint = self._old_import() if scope == self._plan.scope else None
        if old_fingerprint:
            # That fingerprint misses only an edit that keeps the file's size.
            related = [each for each in related if each.outline.size == self._outline.size]
        if not self._again:
            self._check_unrelated(related[:_MOST_COMPARED])
        return self._first_round(scope, old_fingerprint)

    def _first_round(self, scope: Scope, old_fingerprint: str | None = None) -> list[Progress]:
        start = self._source.first_row
        if self._plan.from_line:
            start = max(start, self._start_of_line(self._plan.from_line))
        work = Round(
            until=self._plan.until,
            cuts=self._cuts(self._source.end),
            again=self._again,
            shared=old_fingerprint is not None,
            old_fingerprint=old_fingerprint,
        )
        return [Progress(new_name(), self._outline, scope, Counted(start, self._plan.until), under_way=work)]

    def _go_on(self, known: Progress, scope: Scope) -> list[Progress]:
        """The next round of a known file, for all of its streams or some."""
        try:
            claim = self._resume(known, scope) if known.under_way else self._round_for_growth(known, scope)
        except _Unclear:
            if self._plan.from_line:  # The user says where to go on.
                return self._first_round(scope)
            raise
        if claim is None:
            return []
        if scope == known.scope:
            return [claim]
        # The other streams stay behind, so from here on the two have a record each.
        return [replace(claim, name=new_name(), scope=scope), replace(known, scope=known.scope - scope)]

    def _resume(self, known: Progress, scope: Scope) -> Progress:
        """The round that another run began, which must be sent in the very same batches."""
        assert known.under_way is not None
        self._check_until(known.under_way.until)
        if scope != known.scope:
            raise _Unclear(
                "an import of this file with other --value columns was interrupted: finish it, or pass --from-line"
            )
        if known.under_way.cuts != self._cuts(known.outline.size):
            raise _Unclear(
                "an import of this file was interrupted, and the file has since been saved with another encoding, "
                "other line ends or other row groups: first import it as it was, or pass --from-line"
            )
        return replace(known, under_way=replace(known.under_way, shared=True))

    def _round_for_growth(self, known: Progress, scope: Scope) -> Progress | None:
        """A round for the rows that were added, or that a later --until lets in. None if there are none."""
        if known.doubt:
            raise _Unclear(
                f"it is not known which rows of this file its streams hold, because {known.doubt}: "
                "reset those streams and pass --again, or pass --from-line with the first line that they lack"
            )
        content = self._source.content
        counted = known.counted
        old_size = known.outline.size
        has_grown = self._source.end > old_size
        undo: list[UndoImport] = []
        if counted.unended and content.read(old_size, old_size + 1) == b"\n":  # The line was whole.
            lines = content.lines_between(counted.end.offset, old_size + 1)
            counted = replace(counted, end=Position(old_size + 1, counted.end.line + lines), unended=None)
            has_grown = self._source.end > counted.end.offset
        elif counted.unended and has_grown:
            undo = self._undo_of_half_line(counted, scope)
            counted = replace(counted, unended=None)

        is_later = _or_never(self._plan.until) > _or_never(counted.until)
        if not (has_grown or is_later):
            return None
        self._check_until(counted.until)
        end = max(self._source.end, old_size)
        work = Round(self._plan.until, self._cuts(end), undo=undo)
        return replace(known, outline=self.outline_to(end), counted=counted, under_way=work)

    def _undo_of_half_line(self, counted: Counted, scope: Scope) -> list[UndoImport]:
        assert counted.unended is not None
        undo = counted.unended.undo
        if undo is not None:
            undo = [request for request in undo if scope.has_stream(request.stream)]
        if obstacle := obstacle_to(self._client, undo):
            line = counted.end.line + 1
            raise _Unclear(
                f"line {line} was counted while it was half written, and {obstacle}: "
                f"retract the half value if the stream still holds it, and then pass --from-line {line}"
            )
        return undo or []

    def _cuts(self, end: int) -> int:
        return zlib.crc32(repr(self._source.cuts(end)).encode())

    def _start_of_line(self, line: int) -> Position:
        offset = self._source.content.end_of_line(line - 1)
        if offset is None or offset > self._source.end:
            raise Refused(f"--from-line {line} is beyond the file's last row")
        return Position(offset, line - 1)

    def _check_until(self, earlier: float | None) -> None:
        if _or_never(self._plan.until) < _or_never(earlier):
            option = "without --until" if earlier is None else f"with --until {earlier}"
            raise Refused(
                f"this file was imported {option} before, and --until cannot move earlier: "
                f"import it {option}, or pass --again to count it once more"
            )

    def _check_unrelated(self, related: list[Progress]) -> None:
        outlines = [each.outline for each in related]
        comparison = Comparison(self._source.content, self._source.first_row.offset, self._outline, outlines)
        for other in related:
            kinship = comparison.kinship(other.outline)
            if kinship is not Kinship.UNRELATED:
                raise Refused(_REFUSALS[kinship].format(extent=_extent_of(other)))


class _Unclear(Refused):
    """It cannot be told where a known file goes on, unless --from-line says so."""


def _extent_of(progress: Progress) -> str:
    if progress.under_way or progress.doubt:
        return "whose import was interrupted"
    last_line = progress.counted.end.line + (progress.counted.unended is not None)
    return f"that was imported to line {last_line}"


def _or_never(until: float | None) -> float:
    return math.inf if until is None else until
