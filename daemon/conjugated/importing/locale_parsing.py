"""Numbers and names as people write them in different places. Where a file's way cannot be told, nothing is guessed."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client.protocol.errors import Refused, brief

from .arrays import ArrowArray, Floats, as_floats, as_text, example, matching

_GAPS = " '\u2019\u00a0\u202f"  # Spaces and apostrophes, all of which separate thousands somewhere.
_MINUS = "\u2212"
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(decimal: str) -> str:
    """A regular expression for a number with this decimal mark."""
    gap = f"[{_OTHER_MARK[decimal]}{_GAPS}]"
    grouped = rf"[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}}"  # In India, the groups before the last have two digits.
    with_whole_part = rf"(\d+|{grouped})([{decimal}]\d*)?"
    fraction_alone = rf"[{decimal}]\d+"
    exponent = r"([eE][-+]?\d+)?"
    return f"^[-+{_MINUS}]?({with_whole_part}|{fraction_alone}){exponent}$"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in _OTHER_MARK}


class NearDuplicates:
    """Notices texts that may be one name typed in two ways, such as `Oven` and `oven`."""

    def __init__(self) -> None:
        self._first_seen: dict[str, str] = {}

    def check(self, texts: list[str]) -> None:
        """Raises if one of these nearly equals another, or one that was checked before."""
        for text in texts:
            key = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            first = self._first_seen.setdefault(key, text)
            if first != text:
                pair = f"{brief(first)} and {brief(text)}"
                raise Refused(f"{pair} differ only in case, width or a full stop: mend that, or pass --exact-names")


class NumberParser:
    """Reads a file's numbers. The first that shows a decimal mark decides it for the rest of the file."""

    def __init__(self, decimal: str | None) -> None:
        self.decimal = decimal

    def read(self, columns: list[ArrowArray], lines: Sequence[int], delimiter: str) -> list[Floats]:
        """Each column's numbers, with NaN for what is none. The columns are judged together."""
        numbers: dict[int, Floats] = {}
        texts: dict[int, ArrowArray] = {}
        for position, column in enumerate(columns):
            plain = self._read_plain(column, delimiter)
            if plain is None:
                texts[position] = as_text(column)
            else:
                numbers[position] = plain
        if texts and self.decimal is None:
            self._decide_decimal(pa.concat_arrays(list(texts.values())), list(lines) * len(texts), delimiter)
        for position, column in texts.items():
            numbers[position] = self._read_localised(column)
        return [numbers[position] for position in range(len(columns))]

    def _read_plain(self, column: ArrowArray, delimiter: str) -> Floats | None:
        """The quick way, for a column that Arrow can convert as it is. Gives None for any other."""
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return as_floats(column)
        expects_point = self.decimal == "." or (self.decimal is None and delimiter == ",")
        if not (pa.types.is_string(column.type) and expects_point):
            return None
        try:
            numbers = as_floats(column)
        except pa.ArrowInvalid:
            return None
        if self.decimal is None and (numbers != np.floor(numbers)).any():
            self.decimal = "."
        return numbers

    def _decide_decimal(self, texts: ArrowArray, lines: Sequence[int], delimiter: str) -> None:
        fits_point = matching(texts, _NUMBER["."])
        fits_comma = matching(texts, _NUMBER[","])
        needs_point = fits_point & ~fits_comma
        needs_comma = fits_comma & ~fits_point
        fix = "pass --decimal . or --decimal ,"
        if needs_point.any() and needs_comma.any():
            with_point = example(texts, lines, needs_point)
            with_comma = example(texts, lines, needs_comma)
            raise Refused(f"{with_point} has a decimal point, but {with_comma} a decimal comma: {fix}")
        if needs_point.any():
            self.decimal = "."
        elif needs_comma.any():
            self.decimal = ","
        else:
            # 1.234 is taken as it looks, except between semicolons, which go with decimal commas.
            doubtful_marks = "[.,]" if delimiter == ";" else ","
            is_doubtful = fits_point & fits_comma & matching(texts, doubtful_marks)
            if is_doubtful.any():
                odd = example(texts, lines, is_doubtful)
                raise Refused(f"in {odd}, the mark may be decimal or separate thousands: {fix}")

    def _read_localised(self, texts: ArrowArray) -> Floats:
        """Rewrites each number as a program would write it, and then converts that."""
        decimal = self.decimal or "."
        texts = pc.if_else(pc.match_substring_regex(texts, _NUMBER[decimal]), texts, "nan")
        texts = pc.replace_substring_regex(texts, f"[{_GAPS}+{_OTHER_MARK[decimal]}]", "")
        texts = pc.replace_substring(texts, ",", ".")
        texts = pc.replace_substring(texts, _MINUS, "-")
        return as_floats(texts)
