"""Checks events, gives slots to their ids, and runs them through the kernel."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.causes import NOWHERE
from edgewake.core.edge.graph.nodes import MAX_ID_BYTES, MOST_TAGS, TAG_MARK
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.training.kernels import (
    ADD,
    DISLIKE,
    ERASE_DST,
    ERASE_SRC,
    OVERRIDE,
    TAG,
    SlotEvents,
    apply_events,
)
from edgewake.core.native.byte_strings import ByteStrings, Ids, as_texts
from edgewake.core.native.structs import Array
from edgewake.core.protocol import BeforeKernel
from edgewake.schemas.erasures import Place

_BATCH = 8192  # events whose ids get their slots at once

Tags = tuple[str, ...]


class EventColumns(NamedTuple):
    """Events as columns. `tags`, which are those of each event's dst, and `places` may be empty."""

    src: ByteStrings
    dst: ByteStrings
    ts: Array
    weight: Array
    op: Array
    tags: Sequence[Tags] = ()
    places: Sequence[Place | None] = ()

    def part(self, start: int, stop: int) -> "EventColumns":
        src, dst, ts, weight, op, tags, places = self
        one = slice(start, stop)
        columns = ts[one], weight[one], op[one], tags[one], places[one]
        return EventColumns(src.take(one), dst.take(one), *columns)


def read_tags(given: Sequence[Ids]) -> list[Tags]:
    return [tuple(dict.fromkeys(as_texts(tags))) for tags in given]


def check(g: Graph, batch: EventColumns) -> None:
    """Raise ValueError unless every event can be applied."""
    src, dst, ts, weight, op, tags, _ = batch
    if any(column.shape != src.sizes.shape for column in (dst.sizes, ts, weight, op)):
        raise ValueError("src, dst, ts and weight must be sequences of one length")
    if (op > OVERRIDE).any():
        raise ValueError(f"op must be from {ADD} to {OVERRIDE}")
    sizes = np.concatenate((src.sizes[(op != ERASE_DST) & (op != TAG)], dst.sizes[op != ERASE_SRC]))
    if ((sizes == 0) | (sizes > MAX_ID_BYTES)).any():
        raise ValueError(f"an id must have from 1 to {MAX_ID_BYTES} bytes")
    if not np.isfinite(ts[(op != ERASE_SRC) & (op != ERASE_DST)]).all():
        raise ValueError("ts must be finite")
    if not ((weight >= 0) & (weight < np.inf))[(op == ADD) | (op == DISLIKE)].all():
        raise ValueError("weight must be finite and not negative")
    if tags or ((op >= DISLIKE) & (op != OVERRIDE)).any():
        interface.require_signals(g.scorer)
        if len(tags) != len(op) and (tags or (op == TAG).any()):
            raise ValueError("give a list of tags for each dst")
    for listed in set(tags):
        if len(listed) > MOST_TAGS or not all(0 < len(x.encode()) < MAX_ID_BYTES for x in listed):
            raise ValueError(f"a dst has up to {MOST_TAGS} tags, of 1 to {MAX_ID_BYTES - 1} bytes")


def apply(g: Graph, batch: EventColumns, before_kernel: BeforeKernel = None) -> None:
    """Apply checked events in order. None may be a merge."""
    for start in range(0, len(batch.op), _BATCH):
        src, dst, ts, weight, op, tags, places = batch.part(start, start + _BATCH)
        weight = np.minimum(weight, np.finfo(np.float32).max).astype(np.float32)
        columns = ts.astype(np.float64), weight, op.astype(np.uint8)
        if tags:
            src_slots, dst_slots, tag_slots = _admit_with_tags(g, src, dst, tags)
            events = SlotEvents(src_slots, dst_slots, *columns, tag_slots)
        else:
            events = SlotEvents(*memory.admit(g, src, dst), *columns)
        events = events._replace(following=_following(events.src))
        if places and g.causes.scalars["in_group"][0]:
            numbers = chain.from_iterable(place or NOWHERE for place in places)
            events = events._replace(places=np.fromiter(numbers, np.int64).reshape(-1, 2))
        if before_kernel:
            before_kernel()
        run(g, events)


def _following(src: Array) -> Array:
    """Find each event's next one with the same src, or 0."""
    by_src, order = np.divmod(np.sort(src.astype(np.int64) * _BATCH + np.arange(len(src))), _BATCH)
    following = np.zeros(len(src), np.int64)
    following[order[:-1]] = order[1:] * (by_src[1:] == by_src[:-1])
    return following


def _admit_with_tags(
    g: Graph, src: ByteStrings, dst: ByteStrings, tags: Sequence[Tags]
) -> tuple[Array, Array, Array]:
    """Also return each event's row of tags. One call admits all, as a second could free slots."""
    lists = {listed: number for number, listed in enumerate(dict.fromkeys(tags))}
    ids = [bytes([TAG_MARK]) + tag.encode() for listed in lists for tag in listed]
    both = ByteStrings.concatenate((dst, ByteStrings.of_bytes(ids)))
    src_slots, slots = memory.admit(g, src, both)
    dst_slots, slots = slots[: len(tags)], slots[len(tags) :]
    sizes, table = np.array([*map(len, lists)]), np.full((len(lists), MOST_TAGS), -1, np.int32)
    order = np.lexsort((g.ids.entries["hash"][slots], np.repeat(np.arange(len(sizes)), sizes)))
    table[np.arange(MOST_TAGS) < sizes[:, None]] = slots[order]
    return src_slots, dst_slots, table[[lists[listed] for listed in tags]]


def apply_to_dst(g: Graph, op: int, dst: Array, ts: Array | float = 0.0) -> None:
    """Apply one operation to each of some dst slots."""
    if len(dst):
        apply_to_edges(g, op, np.full(len(dst), -1), dst, ts)


def apply_to_edges(g: Graph, op: int, src: Array, dst: Array, ts: Array | float = 0.0) -> None:
    """Apply one operation to each of some pairs of slots."""
    count, ends = len(dst), (src.astype(np.int32), dst.astype(np.int32))
    weight, ops = np.ones(count, np.float32), np.full(count, op, np.uint8)
    run(g, SlotEvents(*ends, np.zeros(count) + ts, weight, ops))


def run(g: Graph, events: SlotEvents) -> None:
    """Apply events whose ids have slots, growing the arrays as they need it."""
    done = 0
    while (done := apply_events(g, events, done)) < len(events.op):
        memory.grow(g)
