"""Diffused SGD as published: squared loss, 40 numbers, 5 negatives, a rate of 0.05.

The paper leaves first rows and negatives open. First rows are small, and fixed by the seed and
the id. Negatives are uniform over the dst, by way of a pool in which each event replaces one
entry, so that a commit rewrites few rows.
"""

import numpy as np

from edgewake.core.bundle import Array
from edgewake.core.chance import hashed_unit, random_below, random_dst
from edgewake.core.graph import Graph, edit
from edgewake.core.jit import routine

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
def _descend(u: Array, v: Array, target: float, rate: float) -> None:
    """Take one step on (u . v - target)^2. The error is clipped, so that no row can blow up."""
    score = np.float32(0)
    for i in range(len(u)):
        score += u[i] * v[i]
    pull = np.float32(rate * min(max(target - score, -1.0), 1.0))
    for i in range(len(u)):
        u[i], v[i] = u[i] + pull * v[i], v[i] + pull * u[i]


@routine
def step(g: Graph, src: int, dst: int, weight: float, target: float) -> None:
    u = edit(g, src)
    _descend(u, edit(g, dst), target, RATE * min(weight, MAX_WEIGHT))
    for _ in range(NEGATIVES):
        negative = g.pool[random_below(g, POOL)]
        if negative >= 0 and negative != dst:
            _descend(u, edit(g, negative), 0.0, RATE)


@routine
def vector(row: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = row[i]
