"""Which of a file's rows are new: from what the daemon remembers to the next round of work."""

import math
import secrets
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from conjugated_client import Refused

from .blocks import Position
from .outline import Kinship, Outline, kinships, outline_of
from .plan import Plan
from .progress import Counted, Ledger, Progress, Round
from .sources import Source


class AlreadyImported(Refused):
    """The file has no row that is new."""

    def __init__(self) -> None:
        super().__init__("this file was already imported into these streams: pass --again to count it once more")


class Recogniser:
    """Compares a file with those that were imported into the same streams."""

    def __init__(
        self, source: Source, path: str, plan: Plan, ledger: Ledger, old_import: Callable[[], str | None]
    ) -> None:
        self._source = source
        self._plan = plan
        self._ledger = ledger
        self._old_import = old_import
        self._path = zlib.crc32(path.encode(errors="surrogateescape"))
        self._outline = outline_of(source.content, self._path, source.first_row.offset, source.end)
        self._again = plan.again

    def outline_to(self, end: int) -> Outline:
        """The outline of the file up to an offset."""
        if end == self._outline.size:
            return self._outline
        return outline_of(self._source.content, self._path, self._source.first_row.offset, end)

    def claim(self) -> Progress | None:
        """Stores and gives the next round, or None if no row is left. Raises where it is unclear which are new."""
        while True:
            claim = self._next_round(self._ledger.find(self._outline))
            # If another import stored something first, it may have been these same rows, so look again.
            if claim is None or self._ledger.save(claim.name, claim):
                self._again = False  # Later rounds of this run add to this one.
                return claim

    def _next_round(self, related: list[Progress]) -> Progress | None:
        ancestors = [each for each in related if each.outline.is_start_of(self._source.content)]
        known = max(ancestors, key=lambda each: each.outline.size, default=None)
        if known and known.under_way and (known.under_way.again or not self._again):
            self._check_until(known.under_way.until)
            if known.under_way.cuts != self._cuts(known.outline.size):
                if self._plan.from_line:
                    return self._first_round(related)
                raise Refused(
                    "an import of this file was interrupted, and the file has since been saved with another encoding, "
                    "other line ends or other row groups: first import it as it was, or pass --from-line"
                )
            return replace(known, under_way=replace(known.under_way, shared=True))
        if known and not self._again:
            return self._round_for_growth(known)
        return self._first_round(related)

    def _first_round(self, related: list[Progress]) -> Progress | None:
        start = self._source.first_row
        if self._source.end <= start.offset:
            return None
        old = None
        if self._plan.from_line:
            start = max(start, self._start_of_line(self._plan.from_line))
        elif old := self._old_import():
            # Its fingerprint misses only an edit that keeps the file's size.
            related = [each for each in related if each.outline.size == self._outline.size]
        if not (self._again or self._plan.from_line):
            self._check_unrelated(related)
        work = Round(self._plan.until, self._cuts(self._source.end), self._again, bool(old), old)
        return Progress(secrets.token_hex(8), self._outline, Counted(start, self._plan.until), under_way=work)

    def _round_for_growth(self, known: Progress) -> Progress | None:
        content, counted = self._source.content, known.counted
        has_grown = self._source.end > known.outline.size
        is_later = _or_never(self._plan.until) > _or_never(counted.until)
        line_end = known.outline.size
        if counted.provisional and content.read(line_end, line_end + 1) == b"\n":  # The row was whole after all.
            lines = content.lines_between(counted.end.offset, line_end + 1)
            counted = replace(counted, end=Position(line_end + 1, counted.end.line + lines), provisional=[])
            has_grown = self._source.end > counted.end.offset
        if not (has_grown or is_later):
            return None
        self._check_until(counted.until)
        end = max(self._source.end, known.outline.size)
        work = Round(self._plan.until, self._cuts(end))
        return replace(known, outline=self.outline_to(end), counted=counted, under_way=work)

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
        found = kinships(self._source.content, self._source.first_row.offset, self._outline, outlines)
        for other, kinship in zip(related, found, strict=True):
            if kinship is Kinship.UNRELATED:
                continue
            lines = other.counted.end.line + bool(other.counted.provisional)
            extent = "whose import was interrupted" if other.under_way else f"that was imported to line {lines}"
            if kinship is Kinship.SHORTER_COPY:
                raise Refused(
                    f"this file seems to be a shorter copy of one {extent}, so its rows were already imported: "
                    "pass --again to count them once more"
                )
            raise Refused(
                f"this file has many rows of one {extent}, but some were edited, added or removed: "
                "pass --from-line with the line of its first new row, or --again to count all of it"
            )


def _or_never(until: float | None) -> float:
    return math.inf if until is None else until
