"""Undoes what a spreadsheet does to text cells, or refuses it where the meaning is lost."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.input.files.dates import spell_dates_as_iso
from edgewake.worker.input.files.source import FileProblem

INTEGER = r"\d+"
ROUNDED = r"\d([.,]\d+)?[eE]\+\d+"
FORMULA_ERROR = r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)"
WHOLE_FLOAT = r"-?\d+[.,]0+"
GROUPED = r"[1-9]\d{0,2}([,. \x{a0}\x{202f}]\d{3})+"
DECIMAL_COMMA = r"\d+,\d+"
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?"
SERIAL_DATE = r"[34]\d{4}([.,]\d+)?"  # a spreadsheet's count of days, from 1982 to 2036


def clean_cells(table: pa.Table, lines: Sequence[int], mapper: Mapper, delimiter: str) -> pa.Table:
    """Return the table with its dates and numbers in standard form. Raises FileProblem."""
    _refuse_typed_comparisons(mapper)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for field in (field for where in mapper.ids.values() for field in where.fields()):
        _refuse_damaged_ids(columns[field], lines)
    if mapper.ts and (name := mapper.ts.name) in columns:
        _refuse_dates_as_numbers(columns[name], lines)
        columns[name] = spell_dates_as_iso(_with_decimal_points(columns[name]), lines)
    if mapper.weight and not mapper.weights and (name := mapper.weight.name) in columns:
        if delimiter == ";" and _integers_or(columns[name], GROUPED):
            _refuse(
                columns[name], lines, GROUPED, "may have decimals or thousands; write it plainly"
            )
        columns[name] = _with_decimal_points(columns[name])
    return pa.table(columns)


def _refuse_typed_comparisons(mapper: Mapper) -> None:
    for where in mapper.expressions():
        for field in where.fields_compared_with_non_text():
            raise FileProblem(
                f"cells are text, so the setting `{where.setting}` must compare {quote(field)} "
                "with text in single quotes, or wrap it in to_number()"
            )


def _refuse_damaged_ids(column: pa.ChunkedArray, lines: Sequence[int]) -> None:
    ids = column.unique()
    if _any(ids, ROUNDED):
        _refuse(column, lines, ROUNDED, "is an id that a spreadsheet rounded; save ids as text")
    if _any(ids, FORMULA_ERROR):
        _refuse(column, lines, FORMULA_ERROR, "is a spreadsheet's error, not an id")
    for pattern in (WHOLE_FLOAT, GROUPED):
        if _integers_or(ids, pattern):
            _refuse(column, lines, pattern, "is an id formatted as a number; save its digits alone")


def _refuse_dates_as_numbers(column: pa.ChunkedArray, lines: Sequence[int]) -> None:
    for pattern in (COMPACT_DATE, SERIAL_DATE):
        if _all(column, pattern):
            remedy = "write dates as 2024-12-31, or wrap `ts_field` in to_number()"
            _refuse(column, lines, pattern, f"may be a date or a count of seconds; {remedy}")


def _with_decimal_points(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if _integers_or(column, DECIMAL_COMMA) and not _integers_or(column, GROUPED):
        return pc.replace_substring(column, ",", ".")
    return column


def _matches(column: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, f"^({pattern})$")


def _any(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_matches(column, pattern)).as_py())


def _all(column: pa.ChunkedArray, pattern: str) -> bool:
    """Say whether there are cells and all match. The first few settle most columns."""
    filled = column.drop_null()
    return all(pc.all(_matches(part, pattern)).as_py() for part in (filled[:100], filled))


def _integers_or(column: pa.ChunkedArray, pattern: str) -> bool:
    """Say whether some cells match, and all the others are integers."""
    return _all(column, f"{INTEGER}|{pattern}") and _any(column, pattern)


def _refuse(column: pa.ChunkedArray, lines: Sequence[int], pattern: str, reason: str) -> None:
    row = pc.index(_matches(column, pattern), True).as_py()
    raise FileProblem(f"{quote(column[row].as_py())} {reason}", lines[row])
