"""How nodes come and go: creation, the clock, expiry and the caps.

All of it happens between two events, at points that depend on the events alone.
"""

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import mark, mark_chunk, snapshot
from edgewake.core.edge.graph.event_clock import WINDOW, stamp_event
from edgewake.core.edge.graph.node_ids import find_twin
from edgewake.core.edge.graph.node_table import FOREIGN, HOME, SRC
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.sampling.sampler import drop_edge
from edgewake.core.edge.sampling.segment_trees import append, item_at, remove, select, tree_weight
from edgewake.core.edge.scorers import dispatch
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import scramble_pair

# The most that leave after one event, so that expiry after a long silence spans commits.
NODES_PER_EVENT, EDGES_PER_EVENT = 16, 32


@routine
def _pair(g: Graph, slot: int, twin: int) -> None:
    """Give a node a twin, or take it away. A src's vector reads its twin's row."""
    node = g.nodes.info[slot]
    node.twin = twin
    if node.role == SRC:
        mark(g.dirty, slot)
        node.due = True


@routine
def _create(g: Graph, slot: int) -> None:
    now, node = g.clock.scalars[0], g.nodes.info[slot]
    node.alive, node.tick, node.trained, node.chunk = True, now.events, 0, 0
    generation = scramble_pair(g.settings[0].epoch, now.stamp) >> 31 | 1
    node.generation = 0 if node.order == FOREIGN else generation
    g.inner.trees[slot].tag = 0
    g.nodes.tags[node.order] += node.is_tag
    dispatch.first_row(g.scorer, slot, g.ids.entries[slot].hash)
    if g.dirty.scalars[0].tracking:
        snapshot(g.dirty, slot)
    node.twin = find_twin(g.ids, g.nodes, slot) if g.settings[0].twins else -1
    if node.twin >= 0:
        _pair(g, node.twin, slot)


@routine
def detach_or_create(g: Graph, slot: int) -> None:
    """Take a node out of its outer tree for an event, or create it. `touch` must follow."""
    mark(g.dirty, slot)
    if g.nodes.info[slot].alive:
        remove(g.outer, g.nodes.info[slot].order, slot)
    else:
        _create(g, slot)


@routine
def touch(g: Graph, slot: int, ts: float) -> None:
    """Make a node the most recently seen."""
    now, node = g.clock.scalars[0], g.nodes.info[slot]
    node.stamp, node.seen, node.ts, node.due = now.stamp, max(now.time, ts), ts, True
    append(g.outer, node.order, slot, tree_weight(g.inner, slot))


@routine
def drop_node(g: Graph, slot: int) -> None:
    """Remove a node with its edges."""
    node = g.nodes.info[slot]
    mark(g.dirty, slot)
    if not node.alive:
        return
    # A stored edge names its dst's generation and is void without it, so those records can wait.
    urgent = node.role == SRC or node.generation == 0
    for place in range(g.inner.trees[slot].used):
        item = item_at(g.inner, slot, place)
        if item >= 0:
            drop_edge(g.sampler, item >> 1, urgent)
    remove(g.outer, node.order, slot)
    g.nodes.tags[node.order] -= node.is_tag
    if node.role != SRC:
        for i in range(len(g.scorer.pool)):
            g.scorer.pool[i] = -1 if g.scorer.pool[i] == slot else g.scorer.pool[i]
    if node.twin >= 0:
        _pair(g, node.twin, -1)
    node.alive, node.due, node.generation, node.twin = False, False, 0, -1
    for i in range(g.nodes.rows.shape[1]):
        g.nodes.rows[slot, i] = 0
    if g.dirty.scalars[0].tracking:
        snapshot(g.dirty, slot)


@routine
def _clamp_times(g: Graph, stamp: int, next_stamp: int) -> None:
    """Set `seen` to the clock's time on all that one event touched. A merge takes many stamps.

    Its own time is still ahead of the clock a whole window later, and so is taken to be wrong: an
    event dated 2099 must not keep its nodes from expiring.
    """
    now = g.clock.scalars[0]
    for edge in range(g.edges.scalars[0].logged - 1, -1, -1):
        e = g.edges.log[edge]
        if e.stamp < stamp:
            break
        if e.stamp < next_stamp and e.src >= 0:
            e.seen = now.time
            mark_chunk(g.dirty, e.src, e.chunk, True)
    for order in range(FOREIGN):
        for place in range(g.outer.trees[order].used - 1, -1, -1):
            slot = item_at(g.outer, order, place)
            if slot >= 0 and g.nodes.info[slot].stamp < stamp:
                break
            if slot >= 0 and g.nodes.info[slot].stamp == stamp:
                mark(g.dirty, slot)
                g.nodes.info[slot].seen = now.time


@routine
def advance_clock(g: Graph, ts: float) -> None:
    """Stamp an event. It takes the place of the oldest one in the clock's window."""
    now = g.clock.scalars[0]
    oldest = g.clock.window[now.turn]
    if oldest.ts > now.time:
        _clamp_times(g, oldest.stamp, g.clock.window[(now.turn + 1) % WINDOW].stamp)
    stamp_event(g.clock, ts)


@routine
def limit_degree(g: Graph, src: int) -> None:
    for _ in range(min(g.inner.trees[src].live - g.settings[0].max_degree, EDGES_PER_EVENT)):
        drop_edge(g.sampler, select(g.inner, src, 0) >> 1, True)


@routine
def _node_to_drop(g: Graph, horizon: float) -> int:
    """Return the longest idle node if it has expired or the cap is passed, or else -1."""
    settings, trees = g.settings[0], g.outer.trees
    crowded = trees[SRC].live + trees[HOME].live * settings.dst_charge > settings.max_nodes
    chosen = -1
    if crowded or horizon > -np.inf:
        for order in range(FOREIGN):
            if trees[order].live:
                slot = select(g.outer, order, 0)
                older = chosen < 0 or g.nodes.info[slot].stamp < g.nodes.info[chosen].stamp
                if older and (crowded or g.nodes.info[slot].seen < horizon):
                    chosen = slot
    return chosen


@routine
def evict(g: Graph) -> None:
    """Drop what has expired or is over a cap, the longest idle first."""
    settings, edges, clock = g.settings[0], g.edges.scalars[0], g.clock.scalars[0]
    now = min(clock.time, clock.hold)
    for _ in range(NODES_PER_EVENT):
        slot = _node_to_drop(g, now - settings.node_ttl)
        if slot < 0:
            break
        drop_node(g, slot)
    for _ in range(min(edges.live, EDGES_PER_EVENT)):
        while g.edges.log[edges.oldest].src < 0:
            edges.oldest += 1
        fresh = g.edges.log[edges.oldest].seen >= now - settings.edge_ttl
        if fresh and edges.live <= settings.max_edges:
            break
        drop_edge(g.sampler, edges.oldest, True)
