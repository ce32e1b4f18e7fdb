"""Results as tables, for a terminal and for Jupyter.

Names and labels come from producers, so they may hold anything. Control characters are escaped for the terminal, and
markup for Jupyter.
"""

import functools
import html
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

MAX_HTML_ROWS = 200


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on, or not show."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def show(value: Any, digits: int = 7) -> str:
    """Format a table's cell, with `digits` significant digits for a number, and a dash for what is undefined."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float):
        if 1e5 <= abs(value) < 1e14:  # These keep some decimals, or 1e9 + 4 and 1e9 + 7 would look alike.
            return f"{value:.2f}"
        return f"{value:.{digits}g}"
    if isinstance(value, list):
        if all(item is None for item in value):
            return "-"
        return "[" + ", ".join(show(item, digits) for item in value) + "]"
    if isinstance(value, dict):
        return ", ".join(f"{printable(name)}={show(item, digits)}" for name, item in value.items())
    if value is None:
        return "-"
    return printable(str(value))


def interval_header(level: float) -> str:
    return f"{100 * level:g}% interval"


def footnotes(undefined: dict[str, str], notes: Sequence[str] = ()) -> list[str]:
    """Return the lines below a table: each distinct reason for a dash, and then the notes."""
    reasons = dict.fromkeys(undefined.values())
    return [f"-: {reason}" for reason in reasons] + [f"note: {note}" for note in notes]


@functools.lru_cache(maxsize=4096)
def _character_width(character: str) -> int:
    """Return how many columns of a terminal a character takes (Unicode Standard Annex 11)."""
    is_mark = unicodedata.category(character).startswith("M")
    continues_hangul_syllable = "\u1160" <= character <= "\u11ff"
    if is_mark or continues_hangul_syllable:
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _padded(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    """Pad a column's cells to the same width in a terminal."""
    if all(map(str.isascii, cells)):  # Then widths are lengths, which saves a look at each character.
        widest = max(map(len, cells))
        return [pad(cell, widest) for cell in cells]
    widths = [sum(map(_character_width, cell)) for cell in cells]
    widest = max(widths)
    return [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


class Layout(NamedTuple):
    """A table, with an optional title above it and lines below it."""

    headers: Sequence[str]
    rows: Iterable[Sequence[Any]]
    title: str = ""
    footer: Sequence[str] = ()

    def text(self) -> str:
        """Align the first column left, and the rest right. Nothing is cut to fit the terminal."""
        first, *others = (list(map(show, column)) for column in zip(self.headers, *self.rows, strict=True))
        columns = [_padded(first, str.ljust)] + [_padded(column, str.rjust) for column in others]
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        paragraphs = [printable(self.title), "\n".join(lines), "\n".join(map(printable, self.footer))]
        return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)

    def html(self) -> str:
        """Show at most `MAX_HTML_ROWS` rows, since a notebook stores all that it shows."""
        rows = list(self.rows)
        footer = list(self.footer)
        if len(rows) > MAX_HTML_ROWS:
            footer.insert(0, f"and {len(rows) - MAX_HTML_ROWS} more rows")
        title = _elements("strong", [self.title]) if self.title else ""
        head = _elements("th", map(show, self.headers))
        body = "".join(f"<tr>{_elements('td', map(show, row))}</tr>" for row in rows[:MAX_HTML_ROWS])
        return f"{title}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{_elements('div', footer)}"


class Tabular:
    """A result that prints as a table."""

    __slots__ = ()  # A msgspec struct cannot derive from a class whose instances have a `__dict__`.

    def layout(self) -> Layout:
        """Return the table that `print` and Jupyter show."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.layout().text()

    def _repr_html_(self) -> str:
        return self.layout().html()
