"""Reads CSV and its kin as text cells, with the line on which each row starts.

Python's `csv` reads the quotes. The header is the line that names the columns of the settings:
a sniffer, which goes by the rows' shapes, takes good rows above a faulty one for a title.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import structlog

from edgewake.schemas.decoding import FORMULA_TEXT
from edgewake.schemas.expressions import simplify
from edgewake.schemas.values import quote
from edgewake.worker.tools.files.columns import is_position
from edgewake.worker.tools.files.source import BLOCK_BYTES, FileProblem, RowBatch, Unpacked

log = structlog.get_logger()

DELIMITERS = ("\t", "::", ",", ";", "|", " ")  # the last stands for any run of white space
COMMENT_MARKS = ("#", "%")
MAX_TITLE_LINES = 50
SAMPLE_LINES = 20
NULLS = ("NULL", "\\N")  # as databases write it; in quotes, these are text
OPEN_QUOTE = "a quote opens a cell and does not end it"

Numbered = list[tuple[int, str]]


class Dialect(NamedTuple):
    """The rows come after `line`. Without a header, the names are 1, 2, 3 and so on."""

    line: int
    delimiter: str
    names: list[str]
    runs_on: bool = False  # the last column is a list, with the same delimiter

    def is_comment(self, line: str) -> bool:
        """A row may begin with an id such as `#tag`, so a comment must not look like a row."""
        if not line.startswith(COMMENT_MARKS):
            return False
        cells, width = len(_cells(line, self.delimiter)), len(self.names)
        if line[1:2] == " ":
            return self.delimiter == " " or self.names[0] == "1" or cells != width
        return cells < width and (cells == 1 or self.delimiter == " ")


def find_dialect(file: Unpacked, asked: Collection[str]) -> Dialect:
    """Work from a file's first lines, and the columns that the settings ask for."""
    lines = ((n, line) for n, line in enumerate(_lines(file), 1) if line.strip())
    top = [(n, line[: csv.field_size_limit()]) for n, line in islice(lines, 2 * MAX_TITLE_LINES)]
    if not top:
        raise FileProblem("it is empty")
    if "\0" in top[0][1]:
        raise FileProblem("it is not Parquet, nor text in the `encoding` that is set")
    plain = [one for one in top if not one[1].startswith(COMMENT_MARKS)] or top
    needed = max([2, *map(int, filter(is_position, asked))])

    def steadiness(delimiter: str) -> tuple[bool, bool, bool, int]:
        widths = [len(_cells(line, delimiter)) for _, line in plain[:SAMPLE_LINES]]
        splits_all = delimiter != " " and min(widths) > 1
        return widths[0] >= needed, splits_all, len(set(widths)) == 1, widths[0]

    delimiter = max(DELIMITERS, key=steadiness)
    dialect = Dialect(plain[0][0], delimiter, _cells(plain[0][1], delimiter))
    places = [str(n + 1) for n in range(len(dialect.names))]
    if not all(name.isdecimal() for name in asked):
        dialect = _best_header(top, asked) or dialect
    elif set(asked) <= set(dialect.names) and not set(asked) <= set(places):
        log.warning("columns count from 1, so this line is taken for a header", line=dialect.line)
    else:
        dialect = _below_unasked_header(top, Dialect(0, delimiter, places))
    below = [line for number, line in plain if number > dialect.line][:SAMPLE_LINES]
    return _with_extra_cells(below, dialect, asked)


def _best_header(lines: Numbered, asked: Collection[str]) -> Dialect | None:
    """Take the first line, and the delimiter, that name the most of the columns."""
    wanted = set(map(simplify, asked))

    def fit(header: Dialect) -> tuple[int, bool, int]:
        found = wanted.intersection(map(simplify, header.names))
        return len(found), header.delimiter != " ", -header.line

    candidates = (
        Dialect(number, delimiter, _cells(text, delimiter))
        for number, line in lines
        for text in dict.fromkeys((line.lstrip("#% "), line))
        for delimiter in DELIMITERS
    )
    if not fit(header := max(candidates, key=fit))[0]:
        return None
    width = sum(map(bool, header.names))
    for number, line in lines:
        above = number < header.line and not line.startswith(COMMENT_MARKS)
        if above and sum(map(bool, _cells(line, header.delimiter))) == width > 1:
            reason = f"this looks like a row, but is above the header on line {header.line}"
            raise FileProblem(reason, number)
    return header


def _below_unasked_header(lines: Numbered, dialect: Dialect) -> Dialect:
    """Skip the first row if it has no digit, above a column that does."""
    (number, line), *rows = [one for one in lines if not dialect.is_comment(one[1])] or lines
    columns = zip(*(_cells(row, dialect.delimiter) for _, row in rows[:SAMPLE_LINES]), strict=False)
    has_digit = re.compile(r"\d").search
    if has_digit(line) or not any(all(map(has_digit, column)) for column in columns):
        return dialect
    log.info("this line is taken for a header", line=number, text=line[:200])
    return dialect._replace(line=number)


