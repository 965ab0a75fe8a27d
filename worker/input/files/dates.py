"""Rewrites a column of dates such as `31/12/2024 23:59` as ISO 8601, if it has one reading."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import chain

from edgewake.schemas.values import quote
from edgewake.worker.input.files.source import Batch, FileProblem, Source

DATE_FORMATS = (
    *(f"%d{mark}%m{mark}%Y" for mark in "/.-"),
    *(f"%m{mark}%d{mark}%Y" for mark in "/-"),
    *(f"%Y{mark}%m{mark}%d" for mark in "/."),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?"
DATE_OR_SECONDS = (
    "may be a date or a count of seconds; write dates as 2024-12-31, or wrap `ts_field` in "
    "to_number()"
)

_PARTS = re.compile(r"(.*?)(?:,? (\d?\d)(:\d\d\S*?)(?: ?([AP])M)?)?", re.IGNORECASE | re.DOTALL)


def with_iso_dates(source: Source) -> Source:
    """Leave alone a file whose first time is no such date. Raises FileProblem."""
    name = source.mapper.ts.name if source.timed and source.mapper.ts else None

    def cells() -> Iterator[tuple[int, str]]:
        rows = ((n, row) for n, row in source.rows() if isinstance(row, dict))
        return ((n, str(row[name])) for n, row in rows if row.get(name) is not None)

    if not (name and (first := next(cells(), None))):
        return source
    if all(re.fullmatch(COMPACT_DATE, cell) for _, cell in chain([first], cells())):
        raise FileProblem(f"{quote(first[1])} {DATE_OR_SECONDS}", first[0])
    if not looks_like_date(first[1]):
        return source
    form = _find_format(cells())

    def respelled(record: object) -> object:
        if not isinstance(record, dict) or not (cell := record.get(name)):
            return record
        day, time = _split(str(cell))
        return record | {name: f"{_read(day, form)}{time}"}

    def batches() -> Iterator[Batch]:
        for batch in source.batches():
            yield Batch(batch.numbers, (respelled(record) for _, record in batch.rows()))

    return source._replace(batches=batches)


def _find_format(cells: Iterable[tuple[int, str]]) -> str:
    formats = list(DATE_FORMATS)
    days: dict[str, int] = {}
    for line, cell in cells:
        if (day := _split(cell)[0]) not in days:
            formats = [form for form in formats if _read(day, form)]
            if not formats:
                raise FileProblem(f"the date {quote(day)} does not fit those above it", line)
            days[day] = line
    for day, line in days.items():
        if _read(day, formats[0]) != _read(day, formats[-1]):
            reason = "may have the day or the month first; write dates as 2024-12-31"
            raise FileProblem(f"the date {quote(day)} {reason}", line)
    return formats[0]


def looks_like_date(cell: str) -> bool:
    return any(_read(_split(cell)[0], form) for form in DATE_FORMATS)


def _split(cell: str) -> tuple[str, str]:
    """Return the date, and the time of day as ISO 8601 appends it."""
    parts = _PARTS.fullmatch(cell)
    assert parts  # its first group takes anything
    day, hour, rest, half = parts.groups()
    if hour is None:
        return day, ""
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    return day, f"T{hours:02}{rest}"


@lru_cache(100_000)
def _read(day: str, form: str) -> str | None:
    try:
        return datetime.strptime(day, form).date().isoformat()
    except ValueError:
        return None
