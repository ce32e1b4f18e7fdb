"""From a block of rows to batches of observations."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client import Client
from conjugated_client.protocol.encoding import join
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import ObserveMany, Retract, Settings

from .blocks import Block
from .column_types import LABELS, SORTS, Accumulators, Sorter, with_flags
from .locale_parsing import Numbers, Spellings, Times, as_numpy, as_text
from .plan import Plan
from .tally import Tally


class Batch(NamedTuple):
    sort: int
    request: ObserveMany
    describe: Callable[[int], tuple[Any, Any]]


class Period(NamedTuple):
    """The times of the rows to count. With `since`, an earlier import has counted or refused all the other rows."""

    until: float | None
    since: float | None = None


def retractions(batch: Batch) -> list[Retract]:
    """The requests that take a batch's observations back."""
    request = batch.request
    columns = {key: getattr(request, key) for key in ("weight", "at", "trials", "exposure", "features")}
    found = []
    for position in range(len(request.values)):
        stream, located = batch.describe(position)
        extras = {key: column[position].tolist() for key, column in columns.items() if column is not None}
        if request.feature_names:
            extras["features"] = dict(zip(request.feature_names, extras["features"], strict=True))
        found.append(Retract(stream, located.value, **extras))
    return found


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
    tally: Tally
    _labels: Spellings = field(default_factory=Spellings)

    def __post_init__(self) -> None:
        self._sorter = Sorter(self.plan, self.client, self.tally.refuse)

    def batches(self, block: Block, period: Period, may_be_cut: bool = False) -> Iterator[Batch]:
        """The rows within a period. At most one batch of each sort, so that its number follows from its block's."""
        plan, lines, columns = self.plan, block.lines, block.columns
        if period.since is None:
            for fault in block.faults:
                self.tally.refuse(*fault)
        numeric = plan.numeric_columns
        numbers = dict(
            zip(numeric, self.numbers.read([columns[name] for name in numeric], lines, block.delimiter), strict=True)
        )
        extras = {
            key: self.times.read(columns[name], lines) if key == "at" else numbers[name]
            for key, name in plan.extras.items()
        }
        for name in plan.features:
            numbers[name] = with_flags(numbers[name], columns[name])
        if plan.features:
            extras["features"] = np.column_stack([numbers[name] for name in plan.features])
        usable = self._usable(block, numbers, extras, period)
        names, codes = self._streams(block)

        vector = plan.model == "multivariate_normal"
        wide = len(plan.values) > 1 and not vector
        named_by_column = wide or not (plan.stream or plan.stream_column)
        pieces: list[list[Any]] = [[] for _ in SORTS]
        every_name: list[str] = []
        for column in plan.values[: 1 if vector else None]:
            own = [f"{name}.{column}" if name else column for name in names] if named_by_column else names
            values = np.column_stack([numbers[name] for name in plan.values]) if vector else numbers[column]
            for sort, rows, typed in self._sorter.split(
                Accumulators(own, codes, columns[column], values, usable, lines, may_be_cut), wide
            ):
                pieces[sort].append((rows, codes[rows] + np.uint32(len(every_name)), typed))
            every_name += own
        for sort in filter(pieces.__getitem__, SORTS):
            yield self._batch(sort, pieces[sort], every_name, extras, lines)

    def _usable(self, block: Block, numbers: dict[str, Any], extras: dict[str, Any], period: Period) -> Any:
        """Leaves out blank rows, repeated headers and rows outside the period, and refuses those without a time."""
        usable, plan = np.ones(len(block.lines), bool), self.plan
        if np.isnan(numbers[plan.values[0]]).any() or ("at" in extras and np.isnan(extras["at"]).any()):
            texts = {name: pc.utf8_lower(as_text(column)) for name, column in block.columns.items()}
            for words in (dict.fromkeys(texts, ""), {name: name.lower() for name in texts}):
                usable &= ~np.all(
                    [pc.equal(texts[name], word).to_numpy(zero_copy_only=False) for name, word in words.items()], axis=0
                )
        if "at" in extras:
            if period.since is not None:
                usable &= extras["at"] >= period.since
            for row in np.flatnonzero(usable & np.isnan(extras["at"])).tolist():
                self.tally.refuse(
                    block.lines[row], f"{brief(block.columns[plan.extras['at']][row].as_py())} is no time"
                )
            late = usable & (extras["at"] >= (np.inf if period.until is None else period.until))
            self.tally.skipped_late += int(late.sum())
            usable &= np.isfinite(extras["at"]) & ~late
        return usable

    def _streams(self, block: Block) -> tuple[list[str], Any]:
        if self.plan.stream_column is None:
            return [self.plan.stream or ""], np.zeros(len(block.lines), np.uint32)
        column = block.columns[self.plan.stream_column]
        is_text = pa.types.is_string(column.type) and not column.null_count
        distinct = (column if is_text else as_text(column)).dictionary_encode()
        return self._composed(pc.utf8_trim_whitespace(distinct.dictionary)), as_numpy(distinct.indices).view(np.uint32)

    def _composed(self, texts: Any) -> list[str]:
        """An accent can be saved as part of its letter or after it."""
        if self.plan.exact_names or pc.all(pc.string_is_ascii(texts)).as_py():
            return list(texts.to_pylist())
        return [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]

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
