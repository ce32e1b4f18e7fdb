"""From a block of rows to batches of observations."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client import Client, Refused
from conjugated_client.batches import join
from conjugated_client.calls import giving
from conjugated_client.errors import brief
from conjugated_client.messages import ObserveMany, Preview, Settings

from .sources import Block
from .spelling import Numbers, Spellings, Times, as_text, matching

NUMBERS, FLAGS, LABELS = SORTS = range(3)
_TRUE, _FALSE = "(?i)^(true|yes|t|y)$", "(?i)^(false|no|f|n)$"
_MISSING = r"(?i)^(|na|n/a|#n/a|nan|null|none|-+|\?)$"
_NUMBER_WITH_UNIT = r"^[^\pL\d]{0,3}\d[\d.,' ]*[^\d]{0,4}$|^[A-Z]{3} ?\d[\d.,' ]*[.,]\d+$"


@dataclass
class Plan:
    values: list[str]
    stream: str | None
    stream_column: str | None
    extras: dict[str, str]  # at, weight, trials or exposure, and its column.
    features: list[str]
    model: str | None
    exact_names: bool
    until: float | None
    is_file: bool  # So it can be read again, and its rows did not happen just now.

    @property
    def columns(self) -> list[str]:
        return list(
            dict.fromkeys([*self.values, *filter(None, [self.stream_column]), *self.extras.values(), *self.features])
        )


class Batch(NamedTuple):
    sort: int
    request: ObserveMany
    describe: Callable[[int], tuple[Any, Any]]


class Located(NamedTuple):
    """A value that remembers its line, on its way through a refusal."""

    value: Any
    line: int

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass
class Converter:
    plan: Plan
    client: Client
    numbers: Numbers
    times: Times
    refuse: Callable[[int, str], None]
    skipped_late: int = 0
    _names: Spellings = field(default_factory=Spellings)
    _labels: Spellings = field(default_factory=Spellings)
    _sorts: dict[str, int | None] = field(default_factory=dict)

    def batches(self, block: Block) -> Iterator[Batch]:
        """At most one of each sort, so that a batch's number follows from its block's."""
        plan, lines, columns = self.plan, block.lines, block.columns
        for fault in block.faults:
            self.refuse(*fault)
        numeric = list(
            dict.fromkeys(
                [*plan.values, *plan.features, *(column for key, column in plan.extras.items() if key != "at")]
            )
        )
        numbers = dict(
            zip(numeric, self.numbers.read([columns[name] for name in numeric], lines, block.delimiter), strict=True)
        )
        extras = {
            key: self.times.read(columns[name], lines) if key == "at" else numbers[name]
            for key, name in plan.extras.items()
        }
        for name in plan.features:
            numbers[name] = _with_flags(numbers[name], columns[name])
        if plan.features:
            extras["features"] = np.column_stack([numbers[name] for name in plan.features])
        usable = self._usable(block, numbers, extras)
        names, codes = self._streams(block)

        vector = plan.model == "multivariate_normal"
        wide = len(plan.values) > 1 and not vector
        pieces: list[list[Any]] = [[] for _ in SORTS]
        every_name: list[str] = []
        for column in plan.values[: 1 if vector else None]:
            own = (
                [f"{name}.{column}" if name else column for name in names]
                if wide or not (plan.stream or plan.stream_column)
                else names
            )
            values = np.column_stack([numbers[name] for name in plan.values]) if vector else numbers[column]
            for sort, rows, typed in self._sorted(own, codes, columns[column], values, usable, lines, wide):
                pieces[sort].append((rows, codes[rows] + np.uint32(len(every_name)), typed))
            every_name += own
        for sort in filter(pieces.__getitem__, SORTS):
            yield self._batch(sort, pieces[sort], every_name, extras, lines)

    def _usable(self, block: Block, numbers: dict[str, Any], extras: dict[str, Any]) -> Any:
        """Leaves out blank rows, repeated headers and rows past --until, and refuses those without a time."""
        usable, plan = np.ones(len(block.lines), bool), self.plan
        if np.isnan(numbers[plan.values[0]]).any() or ("at" in extras and np.isnan(extras["at"]).any()):
            texts = {name: pc.utf8_lower(as_text(column)) for name, column in block.columns.items()}
            for words in (dict.fromkeys(texts, ""), {name: name.lower() for name in texts}):
                usable &= ~np.all(
                    [pc.equal(texts[name], word).to_numpy(zero_copy_only=False) for name, word in words.items()], axis=0
                )
        if "at" in extras:
            for row in np.flatnonzero(usable & np.isnan(extras["at"])).tolist():
                self.refuse(block.lines[row], f"{brief(block.columns[plan.extras['at']][row].as_py())} is no time")
            late = usable & (extras["at"] >= (np.inf if plan.until is None else plan.until))
            self.skipped_late += int(late.sum())
            usable &= np.isfinite(extras["at"]) & ~late
        return usable

    def _streams(self, block: Block) -> tuple[list[str], Any]:
        if self.plan.stream_column is None:
            return [self.plan.stream or ""], np.zeros(len(block.lines), np.uint32)
        column = block.columns[self.plan.stream_column]
        distinct = (
            column if pa.types.is_string(column.type) and not column.null_count else as_text(column)
        ).dictionary_encode()
        return self._composed(pc.utf8_trim_whitespace(distinct.dictionary)), distinct.indices.to_numpy().view(np.uint32)

    def _composed(self, texts: Any) -> list[str]:
        """An accent can be saved as part of its letter or after it."""
        if self.plan.exact_names or pc.all(pc.string_is_ascii(texts)).as_py():
            return list(texts.to_pylist())
        return [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]

    def _sorted(
        self, names: list[str], codes: Any, column: Any, numbers: Any, usable: Any, lines: Sequence[int], wide: bool
    ) -> Iterator[tuple[int, Any, Any]]:
        """The rows of each sort, with their values. A stream's model decides; for a new one, most of its values do."""
        self._learn([name for name in names if name not in self._sorts])
        known = [self._sorts[name] for name in names]
        is_number = np.isfinite(numbers) if numbers.ndim == 1 else np.ones(len(numbers), bool)
        if is_number.all() and LABELS not in known:
            self._sorts |= (
                {name: NUMBERS for name, sort in zip(names, known, strict=True) if sort is None}
                if None in known
                else {}
            )
            if usable.any():
                yield (
                    NUMBERS,
                    slice(None) if usable.all() else np.flatnonzero(usable),
                    numbers if usable.all() else numbers[usable],
                )
            return
        texts = as_text(column)
        flags, missing = _with_flags(np.full(len(texts), np.nan), texts), matching(texts, _MISSING)

        def votes(which: Any) -> Any:
            return np.bincount(codes[which & usable & ~missing], minlength=len(names))

        tallies = np.array([votes(is_number), votes(np.isfinite(flags)), votes(~is_number & np.isnan(flags))])
        with_units = matching(texts, _NUMBER_WITH_UNIT) & ~is_number
        for position in [
            position for position, sort in enumerate(known) if sort is None and tallies[:, position].any()
        ]:
            sort = known[position] = self._sorts[names[position]] = int(tallies[:, position].argmax())
            if sort == LABELS and 2 * (odd := with_units & (codes == position)).sum() > tallies[LABELS, position]:
                example = f"{brief(texts[int(odd.argmax())].as_py())} on line {lines[odd.argmax()]}"
                raise Refused(f"{example} is a number with a unit or sign: remove those, or pass --model categorical")
        sorts = np.array([NUMBERS if sort is None else sort for sort in known])[codes]
        blank = matching(texts, "^$")
        labelled = (sorts == LABELS) & ~blank
        flagged = np.isfinite(flags) & (sorts != LABELS)
        is_number &= sorts != LABELS
        for row in np.flatnonzero(usable & ~(labelled | flagged | is_number | (blank & wide))).tolist():
            self.refuse(
                lines[row], "the value is empty" if blank[row] else f"{brief(texts[row].as_py())} is not a number"
            )
        # Among true and false, a 1 must not be what creates the stream.
        flagged |= (sorts == FLAGS) & ((numbers == 0) | (numbers == 1)) if not self.plan.extras.get("trials") else False
        for sort, chosen in ((NUMBERS, is_number & ~flagged), (FLAGS, flagged), (LABELS, labelled)):
            if (rows := np.flatnonzero(chosen & usable)).size:
                yield (
                    sort,
                    rows,
                    numbers[rows]
                    if sort == NUMBERS
                    else (np.fmax(flags, numbers)[rows] == 1)
                    if sort == FLAGS
                    else texts.take(rows),
                )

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
                self._sorts[name] = None if model is None else LABELS if model == "categorical" else NUMBERS

    def _batch(
        self, sort: int, pieces: list[Any], names: list[str], extras: dict[str, Any], lines: Sequence[int]
    ) -> Batch:
        def joined(parts: list[Any]) -> Any:
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        labels, codes = None, joined([codes for _, codes, _ in pieces])
        if sort == LABELS:
            distinct = pa.concat_arrays([values for _, _, values in pieces]).dictionary_encode()
            values, labels = distinct.indices.to_numpy(), self._composed(distinct.dictionary)
            if not self.plan.exact_names:
                self._labels.check(labels)
        else:
            values = joined([values for _, _, values in pieces])
        own = {key: joined([column[rows] for rows, _, _ in pieces]) for key, column in extras.items()}
        request = ObserveMany(join(names), values, codes, labels, feature_names=self.plan.features or None, **own)
        request.settings = (
            Settings(model=self.plan.model, features=self.plan.features or None) if self.plan.model else None
        )
        rows: list[Any] = []

        def describe(position: int) -> tuple[Any, Any]:
            rows[:] = rows or [joined([np.arange(len(lines))[chosen] for chosen, _, _ in pieces])]
            value = values[position].tolist()
            return names[codes[position]], Located(labels[value] if labels else value, lines[rows[0][position]])

        return Batch(sort, request, describe)


def _with_flags(numbers: Any, column: Any) -> Any:
    if not np.isnan(numbers).any():
        return numbers
    texts = as_text(column)
    return np.where(matching(texts, _TRUE), 1.0, np.where(matching(texts, _FALSE), 0.0, numbers))
