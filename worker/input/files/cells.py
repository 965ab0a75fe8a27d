"""Undoes what a spreadsheet does to text cells, or refuses it where the meaning is lost."""

from collections.abc import Iterator, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.input.files.dates import find_date_format, spell_as_iso
from edgewake.worker.input.files.source import Batch, Batches, FileProblem

INTEGER = r"\d+"
ROUNDED = r"\d([.,]\d+)?[eE]\+\d+"
FORMULA_ERROR = r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)"
WHOLE_FLOAT = r"-?\d+[.,]0+"
GROUPED = r"[1-9]\d{0,2}([,. \x{a0}\x{202f}]\d{3})+"
DAMAGED = "|".join((ROUNDED, FORMULA_ERROR, WHOLE_FLOAT, GROUPED))
DECIMAL_COMMA = r"\d+,\d+"
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?"
SERIAL_DATE = r"[34]\d{4}([.,]\d+)?"  # a spreadsheet's count of days, from 1982 to 2036


class Cleaner:
    """Puts dates and numbers in standard form, a batch at a time. Raises FileProblem.

    What a cell means may depend on its whole column, which is then read ahead, once.
    """

    def __init__(self, raw: Batches, mapper: Mapper, delimiter: str) -> None:
        self._raw, self._mapper, self._delimiter = raw, mapper, delimiter
        self._all = cache(self._all_match)
        self._date_format = cache(lambda name: find_date_format(self._column(name)))

    def batches(self) -> Iterator[Batch]:
        for numbers, table in self._raw():
            columns = dict(zip(table.column_names, table.columns, strict=True))
            yield Batch(numbers, pa.table(columns | dict(self._clean(columns, numbers))))

    def _clean(
        self, columns: dict[str, pa.ChunkedArray], lines: Sequence[int]
    ) -> Iterator[tuple[str, pa.ChunkedArray]]:
        def refuse(name: str, pattern: str, reason: str, if_all: str | None = None) -> None:
            row = pc.index(_matches(columns[name], pattern), True).as_py()
            if row >= 0 and (if_all is None or self._all(name, if_all)):
                raise FileProblem(f"{quote(columns[name][row].as_py())} {reason}", lines[row])

        mapper = self._mapper
        for name in (field for where in mapper.ids.values() for field in where.fields()):
            if name in columns and _any(columns[name], DAMAGED):
                refuse(name, ROUNDED, "is an id that a spreadsheet rounded; save ids as text")
                refuse(name, FORMULA_ERROR, "is a spreadsheet's error, not an id")
                for form in (WHOLE_FLOAT, GROUPED):
                    reason = "is an id formatted as a number; save its digits alone"
                    refuse(name, form, reason, f"{INTEGER}|{form}")
        if mapper.ts and (name := mapper.ts.name or "") in columns:
            remedy = "write dates as 2024-12-31, or wrap `ts_field` in to_number()"
            for form in (COMPACT_DATE, SERIAL_DATE):
                if self._all(name, form):
                    refuse(name, form, f"may be a date or a count of seconds; {remedy}")
            column, date = self._with_points(name, columns[name]), self._date_format(name)
            yield name, spell_as_iso(column, date) if date else column
        if mapper.weight and not mapper.weights and (name := mapper.weight.name or "") in columns:
            if self._delimiter == ";":
                reason = "may have decimals or thousands; write it plainly"
                refuse(name, GROUPED, reason, f"{INTEGER}|{GROUPED}")
            yield name, self._with_points(name, columns[name])

    def _with_points(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if (
            _any(column, DECIMAL_COMMA)
            and self._all(name, f"{INTEGER}|{DECIMAL_COMMA}")
            and not self._all(name, f"{INTEGER}|{GROUPED}")
        ):
            return pc.replace_substring(column, ",", ".")
        return column

    def _column(self, name: str) -> Iterator[tuple[Sequence[int], pa.ChunkedArray]]:
        return ((numbers, table[name]) for numbers, table in self._raw())

    def _all_match(self, name: str, pattern: str) -> bool:
        parts = (_matches(column, pattern) for _, column in self._column(name))
        return all(pc.all(part, min_count=0).as_py() for part in parts)


def refuse_typed_comparisons(mapper: Mapper) -> None:
    for where in mapper.expressions():
        for field in where.fields_compared_with_non_text():
            raise FileProblem(
                f"cells are text, so the setting `{where.setting}` must compare {quote(field)} "
                "with text in single quotes, or wrap it in to_number()"
            )


def _matches(column: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, f"^({pattern})$")


def _any(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_matches(column, pattern)).as_py())
