"""Edges in the nested segment tree: add, remove, draw and diffuse, each in O(log |E|).

An edge has a leaf in the inner tree of each end, and its sampling weight is the sum of the two.
See Chen, Cui, Yi and Yang, "Scalable Optimization for Embedding Highly-Dynamic and
Recency-Sensitive Data", KDD 2018, section 4.2.
"""

from edgewake.core.edge.graph.arrays import FOREIGN, HOME, SRC, Graph, mark, mark_chunk
from edgewake.core.edge.sampling.segment_trees import (
    append,
    draw,
    draw_together,
    item_weight,
    remove,
    set_weight,
    tree_weight,
)
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.rng import scramble_pair

ONE = 1 << 36  # the sampling weight of a new edge
CHUNK_EDGES = 8


@routine
def _probe(g: Graph, src: int, dst: int) -> int:
    """Return the place in the table that holds an edge, or the empty one where it belongs."""
    size = len(g.edge_table)
    place = (scramble_pair(src, dst) >> 32) * size >> 31
    while g.edge_table[place]:
        edge = g.edges[g.edge_table[place] - 1]
        if edge.src == src and edge.dst == dst:
            break
        place = place + 1 if place + 1 < size else 0
    return place


@routine
def find_edge(g: Graph, src: int, dst: int) -> int:
    """Return the edge between two nodes, or -1."""
    edge: int = g.edge_table[_probe(g, src, dst)] - 1
    return edge


@inline_routine
def reweigh(g: Graph, slot: int) -> None:
    """Carry the weight of a node's inner tree to the outer tree."""
    set_weight(g.outer, g.nodes[slot].order, slot, tree_weight(g.inner, slot))


@routine
def unlink(g: Graph, edge: int, urgent: bool) -> None:
    """Remove an edge. The caller reweighs its ends."""
    e = g.edges[edge]
    mark_chunk(g, e.src, e.chunk, urgent)
    if e.chunk == g.nodes[e.src].chunk:
        g.nodes[e.src].open -= 1
    remove(g.inner, e.src, 2 * edge)
    remove(g.inner, e.dst, 2 * edge + 1)
    e.src = -1
    g.head[0].edges -= 1


@routine
def drop_edge(g: Graph, edge: int, urgent: bool) -> None:
    src, dst = g.edges[edge].src, g.edges[edge].dst
    unlink(g, edge, urgent)
    reweigh(g, src)
    reweigh(g, dst)
    if g.nodes[dst].order == FOREIGN and g.inner.trees[dst].live == 0:
        mark(g, dst)


@routine
def link(g: Graph, src: int, dst: int, weight: float, seen: float) -> int:
    """Make an edge the newest, with a sampling weight of one. The caller reweighs its ends."""
    head, node = g.head[0], g.nodes[src]
    place = _probe(g, src, dst)
    earlier, count = g.edge_table[place] - 1, 1
    if earlier >= 0:
        count = min(g.edges[earlier].count + 1, 0xFFFFFFFF)
        unlink(g, earlier, True)
    if node.open == CHUNK_EDGES:
        node.chunk += 1
        node.open = 0
        mark_chunk(g, src, node.chunk - 1, True)
    edge: int = head.logged
    e = g.edges[edge]
    e.src, e.dst, e.weight, e.count = src, dst, weight, count
    e.chunk, e.stamp, e.seen = node.chunk, head.stamp, seen
    g.edge_table[place] = edge + 1
    node.open += 1
    head.logged += 1
    head.edges += 1
    append(g.inner, src, 2 * edge, ONE)
    append(g.inner, dst, 2 * edge + 1, 0)
    return edge


@inline_routine
def _target(dice: int, which: int, total: int) -> int:
    """Turn random bits into a number below `total`, independently for each `which`."""
    return min(int((scramble_pair(dice, which) >> 10) * 2.0**-53 * total), total - 1)


@inline_routine
def _draw_order(g: Graph, dice: int) -> int:
    """Choose one of the outer trees by weight. Return -1 if no weight is left."""
    trees = g.outer.trees
    src, home = trees[SRC].total, trees[HOME].total
    target = _target(dice, 0, src + home + trees[FOREIGN].total)
    order: int = (target >= src) + (target >= src + home) - (target < 0)
    return order


