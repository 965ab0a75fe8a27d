"""Diffused SGD as published: squared loss, 40 numbers, 5 negatives, a rate of 0.05.

The paper leaves first rows and negatives open. First rows are small, and fixed by the seed and
the id. Negatives are uniform over the dst, by way of a pool in which each event replaces one
entry, so that a commit rewrites few rows.
"""

from edgewake.core.edge.graph.arrays import Graph, edit
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import hashed_unit, random_below, random_dst
from edgewake.core.native.structs import Array

DIM = 40
POOL = 256
NEGATIVES = 5
RATE = 0.05
FIRST_SCALE = 0.1
MAX_WEIGHT = 4.0


@routine
def first_row(g: Graph, slot: int) -> None:
    node, row = g.nodes[slot], g.rows[slot]
    for i in range(len(row)):
        row[i] = FIRST_SCALE * hashed_unit(node.key, g.head[0].seed, 2 * i + node.role)


@routine
def observe(g: Graph) -> None:
    g.pool[g.head[0].events % POOL] = random_dst(g)


@routine
def step(g: Graph, src: int, dst: int, weight: float, target: float) -> None:
    """Descend (u . v - target)^2 for the edge, and (u . v)^2 for each negative.

    The error is clipped, so that no row can blow up.
    """
    others, pulls, change = g.picks, g.scratch[DIM:], g.scratch
    others[0], count = dst, 1
    for _ in range(NEGATIVES):
        others[count] = g.pool[random_below(g, POOL)]
        count += others[count] >= 0 and others[count] != dst
    # All scores before any update: they then need not wait for one another.
    u, rate = edit(g, src), RATE * min(weight, MAX_WEIGHT)
    for i in range(count):
        error = (0.0 if i else target) - dot(u, edit(g, others[i]), DIM)
        pulls[i] = (RATE if i else rate) * min(max(error, -1.0), 1.0)
    for i in range(DIM):
        change[i] = 0
    for i in range(count):
        add_scaled(change, g.rows[others[i]], pulls[i], DIM)
        add_scaled(g.rows[others[i]], u, pulls[i], DIM)
    add_scaled(u, change, 1.0, DIM)


@routine
def vector(row: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = row[i]
