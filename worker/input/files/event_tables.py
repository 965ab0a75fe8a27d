"""Events as Arrow tables: their ids or text in the columns 0, 1 and so on, and then COLUMNS."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from edgewake.schemas.events import TAG_SEPARATOR, EdgeEvent, Event, TextEvent, TupleEvent
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import to_tags

COLUMNS = {"ts": pa.float64(), "weight": pa.float64(), "op": pa.string(), "tags": pa.string()}


def event_table(
    ids: Sequence[Any], ts: Any, weights: Any, ops: Any = None, tags: Any = None
) -> pa.Table:
    """By default, the events add edges and have no tags."""
    schema = pa.schema({str(n): pa.string() for n in range(len(ids))} | COLUMNS)
    ops, tags = ops or pa.repeat("add", len(ts)), tags or pa.repeat("", len(ts))
    return pa.table([*ids, ts, weights, ops, tags], schema=schema)


def id_columns(table: pa.Table | pa.RecordBatch) -> list[Any]:
    return list(table.columns[: -len(COLUMNS)])


def to_table(events: Sequence[Any]) -> pa.Table:
    """Take one event or more, all of one kind."""
    ts, weights = [one.ts for one in events], [one.weight for one in events]
    if isinstance(events[0], EdgeEvent):
        ids = [[event.src for event in events], [event.dst for event in events]]
        tags = [TAG_SEPARATOR.join(event.tags) for event in events]
        return event_table(ids, ts, weights, [event.op for event in events], tags)
    parts = (one.ids if isinstance(one, TupleEvent) else (one.text,) for one in events)
    return event_table(list(map(list, zip(*parts, strict=True))), ts, weights)


def to_events(table: pa.RecordBatch, settings: Settings) -> list[Event]:
    ids = [_shared(column) for column in id_columns(table)]
    ts, weights = (table[name].to_numpy().tolist() for name in ("ts", "weight"))
    if settings.model == "edge":
        tags = map(cache(to_tags), _shared(table["tags"]))
        return list(map(EdgeEvent, ids[0], ids[1], ts, weights, _shared(table["op"]), tags))
    if settings.text:
        return list(map(TextEvent, ids[0], ts, weights))
    return list(map(TupleEvent, zip(*ids, strict=True), ts, weights))


def _shared(column: pa.Array) -> list[Any]:
    """Return the strings, with one object for all that are equal."""
    coded = column.dictionary_encode()
    return list(coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices].tolist())