@routine
def draw_edge(g: Graph, dice: int) -> int:
    """Draw an edge in proportion to its sampling weight. Return -1 if no weight is left."""
    order = _draw_order(g, dice)
    if order < 0:
        return -1
    slot = draw(g.outer, order, _target(dice, 1, tree_weight(g.outer, order)))
    return draw(g.inner, slot, _target(dice, 2, tree_weight(g.inner, slot))) >> 1


@inline_routine
def _fetch_node(g: Graph, slot: int) -> None:
    prefetch(g.inner.trees, slot)
    prefetch(g.inner.trees, slot + 1)  # a tree may straddle two cache lines
    prefetch(g.outer.places, slot)
    prefetch(g.nodes, slot)
    width = g.rows.shape[1]
    for column in range(0, width + 15, 16):
        prefetch(g.rows, slot * width + min(column, width - 1))


@routine
def scout(g: Graph, dice: int, count: int) -> None:
    """Load into the cache what the draws with `dice`, `dice` + 1 and so on will probably need.

    A drawn edge is often old, and each draw depends on the step before it, so steps would wait
    for one cache miss after another. But a step moves little weight: made together on the weights
    of now, most draws come out the same. This changes nothing but the time.
    """
    if _draw_order(g, dice) < 0:
        return
    walks = g.walks[:count]
    for i in range(count):
        order = _draw_order(g, dice + i)
        walks[i].tree, walks[i].target = order, _target(dice + i, 1, tree_weight(g.outer, order))
    draw_together(g.outer, walks)
    for i in range(count):
        walks[i].tree = walks[i].item
        _fetch_node(g, walks[i].tree)
    for i in range(count):
        walks[i].target = _target(dice + i, 2, tree_weight(g.inner, walks[i].tree))
    draw_together(g.inner, walks)
    for i in range(count):
        prefetch(g.inner.places, walks[i].item)
        prefetch(g.edges, walks[i].item >> 1)
    for i in range(count):
        e = g.edges[walks[i].item >> 1]
        walks[i].tree = e.src if walks[i].item & 1 else e.dst
        _fetch_node(g, walks[i].tree)
    for i in range(count):
        slot = walks[i].tree
        prefetch(g.inner.sums, g.inner.trees[slot].leaves + g.inner.places[walks[i].item ^ 1])
        prefetch(g.outer.sums, g.outer.trees[g.nodes[slot].order].leaves + g.outer.places[slot])


@inline_routine
def _spread(g: Graph, slot: int, item: int, share: int, kept: int) -> None:
    mark(g, slot)
    tree = g.inner.trees[slot]
    tree.tag += share // tree.live
    set_weight(g.inner, slot, item, kept)
    reweigh(g, slot)


@routine
def diffuse(g: Graph, edge: int) -> None:
    """Shrink an edge's weight p to tau p / 2, and add that over the degree to its neighbours."""
    e = g.edges[edge]
    weight = item_weight(g.inner, e.src, 2 * edge) + item_weight(g.inner, e.dst, 2 * edge + 1)
    share = int(weight * g.head[0].tau / 2)
    _spread(g, e.src, 2 * edge, share, share)
    _spread(g, e.dst, 2 * edge + 1, share, 0)
    mark_chunk(g, e.src, e.chunk, True)


@lean_kernel
def pack_log(g: Graph) -> None:
    """Close the holes in the log of edges."""
    head, inner = g.head[0], g.inner
    kept = 0
    for edge in range(head.logged):
        e = g.edges[edge]
        if e.src >= 0 and kept != edge:
            for side in range(2):
                place = inner.places[2 * edge + side]
                inner.places[2 * kept + side] = place
                leaves = inner.trees[e.dst if side else e.src].leaves
                inner.marks[leaves + place] = 2 * kept + side + 1
            g.edges[kept] = e
        kept += e.src >= 0
    head.logged, head.oldest = kept, 0


@lean_kernel
def index_edges(g: Graph) -> None:
    """Fill an empty table from a log without holes."""
    size = len(g.edge_table)
    for edge in range(g.head[0].logged):
        place = (scramble_pair(g.edges[edge].src, g.edges[edge].dst) >> 32) * size >> 31
        while g.edge_table[place]:
            place = place + 1 if place + 1 < size else 0
        g.edge_table[place] = edge + 1
