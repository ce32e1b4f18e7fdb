"""Numbers, times and names as people write them. Where a file's way cannot be told, nothing is guessed."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client.protocol.errors import Refused, brief

_GAPS = " '’\u00a0\u202f"  # noqa: RUF001 (all of these separate thousands)
_NUMBER = r"^[-+\x{2212}]?((\d+|[1-9]\d{0,2}([GAP]\d{2,3})*[GAP]\d{3})([DOT]\d*)?|[DOT]\d+)([eE][-+]?\d+)?$"
_NUMBERS = {decimal: _NUMBER.replace("GAP", other + _GAPS).replace("DOT", decimal) for decimal, other in (".,", ",.")}
_CLOCK = (
    r"^(?P<date>.*?)(?:(?:T|,? +|,? at )(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]*(?P<half>[aApP][mM])? *(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d|[-+]\d\d)?)?$"
)
_SPELLED_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def as_text(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def matching(texts: Any, pattern: str) -> Any:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def as_numpy(numbers: Any) -> Any:
    """Arrow's numbers as an array, with NaN for nulls."""
    if numbers.null_count or not len(numbers):
        return numbers.to_numpy(zero_copy_only=False)
    return np.from_dlpack(numbers)  # `to_numpy` imports pandas if it is installed, which takes over 0.1 s.


def _floats(column: Any) -> Any:
    return as_numpy(column.cast(pa.float64(), safe=False))


def example(texts: Any, lines: Sequence[int], which: Any) -> str:
    return f"{brief(texts[int(which.argmax())].as_py())} on line {lines[which.argmax()]}"


