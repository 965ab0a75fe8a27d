"""Edges in the nested segment tree: add, remove, draw and diffuse, each in O(log |E|).

An edge has a leaf in the inner tree of each end, and its sampling weight is the sum of the two.
See Chen, Cui, Yi and Yang, "Scalable Optimization for Embedding Highly-Dynamic and
Recency-Sensitive Data", KDD 2018, section 4.2.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.graph.dirty import DirtyTracker, mark, mark_chunk, mark_step
from edgewake.core.edge.graph.edges import EdgeLog, edge_cell
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, SRC, Nodes
from edgewake.core.edge.sampling.segment_trees import (
    WALK,
    Forest,
    append,
    draw,
    draw_together,
    item_weight,
    new_forest,
    remove,
    select,
    set_weight,
    tree_weight,
)
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.rng import Rng, random_below, scramble_pair
from edgewake.core.native.structs import Array, Struct

ONE = 1 << 36  # the sampling weight of a new edge
CHUNK_EDGES = 8
WALKS = 16  # draws that are prefetched together


@dataclass(eq=False)
class Sampler(Struct):
    """The nested tree, and the edges and nodes that it indexes."""

    scalars: Array  # tau, and the preset's mean_weight_cap
    outer: Forest  # nodes, in the order of their latest event, weighing what their inner trees do
    inner: Forest  # for each node, its edges
    walks: Array  # scratch for prefetching
    nodes: Nodes
    edges: EdgeLog
    dirty: DirtyTracker


def new_sampler(
    tau: float, cap: float, nodes: Nodes, edges: EdgeLog, dirty: DirtyTracker
) -> Sampler:
    scalars, walks = np.array([(tau, cap)], [("tau", "f8"), ("cap", "f8")]), np.zeros(WALKS, WALK)
    return Sampler(scalars, new_forest(3, 0), new_forest(0, 0), walks, nodes, edges, dirty)


@inline_routine
def reweigh(s: Sampler, slot: int) -> None:
    """Carry the weight of a node's inner tree to the outer tree."""
    set_weight(s.outer, s.nodes.info[slot].order, slot, tree_weight(s.inner, slot))


@routine
def unlink(s: Sampler, edge: int, urgent: bool) -> None:
    """Remove an edge. The caller reweighs its ends."""
    e = s.edges.log[edge]
    mark_chunk(s.dirty, e.src, e.chunk, urgent)
    if e.chunk == s.nodes.info[e.src].chunk:
        s.nodes.info[e.src].open -= 1
    remove(s.inner, e.src, 2 * edge)
    remove(s.inner, e.dst, 2 * edge + 1)
    e.src = -1
    s.edges.scalars[0].live -= 1


@routine
def drop_edge(s: Sampler, edge: int, urgent: bool) -> None:
    src, dst = s.edges.log[edge].src, s.edges.log[edge].dst
    unlink(s, edge, urgent)
    reweigh(s, src)
    reweigh(s, dst)
    if s.nodes.info[dst].order == FOREIGN and s.inner.trees[dst].live == 0:
        mark(s.dirty, dst)
    if urgent and s.dirty.scalars[0].publishes_seen:
        mark(s.dirty, src)
        s.nodes.info[src].due = True


@routine
def link(s: Sampler, src: int, dst: int, weight: float, stamp: int, seen: float) -> int:
    """Make an edge the newest, with a sampling weight of one. The caller reweighs its ends."""
    used, node = s.edges.scalars[0], s.nodes.info[src]
    place = edge_cell(s.edges, src, dst)
    earlier, count, cap = s.edges.cells[place] - 1, 1, s.scalars[0].cap
    if earlier >= 0:
        count = min(s.edges.log[earlier].count + 1, 0xFFFFFFFF)
        if cap:
            mean = min(s.edges.log[earlier].weight, cap)
            weight = mean + (min(weight, cap) - mean) / count
        unlink(s, earlier, True)
    if node.open == CHUNK_EDGES:
        node.chunk += 1
        node.open = 0
        mark_chunk(s.dirty, src, node.chunk - 1, True)
    edge: int = used.logged
    e = s.edges.log[edge]
    e.src, e.dst, e.weight, e.count = src, dst, weight, count
    e.chunk, e.stamp, e.seen = node.chunk, stamp, seen
    s.edges.cells[place] = edge + 1
    node.open += 1
    used.logged += 1
    used.live += 1
    append(s.inner, src, 2 * edge, ONE)
    append(s.inner, dst, 2 * edge + 1, 0)
    return edge


@inline_routine
def draw_target(seed: int, which: int, total: int) -> int:
    """Hash a draw's seed to a number below `total`, independently for each `which`."""
    return min(int((scramble_pair(seed, which) >> 10) * 2.0**-53 * total), total - 1)


@inline_routine
def draw_order(s: Sampler, seed: int) -> int:
    """Choose one of the outer trees by weight. Return -1 if no weight is left."""
    trees = s.outer.trees
    src, home = trees[SRC].total, trees[HOME].total
    target = draw_target(seed, 0, src + home + trees[FOREIGN].total)
    order: int = (target >= src) + (target >= src + home) - (target < 0)
    return order


@routine
def draw_edge(s: Sampler, seed: int) -> int:
    """Draw an edge in proportion to its sampling weight. Return -1 if no weight is left."""
    order = draw_order(s, seed)
    if order < 0:
        return -1
    slot = draw(s.outer, order, draw_target(seed, 1, tree_weight(s.outer, order)))
    return draw(s.inner, slot, draw_target(seed, 2, tree_weight(s.inner, slot))) >> 1


