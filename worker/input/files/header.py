"""Finds how a delimited file is laid out: its delimiter, its header and where its rows begin."""

import csv
import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import structlog

from edgewake.worker.input.files.columns import is_position, simplify
from edgewake.worker.input.files.source import FileProblem

log = structlog.get_logger()

DELIMITERS = ("\t", "::", ",", ";", "|", " ")  # the last stands for any run of white space
COMMENT_MARKS = ("#", "%")
MAX_TITLE_LINES = 50
SAMPLE_LINES = 20


class Layout(NamedTuple):
    """The rows come after `line`. Without a header, the names are 1, 2, 3 and so on."""

    line: int
    delimiter: str
    names: list[str]
    has_header: bool = True
    runs_on: bool = False  # the last column is a list, with the same delimiter


def find_layout(top: list[str], asked: Collection[str]) -> Layout:
    """Work from a file's first lines, and the columns that the settings ask for."""
    filled = [(number, line) for number, line in enumerate(top, 1) if line.strip()]
    if not filled:
        raise FileProblem("it is empty")
    if "\0" in filled[0][1]:
        raise FileProblem("it is not Parquet, nor text in the `encoding` that is set")
    plain = [one for one in filled if not one[1].startswith(COMMENT_MARKS)] or filled
    sample = [line for _, line in plain[:SAMPLE_LINES]]
    numbered = all(name.isdecimal() for name in asked)
    positions = [int(name) for name in asked if is_position(name)]
    delimiter = _steadiest(sample, max([2, *positions]))
    layout = Layout(plain[0][0], delimiter, split_line(sample[0], delimiter))
    places = [str(n + 1) for n in range(len(layout.names))]
    if not numbered:
        last = plain[: MAX_TITLE_LINES + 1][-1][0]
        layout = _best_header([one for one in filled if one[0] <= last], asked) or layout
    elif set(asked) <= set(layout.names) and not set(asked) <= set(places):
        log.warning("columns count from 1, so this line is taken for a header", line=layout.line)
    else:
        layout = Layout(0, delimiter, places, has_header=False)
        layout = layout._replace(line=_unasked_header(filled, layout))
    below = islice((line for number, line in plain if number > layout.line), SAMPLE_LINES)
    return _with_extra_cells(list(below), layout, asked)


def split_line(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        return [cell.strip() for cell in line.split(delimiter)]
    line = " ".join(line.split()) if delimiter == " " else line
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]


def is_comment(line: str, layout: Layout) -> bool:
    """A row may begin with an id such as `#tag`, so a comment must also not look like a row."""
    if not line.startswith(COMMENT_MARKS):
        return False
    cells, width = len(split_line(line, layout.delimiter)), len(layout.names)
    if line[1:2] == " ":
        return layout.delimiter == " " or not layout.has_header or cells != width
    return cells < width and (cells == 1 or layout.delimiter == " ")


def _steadiest(lines: list[str], width: int) -> str:
    """Choose the delimiter that gives enough cells, and the same number on each line."""

    def fit(delimiter: str) -> tuple[bool, bool, bool, int]:
        widths = [len(split_line(line, delimiter)) for line in lines]
        splits_all = delimiter != " " and min(widths) > 1
        return widths[0] >= width, splits_all, len(set(widths)) == 1, widths[0]

    return max(DELIMITERS, key=fit)


def _with_extra_cells(lines: list[str], layout: Layout, asked: Collection[str]) -> Layout:
    """A few long rows are faults. So are many, if the last column is needed."""
    width, last = len(layout.names), layout.names[-1]
    rows = [split_line(line, layout.delimiter) for line in lines]
    if 2 * sum(any(row[width:]) for row in rows) <= len(rows):
        return layout
    numbered = all(line.startswith(f'"{n}"') for n, line in enumerate(lines, 1))
    if numbered and all(len(row) == width + 1 for row in rows):
        return layout._replace(names=["", *layout.names])  # R numbers its rows, under no name
    if {simplify(last), str(width)} & {"ts", "op", *map(simplify, asked)}:
        return layout
    log.warning("most rows have extra cells, which are taken to belong to the last", column=last)
    return layout._replace(runs_on=True)


def _unasked_header(filled: list[tuple[int, str]], layout: Layout) -> int:
    """Return the line of the first row if it has no digit above a column that does, or else 0."""
    rows = (one for one in filled if not is_comment(one[1], layout))
    number, line = next(rows, (0, "0"))
    below = [split_line(next(rows, (0, ""))[1], layout.delimiter) for _ in range(SAMPLE_LINES)]
    columns = zip(*filter(None, below), strict=False)
    has_digit = re.compile(r"\d").search
    if has_digit(line) or not any(all(map(has_digit, column)) for column in columns):
        return 0
    log.info("this line is taken for a header", line=number, text=line[:200])
    return number


def _best_header(lines: list[tuple[int, str]], asked: Collection[str]) -> Layout | None:
    """Take the first line, and the delimiter, that name the most of the columns."""
    wanted = set(map(simplify, asked))

    def fit(header: Layout) -> tuple[int, bool, int]:
        found = wanted.intersection(map(simplify, header.names))
        return len(found), header.delimiter != " ", -header.line

    candidates = (
        Layout(number, delimiter, split_line(text, delimiter))
        for number, line in lines
        for text in dict.fromkeys((line.lstrip("#% "), line))
        for delimiter in DELIMITERS
    )
    header = max(candidates, key=fit)
    if not fit(header)[0]:
        return None
    width = sum(map(bool, header.names))
    for number, line in lines:
        above = number < header.line and not line.startswith(COMMENT_MARKS)
        if above and sum(map(bool, split_line(line, header.delimiter))) == width > 1:
            reason = f"this looks like a row, but is above the header on line {header.line}"
            raise FileProblem(reason, number)
    return header
