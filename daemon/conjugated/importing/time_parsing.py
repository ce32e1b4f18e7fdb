"""Times as people and programs write them. Where the order of day and month cannot be told, nothing is guessed."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client.protocol.errors import Refused

from .arrays import ArrowArray, Floats, as_floats, as_text, example, matching

_DATE_AND_CLOCK = (
    r"^(?P<date>.*?)"
    r"(?:(?:T|,? +|,? at )"
    r"(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]*(?P<half>[aApP][mM])?"
    r" *(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d|[-+]\d\d)?"
    r")?$"
)
_NUMBER = r"^-?\d+([.,]\d+)?(e\+?\d+)?$"
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d$"
_WEEKDAY_OR_ORDINAL = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b")

# Formats for a date whose punctuation has become spaces.
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_FORMATS_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}

_EARLIEST_UNIX_SECONDS = 1e8  # In 1973. A smaller number is more likely a spreadsheet's count of days.
_LATEST_UNIX_SECONDS = 1e11  # In 5138. A larger number counts thousandths of a second, or less.


class TimeParser:
    """Reads a file's times, and narrows down its order of day, month and year as it goes."""

    def __init__(self, zone: str, orders: list[str] | None, is_unix: bool) -> None:
        self.zone = zone
        self.orders = orders or list(_FORMATS_BY_ORDER)  # Those that fit all dates so far.
        self.assumed_zone = False  # Whether any time named no zone of its own.
        self._is_unix = is_unix

    def read(self, column: ArrowArray, lines: Sequence[int]) -> Floats:
        """Unix seconds, with NaN for what is no time."""
        if (stamps := _as_timestamps(column)) is not None:
            return self._seconds(stamps)
        texts = as_text(column)
        is_number = matching(texts, _NUMBER)
        if not self._is_unix:
            is_number &= ~matching(texts, _COMPACT_DATE)
        times = np.full(len(texts), np.nan) if is_number.all() else self._read_written(texts, lines)

        numbers = as_floats(pc.replace_substring(texts.filter(is_number), ",", "."))
        is_small = numbers < _EARLIEST_UNIX_SECONDS
        if not self._is_unix and is_small.any():
            odd = example(texts.filter(is_number), np.asarray(lines)[is_number].tolist(), is_small)
            raise Refused(f"the time {odd} may be a spreadsheet's day number: write dates, or pass --unix-time")
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            numbers = np.where(numbers > _LATEST_UNIX_SECONDS, numbers / 1000, numbers)
        times[is_number] = numbers
        return times

    def _seconds(self, stamps: ArrowArray) -> Floats:
        """Arrow's timestamps as Unix seconds. Those without a zone are in the import's."""
        if stamps.type.tz is None:
            self.assumed_zone |= stamps.null_count < len(stamps)
            if self.zone != "UTC":
                stamps = pc.assume_timezone(stamps, self.zone, ambiguous="earliest", nonexistent="latest")
        microseconds = stamps.cast(pa.timestamp("us", stamps.type.tz), safe=False).cast(pa.int64())
        return as_floats(microseconds) / 1e6

    def _read_written(self, texts: ArrowArray, lines: Sequence[int]) -> Floats:
        """Times such as `14.03.2024 13:30` or `March 14th, 2024 at 1:30 PM`."""
        parts = pc.extract_regex(texts, _DATE_AND_CLOCK)
        midnight = self._midnights(parts.field("date"), texts, lines)
        hour = _read_each(parts.field("hour"), _clock_number)
        minute = _read_each(parts.field("minute"), _clock_number)
        second = _read_each(parts.field("second"), _clock_number)
        half_day = _read_each(parts.field("half"), _half_day_hours)
        zone_offset = _read_each(parts.field("zone"), _zone_offset)

        hour_of_24 = np.where(hour <= 24, hour, np.nan)
        hour_of_12 = np.where(hour <= 12, hour % 12 + half_day, np.nan)
        hour = np.where(np.isnan(half_day), hour_of_24, hour_of_12)
        local = midnight + 3600 * hour + 60 * minute + second

        has_zone = np.isfinite(zone_offset)
        microseconds = np.nan_to_num(local * 1e6).round().astype(np.int64)
        without_zone = pa.array(microseconds, pa.timestamp("us"), mask=np.isnan(local) | has_zone)
        return np.where(has_zone, local - zone_offset, self._seconds(without_zone))

    def _midnights(self, dates: ArrowArray, texts: ArrowArray, lines: Sequence[int]) -> Floats:
        """Each date's start, by the orders that make sense of the most dates. Raises if those disagree."""
        by_order = {order: _read_each(dates, functools.partial(_midnight, order)) for order in self.orders}
        understood = {order: np.isfinite(midnights).sum() for order, midnights in by_order.items()}
        self.orders = [order for order in self.orders if understood[order] == max(understood.values())]
        midnights = by_order[self.orders[0]]
        for order in self.orders[1:]:
            differs = np.isfinite(midnights) & (midnights != by_order[order])
            if differs.any():
                choices = " or ".join(f"--date-order {order}" for order in self.orders)
                raise Refused(f"the date {example(texts, lines, differs)} can be read in two ways: pass {choices}")
        return midnights


def _as_timestamps(column: ArrowArray) -> ArrowArray | None:
    """The quick way, for a column of dates, timestamps or ISO 8601 texts. Gives None for any other."""
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_string(column.type):
        for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(timestamp_type)  # Failing costs far more for each cell than succeeding.
                return column.cast(timestamp_type)
    return None


def _read_each(texts: ArrowArray, read: Callable[[str], float]) -> Floats:
    """Calls `read` once for each distinct text, of which a part of a time has few."""
    distinct = texts.dictionary_encode()
    numbers = np.array([read(text) for text in distinct.dictionary.to_pylist()], float)
    return np.asarray(numbers[distinct.indices.to_numpy()])


def _clock_number(text: str) -> float:
    return float(text.replace(",", ".") or 0)


def _half_day_hours(text: str) -> float:
    return {"am": 0, "pm": 12}.get(text.lower(), np.nan)


def _zone_offset(zone: str) -> float:
    """The seconds by which a zone such as `+01:30` or `UTC` is ahead of UTC, or NaN if none is named."""
    if not zone:
        return np.nan
    if zone[0] not in "+-":
        return 0.0
    hours = int(zone[1:3])
    minutes = int(zone[3:].lstrip(":") or 0)
    seconds = 3600 * hours + 60 * minutes
    return -seconds if zone[0] == "-" else seconds


@functools.lru_cache(maxsize=3 << 16)
def _midnight(order: str, date: str) -> float:
    """The start of a date in Unix seconds, if it makes sense in this order of day, month and year; or else NaN."""
    words = " ".join(re.findall(r"\w+", _WEEKDAY_OR_ORDINAL.sub("", date)))
    formats = list(_UNAMBIGUOUS_FORMATS)
    if order in _orders_in_use(date):
        formats += _FORMATS_BY_ORDER[order]
    for date_format in formats:
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, date_format).replace(tzinfo=UTC).timestamp()
    return np.nan


def _orders_in_use(date: str) -> tuple[str, ...]:
    """The orders that people write with this date's punctuation."""
    if "." in date:
        return ("dmy",)
    if "-" in date:
        return ("dmy", "mdy", "ymd")
    return ("dmy", "mdy")
