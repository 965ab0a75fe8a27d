"""Reads CSV and its kin as text cells, with the line on which each row starts."""

import csv
import io
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.input.files.cells import clean_cells
from edgewake.worker.input.files.columns import choose_columns, needed_fields, simplify
from edgewake.worker.input.files.source import FileProblem

DELIMITERS = ",\t;|"
MAX_TITLE_LINES = 50
MAX_HEADER_CHARACTERS = 100_000
MISSING = ["", "NULL", "\\N"]  # as databases write it; in quotes, the last two are text


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read_delimited(text: str, mapper: Mapper) -> tuple[pa.Table, list[str], Sequence[int]]:
    """Return the fields that `mapper` reads, the whole header, and each row's line."""
    header = _find_header(text, mapper)
    chosen = choose_columns(header.names, mapper, header.line)
    body = "".join(text.split("\n", header.line)[header.line :]) or "\n"
    cells, lines = _parse(body, header, sorted(set(chosen.values())))
    table = pa.table({field: _trim(cells[str(i)]) for field, i in chosen.items()})
    repeats_header = reduce(
        np.logical_and, (_equals(table[field], header.names[i]) for field, i in chosen.items())
    )
    unfilled = reduce(np.logical_and, (column.is_null().to_numpy() for column in table.columns))
    keep = ~(repeats_header | _blank_rows(body, header, lines, unfilled))
    kept: list[int] = lines[keep].tolist()
    table = clean_cells(table.filter(pa.array(keep)), kept, mapper, header.delimiter)
    return table, header.names, kept


def _find_header(text: str, mapper: Mapper) -> _Header:
    """Take the first line, and the delimiter, that name the most of the needed columns."""
    needed = set(map(simplify, needed_fields(mapper)))
    top = text[:MAX_HEADER_CHARACTERS].split("\n")[: MAX_TITLE_LINES + 1]
    candidates = [
        _Header(number, delimiter, _split(line, delimiter))
        for number, line in enumerate(top, 1)
        for delimiter in DELIMITERS
        if line.strip()
    ]
    if not candidates:
        raise FileProblem("it is empty")

    def fit(header: _Header) -> tuple[int, int]:
        found = len(needed.intersection(map(simplify, header.names)))
        return found, -header.line if found else len(header.names)

    header = max(candidates, key=fit)
    width = sum(map(bool, header.names))
    for number, line in enumerate(top[: header.line - 1], 1):
        if fit(header)[0] and sum(map(bool, _split(line, header.delimiter))) == width > 1:
            reason = f"this looks like a row, but is above the header on line {header.line}"
            raise FileProblem(reason, number)
    return header


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]


def _parse(body: str, header: _Header, wanted: list[int]) -> tuple[pa.Table, NDArray[np.int64]]:
    starts = _row_starts(body, header)
    uneven: list[arrow_csv.InvalidRow] = []

    def set_aside(row: arrow_csv.InvalidRow) -> Literal["skip", "error"]:
        uneven.append(row)
        return "skip" if _is_blank(row.text, header) else "error"

    names = [str(i) for i in range(len(header.names))]
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            # One thread, or rows have no numbers.
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=1 << 24),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[i] for i in wanted],
                null_values=MISSING,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row = uneven[-1]
        reason = f"{row.actual_columns} cell(s) under a header of {len(names)}: {quote(row.text)}"
        raise FileProblem(reason, int(starts[(row.number or 1) - 1])) from None
    return cells, np.delete(starts, [(row.number or 1) - 1 for row in uneven])


def _row_starts(body: str, header: _Header) -> NDArray[np.int64]:
    """Find the line of each row, and refuse a stray quote, with which Arrow would swallow rows."""
    first = header.line + 1
    if '"' not in body:
        return np.arange(first, first + body.count("\n") + (not body.endswith("\n")))
    starts = [first]
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, strict=True)
    try:
        starts.extend(first + reader.line_num for _ in reader)
    except csv.Error as error:
        reason = f"a quote opens a cell and does not end it, or a cell is too long ({error})"
        raise FileProblem(reason, starts[-1]) from None
    return np.array(starts[:-1])


def _is_blank(line: str, header: _Header) -> bool:
    return not line.replace(header.delimiter, "").replace('""', "").strip()


def _blank_rows(
    body: str, header: _Header, lines: NDArray[np.int64], unfilled: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Of the rows whose chosen cells are empty, mark those that hold nothing else either."""
    blank = unfilled.copy()
    if blank.any():
        texts = body.split("\n")
        blank[unfilled] = [_is_blank(texts[n - header.line - 1], header) for n in lines[unfilled]]
    return blank


def _trim(column: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _equals(column: pa.ChunkedArray, name: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(column, name).fill_null(False))
