"""What the options say to do with each column."""

from dataclasses import dataclass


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
    encoding: str
    timezone: str
    unix_time: bool
    decimal: str | None
    date_order: str | None
    again: bool
    from_line: int | None

    @property
    def columns(self) -> list[str]:
        named = [*self.values, *filter(None, [self.stream_column]), *self.extras.values(), *self.features]
        return list(dict.fromkeys(named))

    @property
    def numeric_columns(self) -> list[str]:
        extras = (column for key, column in self.extras.items() if key != "at")
        return list(dict.fromkeys([*self.values, *self.features, *extras]))
