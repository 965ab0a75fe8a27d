"""The kernels that apply events and take SGD steps."""

from typing import NamedTuple

from edgewake.core.edge.graph.arrays import FOREIGN, WALKS, Graph, full_budget, mark
from edgewake.core.edge.graph.lifetime import (
    advance_clock,
    drop_node,
    limit_degree,
    revive,
    tidy,
    touch,
)
from edgewake.core.edge.sampling.sampler import (
    ONE,
    diffuse,
    draw_edge,
    drop_edge,
    find_edge,
    link,
    scout,
)
from edgewake.core.edge.sampling.segment_trees import has_room, set_weight
from edgewake.core.edge.scorers import dispatch as learner
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.rng import random_below, random_bits
from edgewake.core.native.structs import Array

# A group adds two operations: a dst had an event on another worker; only time has passed.
ADD, REMOVE, ERASE_SRC, ERASE_DST, VISIT, TIDY = range(6)

CACHED_EDGES = 20_000  # a graph this small stays in the processor's cache


class Events(NamedTuple):
    """Events as columns, with slots for ids. An end that an operation lacks is -1."""

    src: Array
    dst: Array
    ts: Array
    weight: Array
    op: Array


@routine
def _uniform_edge(g: Graph) -> int:
    while g.head[0].edges:
        edge = random_below(g, g.head[0].logged)
        if g.edges[edge].src >= 0:
            return edge
    return -1


@lean_kernel
def take_steps(g: Graph, steps: int) -> int:
    """Draw, train and diffuse, until the steps are taken or no weight is left. Count the steps."""
    uniform, dice = g.head[0].uniform, random_bits(g) >> 1
    scouting = g.head[0].edges > CACHED_EDGES and not uniform
    for taken in range(steps):
        if taken % WALKS == 0 and steps - taken > 1 and scouting:
            scout(g, dice + taken, min(WALKS, steps - taken))
        edge = _uniform_edge(g) if uniform else draw_edge(g, dice + taken)
        if edge < 0:
            return taken
        e = g.edges[edge]
        learner.step(g, e.src, e.dst, e.weight, 1.0)
        if not uniform:
            diffuse(g, edge)
    return steps


@routine
def _add(g: Graph, src: int, dst: int, ts: float, weight: float) -> None:
    head, node = g.head[0], g.nodes[dst]
    revive(g, src)
    revive(g, dst)
    edge = link(g, src, dst, weight, max(head.clock, ts))
    touch(g, src, ts)
    touch(g, dst, ts)
    limit_degree(g, src)
    if node.tick < head.events:
        learner.age(g, g.rows[dst], head.events - node.tick)
        node.tick = head.events
    learner.observe(g, src, dst, weight, g.edges[edge].count)
    if head.eager:
        diffuse(g, edge)
    head.budget = min(head.budget + head.gap_steps, full_budget(g))


@routine
def _remove(g: Graph, src: int, dst: int, ts: float) -> None:
    """Train an edge towards 0 and drop it. Its weight of one would have it drawn next anyway."""
    edge = find_edge(g, src, dst)
    if edge < 0:
        return
    for slot in (src, dst):
        mark(g, slot)
        g.nodes[slot].ts, g.nodes[slot].due = ts, True
    learner.step(g, src, dst, g.edges[edge].weight, 0.0)
    set_weight(g.inner, src, 2 * edge, ONE)
    set_weight(g.inner, dst, 2 * edge + 1, 0)
    diffuse(g, edge)
    drop_edge(g, edge, True)


@routine
def _has_room(g: Graph, src: int, dst: int) -> bool:
    head = g.head[0]
    src, dst = max(src, 0), max(dst, 0)
    return bool(
        head.logged < len(g.edges)
        and (not head.tracking or head.stale + head.edges + head.steps + 8 <= len(g.stale))
        and has_room(g.inner, src, dst)
        and has_room(g.outer, g.nodes[src].order, g.nodes[dst].order)
    )


@lean_kernel
def apply_events(g: Graph, events: Events, start: int) -> int:
    """Apply events from `start` on. Return the first for which an array lacks room, or the end."""
    head = g.head[0]
    for i in range(start, len(events.op)):
        src, dst, ts, op = events.src[i], events.dst[i], events.ts[i], events.op[i]
        if not _has_room(g, src, dst):
            return i
        if op <= REMOVE:
            shard = g.shards[g.nodes[src].shard]
            shard.events += op == ADD
            head.events += op == ADD
            advance_clock(g, ts)
            shard.time = max(shard.time, min(head.clock, ts))
        if op == ADD:
            _add(g, src, dst, ts, events.weight[i])
            take_steps(g, head.steps - head.eager)
        elif op == REMOVE:
            _remove(g, src, dst, ts)
        elif op == VISIT:
            if g.nodes[dst].order != FOREIGN:
                advance_clock(g, ts)
            revive(g, dst)
            touch(g, dst, ts)
        elif op != TIDY:
            drop_node(g, src if op == ERASE_SRC else dst)
        tidy(g)
    return len(events.op)
