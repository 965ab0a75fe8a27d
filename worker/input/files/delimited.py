"""Reads CSV and its kin as text cells, with the line on which each row starts."""

import csv
import re
from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from edgewake.schemas.values import quote
from edgewake.worker.input.files.header import COMMENT_MARKS, Layout, is_comment
from edgewake.worker.input.files.source import Batch, FileProblem
from edgewake.worker.input.files.unpacking import Unpacked

NULLS = ("NULL", "\\N")  # as databases write it; in quotes, these are text

# Most tab-separated files quote nothing, and a cell such as `"Heroes" (live)` shows it.
_QUOTED_WORDS = re.compile(r'(?<![^\t])"[^"\t]+"[^"\t][^\t]*')

Numbers = NDArray[np.int64]


def read_cells(file: Unpacked, layout: Layout, chosen: dict[str, int]) -> Iterator[Batch]:
    """Yield tables of the chosen columns, without comments, blank rows and repeated headers."""
    width = len(layout.names)
    for numbers, lines, rows in _split(file, layout):
        sizes = pc.list_value_length(rows).to_numpy()
        keep = np.asarray(pc.match_substring_regex(lines, r'[^\s",;|]'))
        marked = reduce(pc.or_, (pc.starts_with(lines, mark) for mark in COMMENT_MARKS))
        for row in np.flatnonzero(marked):
            keep[row] = not is_comment(lines[row].as_py(), layout)
        if not keep.any():
            continue
        for row in np.flatnonzero(keep & (sizes < width if layout.runs_on else sizes != width)):
            if sizes[row] < width or "".join(rows[row].as_py()[width:]).strip():
                reason = f"{sizes[row]} cell(s) for {width} columns: {quote(lines[row].as_py())}"
                raise FileProblem(reason, int(numbers[row]))
        numbers, lines, rows = numbers[keep], lines.filter(keep), rows.filter(keep)
        table = pa.table({field: _column(rows, i, lines) for field, i in chosen.items()})
        if layout.has_header:
            same = (pc.equal(table[field], layout.names[i]) for field, i in chosen.items())
            keep = ~np.asarray(reduce(pc.and_, same).fill_null(False))
            numbers, table = numbers[keep], table.filter(keep)
        yield Batch(numbers.tolist(), table)


def _split(file: Unpacked, layout: Layout) -> Iterator[tuple[Numbers, pa.Array, pa.ListArray]]:
    """Yield each row's line number, the text of that line, and the row's cells."""
    delimiter = layout.delimiter
    unfinished: list[str] = []  # the lines of a row whose quote the last block left open
    for first, block in file.lines():
        skipped = max(layout.line + 1 - first, 0)
        first, block = first + skipped - len(unfinished), unfinished + block[skipped:]
        lines = pa.array(block, pa.string())
        starts = np.arange(len(block))
        if len(delimiter) == 1 and pc.any(pc.match_substring(lines, '"')).as_py():
            starts, rows, unfinished = _split_quoted(block, first, layout)
        elif delimiter == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, delimiter)
        yield first + starts, lines.take(starts), rows
    if unfinished:
        line = first + len(block) - len(unfinished)
        raise FileProblem("a quote opens a cell and does not end it", line)


def _split_quoted(
    block: list[str], first: int, layout: Layout
) -> tuple[Numbers, pa.ListArray, list[str]]:
    starts, rows = [0], []

    def lines() -> Iterator[str]:
        for n, line in enumerate(block):
            if starts[-1] == n and is_comment(line, layout):
                line = ""  # its quotes mean nothing
            elif starts[-1] == n and layout.delimiter == "\t":
                line = _QUOTED_WORDS.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line)
            yield (line.replace("\t", " ").strip() if layout.delimiter == " " else line) + "\n"

    reader = csv.reader(lines(), delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error as error:
        if "end of data" not in str(error):
            reason = f"a quote opens a cell and does not end it, or a cell is too long ({error})"
            raise FileProblem(reason, first + starts[-1]) from None
    cells = pa.array(rows, pa.list_(pa.string()))
    return np.array(starts[:-1], np.int64), cells, block[starts[-1] :]


def _column(rows: pa.ListArray, position: int, lines: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(pc.list_element(rows, position))
    empty = pc.equal(cells, "")
    for null in NULLS:
        if pc.any(found := pc.equal(cells, null)).as_py():
            empty = pc.or_(empty, pc.and_not(found, pc.match_substring(lines, f'"{null}"')))
    return pc.if_else(empty, None, cells)
