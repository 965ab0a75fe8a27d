"""How nodes come and go: creation, the clock, expiry and the caps.

All of it happens between two events, at points that depend on the events alone.
"""

import numpy as np

from edgewake.core.edge.graph.clock import has_caught_up, stamp_event, vote_in_shard, voter_of
from edgewake.core.edge.graph.dirty import mark, mark_chunk, snapshot
from edgewake.core.edge.graph.nodes import FOREIGN, HOME, SRC, find_twin
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.sampling.sampler import drop_edge
from edgewake.core.edge.sampling.segment_trees import append, item_at, remove, select, tree_weight
from edgewake.core.edge.scorers import interface
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import scramble_pair

# The most that leave after one event, so that expiry after a long silence spans commits.
NODES_PER_EVENT, EDGES_PER_EVENT = 16, 32
CLAMPS_PER_EVENT = 64  # stamps; likewise, for a whole catalogue that is dated ahead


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
    interface.first_row(g.scorer, slot, g.ids.entries[slot].hash)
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
def use(g: Graph, slot: int, ts: float) -> None:
    """Make a node the most recently seen, creating it if need be."""
    detach_or_create(g, slot)
    touch(g, slot, ts)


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
def advance_clock(g: Graph, src: int, dst: int, ts: float) -> None:
    """Stamp an event. Only one with a src has a vote."""
    if src >= 0:
        one = voter_of(g.ids.entries[src].hash)
        other = voter_of(g.ids.entries[dst].hash) if g.settings[0].mirrored and dst >= 0 else one
        vote_in_shard(g.clock, g.nodes.info[src].shard, one, other, ts)
    stamp_event(g.clock, ts)


@routine
def _clamp_edges(g: Graph, first: int, stop: int) -> None:
    time, logged = g.clock.scalars[0].time, g.edges.scalars[0].logged
    low, high = 0, logged
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if g.edges.log[middle].stamp < first else (low, middle)
    for edge in range(low, logged):
        e = g.edges.log[edge]
        if e.stamp >= stop:
            break
        if e.src >= 0 and e.seen > time:
            e.seen = time
            mark_chunk(g.dirty, e.src, e.chunk, True)


@routine
def _clamp_nodes(g: Graph, order: int, first: int, stop: int) -> None:
    time, live = g.clock.scalars[0].time, g.outer.trees[order].live
    low, high = 0, live
    while low < high:
        middle = (low + high) // 2
        earlier = g.nodes.info[select(g.outer, order, middle)].stamp < first
        low, high = (middle + 1, high) if earlier else (low, middle)
    for rank in range(low, live):
        slot = select(g.outer, order, rank)
        if g.nodes.info[slot].stamp >= stop:
            break
        if g.nodes.info[slot].seen > time:
            mark(g.dirty, slot)
            g.nodes.info[slot].seen = time


@routine
def _clamp_times(g: Graph) -> None:
    """Set `seen` back to the clock's time on some of what outvoted turns have touched.

    Things expire in the order of their stamps, so one dated 2099 would hold up all after it.
    """
    now = g.clock.scalars[0]
    stop = min(now.clamp_from + CLAMPS_PER_EVENT, now.clamp_to)
    _clamp_edges(g, now.clamp_from, stop)
    for order in range(FOREIGN):
        _clamp_nodes(g, order, now.clamp_from, stop)
    now.clamp_from = stop
    now.edits += 1


@routine
def limit_degree(g: Graph, src: int) -> None:
    for _ in range(min(g.inner.trees[src].live - g.settings[0].max_degree, EDGES_PER_EVENT)):
        g.evicted[0].max_degree += 1
        drop_edge(g.sampler, select(g.inner, src, 0) >> 1, True)


@routine
def _node_to_drop(g: Graph, horizon: float) -> int:
    """Return the longest idle node if it has expired or the cap is passed, or else -1."""
    settings, trees = g.settings[0], g.outer.trees
    all_dst = trees[HOME].live * g.scorer.scalars[0].workers  # with the copies, about
    crowded = trees[SRC].live + all_dst > settings.max_nodes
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
    if clock.clamp_from < clock.clamp_to and has_caught_up(g.clock):
        _clamp_times(g)
    now = min(clock.time, clock.hold)
    for _ in range(NODES_PER_EVENT):
        slot = _node_to_drop(g, now - settings.node_ttl)
        if slot < 0:
            break
        g.evicted[0].max_nodes += g.nodes.info[slot].seen >= now - settings.node_ttl
        drop_node(g, slot)
    for _ in range(min(edges.live, EDGES_PER_EVENT)):
        while g.edges.log[edges.oldest].src < 0:
            edges.oldest += 1
        fresh = g.edges.log[edges.oldest].seen >= now - settings.edge_ttl
        if fresh and edges.live <= settings.max_edges:
            break
        g.evicted[0].max_edges += fresh
        drop_edge(g.sampler, edges.oldest, True)
