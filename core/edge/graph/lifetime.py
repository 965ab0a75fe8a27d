"""How nodes come and go: birth, the clock, expiry and the caps.

All of it happens between two events, at points that depend on the events alone.
"""

import numpy as np

from edgewake.core.edge.graph.arrays import (
    FOREIGN,
    HOME,
    SRC,
    WINDOW,
    Graph,
    mark,
    mark_chunk,
    snapshot,
)
from edgewake.core.edge.graph.node_ids import find_twin
from edgewake.core.edge.sampling.sampler import drop_edge
from edgewake.core.edge.sampling.segment_trees import append, item_at, remove, select, tree_weight
from edgewake.core.edge.scorers import dispatch as learner
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import scramble_pair

# The most that leave after one event, so that expiry after a long silence spans commits.
NODES_PER_EVENT, EDGES_PER_EVENT = 16, 32


@routine
def _pair(g: Graph, slot: int, twin: int) -> None:
    """Give a node a twin, or take it away. A src's vector reads its twin's row."""
    node = g.nodes[slot]
    node.twin = twin
    if node.role == SRC:
        mark(g, slot)
        node.due = True


@routine
def _wake(g: Graph, slot: int) -> None:
    head, node = g.head[0], g.nodes[slot]
    node.alive, node.tick, node.trained, node.chunk = True, head.events, 0, 0
    life = scramble_pair(head.epoch, head.stamp) >> 31 | 1
    node.life = 0 if node.order == FOREIGN else life
    g.inner.trees[slot].tag = 0
    learner.first_row(g, slot)
    if head.tracking:
        snapshot(g, slot)
    node.twin = find_twin(g, slot) if head.twins else -1
    if node.twin >= 0:
        _pair(g, node.twin, slot)


@routine
def revive(g: Graph, slot: int) -> None:
    """Take a node out of its outer tree for an event, or bring it to life. `touch` must follow."""
    mark(g, slot)
    if g.nodes[slot].alive:
        remove(g.outer, g.nodes[slot].order, slot)
    else:
        _wake(g, slot)


@routine
def touch(g: Graph, slot: int, ts: float) -> None:
    """Make a node the most recently seen."""
    head, node = g.head[0], g.nodes[slot]
    node.stamp, node.seen, node.ts, node.due = head.stamp, max(head.clock, ts), ts, True
    append(g.outer, node.order, slot, tree_weight(g.inner, slot))


@routine
def drop_node(g: Graph, slot: int) -> None:
    """Remove a node with its edges."""
    node = g.nodes[slot]
    mark(g, slot)
    if not node.alive:
        return
    # A stored edge names its dst's life and is void without it, so those records can wait.
    urgent = node.role == SRC or node.life == 0
    for place in range(g.inner.trees[slot].used):
        item = item_at(g.inner, slot, place)
        if item >= 0:
            drop_edge(g, item >> 1, urgent)
    remove(g.outer, node.order, slot)
    if node.role != SRC:
        for i in range(len(g.pool)):
            g.pool[i] = -1 if g.pool[i] == slot else g.pool[i]
    if node.twin >= 0:
        _pair(g, node.twin, -1)
    node.alive, node.due, node.life, node.twin = False, False, 0, -1
    for i in range(g.rows.shape[1]):
        g.rows[slot, i] = 0
    if g.head[0].tracking:
        snapshot(g, slot)


@routine
def _disbelieve(g: Graph, stamp: int) -> None:
    """Count all that one event touched as seen now, since no others bore out its later time."""
    head = g.head[0]
    for edge in range(head.logged - 1, -1, -1):
        e = g.edges[edge]
        if e.stamp < stamp:
            break
        if e.stamp == stamp and e.src >= 0:
            e.seen = head.clock
            mark_chunk(g, e.src, e.chunk, True)
    for order in range(FOREIGN):
        for place in range(g.outer.trees[order].used - 1, -1, -1):
            slot = item_at(g.outer, order, place)
            if slot >= 0 and g.nodes[slot].stamp <= stamp:
                if g.nodes[slot].stamp == stamp:
                    mark(g, slot)
                    g.nodes[slot].seen = head.clock
                break


@routine
def advance_clock(g: Graph, ts: float) -> None:
    """Stamp an event. The clock moves on only to a time that most recent events have reached."""
    head = g.head[0]
    head.stamp = max(head.stamp + 1, head.events)
    recent = g.window[head.turn]
    if recent.ts > head.clock:
        _disbelieve(g, recent.stamp)
    recent.ts, recent.stamp = ts, head.stamp
    head.turn = (head.turn + 1) % WINDOW
    if ts > head.clock:
        ahead, least = 0, ts
        for i in range(len(g.window)):
            if g.window[i].ts > head.clock:
                ahead += 1
                least = min(least, g.window[i].ts)
        if 2 * ahead > WINDOW:
            head.clock = least


@routine
def limit_degree(g: Graph, src: int) -> None:
    for _ in range(min(g.inner.trees[src].live - g.head[0].max_degree, EDGES_PER_EVENT)):
        drop_edge(g, select(g.inner, src, 0) >> 1, True)


@routine
def _node_to_drop(g: Graph, horizon: float) -> int:
    """Return the longest idle node if it has expired or the cap is passed, or else -1."""
    head, trees = g.head[0], g.outer.trees
    crowded = trees[SRC].live + trees[HOME].live * head.dst_charge > head.max_nodes
    chosen = -1
    if crowded or horizon > -np.inf:
        for order in range(FOREIGN):
            if trees[order].live:
                slot = select(g.outer, order, 0)
                older = chosen < 0 or g.nodes[slot].stamp < g.nodes[chosen].stamp
                if older and (crowded or g.nodes[slot].seen < horizon):
                    chosen = slot
    return chosen


@routine
def tidy(g: Graph) -> None:
    """Drop what has expired or is over a cap, the longest idle first."""
    head = g.head[0]
    now = min(head.clock, head.hold)
    for _ in range(NODES_PER_EVENT):
        slot = _node_to_drop(g, now - head.node_ttl)
        if slot < 0:
            break
        drop_node(g, slot)
    for _ in range(min(head.edges, EDGES_PER_EVENT)):
        while g.edges[head.oldest].src < 0:
            head.oldest += 1
        if head.edges <= head.max_edges and g.edges[head.oldest].seen >= now - head.edge_ttl:
            break
        drop_edge(g, head.oldest, True)
