"""A file or a pipe as blocks of rows. The same file always gives the same blocks, which is how an import resumes."""

import codecs
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from conjugated_client.errors import Refused, brief

from .blocks import BLOCK_BYTES, BLOCK_VALUES, LONGEST_ROW_BYTES, TITLE_LINES, Block, find_columns
from .delimited import csv_blocks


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
        return csv_blocks(texts, wanted, os.fstat(file.fileno()).st_size)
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
    if (positions := find_columns(header, wanted)) is None:
        raise Refused(f"the columns are {brief(header)}, which lack one of {brief(wanted)}")
    for batch in table.iter_batches(max(BLOCK_VALUES // len(wanted), 1), columns=[header[i] for i in positions]):
        columns = {name: batch[header[position]] for name, position in zip(wanted, positions, strict=True)}
        row += len(batch)
        yield Block(columns, range(row - len(batch) + 1, row + 1), [], size * row / table.metadata.num_rows)
