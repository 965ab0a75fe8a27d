"""A shortcut that maps a flat table of good rows a column at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from edgewake.schemas.events import MAX_ID_BYTES
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.values import FIRST_FINE_TIME, LAST_TIME, MAX_WEIGHT, PER_SECOND
from edgewake.worker.input.files.event_tables import event_table
from edgewake.worker.input.files.source import Source


class _Irregular(Exception):
    """Some row needs the mapper, for its event or for a verdict."""


def bulk_events(table: Any, source: Source, first: int) -> pa.Table | None:
    """Return what mapping each row would, or None if that takes more than casting columns.

    Without times, the events count up from `first`.
    """
    mapper = source.mapper
    if (
        not isinstance(table, pa.Table)
        or not (count := len(table))
        or mapper.text
        or not mapper.is_flat()
    ):
        return None
    if mapper.op and mapper.op.name in table.column_names:
        return None
    try:
        timed = source.timed and mapper.ts
        ts = _times(table[timed.name], mapper) if timed else np.arange(count, dtype=float) + first
        weights = _weights(table[mapper.weight.name]) if mapper.weight else np.ones(count)
        ids = [_ids(table[where.name]) for where in mapper.ids.values()]
    except (_Irregular, pa.ArrowInvalid):
        return None
    return event_table(ids, ts, weights)


def _require(condition: object) -> None:
    if not condition:
        raise _Irregular


def _is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    _require(not column.null_count and (_is_text(column) or pa.types.is_integer(column.type)))
    ids = column.cast(pa.string())
    sizes = pc.binary_length(ids).to_numpy()
    _require(sizes.min() > 0 and sizes.max() <= MAX_ID_BYTES)
    return ids


def _numbers(column: pa.ChunkedArray) -> NDArray[np.float64]:
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    _require(not column.null_count and (numeric or _is_text(column)))
    return np.asarray(column.cast(pa.float64(), safe=False))


def _weights(column: pa.ChunkedArray) -> NDArray[np.float64]:
    weights = _numbers(column)
    _require(weights.min() > 0 and weights.max() <= MAX_WEIGHT)
    return weights


def _times(column: pa.ChunkedArray, mapper: Mapper) -> NDArray[np.float64]:
    if _is_text(column) and pc.all(pc.match_substring_regex(column[:1], r"^\d{4}-")).as_py():
        zoned = pc.any(pc.match_substring_regex(column[:1], r":.*[Z+-]")).as_py()
        column = column.cast(pa.timestamp("us", "UTC" if zoned else None))
    if pa.types.is_timestamp(column.type):
        seconds, first = _numbers(column.cast(pa.int64())) / PER_SECOND["us"], 0.0
    else:
        seconds = _numbers(column) / PER_SECOND[mapper.ts_unit]
        first = 0.0 if mapper.ts_unit == "s" else FIRST_FINE_TIME
    _require(seconds.min() >= first and seconds.max() <= LAST_TIME)
    return seconds