class Spellings:
    """Notices texts that may be one name typed in two ways."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def check(self, texts: list[str]) -> None:
        for text in texts:
            first = self._first.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
            if first != text:
                pair = f"{brief(first)} and {brief(text)}"
                raise Refused(f"{pair} differ only in case, width or a full stop: mend that, or pass --exact-names")


class Numbers:
    def __init__(self, decimal: str | None) -> None:
        self.decimal = decimal

    def read(self, columns: list[Any], lines: Sequence[int], delimiter: str) -> list[Any]:
        """NaN for what is no number. The columns are judged together."""
        plain = [self._plain(column, delimiter) for column in columns]
        texts = [as_text(column) for column, done in zip(columns, plain, strict=True) if done is None]
        if texts and self.decimal is None:
            self._decide(pa.concat_arrays(texts), list(lines) * len(texts), delimiter)
        spelled = map(self._spelled, texts)
        return [next(spelled) if done is None else done for done in plain]

    def _plain(self, column: Any, delimiter: str) -> Any:
        if not pa.types.is_string(column.type):
            return _floats(column) if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) else None
        if self.decimal == "." or (self.decimal is None and delimiter == ","):
            with contextlib.suppress(pa.ArrowInvalid):
                numbers = _floats(column)
                self.decimal = self.decimal or ("." if (numbers != np.floor(numbers)).any() else None)
                return numbers
        return None

    def _decide(self, texts: Any, lines: Sequence[int], delimiter: str) -> None:
        point, comma = (matching(texts, pattern) for pattern in _NUMBERS.values())
        only_point, only_comma = point & ~comma, comma & ~point
        fix = "pass --decimal . or --decimal ,"
        if only_point.any() and only_comma.any():
            examples = example(texts, lines, only_point), example(texts, lines, only_comma)
            raise Refused(f"{examples[0]} has a decimal point, but {examples[1]} a decimal comma: {fix}")
        doubtful = point & comma & matching(texts, "[.,]" if delimiter == ";" else ",")
        if only_point.any() or only_comma.any():
            self.decimal = "." if only_point.any() else ","
        elif doubtful.any():
            raise Refused(f"in {example(texts, lines, doubtful)}, the mark may be decimal or separate thousands: {fix}")

    def _spelled(self, texts: Any) -> Any:
        decimal = self.decimal or "."
        digits = pc.if_else(pc.match_substring_regex(texts, _NUMBERS[decimal]), texts, "nan")
        digits = pc.replace_substring_regex(digits, f"[{_GAPS}+{',.'.replace(decimal, '')}]", "")
        return _floats(pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-"))  # noqa: RUF001


@functools.lru_cache(maxsize=1 << 16)
def _readings(date: str) -> dict[str, float]:
    """The midnight that a date stands for under each order of day, month and year that makes sense of it."""
    words = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b", "", date)
    words, found = " ".join(re.findall(r"\w+", words)), {}
    orders = (
        {"dmy": _ORDERS["dmy"]}
        if "." in date
        else _ORDERS
        if "-" in date
        else {key: _ORDERS[key] for key in ("dmy", "mdy")}
    )
    for order, forms in {"any": _SPELLED_DATES, **orders}.items():
        for form in forms:
            with contextlib.suppress(ValueError):
                found[order] = datetime.strptime(words, form).replace(tzinfo=UTC).timestamp()
    return dict.fromkeys(_ORDERS, found["any"]) if "any" in found else found


class Times:
    def __init__(self, zone: str, orders: list[str] | None, unix: bool) -> None:
        self.zone, self._unix = zone, unix
        self.orders = orders or list(_ORDERS)  # Those of day, month and year that fit all dates so far.
        self.assumed_zone = False

    def read(self, column: Any, lines: Sequence[int]) -> Any:
        """Unix seconds, or NaN."""
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("us"))
        if pa.types.is_timestamp(column.type):
            return self._seconds(column)
        for shape in (pa.timestamp("us"), pa.timestamp("us", "UTC")) if pa.types.is_string(column.type) else ():
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(shape)  # Failing costs far more for each item than succeeding.
                return self._seconds(column.cast(shape))
        texts = as_text(column)
        numeric = matching(texts, r"^-?\d+([.,]\d+)?(e\+?\d+)?$") & (
            self._unix | ~matching(texts, r"^(19|20)\d\d[01]\d[0-3]\d$")
        )
        times = np.full(len(texts), np.nan) if numeric.all() else self._spelled(texts, lines)
        numbers = _floats(pc.replace_substring(texts.filter(numeric), ",", "."))
        if not self._unix and (numbers < 1e8).any():
            odd = example(texts.filter(numeric), np.asarray(lines)[numeric].tolist(), numbers < 1e8)
            raise Refused(f"the time {odd} may be a spreadsheet's day number: write dates, or pass --unix-time")
        for _ in range(3):  # Milliseconds, microseconds or nanoseconds.
            numbers = np.where(numbers > 1e11, numbers / 1000, numbers)
        times[numeric] = numbers
        return times

    def _seconds(self, stamps: Any) -> Any:
        if stamps.type.tz is None:
            self.assumed_zone |= stamps.null_count < len(stamps)
            if self.zone != "UTC":
                stamps = pc.assume_timezone(stamps, self.zone, ambiguous="earliest", nonexistent="latest")
        return _floats(stamps.cast(pa.timestamp("us", stamps.type.tz), safe=False).cast(pa.int64())) / 1e6

    def _spelled(self, texts: Any, lines: Sequence[int]) -> Any:
        parts = pc.extract_regex(texts, _CLOCK)

        def each(field: str, read: Any) -> Any:
            distinct = parts.field(field).dictionary_encode()
            return np.array([read(text) for text in distinct.dictionary.to_pylist()], float)[
                distinct.indices.to_numpy()
            ]

        hour, minute, second = (
            each(field, lambda text: float(text.replace(",", ".") or 0)) for field in ("hour", "minute", "second")
        )
        half = each("half", lambda text: {"am": 0, "pm": 12}.get(text.lower(), np.nan))
        hour = np.where(
            np.isnan(half), np.where(hour <= 24, hour, np.nan), np.where(hour <= 12, hour % 12 + half, np.nan)
        )
        days = {
            order: each("date", lambda date, order=order: _readings(date).get(order, np.nan)) for order in self.orders
        }
        most = max(np.isfinite(day).sum() for day in days.values())
        self.orders = [order for order, day in days.items() if np.isfinite(day).sum() == most]
        day = days[self.orders[0]]
        for order in self.orders[1:]:
            if (differs := np.isfinite(day) & (day != days[order])).any():
                choices = " or ".join(f"--date-order {order}" for order in self.orders)
                raise Refused(f"the date {example(texts, lines, differs)} can be read in two ways: pass {choices}")
        local, offset = day + 3600 * hour + 60 * minute + second, each("zone", _offset)
        naive = pa.array(
            np.nan_to_num(local * 1e6).round().astype(np.int64),
            pa.timestamp("us"),
            mask=np.isnan(local) | np.isfinite(offset),
        )
        return np.where(np.isnan(offset), self._seconds(naive), local - offset)


def _offset(zone: str) -> float:
    if zone[:1] not in ("+", "-"):
        return 0.0 if zone else np.nan
    return int(zone[0] + "1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:].lstrip(":") or 0))
