"""Merges one worker's change to a dst row with what other workers did meanwhile.

Adding the changes is right for a row that was lightly trained. On a hot row each worker has gone
most of the way to the same place, and their sum overshoots; there the mean is right. With n edits
by this worker, and m by others that it had not seen:

    sum    = row + (after - before)
    mean   = (m row + n after) / (m + n)
    result = (1 - w) sum + w mean,    w = m / (m + memory_edits)

That is for the embedding. Counts always add up, and a list is replaced by its last writer.
"""

from typing import NamedTuple

import numpy as np

from edgewake.core.edge.graph.node_table import DST
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.scorers import dispatch
from edgewake.core.edge.scorers.presets import Preset
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array


class Versions(NamedTuple):
    """Rows, each with the event count that it is aged to and the edits that it holds."""

    rows: Array
    tick: Array
    trained: Array

    def take(self, which: Array) -> "Versions":
        return Versions(self.rows[which], self.tick[which], self.trained[which])


def current(g: Graph, slots: Array) -> Versions:
    rows, nodes = g.nodes.rows[slots, : g.nodes.widths[DST]], g.nodes.info
    return Versions(rows, nodes["tick"][slots], nodes["trained"][slots])


def earlier(g: Graph, slots: Array) -> Versions:
    """Return the versions that the changes of dirty nodes are measured from."""
    places, entries = g.nodes.info["dirty"][slots] - 1, g.dirty.entries
    rows = g.dirty.before[places, : g.nodes.widths[DST]]
    return Versions(rows, entries["tick"][places], entries["trained"][places])


def store(g: Graph, slots: Array, versions: Versions) -> None:
    g.nodes.rows[slots, : g.nodes.widths[DST]], nodes = versions.rows, g.nodes.info
    nodes["tick"][slots], nodes["trained"][slots] = versions.tick, versions.trained


@lean_kernel
def _age_each(g: Graph, rows: Array, elapsed: Array) -> None:
    for i in range(len(rows)):
        if elapsed[i]:
            dispatch.age(g.scorer, rows[i], elapsed[i])


def _aged(g: Graph, versions: Versions, tick: Array) -> Array:
    rows = versions.rows.copy()
    _age_each(g, rows, tick - versions.tick)
    return rows


def merge(g: Graph, preset: Preset, onto: Versions, start: Versions, end: Versions) -> Versions:
    """Apply to `onto` the change that led from `start` to `end`."""
    tick = np.maximum(onto.tick, end.tick)
    row, before, after = (_aged(g, each, tick) for each in (onto, start, end))
    own = end.trained - start.trained
    others = np.maximum(onto.trained - start.trained, 0)
    hot = (others / (others + preset.memory_edits)).astype(np.float32)[:, None]
    share = (own / np.maximum(own + others, 1)).astype(np.float32)[:, None]
    for learned in (slice(preset.embedding_dim), preset.term):
        change, ahead = (after[:, learned] - each[:, learned] for each in (before, row))
        row[:, learned] = row[:, learned] + (1 - hot) * change + hot * share * ahead
    counts = preset.counts
    row[:, counts] = np.maximum(row[:, counts] + (after[:, counts] - before[:, counts]), 0)
    for columns in preset.latest:
        changed = (after.view(np.int32)[:, columns] != before.view(np.int32)[:, columns]).any(1)
        row[changed, columns] = after[changed, columns]
    return Versions(row, tick, onto.trained + own)
