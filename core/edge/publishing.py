"""The vectors, and which to publish: the ends of events, and those that have drifted."""

import numpy as np

from edgewake.core.edge import lists
from edgewake.core.edge.graph.dirty import dirty_slots, mark_nodes
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, ROLES, SRC
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.sampling.sampler import prefetch_node
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.native.byte_strings import blocks
from edgewake.core.native.jit import inline_routine, lean_kernel, view_routine
from edgewake.core.native.structs import Array
from edgewake.core.protocol import OWED, Vectors

SWEEP_SLICE = 2048  # dst that one commit checks for decay, besides the latest
LATEST = 1024  # the dst that decay fastest, and are in every commit's slice
PATIENCE = 16  # while events come, a dst is checked once its idle time has grown by 1 / this
AHEAD = 3  # nodes whose rows are on their way to the cache


class Publisher:
    """Keeps for each node a bound on how far its vector is from the one last published.

    The bound, `moved`, sums the distances from commit to commit. A node is published when
    moved > drift * |vector|, and `moved` then starts again from 0. One that must be published
    later, whatever its drift, has a `moved` of OWED, which its record keeps through a restart.
    With `with_lists`, a move of the related dst's shares counts as that share of the length.
    """

    def __init__(self, g: Graph, preset: Preset, drift: float, seen: int, with_lists: bool) -> None:
        self._g, self._preset, self._drift, self._seen = g, preset, drift, seen
        self._with_lists = with_lists
        self._owed = [np.zeros(0, np.int64)]
        self.to_republish = np.zeros(0, np.int64)
        self.holding = False  # all vectors are owed, and only tombstones go out
        self._cursor = 0
        self._began = self._swept = 0  # the event counts at which this pass and the last began

    def resume(self) -> None:
        """Find the vectors that were owed when the loaded records were written."""
        nodes = self._g.nodes.info
        owed = nodes["alive"] & (nodes["order"] != FOREIGN) & (nodes["moved"] >= OWED)
        self._owed = [np.flatnonzero(owed)]

    def owe(self, slots: Array) -> None:
        """Have later sweeps publish nodes that are alive and at home. No slot may repeat."""
        nodes = self._g.nodes.info
        slots = slots[(nodes["moved"][slots] != OWED) & ~nodes["is_tag"][slots]]
        nodes["moved"][slots] = OWED
        self._owed.append(slots)

    def republish(self) -> None:
        nodes = self._g.nodes.info
        self.to_republish = np.flatnonzero(nodes["alive"] & (nodes["order"] != FOREIGN))

    def unsettled(self) -> bool:
        waiting = any(map(len, (*self._owed, self.to_republish))) or self._decayed()
        return waiting and not self.holding

    def _decayed(self) -> bool:
        return self._preset.decays and self._swept != int(self._g.clock.scalars["events"][0])

    def make_due(self, slots: Array) -> None:
        """Have the next commit publish those that are alive and at home."""
        slots = slots[
            self._g.nodes.info["alive"][slots] & (self._g.nodes.info["order"][slots] != FOREIGN)
        ]
        mark_nodes(self._g.dirty, slots)
        self._g.nodes.info["due"][slots] = True

    def sweep(self, slices: int, rested: float) -> None:
        """Look among the nodes that nothing touched for vectors to publish.

        A dst that was published after the time `rested` must wait.
        """
        g, size = self._g, slices * SWEEP_SLICE
        interface.sweep_erased(g.scorer, size)
        self._owe_seen()
        if self.holding:
            self._mark_twins()
            return
        self._pay_owed(size, rested)
        if len(self.to_republish):
            self.make_due(self.to_republish[:size])
            self.to_republish = self.to_republish[size:]
        if self._decayed():
            latest = items_of(g.outer, HOME, LATEST)
            slots = self._to_check(np.concatenate((latest, self._next_slice(size))))
            moved, length = distances(g, slots)
            self.make_due(slots[g.nodes.info["moved"][slots] + moved > self._drift * length])
        if self._preset.twins:
            twins = self._twins_of_changed()
            if self._with_lists:
                self.make_due(twins)
            else:
                twins = twins[g.nodes.info["dirty"][twins] == 0]
                mark_nodes(g.dirty, twins[distances(g, twins)[0] > 0])

    def _owe_seen(self) -> None:
        """Owe the src that lost an edge as its dst left. They may be too many for one commit."""
        g = self._g
        if g.dirty.scalars["publishes_seen"][0]:
            stale = g.dirty.stale[: g.dirty.scalars["stale"][0]]
            src = np.unique(stale["slot"][stale["urgent"] == 0])
            self.owe(src[g.nodes.info["alive"][src]])

    def _twins_of_changed(self) -> Array:
        """Return the src whose dst twins changed in a column that they read."""
        g, nodes = self._g, self._g.nodes.info
        dirty = dirty_slots(g.dirty)
        dirty = dirty[(nodes["role"][dirty] == DST) & (nodes["twin"][dirty] >= 0)]
        now, before = g.nodes.rows.view(np.int32), g.dirty.before.view(np.int32)
        changed, entries = np.zeros(len(dirty), bool), nodes["dirty"][dirty] - 1
        for columns in self._preset.twin_columns:
            changed |= (now[dirty, columns] != before[entries, columns]).any(axis=1)
        twins: Array = nodes["twin"][dirty[changed]]
        return twins

    def _pay_owed(self, count: int, rested: float) -> None:
        nodes, owed = self._g.nodes.info, np.concatenate(self._owed)
        if len(owed):
            owed = owed[nodes["alive"][owed] & (nodes["moved"][owed] >= OWED)]
            ready = np.flatnonzero(nodes["published_at"][owed] <= rested)[:count]
            self.make_due(owed[ready])
            owed = np.delete(owed, ready)
        self._owed = [owed]

    def _to_check(self, slots: Array) -> Array:
        """Decay slows down as a dst stays idle. A pass that no event disturbs spares none."""
        nodes, events = self._g.nodes.info, int(self._g.clock.scalars["events"][0])
        if events != self._began:
            waited, idle = (events - nodes[name][slots] for name in ("swept_tick", "tick"))
            slots = slots[PATIENCE * waited >= idle]
        nodes["swept_tick"][slots] = events
        checked: Array = slots[(nodes["dirty"][slots] == 0) & (nodes["moved"][slots] < OWED)]
        return checked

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

    def publish(self, role: int, slots: Array, now: float, rested: float) -> Vectors:
        """Account for the drift of dirty nodes at home, before their records are written."""
        g, nodes = self._g, self._g.nodes.info
        slots, gone = self._part_with_dead(slots)
        if self.holding:
            self._hold(slots)
            slots = slots[:0]
        quiet = slots[~nodes["due"][slots]]
        newly_owed = nodes["moved"][quiet] > OWED
        self.owe(quiet[newly_owed])
        quiet = quiet[~newly_owed]
        moved, length = distances(g, quiet)
        if self._with_lists and role == DST:
            lists.write_related_distances(g, quiet.astype(np.int32), shares := np.empty_like(moved))
            moved = np.minimum(moved + shares * length, OWED / 2)
        nodes["moved"][quiet] += moved
        nodes["due"][quiet] = nodes["moved"][quiet] > self._drift * length
        due = slots[nodes["due"][slots]]
        if role == DST:
            early = nodes["published"][due] & (nodes["published_at"][due] > rested)
            self.owe(due[early])
            due = due[~early]
            nodes["published_at"][due] = now
        nodes["moved"][due], nodes["moved_tick"][slots] = 0, g.clock.scalars["events"]
        nodes["published"][due] = True
        rows, ids = vectors(g, due, self._preset.dim), g.ids.of(due).to_text()
        fields = lists.seen_field(g, due, self._seen) if self._seen and role == SRC else {}
        if self._with_lists:
            fields |= (lists.src_fields if role == SRC else lists.dst_fields)(g, due)
        left = g.ids.of(gone).to_text()
        return Vectors(ROLES[role], ids, rows, nodes["ts"][due], left, fields, self._preset.vector)

    def assume_published(self) -> None:
        """Take the dirty nodes as published, with unknown vectors. A lone worker has no copies."""
        self._mark_twins()
        self._hold(self._part_with_dead(dirty_slots(self._g.dirty))[0])
        self._owe_seen()

    def _mark_twins(self) -> None:
        nodes, dirty = self._g.nodes.info, dirty_slots(self._g.dirty)
        twins = nodes["twin"][dirty[nodes["role"][dirty] == DST]]
        mark_nodes(self._g.dirty, twins[twins >= 0])

    def _hold(self, slots: Array) -> None:
        """They count as published, as they do after a restore, and so get a tombstone."""
        self._g.nodes.info["published"][slots] = True
        self.owe(slots)

    def _part_with_dead(self, slots: Array) -> tuple[Array, Array]:
        """Split slots into those that are alive, and those that need a tombstone."""
        nodes = self._g.nodes.info
        alive = nodes["alive"][slots]
        dead = slots[~alive]
        gone = dead[nodes["published"][dead]]
        nodes["published"][dead], nodes["moved"][dead] = False, 0
        return slots[alive], gone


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
        interface.src_vector(g.scorer, row, twin, out)
    else:
        tick = g.dirty.entries[node.dirty - 1].tick if earlier and node.dirty else node.tick
        now = node.moved_tick if earlier else g.clock.scalars[0].events
        interface.dst_vector(g.scorer, row, max(now - tick, 0), out)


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
