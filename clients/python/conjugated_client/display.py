"""Results as tables, for a terminal and for Jupyter. Names and labels come from producers, and stay text in both."""

import html
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

MOST_HTML_ROWS = 200


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def show(figure: Any, digits: int = 7) -> str:
    if isinstance(figure, str):
        return printable(figure)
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


def _padded(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    """To one width in a terminal, where some characters take two places or none."""
    if all(map(str.isascii, cells)):
        return list(map(pad, cells, itertools.repeat(max(map(len, cells)))))
    from rich.cells import cell_len

    widths = list(map(cell_len, cells))
    widest = max(widths)
    return [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]


class Layout(NamedTuple):
    headers: Sequence[str]
    rows: Iterable[Sequence[Any]]
    title: str = ""
    footer: Sequence[str] = ()

    def text(self) -> str:
        """The first column is aligned left, and the rest right. Nothing is cut to fit the terminal."""
        first, *others = (list(map(show, column)) for column in zip(self.headers, *self.rows, strict=True))
        columns = [_padded(first, str.ljust), *(_padded(column, str.rjust) for column in others)]
        body = "\n".join(map(str.rstrip, map("  ".join, zip(*columns, strict=True))))
        return "\n\n".join(filter(None, [printable(self.title), body, "\n".join(map(printable, self.footer))]))

    def html(self) -> str:
        def wrapped(tag: str, texts: Iterable[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *rows = (self.headers, *self.rows)
        body = "".join(f"<tr>{wrapped('td', map(show, row))}</tr>" for row in rows[:MOST_HTML_ROWS])
        more = [f"and {len(rows) - MOST_HTML_ROWS} more rows"] * (len(rows) > MOST_HTML_ROWS)
        table = f"<table><thead><tr>{wrapped('th', map(show, head))}</tr></thead><tbody>{body}</tbody></table>"
        return wrapped("strong", filter(None, [self.title])) + table + wrapped("div", [*more, *self.footer])


class Shown:
    __slots__ = ()

    def layout(self) -> Layout:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.layout().text()

    def _repr_html_(self) -> str:
        return self.layout().html()
