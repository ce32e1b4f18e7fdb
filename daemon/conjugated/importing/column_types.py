"""Whether a column's cells are numbers, true and false, or labels.

That is decided for each stream, since one column may feed streams of several models. A stream's model decides its
type. For a new stream without one, the majority of its first values does.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import Preview

from .arrays import ArrowArray, Codes, Floats, Mask, as_text, example, matching
from .locale_parsing import NearDuplicates
from .plan import Plan


class ColumnType(IntEnum):
    """The values are part of a batch's number, so an interrupted import resumes only while they stay the same."""

    NUMBERS = 0
    FLAGS = 1
    LABELS = 2


_TYPE_OF_MODEL = {"categorical": ColumnType.LABELS, "bernoulli": ColumnType.FLAGS}
_TRUE = "(?i)^(true|yes|t|y)$"
_FALSE = "(?i)^(false|no|f|n)$"
_MISSING = r"(?i)^(|na|n/a|#n/a|nan|null|none|-+|\?)$"
_NUMBER_WITH_UNIT = r"^[^\pL\d]{0,3}\d[\d.,' ]*[^\d]{0,4}$|^[A-Z]{3} ?\d[\d.,' ]*[.,]\d+$"  # $12, 45% or EUR 1.50.
_STATUS_CLASS = r"(?i)^\dxx$"  # HTTP's 2xx looks like a number with a unit, but is a label.
_NAMES_IN_PREVIEW = 2000


class Cells(NamedTuple):
    """One column of values in a block."""

    names: list[str]  # Of the streams that it feeds.
    codes: Codes  # For each row, its stream's position in `names`.
    column: ArrowArray
    numbers: Floats  # NaN where a cell is no number. A vector has a row of them.
    usable: Mask
    lines: Sequence[int]

    def count_by_stream(self, chosen: Mask) -> Any:
        """For each stream, how many of the chosen rows are its own."""
        return np.bincount(self.codes[chosen], minlength=len(self.names))


class TypedRows(NamedTuple):
    """The rows of a column that have one type."""

    column_type: ColumnType
    rows: Any  # Their positions in the block, or a slice of all.
    codes: Codes
    values: Any


