"""What `configure` remembers: changes of settings for patterns, which apply to streams that are created later.

Overrides apply in the order in which they were given. A pattern can have several, since another pattern's override
may lie between them, but each of its settings is kept only in the newest one that names it.
"""

from .records import Override

_RETENTION = ("half_life", "window")


class Overrides:
    """The remembered overrides, and the memory that they take."""

    def __init__(self) -> None:
        self.records: list[Override] = []  # The oldest comes first.
        self._bytes_by_pattern: dict[str, int] = {}

    @property
    def held_bytes(self) -> int:
        """About what all of them take."""
        return sum(self._bytes_by_pattern.values())

    def remember(self, record: Override) -> int:
        """Adds an override, or forgets its pattern if it has no changes. Gives by how much `held_bytes` grew."""
        pattern = record.pattern
        bytes_before = self._bytes_by_pattern.pop(pattern, 0)
        if record.changes:
            self._remove_replaced_settings(record)
            kept = [older for older in self.records if older.changes]
            # A copy is kept, since a later override edits it, perhaps before the record has been committed.
            self.records = [*kept, Override(pattern, record.changes)]
            self._bytes_by_pattern[pattern] = sum(each.held_bytes for each in self.records if each.pattern == pattern)
        else:
            self.records = [older for older in self.records if older.pattern != pattern]
        return self._bytes_by_pattern.get(pattern, 0) - bytes_before

    def _remove_replaced_settings(self, newer: Override) -> None:
        replaced = set(newer.changes)
        if any(newer.changes.get(key) for key in _RETENTION):  # A half-life and a window replace each other.
            replaced.update(_RETENTION)
        for older in self.records:
            if older.pattern == newer.pattern:
                older.changes = {key: value for key, value in older.changes.items() if key not in replaced}