def _with_extra_cells(lines: list[str], dialect: Dialect, asked: Collection[str]) -> Dialect:
    """A few long rows are faults. So are many, if the last column is needed."""
    width, last = len(dialect.names), dialect.names[-1]
    rows = [_cells(line, dialect.delimiter) for line in lines]
    if 2 * sum(any(row[width:]) for row in rows) <= len(rows):
        return dialect
    numbered = all(line.startswith(f'"{n}"') for n, line in enumerate(lines, 1))
    if numbered and all(len(row) == width + 1 for row in rows):
        return dialect._replace(names=["", *dialect.names])  # R numbers its rows, under no name
    if {simplify(last), str(width)} & {"ts", "op", *map(simplify, asked)}:
        return dialect
    log.warning("most rows have extra cells, which are taken to belong to the last", column=last)
    return dialect._replace(runs_on=True)


def read_cells(file: Unpacked, dialect: Dialect, chosen: dict[str, int]) -> Iterator[RowBatch]:
    """Yield tables of the chosen columns, without comments, blank rows and repeated headers."""
    delimiter, width = dialect.delimiter, len(dialect.names)
    mark, may_quote = delimiter.strip(" ") or None, len(delimiter) == 1
    lines = islice(enumerate(pairwise(chain(_lines(file), [""])), 1), dialect.line, None)
    while True:
        numbers: list[int] = []
        flat: list[str] = []
        size = 0
        for number, (line, following) in lines:
            if not line.strip(' \t\xa0",;|') or (line[0] in "#%" and dialect.is_comment(line)):
                continue
            if may_quote and '"' in line:
                rest = (one for _, (one, _) in islice(lines, csv.field_size_limit()))
                cells = _quoted(line, following, rest, dialect, number)
                size += sum(map(len, cells))
            else:
                cells = line.split(mark)
            if len(cells) != width:
                if len(cells) < width or (not dialect.runs_on and "".join(cells[width:]).strip()):
                    reason = f"{len(cells)} cell(s) for {width} columns: {quote(line)}"
                    raise FileProblem(reason, number)
                del cells[width:]
            numbers.append(number)
            flat += cells
            if (size := size + len(line)) > BLOCK_BYTES:
                break
        if not numbers:
            return
        table = pa.table({field: _column(flat[i::width]) for field, i in chosen.items()})
        same = (pc.equal(table[field], dialect.names[i]) for field, i in chosen.items())
        has_header = dialect.line > 0 and dialect.names[0] != "1"
        keep = ~(np.asarray(reduce(pc.and_, same).fill_null(False)) & has_header)
        yield RowBatch(np.array(numbers)[keep].tolist(), table.filter(keep))


def _quoted(line: str, following: str, rest: Iterator[str], dialect: Dialect, at: int) -> list[str]:
    """Split a row that has a quote, and may go on in the `rest` of the lines.

    Most tab-separated files quote nothing. There a line that is a whole row as it stands, such as
    one with the cell `"Heroes" (live)`, needs no quote to be closed.
    """
    delimiter, width, taken = dialect.delimiter, len(dialect.names), [line]
    whole = delimiter == "\t" and line.count("\t") + 1 == width

    def lines() -> Iterator[str]:
        yield line
        for one in () if whole and following.count("\t") + 1 >= width else rest:
            taken.append(one)
            yield one

    try:
        cells = _parse(lines(), delimiter, strict=True)
    except csv.Error as error:
        if not whole or taken[1:]:
            raise FileProblem(f"{OPEN_QUOTE}, or a cell is too long ({error})", at) from None
        cells = []
    if whole and len(cells) != width:
        return [re.sub(r'^"([^"]*)"$', r"\1", cell) for cell in line.split("\t")]
    if taken[1:] and width > 1:
        # Lines that split alike are rows. In prose, a comma is followed by a space.
        rows = (one.split(delimiter)[:width] for one in taken if one.strip())
        shapes = {tuple(cell[:1] == " " for cell in row) for row in rows}
        if [len(shape) for shape in shapes] == [width]:
            raise FileProblem(f"{OPEN_QUOTE} before line {at + len(taken) - 1}, after rows", at)
    return [f'="{cell}"' if cell in NULLS and f'"{cell}"' in line else cell for cell in cells]


def _parse(lines: Iterable[str], delimiter: str, strict: bool = False) -> list[str]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = (line + "\n" for line in lines)
    return next(csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict))


def _cells(line: str, delimiter: str) -> list[str]:
    """Split one line for a look at it, whatever its faults."""
    line = line[: csv.field_size_limit() - 1]
    cells = line.split(delimiter) if len(delimiter) > 1 else _parse([line], delimiter)
    return [cell.strip() for cell in cells]


def _column(texts: list[str]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(pa.array(texts, pa.string()))
    null = pc.is_in(cells, pa.array(NULLS))
    if pc.any(pc.starts_with(cells, "=")).as_py():
        cells = pc.replace_substring_regex(cells, FORMULA_TEXT, r"\1")
    return pc.if_else(pc.or_(null, pc.equal(cells, "")), None, cells)


def _lines(file: Unpacked) -> Iterator[str]:
    return chain.from_iterable(lines for _, lines in file.lines())
