"""A file or a pipe as blocks of rows. The same file always gives the same blocks, which is how an import resumes."""

import codecs
import csv
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.csv

from conjugated_client.errors import Refused, brief

BLOCK_BYTES = 1 << 21
BLOCK_VALUES = 1 << 17
LONGEST_ROW_BYTES = 1 << 21
TITLE_LINES = 100
_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r'^[",;\t]*(grand )?(totals?|sum):?"?[,;\t]', re.IGNORECASE | re.MULTILINE)


class Block(NamedTuple):
    columns: dict[str, Any]  # Arrow arrays, by the names that were asked for.
    lines: Sequence[int]  # Of each row.
    faults: list[tuple[int, str]]  # Lines that are no rows.
    progress: float  # Bytes, or for Parquet the share of them, read so far.
    delimiter: str = ","


def _positions(header: Sequence[Any], wanted: Sequence[str]) -> list[int] | None:
    """Where the columns are: by their exact names, or else whatever their case and padding."""
    positions = []
    for name in wanted:
        found = [i for i, title in enumerate(header) if title == name]
        found = found or [i for i, title in enumerate(header) if title.strip().casefold() == name.strip().casefold()]
        if len(found) > 1:
            raise Refused(f"{len(found)} columns are named {brief(name)}")
        if not found:
            return None
        positions += found
    return positions


def read_blocks(file: Any, wanted: list[str], encoding: str) -> Iterator[Block]:
    if file.seekable() and os.pread(file.fileno(), 4, 0) == b"PAR1":
        return _parquet_blocks(file, wanted)
    texts = _texts(file, encoding)
    for text, progress in texts:
        texts = itertools.chain([(text, progress)], texts)
        if text.lstrip().startswith("[{") or text.lstrip().startswith("[\n"):
            raise Refused("this is one JSON array, where JSON Lines has an object on each line: try jq -c '.[]'")
        if any(line.lstrip().startswith('{"') for line in text[:10_000].split("\n")[:5]) or text.startswith("{"):
            return _json_blocks(texts, wanted)
        return _csv_blocks(texts, wanted, os.fstat(file.fileno()).st_size)
    raise Refused("the input is empty")


def _texts(file: Any, encoding: str) -> Iterator[tuple[str, int]]:
    """Whole lines: a block's worth from a file, and whatever has arrived from a pipe."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    rest, progress, content = "", 0, b" "
    while content:
        content = os.read(file.fileno(), BLOCK_BYTES)  # Unbuffered: a buffer's lock would hold up the exit.
        progress += len(content)
        if progress == len(content) and content.startswith(b"PAR1"):
            raise Refused("Parquet cannot be read from a pipe: give the file's name")
        try:
            text = rest + decoder.decode(content, final=not content)
            if "\0" in text[:100]:
                raise UnicodeError("it holds NUL bytes")
        except UnicodeError as error:
            raise Refused(
                f"the input is not {encoding} text ({error}): pass --encoding, such as cp1252 or utf-16"
            ) from None
        end = text.rfind("\n") + 1 if content else len(text)
        text, rest = text[:end], text[end:]
        if len(rest) > LONGEST_ROW_BYTES:
            raise Refused(f"a line is longer than the limit of {LONGEST_ROW_BYTES} bytes")
        if text:
            yield text if content else text + "\n", progress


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
                if _positions(header, wanted) is not None:
                    # Alone on its line, a word may be a title; and a lone column's commas are decimal ones.
                    return delimiter if len(header) > 1 else "\x1f", header, line, (lines.read(), progress)
                widest = max(widest, header, key=len)
        if line >= TITLE_LINES:
            break
    absent = [name for name in wanted if _positions(widest, [name]) is None]
    raise Refused(f"there is no column {brief((absent or wanted)[0])}; the header seems to be {brief(widest)}")


def _csv_blocks(texts: Iterator[tuple[str, int]], wanted: list[str], file_bytes: int) -> Iterator[Block]:
    delimiter, header, line, first = _find_header(texts, wanted)
    positions, held = _positions(header, wanted) or [], ""
    names = [str(position) for position in range(len(header))]
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * BLOCK_BYTES)
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    kept = {names[position]: pa.string() for position in positions}
    converting = pyarrow.csv.ConvertOptions(check_utf8=False, column_types=kept, include_columns=list(kept))
    for text, progress in itertools.chain([first], texts, [("", -1)]):
        text, held = held + text, ""
        if progress >= 0 and '"' in text and _ends_inside_quotes(text, delimiter) and len(text) < 2 * LONGEST_ROW_BYTES:
            held = text
            continue
        if progress == file_bytes and (total := _total_row(text)) is not None:
            text, fault = text[:total], (line + text.count("\n", 0, total) + 1, "it is a total, not an observation")
            yield _uneven_block(text, delimiter, len(header), dict(zip(wanted, positions, strict=True)), line, [fault])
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
            columns = {
                name: table[names[position]].combine_chunks() for name, position in zip(wanted, positions, strict=True)
            }
            yield Block(columns, range(line + 1, line + 1 + size), [], progress, delimiter)
        else:
            yield _uneven_block(
                text, delimiter, len(header), dict(zip(wanted, positions, strict=True)), line, []
            )._replace(progress=progress)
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


def _json_blocks(texts: Iterator[tuple[str, int]], wanted: list[str]) -> Iterator[Block]:
    decode, line, unseen = msgspec.json.Decoder(dict[str, Any]).decode, 0, set(wanted)
    for text, progress in texts:
        cells: dict[str, list[str]] = {name: [] for name in wanted}
        lines, faults = [], []
        for content in text[:-1].split("\n"):
            line += 1
            try:
                row = decode(content) if content.strip() else {}
            except (msgspec.DecodeError, RecursionError) as error:
                faults.append((line, f"it is no JSON object: {error}"))
                continue
            lines.append(line)
            for name, column in cells.items():
                key = (
                    name
                    if name in row
                    else next((key for key in row if key.strip().casefold() == name.casefold()), name)
                )
                value = row.get(key)
                column.append("" if value is None else value if type(value) is str else repr(value))
        unseen -= {name for name, column in cells.items() if any(column)}
        if unseen and (len(lines) + len(faults) > TITLE_LINES or not lines):
            cause = (
                f"line {faults[0][0]}: {faults[0][1]}"
                if faults and not lines
                else f"no line has the key {brief(min(unseen))}"
            )
            raise Refused(f"this is not JSON Lines with those columns; {cause}")
        yield Block({name: pa.array(column, pa.string()) for name, column in cells.items()}, lines, faults, progress)
    if unseen:
        raise Refused(f"no line has the key {brief(min(unseen))}")


def _parquet_blocks(file: Any, wanted: list[str]) -> Iterator[Block]:
    import pyarrow.parquet

    size = file.seek(0, io.SEEK_END)
    table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20)
    header, row = table.schema_arrow.names, 0
    if (positions := _positions(header, wanted)) is None:
        raise Refused(f"the columns are {brief(header)}, which lack one of {brief(wanted)}")
    for batch in table.iter_batches(max(BLOCK_VALUES // len(wanted), 1), columns=[header[i] for i in positions]):
        columns = {name: batch[header[position]] for name, position in zip(wanted, positions, strict=True)}
        row += len(batch)
        yield Block(columns, range(row - len(batch) + 1, row + 1), [], size * row / table.metadata.num_rows)
