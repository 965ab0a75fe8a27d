"""Events as Arrow tables: their ids or text in the columns 0, 1 and so on, then ts, weight, op."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from edgewake.schemas.events import EdgeEvent, Event, TextEvent, TupleEvent
from edgewake.schemas.settings import Settings


def event_table(ids: Sequence[Any], ts: Any, weights: Any, ops: Any) -> pa.Table:
    fields = [(str(n), pa.string()) for n in range(len(ids))]
    fields += [("ts", pa.float64()), ("weight", pa.float64()), ("op", pa.string())]
    return pa.table([*ids, ts, weights, ops], schema=pa.schema(fields))


def to_table(events: Sequence[Any]) -> pa.Table:
    """Take one event or more, all of one kind."""
    if isinstance(events[0], EdgeEvent):
        ids = [[event.src for event in events], [event.dst for event in events]]
        ops = [event.op for event in events]
    else:
        parts = (one.ids if isinstance(one, TupleEvent) else (one.text,) for one in events)
        ids, ops = list(map(list, zip(*parts, strict=True))), ["add"] * len(events)
    return event_table(ids, [one.ts for one in events], [one.weight for one in events], ops)


def to_events(table: pa.RecordBatch, settings: Settings) -> list[Event]:
    ids = [_shared(column) for column in table.columns[:-3]]
    ts, weights = (table[name].to_numpy().tolist() for name in ("ts", "weight"))
    if settings.model == "edge":
        return list(map(EdgeEvent, ids[0], ids[1], ts, weights, _shared(table["op"])))
    if settings.text:
        return list(map(TextEvent, ids[0], ts, weights))
    return list(map(TupleEvent, zip(*ids, strict=True), ts, weights))


def _shared(column: pa.Array) -> list[Any]:
    """Return the strings, with one object for all that are equal."""
    coded = column.dictionary_encode()
    return list(coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices].tolist())
