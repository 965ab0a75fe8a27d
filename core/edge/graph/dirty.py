"""Which nodes and chunks of edges have changed since a commit last took them.

What an event changed is urgent, and goes with the next commit. What only SGD steps changed stays
dirty until a full commit, and so do copies, whose homes hear of events by their causes.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.graph.nodes import FOREIGN, Nodes
from edgewake.core.native.jit import inline_routine, lean_kernel, routine, view_routine
from edgewake.core.native.structs import Array, Struct, resized
from edgewake.core.protocol import OWED

OPEN_CHUNK = -1  # stands for the chunk of edges that is stored in its src's own record

_SCALARS = np.dtype(
    [
        ("tracking", "?"),
        ("publishes_seen", "?"),  # a src's latest edges are published with it
        ("stores_steps", "?"),  # on src that are not published for them. A group does not
        ("count", "i8"),
        ("stale", "i8"),
        ("longest_id", "i8"),
    ],
    align=True,
)
_ENTRY = np.dtype([("slot", "i4"), ("generation", "u4"), ("tick", "i8"), ("trained", "i8")])
_STALE = np.dtype([("slot", "i4"), ("chunk", "i4"), ("urgent", "i4")])


@dataclass(eq=False)
class DirtyTracker(Struct):
    """Does nothing unless `tracking` is set, as it is when commits take the changes."""

    scalars: Array
    nodes: Nodes
    entries: Array  # the `count` dirty nodes, as they were when last taken
    before: Array  # and their rows
    stale: Array  # the `stale` chunks of edges, whose records are out of date


def new_tracker(nodes: Nodes) -> DirtyTracker:
    entries, before, stale = np.zeros(0, _ENTRY), nodes.rows[:0].copy(), np.zeros(0, _STALE)
    return DirtyTracker(np.zeros(1, _SCALARS), nodes, entries, before, stale)


@routine
def snapshot(dirty: DirtyTracker, slot: int) -> None:
    """Keep a dirty node's row as the one that its change is measured from."""
    node, row = dirty.nodes.info[slot], dirty.nodes.rows[slot]
    entry, before = dirty.entries[node.dirty - 1], dirty.before[node.dirty - 1]
    entry.tick, entry.trained = node.tick, node.trained
    for i in range(dirty.nodes.widths[node.role]):
        before[i] = row[i]


@routine
def _list_dirty(dirty: DirtyTracker, slot: int) -> None:
    used, node = dirty.scalars[0], dirty.nodes.info[slot]
    entry = dirty.entries[used.count]
    entry.slot, entry.generation = slot, node.generation
    used.count += 1
    node.dirty = used.count
    snapshot(dirty, slot)


@inline_routine
def mark_step(dirty: DirtyTracker, slot: int) -> None:
    """Note that an SGD step is about to change a node."""
    if dirty.scalars[0].tracking and not dirty.nodes.info[slot].dirty:
        _list_dirty(dirty, slot)


@inline_routine
def mark(dirty: DirtyTracker, slot: int) -> None:
    """Note that a node is about to change."""
    mark_step(dirty, slot)
    dirty.nodes.info[slot].urgent = True


@routine
def owe(dirty: DirtyTracker, slot: int) -> None:
    """Note that a node is about to change, and must be published: soon, but not all at once."""
    mark(dirty, slot)
    if dirty.scalars[0].tracking and dirty.nodes.info[slot].order != FOREIGN:
        dirty.nodes.info[slot].moved = 2 * OWED


@view_routine
def edit(dirty: DirtyTracker, slot: int) -> Array:
    """Return a node's row, for an event to change."""
    mark(dirty, slot)
    row: Array = dirty.nodes.rows[slot]
    return row


@view_routine
def train(dirty: DirtyTracker, slot: int) -> Array:
    """Return a node's row, for an SGD step on the columns that its scorer declares as trained."""
    mark_step(dirty, slot)
    dirty.nodes.info[slot].trained += dirty.scalars[0].tracking
    row: Array = dirty.nodes.rows[slot]
    return row


@inline_routine
def mark_chunk(dirty: DirtyTracker, src: int, chunk: int, urgent: bool) -> None:
    """Note that a chunk of edges changed. Unless it is urgent, its record may wait some commits."""
    used = dirty.scalars[0]
    if not used.tracking:
        return
    node = dirty.nodes.info[src]
    if chunk == node.chunk and urgent:
        mark(dirty, src)
        return
    entry = dirty.stale[used.stale]
    entry.slot, entry.chunk = src, OPEN_CHUNK if chunk == node.chunk else chunk
    entry.urgent = urgent
    used.stale += 1
    node.holds += 1


@lean_kernel
def _mark_each(dirty: DirtyTracker, slots: Array) -> None:
    for i in range(len(slots)):
        mark(dirty, slots[i])


def mark_nodes(dirty: DirtyTracker, slots: Array) -> None:
    """Note that nodes are about to change."""
    _mark_each(dirty, slots.astype(np.int32))


def mark_due(dirty: DirtyTracker, slots: Array) -> None:
    """Have the next commit publish some nodes, or tell the homes of copies that they were used."""
    mark_nodes(dirty, slots)
    dirty.nodes.info["due"][slots] = True


def reserve_stale(dirty: DirtyTracker, count: int) -> bool:
    """Make sure that `count` more stale chunks fit. Say whether the array had to grow."""
    used = dirty.scalars[0]
    needed = used["stale"] + count + 8
    if not used["tracking"] or needed <= len(dirty.stale):
        return False
    dirty.stale = resized(dirty.stale, 2 * needed + 1024, used["stale"])
    return True


def mark_edges(dirty: DirtyTracker, edges: Array, urgent: bool = True) -> None:
    """Note that the stored form of edges is out of date. Each has the fields `src` and `chunk`."""
    if not dirty.scalars["tracking"][0]:
        return
    reserve_stale(dirty, len(edges))
    start, src, nodes = dirty.scalars["stale"][0], edges["src"], dirty.nodes.info
    entries = dirty.stale[start : start + len(edges)]
    entries["slot"], entries["urgent"] = src, urgent
    entries["chunk"] = np.where(edges["chunk"] == nodes["chunk"][src], OPEN_CHUNK, edges["chunk"])
    np.add.at(nodes["holds"], src, np.int32(1))
    dirty.scalars["stale"] += len(edges)


def dirty_slots(dirty: DirtyTracker, full: bool = True) -> Array:
    """List all dirty nodes, or only those that a commit takes which is not `full`."""
    slots, nodes = dirty.entries["slot"][: dirty.scalars["count"][0]], dirty.nodes.info
    if not full:
        slots = slots[nodes["urgent"][slots] & (nodes["order"][slots] != FOREIGN)]
    return np.sort(slots)


@lean_kernel
def unmark(dirty: DirtyTracker, slots: Array) -> None:
    """Take nodes off the list. The last entry fills each gap."""
    used, nodes = dirty.scalars[0], dirty.nodes.info
    some_stay = len(slots) < used.count
    for slot in slots:
        place, used.count = nodes[slot].dirty - 1, used.count - 1
        last = nodes[dirty.entries[used.count].slot]
        dirty.entries[place], last.dirty = dirty.entries[used.count], place + 1
        for i in range(dirty.nodes.widths[last.role] if some_stay else 0):
            dirty.before[place, i] = dirty.before[used.count, i]
        nodes[slot].dirty, nodes[slot].urgent, nodes[slot].due = 0, False, False
