"""Published vectors, and how far they have moved."""

import numpy as np

from edgewake.core.edge.graph.node_table import SRC
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.sampling.prefetching import prefetch_node
from edgewake.core.edge.scorers import dispatch
from edgewake.core.native.byte_strings import blocks
from edgewake.core.native.jit import inline_routine, lean_kernel, view_routine
from edgewake.core.native.structs import Array

AHEAD = 3  # nodes whose rows are on their way to the cache


@view_routine
def _row(g: Graph, slot: int, earlier: bool) -> Array:
    dirty = g.nodes.info[slot].dirty
    row: Array = g.dirty.before[dirty - 1] if earlier and dirty else g.nodes.rows[slot]
    return row


@inline_routine
def _write_vector(g: Graph, slot: int, earlier: bool, out: Array) -> None:
    if slot < 0 or not g.nodes.info[slot].alive:
        return
    node, row = g.nodes.info[slot], _row(g, slot, earlier)
    if node.role == SRC:
        twin = _row(g, node.twin, earlier) if node.twin >= 0 else row[:0]
        dispatch.src_vector(g.scorer, row, twin, out)
    else:
        tick = g.dirty.entries[node.dirty - 1].tick if earlier and node.dirty else node.tick
        now = node.moved_tick if earlier else g.clock.scalars[0].events
        dispatch.dst_vector(g.scorer, row, max(now - tick, 0), out)


@lean_kernel
def _write_vectors(g: Graph, slots: Array, earlier: bool, out: Array) -> None:
    for i in range(len(slots)):
        ahead = max(slots[min(i + AHEAD, len(slots) - 1)], 0)
        prefetch_node(g.nodes, ahead, g.nodes.rows.shape[1])
        _write_vector(g, slots[i], earlier, out[i])


def vectors(g: Graph, slots: Array, dim: int, earlier: bool = False) -> Array:
    """Return the vectors of slots, with zeros for -1 and for nodes that have left.

    `earlier` gives each as it was when `moved` was last brought up to date.
    """
    out = np.zeros((len(slots), dim), np.float32)
    _write_vectors(g, slots.astype(np.int32, copy=False), earlier, out)
    return out


def distances(g: Graph, slots: Array) -> tuple[Array, Array]:
    """Return how far vectors moved since `moved` was last brought up to date, and their lengths."""
    moved, length = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
    dim = int(g.scorer.scalars["dim"][0])
    for block in blocks(slots, 256):
        now, change = vectors(g, block, dim), vectors(g, block, dim, earlier=True)
        change -= now
        moved.append(lengths(change))
        length.append(lengths(now))
    return np.concatenate(moved), np.concatenate(length)


def lengths(rows: Array) -> Array:
    norms: Array = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return norms
