"""Notices that records with no time in `ts` have one under another name."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.expression_parts import paths
from edgewake.schemas.expressions import Expression
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import PER_SECOND, quote, to_seconds
from edgewake.worker.input.doubts import leaves
from edgewake.worker.input.files.columns import simplify
from edgewake.worker.input.files.dates import looks_like_date

EARLIEST = 631_152_000  # 1990. A smaller number is more likely an id or a count
# Only its name can give away a time that counts from zero.
TIME_NAME = re.compile(r"ts|(event|unix)?(time|timestamp|date|datetime)|(created|occurred)at")


def value_expressions(mapper: Mapper) -> list[Expression]:
    """List those that give an event's ids, tags, text and weight, which are thus no times."""
    others = mapper.weight, mapper.text, mapper.tags, mapper.visitor
    return [*mapper.ids.values(), *filter(None, others)]


def unread_times(records: Iterable[object], mapper: Mapper) -> str | None:
    """Say which fields look like the time, of those that give no other part of an event."""
    read = {simplify(".".join(path)) for one in value_expressions(mapper) for path in paths(one)}
    columns = defaultdict(list)
    for record in records:
        for path, value in leaves(record):
            if value not in (None, "") and simplify(path) not in read:
                columns[path].append(value)
    units = {path: _unit(values) for path, values in columns.items()}
    found = [path for path, unit in units.items() if unit or TIME_NAME.fullmatch(simplify(path))]
    found.sort(key=lambda path: not units[path])
    if not (mapper.ts and found):
        return None
    unit = "" if units[found[0]] in (None, "s") else f" and `ts_unit` to {units[found[0]]}"
    others = f" (or {', '.join(map(quote, found[1:5]))})" if found[1:] else ""
    return (
        f"no record has a time in `ts`, but {quote(found[0])}{others} looks like the time; "
        f"set `ts_field` to it{unit}, or to '' to do without"
    )


def _unit(values: list[Any]) -> str | None:
    """Return the unit in which nine in ten of the values are times between 1990 and today."""
    now = time.time()
    for unit in PER_SECOND:
        times = 0
        for value in values:
            with suppress(BadRecord):
                is_date = isinstance(value, str) and looks_like_date(value[:50])
                times += is_date or to_seconds(value, unit, now) >= EARLIEST
        if times >= 0.9 * len(values):
            return unit
    return None