class ColumnTypes:
    """Remembers each stream's type from block to block, and splits a column's rows by it."""

    def __init__(self, plan: Plan, client: Client, refuse: Callable[[int, str], None]) -> None:
        self._plan = plan
        self._client = client
        self._refuse = refuse
        self._names = NearDuplicates()
        self._types: dict[str, ColumnType | None] = {}  # None until the stream's values decide.

    def split(self, cells: Cells) -> Iterator[TypedRows]:
        """The usable rows of each type that occurs. Cells that do not fit their stream's type are refused."""
        self._look_up([name for name in cells.names if name not in self._types])
        types = [self._types[name] for name in cells.names]
        is_vector = cells.numbers.ndim > 1
        is_number = np.ones(len(cells.numbers), bool) if is_vector else np.isfinite(cells.numbers)
        if ColumnType.LABELS in types or not is_number.all():
            yield from self._split_mixed(cells, is_number)
            return

        # The usual block has only numbers, and needs no look at its texts.
        if None in types:
            undecided = [name for name in cells.names if self._types[name] is None]
            self._types |= dict.fromkeys(undecided, ColumnType.NUMBERS)
        if cells.usable.any():
            rows = slice(None) if cells.usable.all() else np.flatnonzero(cells.usable)  # A slice copies nothing.
            yield TypedRows(ColumnType.NUMBERS, rows, cells.codes[rows], cells.numbers[rows])

    def _split_mixed(self, cells: Cells, is_number: Mask) -> Iterator[TypedRows]:
        texts = as_text(cells.column)
        numbers = cells.numbers
        flags = with_flags(np.full(len(texts), np.nan), texts)
        is_blank = matching(texts, "^$")
        self._vote(cells, texts, is_number, np.isfinite(flags))

        stream_types = np.array([self._types[name] or ColumnType.NUMBERS for name in cells.names])
        takes_labels = (stream_types == ColumnType.LABELS)[cells.codes]
        is_label = takes_labels & ~is_blank
        is_flag = ~takes_labels & np.isfinite(flags)
        is_number = ~takes_labels & is_number
        is_skipped = is_blank & self._plan.is_wide
        for row in np.flatnonzero(cells.usable & ~(is_label | is_flag | is_number | is_skipped)).tolist():
            cause = "the value is empty" if is_blank[row] else f"{brief(texts[row].as_py())} is not a number"
            self._refuse(cells.lines[row], cause)

        if "trials" not in self._plan.extras:
            # Among true and false, a 1 must not be what creates the stream. The block alone decides this, so that
            # an import that resumes once the stream exists puts each row in the same batch as before.
            has_flags = cells.count_by_stream(is_flag & cells.usable) > 0
            is_among_flags = (has_flags & (stream_types == ColumnType.FLAGS))[cells.codes]
            is_flag |= is_among_flags & ((numbers == 0) | (numbers == 1))

        if (rows := np.flatnonzero(cells.usable & is_number & ~is_flag)).size:
            yield TypedRows(ColumnType.NUMBERS, rows, cells.codes[rows], numbers[rows])
        if (rows := np.flatnonzero(cells.usable & is_flag)).size:
            is_true = (flags[rows] == 1) | (numbers[rows] == 1)
            yield TypedRows(ColumnType.FLAGS, rows, cells.codes[rows], is_true)
        if (rows := np.flatnonzero(cells.usable & is_label)).size:
            yield TypedRows(ColumnType.LABELS, rows, cells.codes[rows], texts.take(rows))

    def _vote(self, cells: Cells, texts: ArrowArray, is_number: Mask, is_flag: Mask) -> None:
        """Gives each stream that has no type yet the one that most of its values have."""
        has_vote = cells.usable & ~matching(texts, _MISSING)
        is_label = ~is_number & ~is_flag
        votes = np.array([cells.count_by_stream(chosen & has_vote) for chosen in (is_number, is_flag, is_label)])
        has_unit = matching(texts, _NUMBER_WITH_UNIT) & ~is_number
        if has_unit.any():
            has_unit &= ~matching(texts, _STATUS_CLASS)
        with_unit = cells.count_by_stream(has_unit)
        for position, name in enumerate(cells.names):
            if self._types[name] is not None or not votes[:, position].any():
                continue
            winner = ColumnType(int(votes[:, position].argmax()))
            self._types[name] = winner
            if winner is ColumnType.LABELS and 2 * with_unit[position] > votes[winner, position]:
                odd = example(texts, cells.lines, has_unit & (cells.codes == position))
                raise Refused(f"{odd} is a number with a unit or sign: remove those, or pass --model categorical")

    def _look_up(self, names: list[str]) -> None:
        """Asks the daemon for the models that these streams have, or would get by their rules."""
        if not self._plan.exact_names:
            self._names.check(names)
        for start in range(0, len(names), _NAMES_IN_PREVIEW):
            page = names[start : start + _NAMES_IN_PREVIEW]
            previews = self._client.perform(Preview(page), giving(list[tuple[str | None, bool]]))
            for name, (model, forgets) in zip(page, previews, strict=True):
                self._check_fits(name, model, forgets)
                model = model or self._plan.model
                self._types[name] = None if model is None else _TYPE_OF_MODEL.get(model, ColumnType.NUMBERS)

    def _check_fits(self, name: str, model: str | None, forgets: bool) -> None:
        plan = self._plan
        if model and plan.model not in (None, model):
            raise Refused(f"stream {brief(name)} is {model}, or would be by its rule, not {plan.model}")
        if forgets and plan.is_file and "at" not in plan.extras:
            raise Refused(f"stream {brief(name)} forgets, so a file's rows need their times: pass --time COLUMN")


def with_flags(numbers: Floats, column: ArrowArray) -> Floats:
    """A column's numbers, with 1 for each cell that says true or yes, and 0 for false or no."""
    if not np.isnan(numbers).any():
        return numbers
    texts = as_text(column)
    return np.select([matching(texts, _TRUE), matching(texts, _FALSE)], [1.0, 0.0], default=numbers)
