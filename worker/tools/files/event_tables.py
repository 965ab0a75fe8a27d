"""Events as Arrow tables: their ids or text in the columns 0, 1 and so on, and then COLUMNS."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple
from numpy.typing import NDArray

from edgewake.schemas.events import (
    MAX_ID_BYTES,
    TAG_SEPARATOR,
    EdgeEvent,
    Event,
    TextEvent,
    TupleEvent,
)
from edgewake.schemas.mapping import TIME_MODES, Mapper
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import FIRST_FINE_TIME, LAST_TIME, MAX_WEIGHT, PER_SECOND, to_tags
from edgewake.worker.tools.files.source import Source

COLUMNS = {"ts": pa.float64(), "weight": pa.float64(), "op": pa.string(), "tags": pa.string()}


class _Irregular(Exception):
    """Some row needs the mapper, for its event or for a verdict."""


def bulk_events(table: Any, source: Source, first: int) -> pa.Table | None:
    """A shortcut: return what mapping each row would, or None if casting columns will not do.

    Without times, the events count up from `first`.
    """
    mapper = source.mapper
    try:
        _require(count := isinstance(table, pa.Table) and len(table))
        _require(mapper.is_flat() and not mapper.text)
        _require(not (mapper.op and mapper.op.name in table.column_names))
        timed = source.timed and mapper.ts
        ts = _times(table[timed.name], mapper) if timed else np.arange(count, dtype=float) + first
        weights = _numbers(table[mapper.weight.name]) if mapper.weight else np.ones(count)
        _require(weights.min() > 0 and weights.max() <= MAX_WEIGHT)
        ids = [_ids_in(table, mapper, role, ts) for role in mapper.ids]
    except (_Irregular, pa.ArrowInvalid):
        return None
    return _event_table(ids, ts, weights)


def _require(condition: object) -> None:
    if not condition:
        raise _Irregular


def _is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _ids_in(table: pa.Table, mapper: Mapper, role: str, ts: NDArray[np.float64]) -> Any:
    if (name := mapper.ids[role].name) in table.column_names:
        return _ids(table[name])
    _require(role in mapper.time_modes)
    hours, places = np.unique(ts // 3600, return_inverse=True)
    return pa.array([TIME_MODES[role](3600 * hour) for hour in hours]).take(places)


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


def _event_table(
    ids: Sequence[Any], ts: Any, weights: Any, ops: Any = None, tags: Any = None
) -> pa.Table:
    """By default, the events add edges and have no tags."""
    schema = pa.schema({str(n): pa.string() for n in range(len(ids))} | COLUMNS)
    ops, tags = ops or pa.repeat("add", len(ts)), tags or pa.repeat("", len(ts))
    return pa.table([*ids, ts, weights, ops, tags], schema=schema)


def to_table(events: Sequence[Any]) -> pa.Table:
    """Take one event or more, all of one kind. A tensor's erasure has its mode in `tags`."""
    ts, weights = [one.ts for one in events], [one.weight for one in events]
    if isinstance(events[0], EdgeEvent):
        ids = [[event.src for event in events], [event.dst for event in events]]
        tags = list(map(_tags_cell, events))
        return _event_table(ids, ts, weights, [event.op for event in events], tags)
    parts = (one.ids if isinstance(one, TupleEvent) else (one.text,) for one in events)
    ops, modes = ["erase" if one.erases else "add" for one in events], [e.erases for e in events]
    return _event_table(list(map(list, zip(*parts, strict=True))), ts, weights, ops, modes)


def _tags_cell(event: EdgeEvent) -> str:
    """No tag is empty, so a cell that starts with the separator can hold more than tags."""
    if event.title is None and event.available is None:
        return TAG_SEPARATOR.join(event.tags or ())
    return TAG_SEPARATOR + json.dumps([event.tags, event.title, event.available])


def _read_tags_cell(cell: str) -> tuple[Any, ...]:
    """Return an event's fields from `tags` on."""
    if not cell.startswith(TAG_SEPARATOR):
        return (to_tags(cell),)
    tags, title, available = json.loads(cell[1:])
    return tags if tags is None else tuple(tags), None, title, available


def to_events(table: pa.RecordBatch, settings: Settings) -> list[Event]:
    ids = [_shared(column) for column in table.columns[: -len(COLUMNS)]]
    ts, weights = (table[name].to_numpy().tolist() for name in ("ts", "weight"))
    if settings.model == "edge":
        events = list(map(EdgeEvent, ids[0], ids[1], ts, weights, _shared(table["op"])))
        cells, read = table["tags"], cache(_read_tags_cell)
        filled = pc.indices_nonzero(pc.binary_length(cells))
        for at, cell in zip(filled.to_pylist(), cells.take(filled).to_pylist(), strict=True):
            events[at] = EdgeEvent(*astuple(events[at])[:5], *read(cell))
        return list(events)
    if settings.text:
        return list(map(TextEvent, ids[0], ts, weights))
    return list(map(TupleEvent, zip(*ids, strict=True), ts, weights, _shared(table["tags"])))


def _shared(column: pa.Array) -> list[Any]:
    """Return the strings, with one object for all that are equal."""
    coded = column.dictionary_encode()
    return list(coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices].tolist())
