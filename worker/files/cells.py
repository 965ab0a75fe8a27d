"""Undoes what a spreadsheet does to text cells, or refuses it where the meaning is lost."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.files.source import FileProblem

ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"
FORMULA_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)$"
WHOLE_FLOAT = r"^-?\d+[.,]0+$"
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
DECIMAL_COMMA = r"^\d+(,\d+)?$"
MAYBE_THOUSANDS = r"^([1-9]\d{0,2},\d{3}|\d+)$"


def clean_cells(table: pa.Table, lines: Sequence[int], mapper: Mapper) -> pa.Table:
    """Return the table with decimal commas as points. Raises FileProblem."""
    _refuse_typed_comparisons(mapper)
    for field in {field for where in mapper.ids.values() for field in where.fields()}:
        _refuse_damaged_ids(table[field], lines)
    numeric = (mapper.ts, None if mapper.weights else mapper.weight)
    for where in filter(None, numeric):
        if where.name not in table.column_names:
            continue
        column = table[where.name]
        if where is mapper.ts and _all_match(column, COMPACT_DATE):
            _refuse(
                column, lines, COMPACT_DATE, "may be a number or a date; write it as 2024-12-31"
            )
        if _all_match(column, DECIMAL_COMMA) and not _all_match(column, MAYBE_THOUSANDS):
            position = table.column_names.index(where.name)
            table = table.set_column(position, where.name, pc.replace_substring(column, ",", "."))
    return table


def _refuse_typed_comparisons(mapper: Mapper) -> None:
    for where in mapper.expressions():
        for field in where.fields_compared_with_non_text():
            raise FileProblem(
                f"cells are text, so the setting `{where.setting}` must compare {quote(field)} "
                "with text in single quotes, or wrap it in to_number()"
            )


def _refuse_damaged_ids(column: pa.ChunkedArray, lines: Sequence[int]) -> None:
    distinct = pa.chunked_array([column.unique()])
    for pattern, reason in (
        (ROUNDED, "is an id that a spreadsheet has rounded; export the column as text"),
        (FORMULA_ERROR, "is a spreadsheet's error, not an id"),
    ):
        if pc.any(pc.match_substring_regex(distinct, pattern)).as_py():
            _refuse(column, lines, pattern, reason)
    if _all_match(distinct, WHOLE_FLOAT):
        _refuse(column, lines, WHOLE_FLOAT, "is an id saved as a float; save it as an integer")


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    """Say whether there are cells and all match. The first few settle most columns."""
    parts = (column[:100], column)
    return all(
        pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts
    ) and (column.null_count < len(column))


def _refuse(column: pa.ChunkedArray, lines: Sequence[int], pattern: str, reason: str) -> None:
    row = pc.index(pc.match_substring_regex(column, pattern), True).as_py()
    raise FileProblem(f"{quote(column[row].as_py())} {reason}", lines[row])
