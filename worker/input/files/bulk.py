"""A shortcut that maps a flat table of good rows a column at a time."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from edgewake.schemas.events import MAX_ID_BYTES, EdgeEvent, Event, TupleEvent
from edgewake.schemas.values import FIRST_FINE_TIME, LAST_TIME, MAX_WEIGHT, PER_SECOND
from edgewake.worker.input.files.source import Source


class _Irregular(Exception):
    """Some row needs the mapper, for its event or for a verdict."""


def bulk_events(source: Source) -> list[Event] | None:
    """Return what mapping each row would, or None if that takes more than casting columns."""
    table, mapper = source.table, source.mapper
    if table is None or not len(table) or mapper.text or not mapper.is_flat():
        return None
    if mapper.op and mapper.op.name in table.column_names:
        return None
    try:
        ts = _times(table, source).tolist()
        weights = _weights(table[mapper.weight.name]).tolist() if mapper.weight else repeat(1.0)
        ids = [_ids(table[where.name]) for where in mapper.ids.values()]
    except (_Irregular, pa.ArrowInvalid):
        return None
    if mapper.is_edge:
        return list(map(EdgeEvent, ids[0], ids[1], ts, weights))
    return list(map(TupleEvent, zip(*ids, strict=True), ts, weights))


def _require(condition: object) -> None:
    if not condition:
        raise _Irregular


def _is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _ids(column: pa.ChunkedArray) -> list[str]:
    """Return the ids, with one string object for all rows of a node."""
    _require(not column.null_count and (_is_text(column) or pa.types.is_integer(column.type)))
    coded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    sizes = pc.binary_length(coded.dictionary).to_numpy()
    _require(sizes.min() > 0 and sizes.max() <= MAX_ID_BYTES)
    ids: list[str] = coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices].tolist()
    return ids


def _numbers(column: pa.ChunkedArray) -> NDArray[np.float64]:
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    _require(not column.null_count and (numeric or _is_text(column)))
    return np.asarray(column.cast(pa.float64(), safe=False))


def _weights(column: pa.ChunkedArray) -> NDArray[np.float64]:
    weights = _numbers(column)
    _require(weights.min() > 0 and weights.max() <= MAX_WEIGHT)
    return weights


def _times(table: pa.Table, source: Source) -> NDArray[np.float64]:
    mapper = source.mapper
    if not (source.timed and mapper.ts):
        return np.arange(len(table), dtype=np.float64)
    column = table[mapper.ts.name]
    if pa.types.is_timestamp(column.type):
        seconds, first = _numbers(column.cast(pa.int64())) / PER_SECOND["us"], 0.0
    else:
        seconds = _numbers(column) / PER_SECOND[mapper.ts_unit]
        first = 0.0 if mapper.ts_unit == "s" else FIRST_FINE_TIME
    _require(seconds.min() >= first and seconds.max() <= LAST_TIME)
    return seconds
