"""Undoes what a spreadsheet does to text cells, or refuses it where the meaning is lost."""

from collections.abc import Iterator, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.input.files.dates import DATE_OR_SECONDS
from edgewake.worker.input.files.source import Batch, Batches, FileProblem

INTEGER = r"\d+"
ROUNDED = r"\d([.,]\d+)?[eE]\+\d+"
FORMULA_ERROR = r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)"
WHOLE_FLOAT = r"-?\d+[.,]0+"
SPACES = r" \x{a0}\x{202f}"
GROUPED = rf"[1-9]\d{{0,2}}([,.{SPACES}]\d{{3}})+"
DAMAGED = "|".join((ROUNDED, FORMULA_ERROR, WHOLE_FLOAT, GROUPED))
NUMBER_STYLES = {  # by the decimal mark
    mark: rf"(\d+|[1-9]\d{{0,2}}([{thousands}{SPACES}]\d{{3}})+)([{mark}]\d+)?"
    for mark, thousands in (".,", ",.")
}
SERIAL_DATE = r"[34]\d{4}([.,]\d+)?"  # a spreadsheet's count of days, from 1982 to 2036


class Cleaner:
    """Puts numbers in standard form, a batch at a time. Raises FileProblem.

    What a cell means may depend on its whole column, which is then read ahead, once.
    """

    def __init__(self, raw: Batches, mapper: Mapper, delimiter: str) -> None:
        self._raw, self._mapper, self._delimiter = raw, mapper, delimiter
        self._all = cache(self._all_match)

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
        for name in (
            field for where in (*mapper.ids.values(), mapper.visitor) for field in where.fields()
        ):
            if name in columns and _any(columns[name], DAMAGED):
                refuse(name, ROUNDED, "is an id that a spreadsheet rounded; save ids as text")
                refuse(name, FORMULA_ERROR, "is a spreadsheet's error, not an id")
                for form in (WHOLE_FLOAT, GROUPED):
                    reason = "is an id formatted as a number; save its digits alone"
                    refuse(name, form, reason, f"{INTEGER}|{form}")
        if mapper.ts and (name := mapper.ts.name or "") in columns:
            if self._all(name, SERIAL_DATE):
                refuse(name, SERIAL_DATE, DATE_OR_SECONDS)
            yield name, self._plain_numbers(name, columns[name])
        if mapper.weight and not mapper.weights and (name := mapper.weight.name or "") in columns:
            if self._delimiter == ";":
                reason = "may have decimals or thousands; write it plainly"
                refuse(name, GROUPED, reason, f"{INTEGER}|{GROUPED}")
            yield name, self._plain_numbers(name, columns[name])

    def _plain_numbers(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Drop the marks of thousands, and use a decimal point, if only one style fits."""
        if _any(column, rf".*[,{SPACES}].*|{GROUPED}"):
            styles = [mark for mark, form in NUMBER_STYLES.items() if self._all(name, form)]
            if len(styles) == 1 or (styles and self._all(name, rf"[\d{SPACES}]+")):
                digits = pc.replace_substring_regex(column, rf"[^\d{styles[0]}]", "")
                return pc.replace_substring(digits, ",", ".")
        return column

    def _all_match(self, name: str, pattern: str) -> bool:
        parts = (_matches(table[name], pattern) for _, table in self._raw())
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