@inline_routine
def _spread(s: Sampler, slot: int, item: int, share: int, kept: int) -> None:
    mark_step(s.dirty, slot)
    tree = s.inner.trees[slot]
    tree.tag += share // tree.live
    set_weight(s.inner, slot, item, kept)
    reweigh(s, slot)


@routine
def diffuse(s: Sampler, edge: int) -> None:
    """Shrink an edge's weight p to tau p / 2, and add that over the degree to its neighbours."""
    e = s.edges.log[edge]
    weight = item_weight(s.inner, e.src, 2 * edge) + item_weight(s.inner, e.dst, 2 * edge + 1)
    share = int(weight * s.scalars[0].tau / 2)
    _spread(s, e.src, 2 * edge, share, share)
    _spread(s, e.dst, 2 * edge + 1, share, 0)
    if s.dirty.scalars[0].stores_steps and e.chunk != s.nodes.info[e.src].chunk:
        mark_chunk(s.dirty, e.src, e.chunk, True)


@lean_kernel
def pack_log(s: Sampler) -> None:
    """Close the holes in the log of edges."""
    used, inner = s.edges.scalars[0], s.inner
    kept = 0
    for edge in range(used.logged):
        e = s.edges.log[edge]
        if e.src >= 0 and kept != edge:
            for side in range(2):
                place = inner.places[2 * edge + side]
                inner.places[2 * kept + side] = place
                leaves = inner.trees[e.dst if side else e.src].leaves
                inner.marks[leaves + place] = 2 * kept + side + 1
            s.edges.log[kept] = e
        kept += e.src >= 0
    used.logged, used.oldest = kept, 0


@routine
def dst_count(outer: Forest) -> int:
    count: int = outer.trees[HOME].live + outer.trees[FOREIGN].live
    return count


@routine
def random_dst(outer: Forest, rng: Rng) -> int:
    """Draw a dst uniformly. There must be one."""
    rank, at_home = random_below(rng, dst_count(outer)), outer.trees[HOME].live
    order, rank = (HOME, rank) if rank < at_home else (FOREIGN, rank - at_home)
    return select(outer, order, rank)


@routine
def random_edge(edges: EdgeLog, rng: Rng) -> int:
    """Draw an edge uniformly. Return -1 if there is none."""
    while edges.scalars[0].live:
        edge = random_below(rng, edges.scalars[0].logged)
        if edges.log[edge].src >= 0:
            return edge
    return -1


_LINE = 16  # the numbers in a cache line
ROW_HEAD = 51  # numbers: an embedding of the usual size, and a dst's counts and hash


@inline_routine
def prefetch_node(nodes: Nodes, slot: int, numbers: int) -> None:
    """Load a node's record, and the first numbers of its row."""
    prefetch(nodes.info, slot)
    for column in range(0, numbers + _LINE - 1, _LINE):
        prefetch(nodes.rows, slot * nodes.rows.shape[1] + column)


@inline_routine
def _fetch_end(s: Sampler, slot: int, numbers: int) -> None:
    prefetch(s.inner.trees, slot)
    prefetch(s.inner.trees, slot + 1)  # a tree may straddle two cache lines
    prefetch(s.outer.places, slot)
    prefetch_node(s.nodes, slot, numbers)


@inline_routine
def prefetch_event(s: Sampler, src: int, dst: int) -> None:
    """Load into the cache the ends of an event that is soon to be applied."""
    _fetch_end(s, src, s.nodes.widths[SRC])
    _fetch_end(s, dst, s.nodes.widths[DST])


@routine
def prefetch_draws(s: Sampler, seed: int, count: int) -> None:
    """Load into the cache what the draws with `seed`, `seed` + 1 and so on will probably need.

    A drawn edge is often old, and each draw depends on the step before it, so steps would wait
    for one cache miss after another. But a step moves little weight: made together on the weights
    of now, most draws come out the same. This changes nothing but the time.
    """
    if draw_order(s, seed) < 0:
        return
    walks = s.walks[:count]
    for i in range(count):
        order = draw_order(s, seed + i)
        walks[i].tree, walks[i].target = (
            order,
            draw_target(seed + i, 1, tree_weight(s.outer, order)),
        )
    draw_together(s.outer, walks)
    for i in range(count):
        walks[i].tree = walks[i].item
        _fetch_end(s, walks[i].tree, ROW_HEAD)
    for i in range(count):
        walks[i].target = draw_target(seed + i, 2, tree_weight(s.inner, walks[i].tree))
    draw_together(s.inner, walks)
    for i in range(count):
        prefetch(s.inner.places, walks[i].item)
        prefetch(s.edges.log, walks[i].item >> 1)
    for i in range(count):
        e = s.edges.log[walks[i].item >> 1]
        walks[i].tree = e.src if walks[i].item & 1 else e.dst
        _fetch_end(s, walks[i].tree, ROW_HEAD)
    for i in range(count):
        slot = walks[i].tree
        prefetch(s.inner.sums, s.inner.trees[slot].leaves + s.inner.places[walks[i].item ^ 1])
        prefetch(
            s.outer.sums, s.outer.trees[s.nodes.info[slot].order].leaves + s.outer.places[slot]
        )
