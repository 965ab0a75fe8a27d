"""Bulk forms of what kernels do to one node, for the ledger's work between events."""

import numpy as np

from edgewake.core.edge import capacity as room
from edgewake.core.edge.graph.arrays import OPEN_CHUNK, Graph, mark
from edgewake.core.edge.scorers import dispatch as learner
from edgewake.core.edge.training import Events
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array


@lean_kernel
def _mark_each(g: Graph, slots: Array) -> None:
    for i in range(len(slots)):
        mark(g, slots[i])


def mark_nodes(g: Graph, slots: Array) -> None:
    """Note that nodes are about to change."""
    _mark_each(g, slots.astype(np.int32))


def mark_edges(g: Graph, edges: Array, urgent: bool = True) -> None:
    """Note that the stored form of edges is out of date. Each has the fields `src` and `chunk`."""
    room.reserve_stale(g, len(edges))
    start, src = g.head["stale"][0], edges["src"]
    entries = g.stale[start : start + len(edges)]
    entries["slot"], entries["urgent"] = src, urgent
    entries["chunk"] = np.where(edges["chunk"] == g.nodes["chunk"][src], OPEN_CHUNK, edges["chunk"])
    np.add.at(g.nodes["holds"], src, np.int32(1))
    g.head["stale"] += len(edges)


def operate(g: Graph, op: int, dst: Array, ts: Array | float = 0.0) -> None:
    """Apply one operation to each of some dst."""
    count = len(dst)
    if count == 0:
        return
    src, weight = np.full(count, -1, np.int32), np.ones(count, np.float32)
    ops = np.full(count, op, np.uint8)
    room.run(g, Events(src, dst.astype(np.int32), np.zeros(count) + ts, weight, ops))


@lean_kernel
def write_first_rows(g: Graph, slots: Array) -> None:
    for i in range(len(slots)):
        learner.first_row(g, slots[i])
