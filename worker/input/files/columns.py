"""Finds the columns that the settings name, however a header spells them."""

import re
from collections.abc import Iterable, Sequence

from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import quote
from edgewake.worker.input.files.source import FileProblem

TIME_NAME = re.compile(r"ts|(event|unix)?(time|timestamp|date|datetime)|(created|occurred)at")


def simplify(name: str) -> str:
    """Drop what does not tell columns apart, so that `User ID` is `user_id`."""
    return re.sub(r"[\s_-]", "", name.casefold())


def needed_fields(mapper: Mapper) -> dict[str, str]:
    """Map each field that must be a column to the setting that asks for it."""
    return {
        field: where.setting
        for where in mapper.expressions()
        for field in where.fields()
        if (where.setting, where.text) not in (("ts_field", "ts"), ("op_field", "op"))
    }


def choose_columns(header: Sequence[str], mapper: Mapper, line: int | None) -> dict[str, int]:
    """Return the position of each field that the mapper reads and the header has."""
    needed = needed_fields(mapper)
    chosen: dict[str, int] = {}
    for field in (field for where in mapper.expressions() for field in where.fields()):
        exact = [i for i, name in enumerate(header) if name == field]
        found = exact or [i for i, name in enumerate(header) if simplify(name) == simplify(field)]
        if len(found) > 1:
            raise FileProblem(f"{len(found)} columns are named {quote(field)}; keep one", line)
        if found:
            chosen[field] = found[0]
        elif field in needed:
            raise FileProblem(
                f"no column is named {quote(field)} among {', '.join(map(quote, header[:20]))}; "
                f"the file needs a header, and the setting `{needed[field]}` picks the column",
                line,
            )
    return chosen


def refuse_unread_times(names: Iterable[str], mapper: Mapper) -> None:
    """Raise if a file that gave no times seems to have them under another name."""
    read = {simplify(field) for field in needed_fields(mapper)}
    for name in names:
        if mapper.ts and TIME_NAME.fullmatch(simplify(name)) and simplify(name) not in read:
            raise FileProblem(
                f"no row has a time in `ts`, but there is a field {quote(name)}; set `ts_field` "
                "to the field of times, or to '' to take the rows in the file's order"
            )
