"""Results as tables, for a terminal and for Jupyter. Names and labels come from producers, and stay text in both."""

import html
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

MOST_HTML_ROWS = 200


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def show(figure: Any, digits: int = 7) -> str:
    if isinstance(figure, float):
        # Large numbers keep some decimals, or 1e9 + 4 and 1e9 + 7 would look alike.
        return f"{figure:.2f}" if 1e5 <= abs(figure) < 1e14 else f"{figure:.{digits}g}"
    if isinstance(figure, list):
        return "-" if all(item is None for item in figure) else f"[{', '.join(show(item, digits) for item in figure)}]"
    if isinstance(figure, dict):
        return ", ".join(f"{printable(name)}={show(item, digits)}" for name, item in figure.items())
    return "-" if figure is None else printable(str(figure))


def remarks(undefined: dict[str, str], notes: Sequence[str] = ()) -> list[str]:
    return [*(f"-: {reason}" for reason in dict.fromkeys(undefined.values())), *(f"note: {note}" for note in notes)]


class Layout(NamedTuple):
    headers: Sequence[str]
    rows: Iterable[Sequence[Any]]
    title: str = ""
    footer: Sequence[str] = ()

    def _lines(self) -> list[list[str]]:
        return [[show(figure) for figure in row] for row in (self.headers, *self.rows)]

    def text(self) -> str:
        """The first column is aligned left, and the rest right. Nothing is cut to fit the terminal."""
        from rich.cells import cell_len

        lines = self._lines()
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def aligned(line: list[str]) -> str:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
            return "  ".join([line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:])]).rstrip()

        parts = printable(self.title), "\n".join(map(aligned, lines)), "\n".join(map(printable, self.footer))
        return "\n\n".join(filter(None, parts))

    def html(self) -> str:
        def wrapped(tag: str, texts: Iterable[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *rows = self._lines()
        body = "".join(f"<tr>{wrapped('td', row)}</tr>" for row in rows[:MOST_HTML_ROWS])
        more = [f"and {len(rows) - MOST_HTML_ROWS} more rows"] * (len(rows) > MOST_HTML_ROWS)
        table = f"<table><thead><tr>{wrapped('th', head)}</tr></thead><tbody>{body}</tbody></table>"
        return wrapped("strong", filter(None, [self.title])) + table + wrapped("div", [*more, *self.footer])


class Shown:
    __slots__ = ()

    def layout(self) -> Layout:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.layout().text()

    def _repr_html_(self) -> str:
        return self.layout().html()
