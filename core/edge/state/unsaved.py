"""The queue of records that are out of date, which grows from one checkpoint to the next."""

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import OPEN_CHUNK
from edgewake.core.edge.graph.node_ids import forget
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.native.structs import Array

_SLOT_SHIFT = 32  # an item is slot << 32 | chunk + 1, and a node's own record has the open chunk


class Unsaved:
    """Each item holds its slot, so that the id is still there when the record is written.

    Items leave in passes, each sorted by shard, so that a slice touches few partitions. What
    changes during a pass waits for the next one, and the last pass is short.
    """

    def __init__(self, g: Graph) -> None:
        self.count = 0
        self._g = g
        self._pass = np.zeros(0, np.int64)
        self._next_pass: list[Array] = []

    def add(self, slots: Array, chunks: Array) -> int:
        """Queue records, which may repeat. Count those that were added."""
        nodes = self._g.nodes.info
        items = _distinct(slots.astype(np.int64) << _SLOT_SHIFT | chunks + 1)
        slots, chunks = _split(items)
        is_node = chunks == OPEN_CHUNK
        items = items[~(is_node & nodes["unsaved"][slots])]
        nodes["unsaved"][slots[is_node]] = True
        np.add.at(nodes["holds"], items >> _SLOT_SHIFT, np.int32(1))
        if len(items):
            self._next_pass.append(items)
        self.count += len(items)
        return len(items)

    def take(self, count: int) -> tuple[Array, Array]:
        """Return the slots and chunks of up to `count` records. `release` must follow."""
        if not len(self._pass) and self._next_pass:
            self._start_pass()
        items, self._pass = self._pass[:count], self._pass[count:]
        self.count -= len(items)
        slots, chunks = _split(items)
        self._g.nodes.info["unsaved"][slots[chunks == OPEN_CHUNK]] = False
        return slots, chunks

    def clear(self) -> None:
        items = np.concatenate((self._pass, *self._next_pass))
        self._pass, self._next_pass, self.count = items[:0].copy(), [], 0
        self._g.nodes.info["unsaved"] = False
        release(self._g, _split(items)[0])

    def _start_pass(self) -> None:
        items, nodes = np.sort(np.concatenate(self._next_pass)), self._g.nodes.info
        self._next_pass.clear()
        repeats = np.diff(items, prepend=-1) == 0
        np.subtract.at(nodes["holds"], items[repeats] >> _SLOT_SHIFT, np.int32(1))
        items = items[~repeats]
        self._pass, self.count = items[by_shard(self._g, items >> _SLOT_SHIFT)], len(items)


def release(g: Graph, slots: Array) -> None:
    """Give up one hold on each slot."""
    np.subtract.at(g.nodes.info["holds"], slots, np.int32(1))
    forget(g.ids, g.nodes, slots)


def by_shard(g: Graph, slots: Array) -> Array:
    """Return the stable order that groups slots by their home."""
    return np.argsort(g.nodes.info["shard"][slots].astype(np.int16), kind="stable")


def _distinct(items: Array) -> Array:
    """`np.unique` hashes, which takes ten times as long."""
    items = np.sort(items)
    distinct: Array = items[np.diff(items, prepend=-1) != 0]
    return distinct


def _split(items: Array) -> tuple[Array, Array]:
    return (items >> _SLOT_SHIFT).astype(np.int32), items.astype(np.int32) - 1
