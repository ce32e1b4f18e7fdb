"""Whether a column's cells are numbers, true and false, or labels, stream by stream."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from conjugated_client import Client, Refused
from conjugated_client.calls import giving
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import Preview

from .locale_parsing import Spellings, as_text, example, matching
from .plan import Plan

NUMBERS, FLAGS, LABELS = SORTS = range(3)
_SORT_OF_MODEL = {"categorical": LABELS, "bernoulli": FLAGS}
_TRUE, _FALSE = "(?i)^(true|yes|t|y)$", "(?i)^(false|no|f|n)$"
_MISSING = r"(?i)^(|na|n/a|#n/a|nan|null|none|-+|\?)$"
_NUMBER_WITH_UNIT = r"^[^\pL\d]{0,3}\d[\d.,' ]*[^\d]{0,4}$|^[A-Z]{3} ?\d[\d.,' ]*[.,]\d+$"


class Accumulators(NamedTuple):
    """One column of values in a block."""

    names: list[str]
    codes: Any  # For each row, its stream's position in `names`.
    column: Any
    numbers: Any
    usable: Any
    lines: Sequence[int]
    may_be_cut: bool  # A writer may be in the middle of this row.


class Sorter:
    """A stream's model decides its sort; for a new stream, most of its first values do."""

    def __init__(self, plan: Plan, client: Client, refuse: Callable[[int, str], None]) -> None:
        self.plan, self.client, self.refuse = plan, client, refuse
        self._names = Spellings()
        self._sorts: dict[str, int | None] = {}

    def split(self, cells: Accumulators, may_be_blank: bool) -> Iterator[tuple[int, Any, Any]]:
        """Each sort that occurs, with its rows and their values."""
        names, numbers, usable = cells.names, cells.numbers, cells.usable
        self._learn([name for name in names if name not in self._sorts])
        known = [self._sorts[name] for name in names]
        is_number = np.isfinite(numbers) if numbers.ndim == 1 else np.ones(len(numbers), bool)
        if LABELS in known or not is_number.all():
            yield from self._split_mixed(cells, is_number, may_be_blank)
            return
        if None in known:
            self._sorts |= {name: NUMBERS for name, sort in zip(names, known, strict=True) if sort is None}
        if usable.any():
            rows = slice(None) if usable.all() else np.flatnonzero(usable)
            yield NUMBERS, rows, numbers[rows]

    def _split_mixed(self, cells: Accumulators, is_number: Any, may_be_blank: bool) -> Iterator[tuple[int, Any, Any]]:
        texts, numbers, usable = as_text(cells.column), cells.numbers, cells.usable
        flags, blank = with_flags(np.full(len(texts), np.nan), texts), matching(texts, "^$")
        self._vote(cells, texts, is_number, np.isfinite(flags))
        sorts = np.array([self._sorts[name] or NUMBERS for name in cells.names])[cells.codes]
        takes_flags = np.array([self._sorts[name] == FLAGS for name in cells.names])
        labelled = (sorts == LABELS) & ~blank
        flagged = np.isfinite(flags) & (sorts != LABELS)
        is_number &= sorts != LABELS
        for row in np.flatnonzero(usable & ~(labelled | flagged | is_number | (blank & may_be_blank))).tolist():
            cause = "the value is empty" if blank[row] else f"{brief(texts[row].as_py())} is not a number"
            self.refuse(cells.lines[row], cause)
        if "trials" not in self.plan.extras:
            # Among true and false, a 1 must not be what creates the stream. The block alone decides this, so that
            # an import that resumes once the stream exists puts each row in the same batch as before.
            has_flags = np.bincount(cells.codes[flagged & usable], minlength=len(cells.names)) > 0
            flagged |= (has_flags & takes_flags)[cells.codes] & ((numbers == 0) | (numbers == 1))
        if (rows := np.flatnonzero(usable & is_number & ~flagged)).size:
            yield NUMBERS, rows, numbers[rows]
        if (rows := np.flatnonzero(usable & flagged)).size:
            yield FLAGS, rows, np.fmax(flags, numbers)[rows] == 1
        if (rows := np.flatnonzero(usable & labelled)).size:
            yield LABELS, rows, texts.take(rows)

    def _vote(self, cells: Accumulators, texts: Any, is_number: Any, is_flag: Any) -> None:
        """Decides the sorts of streams that have none yet."""
        counted, codes = cells.usable & ~matching(texts, _MISSING), cells.codes
        each_sort = (is_number, is_flag, ~is_number & ~is_flag)
        tallies = np.array([np.bincount(codes[which & counted], minlength=len(cells.names)) for which in each_sort])
        with_units = matching(texts, _NUMBER_WITH_UNIT) & ~is_number
        unit_tallies = np.bincount(codes[with_units], minlength=len(cells.names))
        for position, name in enumerate(cells.names):
            if self._sorts[name] is None and tallies[:, position].any():
                self._sorts[name] = sort = int(tallies[:, position].argmax())
                if sort == LABELS and cells.may_be_cut:  # Half of `true` or of `1e-5` looks like a label.
                    raise Refused(
                        f"line {cells.lines[0]} has no line end, so it may be half written, and it would make "
                        f"{brief(name)} a stream of labels: end the line"
                    )
                if sort == LABELS and 2 * unit_tallies[position] > tallies[LABELS, position]:
                    odd = example(texts, cells.lines, with_units & (codes == position))
                    raise Refused(f"{odd} is a number with a unit or sign: remove those, or pass --model categorical")

    def _learn(self, names: list[str]) -> None:
        if not self.plan.exact_names:
            self._names.check(names)
        for start in range(0, len(names), 2000):
            page = names[start : start + 2000]
            for name, (model, forgets) in zip(page, self.client.perform(Preview(page), giving(list[Any])), strict=True):
                if model and self.plan.model not in (None, model):
                    raise Refused(f"stream {brief(name)} is {model}, or would be by its rule, not {self.plan.model}")
                if forgets and self.plan.is_file and "at" not in self.plan.extras:
                    raise Refused(
                        f"stream {brief(name)} forgets, so a file's rows need their times: pass --time COLUMN"
                    )
                model = model or self.plan.model
                self._sorts[name] = None if model is None else _SORT_OF_MODEL.get(model, NUMBERS)


def with_flags(numbers: Any, column: Any) -> Any:
    if not np.isnan(numbers).any():
        return numbers
    texts = as_text(column)
    return np.where(matching(texts, _TRUE), 1.0, np.where(matching(texts, _FALSE), 0.0, numbers))
