"""What the command's options say to do with each column."""

import hashlib
from dataclasses import dataclass

import msgspec

from .blocks import folded
from .scope import ALL_STREAMS, Scope, StreamSet


@dataclass
class Plan:
    """The options of one import. docs/import.md says what each means."""

    values: list[str]
    stream: str | None
    stream_column: str | None
    extras: dict[str, str]  # The column for each of at, weight, trials and exposure that was given.
    features: list[str]
    model: str | None
    exact_names: bool
    until: float | None
    is_file: bool  # Unlike a pipe, a file can be read again, and its rows did not happen just now.
    encoding: str
    timezone: str
    unix_time: bool
    decimal: str | None
    date_order: str | None
    again: bool
    from_line: int | None

    @property
    def columns(self) -> list[str]:
        """All the columns to read."""
        named = [*self.values, self.stream_column, *self.extras.values(), *self.features]
        return list(dict.fromkeys(column for column in named if column is not None))

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that may hold numbers."""
        extras = (column for key, column in self.extras.items() if key != "at")
        return list(dict.fromkeys([*self.values, *self.features, *extras]))

    @property
    def is_vector(self) -> bool:
        """Whether a row's values form one observation."""
        return self.model == "multivariate_normal"

    @property
    def is_wide(self) -> bool:
        """Whether there are several columns of values, each with streams of its own."""
        return len(self.values) > 1 and not self.is_vector

    @property
    def feeding_columns(self) -> dict[str, str]:
        """The columns that feed streams, by their keys in a `Scope`. A vector's first column stands for all."""
        if self.is_wide:
            return {column: column for column in self.values}
        return {"": self.values[0]}

    def stream_name(self, given: str, column: str) -> str:
        """The stream for a column's value, in a row for which --stream or --stream-column gives this name."""
        if not self.is_wide and (self.stream or self.stream_column):
            return given
        return f"{given}.{column}" if given else column

    @property
    def scope(self) -> Scope:
        """All the streams that this import may feed."""
        if self.stream_column:
            return Scope(dict.fromkeys(self.feeding_columns, ALL_STREAMS))
        names = {key: self.stream_name(self.stream or "", column) for key, column in self.feeding_columns.items()}
        return Scope({key: StreamSet.only([name]) for key, name in names.items()})

    def destination(self, header: list[str]) -> str:
        """The key under which the daemon keeps this import's files, however its options were spelled or ordered."""

        def identity(column: str) -> str:
            namesakes = [title for title in header if folded(title) == folded(column)]
            return column if len(namesakes) > 1 else folded(column)

        # A wide table's columns are told apart by the scope, so that adding one does not count the others again.
        values = [] if self.is_wide else sorted(map(identity, self.values))
        stream_column = self.stream_column and identity(self.stream_column)
        return hashlib.sha256(msgspec.json.encode([values, self.stream, stream_column])).hexdigest()[:32]
