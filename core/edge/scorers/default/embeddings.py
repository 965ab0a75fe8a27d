"""The SGD steps: softmax over an edge's dst and five negatives from the pool.

Most negatives are the dst of recent events, so taste learns what popularity does not explain.
"""

import numpy as np

from edgewake.core.edge.graph.arrays import Graph, edit
from edgewake.core.edge.scorers.default.id_hashes import add_trail, forget
from edgewake.core.edge.scorers.default.layout import (
    CODE,
    DST_RATE,
    FAIR_SHARE,
    PACE,
    POOL,
    REPLAY,
    SRC_RATE,
    TASTES,
)
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

NEGATIVES = 5
MAX_WEIGHT = 4.0
PACE_EVENTS = 3000  # a src's share of the traffic is taken over about this many events
DAMPING = 0.05  # slows the steps of long rows, so that none can blow up


@routine
def say_of(g: Graph, row: Array) -> float:
    """Return a src's weight in all that src share: below 1 for a flood."""
    return float(min(1.0, g.constants[FAIR_SHARE] * PACE_EVENTS / row[PACE]))


@routine
def _contest(g: Graph, query: Array, dst: int, weight: float, target: float, pulls: Array) -> int:
    """Pick the dst and its negatives, and write how hard each pulls. Return how many there are."""
    picks, count = g.picks, 1
    picks[0] = dst
    for _ in range(NEGATIVES if target else 0):
        picks[count] = g.pool[random_below(g, POOL)]
        count += picks[count] >= 0 and picks[count] != dst
    total = np.float32(0 if target else 1)
    for i in range(count):
        score = dot(query, g.rows[picks[i]], TASTES)
        pulls[i] = np.exp(np.float32(min(max(score, -30), 30)))
        total += pulls[i]
    weight = min(weight, MAX_WEIGHT)
    squares = dot(query, query, TASTES) + dot(g.rows[dst], g.rows[dst], TASTES)
    size = weight / (1 + DAMPING * weight * squares)
    for i in range(count):
        pulls[i] = size * ((0.0 if i else target) - pulls[i] / total)
    return count


@routine
def fit(g: Graph, src: int, dst: int, weight: float, target: float, scale: float) -> None:
    """Train both sides on an edge. The dst also learn from the src's trail of codes."""
    row, query, pulls = edit(g, src), g.scratch[:TASTES], g.scratch[TASTES:]
    for i in range(TASTES):
        query[i] = row[i]
    add_trail(query, row, 1.0)
    src_rate = scale * g.constants[SRC_RATE]
    dst_rate = scale * g.constants[DST_RATE] * say_of(g, row)
    for i in range(_contest(g, query, dst, weight, target, pulls)):
        other = edit(g, g.picks[i])
        add_scaled(row, other, src_rate * pulls[i], TASTES)
        add_scaled(other, query, dst_rate * pulls[i], TASTES)


@routine
def step(g: Graph, src: int, dst: int, weight: float, target: float) -> None:
    """Train gently on a drawn edge, lest old edges undo what is new, and fully on a removed one."""
    if not target:
        forget(edit(g, src), g.rows[dst][CODE])
    fit(g, src, dst, weight, target, g.constants[REPLAY] if target else 1.0)
