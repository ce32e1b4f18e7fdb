"""CSV and its relatives, as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from conjugated_client.errors import Refused, brief

from .blocks import BLOCK_BYTES, LONGEST_ROW_BYTES, TITLE_LINES, Block, find_columns

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r'^[",;\t]*(grand )?(totals?|sum):?"?[,;\t]', re.IGNORECASE | re.MULTILINE)


def _find_header(texts: Iterator[tuple[str, int]], wanted: list[str]) -> tuple[str, list[str], int, tuple[str, int]]:
    """The delimiter, the header, its line, and what follows it in that block. Anything above it is a title."""
    line, widest = 0, list[str]()
    for text, progress in texts:
        lines = io.StringIO(text)
        while line < TITLE_LINES and (candidate := lines.readline()):
            line += 1
            splits = {
                delimiter: next(csv.reader([candidate[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
                for delimiter in _DELIMITERS
            }
            for delimiter, header in sorted(splits.items(), key=lambda split: -len(split[1])):
                if find_columns(header, wanted) is not None:
                    # Alone on its line, a word may be a title; and a lone column's commas are decimal ones.
                    return delimiter if len(header) > 1 else "\x1f", header, line, (lines.read(), progress)
                widest = max(widest, header, key=len)
        if line >= TITLE_LINES:
            break
    absent = [name for name in wanted if find_columns(widest, [name]) is None]
    raise Refused(f"there is no column {brief((absent or wanted)[0])}; the header seems to be {brief(widest)}")


def csv_blocks(texts: Iterator[tuple[str, int]], wanted: list[str], file_bytes: int) -> Iterator[Block]:
    delimiter, header, line, first = _find_header(texts, wanted)
    positions, held = dict(zip(wanted, find_columns(header, wanted) or [], strict=True)), ""
    names = [str(position) for position in range(len(header))]
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * BLOCK_BYTES)
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    kept = {names[position]: pa.string() for position in positions.values()}
    converting = pyarrow.csv.ConvertOptions(check_utf8=False, column_types=kept, include_columns=list(kept))
    for text, progress in itertools.chain([first], texts, [("", -1)]):
        text, held = held + text, ""
        if progress >= 0 and '"' in text and _ends_inside_quotes(text, delimiter) and len(text) < 2 * LONGEST_ROW_BYTES:
            held = text
            continue
        if progress == file_bytes and (total := _total_row(text)) is not None:
            text, fault = text[:total], (line + text.count("\n", 0, total) + 1, "it is a total, not an observation")
            yield _uneven_block(text, delimiter, len(header), positions, line, [fault])
            line = fault[0]
            continue
        if not text:
            continue
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(text.encode()), reading, parsing, converting)
        except pa.ArrowInvalid:
            table = None
        size = text.count("\n") if table is None or '"' in text else len(table)
        if table is not None and len(table) == size and not ('"' in text and f'{delimiter} "' in text):
            columns = {name: table[names[position]].combine_chunks() for name, position in positions.items()}
            yield Block(columns, range(line + 1, line + 1 + size), [], progress, delimiter)
        else:
            yield _uneven_block(text, delimiter, len(header), positions, line, [])._replace(progress=progress)
        line += size


def _total_row(text: str) -> int | None:
    """Where a spreadsheet's closing sum begins: on the last line, and on no other."""
    start = text.rstrip("\n,;\t ").rfind("\n") + 1
    return start if _TOTAL.match(text, start) and not _TOTAL.search(text, 0, start) else None


def _ends_inside_quotes(text: str, delimiter: str) -> bool:
    if not text.count('"') % 2:
        return False
    try:  # A stray quote, as in 5" disk, opens nothing.
        return list(csv.reader(io.StringIO(text + "\0"), delimiter=delimiter))[-1] != ["\0"]
    except csv.Error:
        return False


def _uneven_block(
    text: str, delimiter: str, width: int, positions: dict[str, int], line: int, faults: list[tuple[int, str]]
) -> Block:
    """Rows of other lengths than the header's, or that span lines, which Arrow's reader cannot number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, lines, start = [], [], line + 1
    try:
        for row in reader:
            if any(map(str.strip, row[width:])):
                faults.append((start, f"it has {len(row)} fields, and the header {width}"))
            elif reader.line_num + line - start > 1 and any(
                field.count(delimiter) >= field.count("\n") * (width - 1) > 0 for field in row
            ):
                raise csv.Error("a quote is not closed")
            else:
                rows.append(row + [""] * (width - len(row)))
                lines.append(start)
            start = line + reader.line_num + 1
    except csv.Error as error:
        raise Refused(f"line {start} cannot be read: {error}") from None
    columns = {name: pa.array([row[position] for row in rows], pa.string()) for name, position in positions.items()}
    return Block(columns, lines, faults, 0, delimiter)
