"""Undoes what spreadsheets and locales do to numbers and dates, or refuses it if meaning is lost.

What a cell means may depend on its whole column, which is then read ahead. Raises FileProblem.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.values import (
    DATE_FORMATS,
    NO_NUMBER,
    looks_like_date,
    quote,
    read_date,
    split_date,
)
from edgewake.worker.tools.doubts import items_of
from edgewake.worker.tools.files.source import FileProblem, RowBatch, Source

ROUNDED = r"\d([.,]\d+)?[eE]\+\d+"
FORMULA_ERROR = r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)"
WHOLE_FLOAT = r"-?\d+[.,]0+"
SPACES = r" \x{a0}\x{202f}"
GROUPED = rf"[1-9]\d{{0,2}}([,.{SPACES}]\d{{3}})+"
DAMAGED = "|".join((ROUNDED, FORMULA_ERROR, WHOLE_FLOAT, GROUPED))
MISSING = f"(?i:{'|'.join(map(re.escape, NO_NUMBER))})"
NUMBER_STYLES = {  # by the decimal mark
    mark: rf"(\d+|[1-9]\d{{0,2}}([{thousands}{SPACES}]\d{{3}})+)([{mark}]\d+)?"
    for mark, thousands in (".,", ",.")
}
SERIAL_DATE = r"[34]\d{4}([.,]\d+)?"  # a spreadsheet's count of days, from 1982 to 2036
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?"
DATE_OR_SECONDS = (
    "may be a date or a count of seconds; write dates as 2024-12-31, or wrap `ts_field` in "
    "to_number()"
)


def with_plain_numbers(source: Source, delimiter: str) -> Source:
    """Take a source of text cells."""
    mapper = source.mapper
    for where in mapper.expressions():
        for field in where.fields_compared_with_non_text():
            raise FileProblem(
                f"cells are text, so the setting `{where.setting}` must compare "
                f"{quote(field)} with text in single quotes, or wrap it in to_number()"
            )
    ids = mapper.id_fields()
    time = mapper.ts and mapper.ts.name
    weight = mapper.weight and not mapper.weights and mapper.weight.name

    @cache
    def all_match(name: str, pattern: str) -> bool:
        parts = (_matches(table[name], f"{pattern}|{MISSING}") for _, table in source.batches())
        return all(pc.all(part, min_count=0).as_py() for part in parts)

    def cleaned(name: str, batch: RowBatch) -> pa.ChunkedArray:
        column = batch.content[name]

        def refuse(pattern: str, reason: str, if_all: str | None = None) -> None:
            row = pc.index(_matches(column, pattern), True).as_py()
            if row >= 0 and (if_all is None or all_match(name, if_all)):
                raise FileProblem(f"{quote(column[row].as_py())} {reason}", batch.numbers[row])

        if name in ids and pc.any(_matches(column, DAMAGED)).as_py():
            refuse(ROUNDED, "is an id that a spreadsheet rounded; save ids as text")
            refuse(FORMULA_ERROR, "is a spreadsheet's error, not an id")
            for form in (WHOLE_FLOAT, GROUPED):
                refuse(
                    form, "is an id formatted as a number; save its digits alone", rf"\d+|{form}"
                )
        if name == time and all_match(name, SERIAL_DATE):
            refuse(SERIAL_DATE, DATE_OR_SECONDS)
        if name == weight:
            column = pc.if_else(_matches(column, MISSING), None, column)
            if delimiter == ";":
                refuse(
                    GROUPED, "may have decimals or thousands; write it plainly", rf"\d+|{GROUPED}"
                )
        if (
            name in (time, weight)
            and pc.any(_matches(column, rf".*[,{SPACES}].*|{GROUPED}")).as_py()
        ):
            styles = [mark for mark, form in NUMBER_STYLES.items() if all_match(name, form)]
            if len(styles) == 1 or (styles and all_match(name, rf"[\d{SPACES}]+")):
                digits = pc.replace_substring_regex(column, rf"[^\d{styles[0]}]", "")
                return pc.replace_substring(digits, ",", ".")
        return column

    def batches() -> Iterator[RowBatch]:
        for batch in source.batches():
            columns = {name: cleaned(name, batch) for name in batch.content.column_names}
            yield RowBatch(batch.numbers, pa.table(columns))

    return source._replace(batches=batches)


def _matches(column: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, f"^({pattern})$")


def with_iso_dates(source: Source) -> Source:
    """Rewrite times such as `31/12/2024 23:59` as ISO 8601, if they begin with such a date."""
    if not (source.timed and (where := source.mapper.ts)):
        return source
    paths = where.paths()

    def cells() -> Iterator[tuple[int, str]]:
        items = ((n, item) for n, row in source.rows() for item in items_of(row, source.mapper))
        found = ((n, path.find(item)) for n, item in items for path in paths)
        return ((n, str(cell)) for n, cell in found if cell not in (None, ""))

    if not (paths and (first := next(cells(), None))):
        return source
    compact = (re.fullmatch(COMPACT_DATE, cell) for _, cell in chain([first], cells()))
    if "to_number" not in where.text and all(compact):
        raise FileProblem(f"{quote(first[1])} {DATE_OR_SECONDS}", first[0])
    if not any(looks_like_date(cell) for _, cell in islice(cells(), 20 if paths[1:] else 1)):
        return source
    form = _find_format(cell for cell in cells() if len(paths) == 1 or looks_like_date(cell[1]))

    def iso(cell: object) -> object:
        day, time = split_date(cell) if isinstance(cell, str) else ("", "")
        return f"{date}{time}" if (date := read_date(day, form)) else cell

    def respelled(record: object) -> object:
        for path in paths:
            record = path.changed(record, iso)
        return record

    def batches() -> Iterator[RowBatch]:
        for batch in source.batches():
            yield RowBatch(batch.numbers, (respelled(record) for _, record in batch.rows()))

    return source._replace(batches=batches)


def _find_format(cells: Iterable[tuple[int, str]]) -> str:
    formats = list(DATE_FORMATS)
    days: dict[str, int] = {}
    for line, cell in cells:
        if (day := split_date(cell)[0]) not in days:
            formats = [form for form in formats if read_date(day, form)]
            if not formats:
                raise FileProblem(f"the date {quote(day)} does not fit those above it", line)
            days[day] = line
    for day, line in days.items():
        if read_date(day, formats[0]) != read_date(day, formats[-1]):
            reason = "may have the day or the month first; write dates as 2024-12-31"
            raise FileProblem(f"the date {quote(day)} {reason}", line)
    return formats[0]
