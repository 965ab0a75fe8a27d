"""Chooses the vectors to publish: the ends of events, and those that have drifted."""

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import dirty_slots, mark_nodes
from edgewake.core.edge.graph.node_table import FOREIGN, HOME, ROLES
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.node_vectors import lengths, vectors
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.presets import Preset
from edgewake.core.native.byte_strings import blocks
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Vectors

SWEEP_SLICE = 2048  # dst that one commit checks for decay, besides the latest
LATEST = 1024  # the dst that decay fastest, and are checked at every commit


class Publisher:
    """Keeps for each node a bound on how far its vector is from the one last published.

    The bound, `moved`, sums the distances from commit to commit. A node is published when
    moved > drift * |vector|, and `moved` then starts again from 0.
    """

    def __init__(self, g: Graph, preset: Preset, drift: float) -> None:
        self._g, self._preset, self._drift = g, preset, drift
        self.to_republish = np.zeros(0, np.int32)  # src whose twins may have changed
        self._cursor = 0
        self._began = self._swept = 0  # the event counts at which this pass and the last began

    def unsettled(self) -> bool:
        return len(self.to_republish) > 0 or self._decayed()

    def _decayed(self) -> bool:
        return self._preset.decays and self._swept != int(self._g.clock.scalars["events"][0])

    def _distances(self, slots: Array) -> tuple[Array, Array]:
        """Return how far vectors moved since they were last accounted for, and their lengths."""
        moved, length = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
        for block in blocks(slots, 512):
            now = vectors(self._g, block, self._preset.dim)
            moved.append(lengths(now - vectors(self._g, block, self._preset.dim, earlier=True)))
            length.append(lengths(now))
        return np.concatenate(moved), np.concatenate(length)

    def _make_due(self, slots: Array) -> None:
        slots = slots[
            self._g.nodes.info["alive"][slots] & (self._g.nodes.info["order"][slots] != FOREIGN)
        ]
        mark_nodes(self._g.dirty, slots)
        self._g.nodes.info["due"][slots] = True

    def sweep(self, slices: int) -> None:
        """Look among the nodes that nothing touched for vectors to publish."""
        g, size = self._g, slices * SWEEP_SLICE
        self._make_due(self.to_republish[:size])
        self.to_republish = self.to_republish[size:]
        if self._decayed():
            slots = np.union1d(items_of(g.outer, HOME, LATEST), self._next_slice(size))
            slots = slots[g.nodes.info["dirty"][slots] == 0]
            moved, length = self._distances(slots)
            self._make_due(slots[g.nodes.info["moved"][slots] + moved > self._drift * length])
        if self._preset.twins:
            dirty = dirty_slots(g.dirty)
            twins = g.nodes.info["twin"][dirty[g.nodes.info["role"][dirty] > 0]]
            twins = twins[(twins >= 0) & (g.nodes.info["dirty"][twins] == 0)]
            mark_nodes(g.dirty, twins[self._distances(twins)[0] > 0])

    def _next_slice(self, size: int) -> Array:
        g, start = self._g, self._cursor
        if start == 0:
            self._began = int(g.clock.scalars["events"][0])
        nodes = g.nodes.info[start : start + 16 * size]
        slots = start + np.flatnonzero(nodes["alive"] & (nodes["order"] == HOME))
        self._cursor = int(slots[size]) if len(slots) > size else start + len(nodes)
        if self._cursor == len(g.nodes.info):
            self._cursor, self._swept = 0, self._began
        return slots[:size]

    def publish(self, role: int, slots: Array) -> Vectors:
        """Account for the drift of dirty nodes at home, before their records are written."""
        g, nodes = self._g, self._g.nodes.info
        alive = nodes["alive"][slots]
        gone, slots = slots[~alive & nodes["stored"][slots]], slots[alive]
        quiet = slots[~nodes["due"][slots]]
        moved, length = self._distances(quiet)
        nodes["moved"][quiet] += moved
        nodes["due"][quiet] = nodes["moved"][quiet] > self._drift * length
        due = slots[nodes["due"][slots]]
        nodes["moved"][due], nodes["moved_tick"][slots] = 0, g.clock.scalars["events"]
        rows, ids = vectors(g, due, self._preset.dim), g.ids.of(due).to_text()
        return Vectors(ROLES[role], ids, rows, nodes["ts"][due], g.ids.of(gone).to_text())
