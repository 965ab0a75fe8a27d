"""Hides the cache misses of the next events and draws."""

from edgewake.core.edge.graph.node_table import DST, SRC, Nodes
from edgewake.core.edge.sampling.sampler import Sampler, draw_order, draw_target
from edgewake.core.edge.sampling.segment_trees import draw_together, tree_weight
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import inline_routine, routine

_LINE = 16  # the numbers in a cache line
ROW_HEAD = 48  # numbers: an embedding of the usual size, and a dst's counts and hash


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
