"""The edge model's memory: nodes, edges, the nested tree, and what changed since the last commit.

A node has a slot, and an edge a place in a log. Neither number bears on what is learned: all
order comes from stamps, which count events.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.sampling.segment_trees import Forest
from edgewake.core.native.jit import inline_routine, routine, view_routine
from edgewake.core.native.structs import Array, Bundle

SRC, DST = 0, 1
ROLES = ("src", "dst")

# The outer trees: src, the dst at home in an owned shard, and copies of all other dst.
HOME, FOREIGN = 1, 2

WINDOW = 31  # the clock is the median time of this many events
BUDGET_EVENTS = 1000  # the gap's budget holds the steps of at most this many events
WALKS = 16  # draws that are scouted together
OPEN_CHUNK = -1  # stands for the chunk of edges that is stored in its src's own record

HEAD = np.dtype(
    [
        # Settings.
        ("seed", "i8"),
        ("learner", "i8"),
        ("tau", "f8"),
        ("eager", "?"),
        ("uniform", "?"),
        ("twins", "?"),
        ("tracking", "?"),  # whether a ledger takes the changes
        ("steps", "i8"),
        ("gap_steps", "i8"),
        ("edge_ttl", "f8"),
        ("node_ttl", "f8"),
        ("max_nodes", "i8"),
        ("max_edges", "i8"),
        ("max_degree", "i8"),
        ("dst_charge", "f8"),  # the dst held for each one at home: shards over owned shards
        ("epoch", "i8"),
        # State.
        ("random", "u8"),
        ("events", "i8"),  # added edges, over all shards
        ("stamp", "i8"),
        ("clock", "f8"),
        ("hold", "f8"),  # expiry does not run past this time
        ("budget", "i8"),
        ("turn", "i8"),  # the next place in the window
        # How much of each array is in use.
        ("edges", "i8"),
        ("logged", "i8"),
        ("oldest", "i8"),  # the log has no live edge before this place
        ("free", "i8"),
        ("text", "i8"),
        ("dirty", "i8"),
        ("stale", "i8"),
    ],
    align=True,
)

NODE = np.dtype(
    [
        ("trained", "i8"),  # edits of the row, by all workers
        ("dirty", "i4"),  # its place in the dirty list + 1, or 0
        ("chunk", "i4"),  # the number of the open chunk
        ("role", "u1"),
        ("order", "u1"),  # its outer tree
        ("alive", "?"),
        ("due", "?"),  # to be published at the next commit
        ("stored", "?"),  # has a record
        ("open", "u1"),  # edges in the open chunk
        ("size", "u2"),  # of the id
        ("text", "i8"),  # where the id starts
        ("key", "i8"),  # the hash of the id
        ("tick", "i8"),  # the event count to which the row is aged
        ("stamp", "i8"),
        ("seen", "f8"),  # the time that expiry goes by
        ("ts", "f8"),  # of the latest event
        ("shown", "i8"),  # the event count up to which `moved` accounts for decay
        ("moved", "f4"),  # bounds the distance from the published vector
        ("life", "u4"),  # tells incarnations apart; 0 in a copy that its home has not confirmed
        ("twin", "i4"),  # the live node with the same id in the other role, or -1
        ("shard", "i4"),
        ("holds", "i4"),  # stale chunks that still need the id
    ],
    align=True,
)

# Edge e is item 2e in the inner tree of its src, and item 2e + 1 in that of its dst.
EDGE = np.dtype(
    [
        ("src", "i4"),  # -1 in a hole
        ("dst", "i4"),
        ("weight", "f4"),
        ("chunk", "i4"),
        ("count", "u4"),
        ("stamp", "i8"),
        ("seen", "f8"),
    ]
)

SHARD = np.dtype([("events", "i8"), ("time", "f8"), ("owned", "?")], align=True)
RECENT = np.dtype([("ts", "f8"), ("stamp", "i8")])
DIRTY = np.dtype([("slot", "i4"), ("life", "u4"), ("tick", "i8"), ("trained", "i8")])
STALE = np.dtype([("slot", "i4"), ("chunk", "i4"), ("urgent", "i4")])


@dataclass(eq=False)
class Graph(Bundle):
    """All that the kernels work on. They never allocate: `room` grows the arrays between calls."""

    head: Array
    shards: Array
    window: Array

    nodes: Array
    rows: Array
    text: Array  # the ids' bytes
    node_table: Array  # open addressing by key: slot + 1, or 0
    free: Array

    edges: Array  # a log, in the order of each edge's latest event
    edge_table: Array

    outer: Forest  # nodes, in the order of their latest event, weighing what their inner trees do
    inner: Forest  # for each node, its edges
    walks: Array  # scratch for drawing ahead

    constants: Array  # this and the next four belong to the learner
    state: Array
    pool: Array  # dst slots; the entries of a dst that leaves become -1
    scratch: Array
    picks: Array

    dirty: Array  # the nodes changed since the last commit, as they were then
    before: Array  # and their rows
    stale: Array  # the chunks of edges whose records are out of date


@routine
def snapshot(g: Graph, slot: int) -> None:
    """Keep a dirty node's row as the one that its change is measured from."""
    node = g.nodes[slot]
    entry, before, row = g.dirty[node.dirty - 1], g.before[node.dirty - 1], g.rows[slot]
    entry.tick, entry.trained = node.tick, node.trained
    for i in range(len(row)):
        before[i] = row[i]


@routine
def _list_dirty(g: Graph, slot: int) -> None:
    head, node = g.head[0], g.nodes[slot]
    entry = g.dirty[head.dirty]
    entry.slot, entry.life = slot, node.life
    head.dirty += 1
    node.dirty = head.dirty
    snapshot(g, slot)


@inline_routine
def mark(g: Graph, slot: int) -> None:
    """Note that a node is about to change."""
    if g.head[0].tracking and not g.nodes[slot].dirty:
        _list_dirty(g, slot)


@view_routine
def edit(g: Graph, slot: int) -> Array:
    """Return a node's row for training."""
    if g.head[0].tracking:
        mark(g, slot)
        g.nodes[slot].trained += 1
    row: Array = g.rows[slot]
    return row


@inline_routine
def full_budget(g: Graph) -> int:
    return int(BUDGET_EVENTS * g.head[0].gap_steps)


@inline_routine
def mark_chunk(g: Graph, src: int, chunk: int, urgent: bool) -> None:
    """Note that a chunk of edges changed. Unless it is urgent, its record may wait some commits."""
    head = g.head[0]
    if not head.tracking:
        return
    node = g.nodes[src]
    if chunk == node.chunk and urgent:
        mark(g, src)
        return
    entry = g.stale[head.stale]
    entry.slot, entry.chunk = src, OPEN_CHUNK if chunk == node.chunk else chunk
    entry.urgent = urgent
    head.stale += 1
    node.holds += 1
