"""Merges what SGD has done to the copies of one dst row.

A worker took some columns from `before` to `after` in `own` steps. Others have meanwhile made them
`row`, in `others` steps that it had not seen.

Adding the changes is right for an embedding that was lightly trained. On a hot one each worker has
gone most of the way to the same place, and their sum overshoots; there the mean is right:

    sum    = row + (after - before)
    mean   = (others row + own after) / (others + own)
    result = (1 - w) sum + w mean,    w = others / (others + MEMORY_STEPS)

Each kernel takes a scorer's `Rows.trained`: the columns, and whether each blends so or adds up.
"""

import numpy as np

from edgewake.core.edge.graph.dirty import mark_step
from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.memory import Graph
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array

MEMORY_STEPS = 50.0  # about how many make an embedding forget where it started


@routine
def _merge(row: Array, trained: Array, change: Array, after: Array, own: int, others: int) -> None:
    others = max(others, 0)
    hot = np.float32(others / (others + MEMORY_STEPS))
    pull = hot * np.float32(own / max(own + others, 1))
    for i in range(len(trained)):
        value = row[trained[i].column]
        blended = value + (np.float32(1) - hot) * change[i] + pull * (after[i] - value)
        row[trained[i].column] = blended if trained[i].blends else max(value + change[i], 0)


@routine
def _read_steps(g: Graph, slot: int, trained: Array, change: Array, after: Array) -> None:
    row, before = g.nodes.rows[slot], g.dirty.before[g.nodes.info[slot].dirty - 1]
    for i in range(len(trained)):
        after[i] = row[trained[i].column]
        change[i] = after[i] - before[trained[i].column]


@lean_kernel
def read_steps(g: Graph, slots: Array, trained: Array, out: Array) -> None:
    """Write for each dirty copy its change since the last exchange, and where that has led."""
    for i in range(len(slots)):
        _read_steps(g, slots[i], trained, out[i, 0], out[i, 1])


@lean_kernel
def merge_steps(
    g: Graph, slots: Array, trained: Array, steps: Array, seen: Array, own: Array
) -> None:
    """Merge another worker's `read_steps` at home. It had `seen` so many steps of each row."""
    for i in range(len(slots)):
        node, row = g.nodes.info[slots[i]], g.nodes.rows[slots[i]]
        mark_step(g.dirty, slots[i])
        _merge(row, trained, steps[i, 0], steps[i, 1], own[i], node.trained - seen[i])
        node.trained += own[i]


@lean_kernel
def rebase(g: Graph, slots: Array, trained: Array, headers: Array, rows: Array) -> None:
    """Give copies the newer rows of their homes, and keep the steps that are yet to be sent."""
    change, after = g.scorer.scratch.vectors[0], g.scorer.scratch.vectors[1]
    for i in range(len(slots)):
        node, row, own, others = g.nodes.info[slots[i]], g.nodes.rows[slots[i]], 0, 0
        if node.dirty:
            entry, before = g.dirty.entries[node.dirty - 1], g.dirty.before[node.dirty - 1]
            own, others = node.trained - entry.trained, headers[i].trained - entry.trained
            _read_steps(g, slots[i], trained, change, after)
            entry.tick, entry.trained = headers[i].tick, headers[i].trained
            for column in range(g.nodes.widths[DST]):
                before[column] = rows[i, column]
        for column in range(g.nodes.widths[DST]):
            row[column] = rows[i, column]
        node.tick, node.trained = headers[i].tick, headers[i].trained + own
        if own:
            _merge(row, trained, change, after, own, others)
