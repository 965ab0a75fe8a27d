"""The vectors, and which to publish: the ends of events, and those that have drifted."""

import numpy as np

from edgewake.core.edge import lists
from edgewake.core.edge.graph.dirty import dirty_slots, mark_due, mark_nodes
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, ROLES, SRC
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.sampling.sampler import ROW_HEAD, prefetch_node
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import lean_kernel, routine, view_routine
from edgewake.core.native.structs import Array
from edgewake.core.protocol import OWED, Vectors

SWEEP_SLICE = 2048  # dst that a full commit checks for decay, besides the latest
LATEST = 1024  # the dst that decay fastest, and are in every slice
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
        self._with_lists, self._twin_columns = with_lists, np.array(preset.twin_columns, np.int32)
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
        mark_due(self._g.dirty, slots)

    def sweep(self, slices: int, rested: float, full: bool) -> None:
        """Look among the nodes that nothing touched for vectors to publish.

        A dst that was published after the time `rested` must wait. Unless the commit is `full`,
        so must the dst that only decay, and what is owed until that fills a slice.
        """
        g, size = self._g, slices * SWEEP_SLICE
        interface.sweep_erased(g.scorer, size)
        self._owe_seen()
        if self.holding:
            self._mark_twins()
            return
        if full or sum(map(len, self._owed)) >= size:
            self._pay_owed(size, rested)
        if len(self.to_republish):
            self.make_due(self.to_republish[:size])
            self.to_republish = self.to_republish[size:]
        if full and self._decayed():
            latest = items_of(g.outer, HOME, LATEST)
            slots = self._to_check(np.concatenate((latest, self._next_slice(size))))
            moved, length = distances(g, slots)
            self.make_due(slots[g.nodes.info["moved"][slots] + moved > self._drift * length])
        if self._preset.twins and self._with_lists:
            self.make_due(self._twins_of_changed())
        elif self._preset.twins:
            mark_nodes(g.dirty, self._twins_of_changed())

    def _owe_seen(self) -> None:
        """Owe the src that lost an edge as its dst left. They may be too many for one commit."""
        g = self._g
        if g.dirty.scalars["publishes_seen"][0]:
            stale = g.dirty.stale[: g.dirty.scalars["stale"][0]]
            src = np.unique(stale["slot"][stale["urgent"] == 0])
            self.owe(src[g.nodes.info["alive"][src]])

    def _twins_of_changed(self) -> Array:
        """Return the src whose dst twins changed in a column that they read."""
        slots = dirty_slots(self._g.dirty, full=False)
        return slots[: _find_twins_of_changed(self._g, self._twin_columns, slots)]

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

    def publish(self, role: int, slots: Array, now: float, rested: float, full: bool) -> Vectors:
        """Account for the drift of dirty nodes at home, before their records are written.

        A dst that has only drifted waits for a `full` commit, and is then published once for all.
        """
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
        drifted = quiet[nodes["moved"][quiet] > self._drift * length]
        if full or role == SRC:
            nodes["due"][drifted] = True
        else:
            self.owe(drifted)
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


@routine
def _write_vector(g: Graph, slot: int, earlier: bool, out: Array) -> None:
    """`earlier` writes it as it was when `moved` was last brought up to date."""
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
def _write_vectors(g: Graph, slots: Array, out: Array) -> None:
    for i in range(len(slots)):
        ahead = max(slots[min(i + AHEAD, len(slots) - 1)], 0)
        prefetch_node(g.nodes, ahead, g.nodes.rows.shape[1])
        _write_vector(g, slots[i], False, out[i])


def vectors(g: Graph, slots: Array, dim: int) -> Array:
    """Return the vectors of slots, with zeros for -1 and for nodes that have left."""
    out = np.zeros((len(slots), dim), np.float32)
    _write_vectors(g, slots.astype(np.int32, copy=False), out)
    return out


@lean_kernel
def _write_distances(g: Graph, slots: Array, both: Array, out: Array) -> None:
    now, change, dim = both[0], both[1], both.shape[1]
    for i in range(len(slots)):
        prefetch_node(g.nodes, slots[min(i + AHEAD, len(slots) - 1)], ROW_HEAD)
        for column in range(dim):
            now[column] = change[column] = 0
        _write_vector(g, slots[i], False, now)
        _write_vector(g, slots[i], True, change)
        add_scaled(change, now, -1.0, dim)
        out[0, i], out[1, i] = np.sqrt(dot(change, change, dim)), np.sqrt(dot(now, now, dim))


def distances(g: Graph, slots: Array) -> tuple[Array, Array]:
    """Return how far vectors moved since `moved` was last brought up to date, and their lengths."""
    both = np.empty((2, g.scorer.scalars["dim"][0]), np.float32)
    _write_distances(g, slots.astype(np.int32), both, out := np.empty((2, len(slots)), np.float32))
    return out[0], out[1]


@lean_kernel
def _find_twins_of_changed(g: Graph, columns: Array, slots: Array) -> int:
    """Overwrite the first of some dirty slots with those src, and count them."""
    count = 0
    for i in range(len(slots)):
        node, changed = g.nodes.info[slots[i]], False
        if node.role == DST and node.twin >= 0:
            now, before = g.nodes.rows[slots[i]], g.dirty.before[node.dirty - 1]
            for column in columns:
                changed |= now[column] != before[column]
            slots[count] = node.twin
            count += changed and interface.reads_senders(g.scorer, g.nodes.rows[node.twin])
    return count
