"""Rewrites a column of dates such as `31/12/2024 23:59` as ISO 8601, if it has one reading."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache

import pyarrow as pa

from edgewake.schemas.values import quote
from edgewake.worker.input.files.source import FileProblem

DATE_FORMATS = (
    *(f"%d{mark}%m{mark}%Y" for mark in "/.-"),
    *(f"%m{mark}%d{mark}%Y" for mark in "/-"),
    *(f"%Y{mark}%m{mark}%d" for mark in "/."),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)

_PARTS = re.compile(r"(.*?)(?:,? (\d?\d)(:\d\d\S*?)(?: ?([AP])M)?)?", re.IGNORECASE | re.DOTALL)


def spell_dates_as_iso(column: pa.ChunkedArray, lines: Sequence[int]) -> pa.ChunkedArray:
    """Leave alone a column whose first cell is no such date. Raises FileProblem."""
    first = column.drop_null()[:1].to_pylist()
    formats = [form for form in DATE_FORMATS if first and _read(_split(first[0])[0], form)]
    if not formats:
        return column
    cells = [cell and _split(cell) for cell in column.to_pylist()]
    for line, cell in zip(lines, cells, strict=True):
        if cell and not (formats := [form for form in formats if _read(cell[0], form)]):
            raise FileProblem(f"the date {quote(cell[0])} does not fit those above it", line)
    for line, cell in zip(lines, cells, strict=True):
        if cell and _read(cell[0], formats[0]) != _read(cell[0], formats[-1]):
            reason = "may have the day or the month first; write dates as 2024-12-31"
            raise FileProblem(f"the date {quote(cell[0])} {reason}", line)
    return pa.chunked_array([[cell and f"{_read(cell[0], formats[0])}{cell[1]}" for cell in cells]])


def _split(cell: str) -> tuple[str, str]:
    """Return the date, and the time of day as ISO 8601 appends it."""
    parts = _PARTS.fullmatch(cell)
    assert parts  # its first group takes anything
    day, hour, rest, half = parts.groups()
    if hour is None:
        return day, ""
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    return day, f"T{hours:02}{rest}"


@cache
def _read(day: str, form: str) -> str | None:
    try:
        return datetime.strptime(day, form).date().isoformat()
    except ValueError:
        return None
