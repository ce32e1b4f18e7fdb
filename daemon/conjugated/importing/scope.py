"""Which streams a file's progress holds for.

Usually that is all the streams that the file feeds. But a restore can put some of them back and leave the others,
and a wide table can be imported with one more column. The file then has several records of progress, whose scopes
do not overlap, and an import brings each of them up to date.
"""

from collections.abc import Iterable

from msgspec import Struct


class StreamSet(Struct, frozen=True, omit_defaults=True):
    """Some streams by name or, if `is_open`, all streams but those, including any that are yet to come."""

    names: frozenset[str] = frozenset()
    is_open: bool = False

    @classmethod
    def only(cls, names: Iterable[str]) -> "StreamSet":
        """These streams."""
        return cls(frozenset(names))

    @classmethod
    def all_but(cls, names: Iterable[str]) -> "StreamSet":
        """Every other stream."""
        return cls(frozenset(names), is_open=True)

    def __bool__(self) -> bool:
        return self.is_open or bool(self.names)

    def __contains__(self, name: str) -> bool:
        return (name in self.names) != self.is_open

    def __invert__(self) -> "StreamSet":
        return StreamSet(self.names, not self.is_open)

    def __and__(self, other: "StreamSet") -> "StreamSet":
        if self.is_open and other.is_open:
            return StreamSet.all_but(self.names | other.names)
        if self.is_open:
            return StreamSet.only(other.names - self.names)
        if other.is_open:
            return StreamSet.only(self.names - other.names)
        return StreamSet.only(self.names & other.names)


ALL_STREAMS = StreamSet(is_open=True)
NO_STREAMS = StreamSet()


class Scope(Struct, array_like=True):
    """For each column of a wide table, a set of the streams that it feeds. Any other import has one, under ""."""

    columns: dict[str, StreamSet]

    def __bool__(self) -> bool:
        return bool(self.columns)

    def __and__(self, other: "Scope") -> "Scope":
        return _scope_of((column, streams & other.of(column)) for column, streams in self.columns.items())

    def __sub__(self, other: "Scope") -> "Scope":
        return _scope_of((column, streams & ~other.of(column)) for column, streams in self.columns.items())

    def of(self, column: str) -> StreamSet:
        """The streams of one column."""
        return self.columns.get(column, NO_STREAMS)

    def within(self, chosen: StreamSet) -> "Scope":
        """The part of this scope that concerns the chosen streams."""
        return _scope_of((column, streams & chosen) for column, streams in self.columns.items())

    def has_stream(self, name: str) -> bool:
        """Whether any column's set holds this stream."""
        return any(name in streams for streams in self.columns.values())

    @property
    def is_open(self) -> bool:
        """Whether it takes in streams whose names have not been seen yet."""
        return any(streams.is_open for streams in self.columns.values())


def _scope_of(columns: Iterable[tuple[str, StreamSet]]) -> Scope:
    return Scope({column: streams for column, streams in columns if streams})
