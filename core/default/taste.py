"""The SGD steps: softmax over an edge's dst and five negatives from the pool.

Most negatives are the dst of recent events, so taste learns what popularity does not explain.
"""

import numpy as np

from edgewake.core.bundle import Array
from edgewake.core.chance import random_below
from edgewake.core.default.layout import (
    CODE,
    DST_RATE,
    FORGETTING,
    POOL,
    REPLAY_RATE,
    SRC_RATE,
    TASTES,
)
from edgewake.core.default.memory import add_trail, forget
from edgewake.core.graph import Graph, edit
from edgewake.core.jit import routine

NEGATIVES = 5
MAX_WEIGHT = 4.0
DAMPING = 0.05  # slows the steps of long rows, so that none can blow up


@routine
def dot(u: Array, v: Array) -> float:
    """Multiply the tastes of two rows."""
    total = np.float32(0)
    for i in range(TASTES):
        total += u[i] * v[i]
    return total  # type: ignore[return-value]


@routine
def _add(u: Array, v: Array, size: float) -> None:
    step = np.float32(size)
    for i in range(TASTES):
        u[i] += step * v[i]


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
        pulls[i] = np.exp(np.float32(min(max(dot(query, g.rows[picks[i]]), -30), 30)))
        total += pulls[i]
    weight = min(weight, MAX_WEIGHT)
    size = weight / (1 + DAMPING * weight * (dot(query, query) + dot(g.rows[dst], g.rows[dst])))
    for i in range(count):
        pulls[i] = size * ((0.0 if i else target) - pulls[i] / total)
    return count


@routine
def first_step(g: Graph, src: int, dst: int, weight: float, say: float) -> None:
    """Train both sides on a new event. The dst also learn from the src's trail of codes."""
    row, query, pulls = edit(g, src), g.scratch[:TASTES], g.scratch[TASTES:]
    for i in range(TASTES):
        row[i] *= np.float32(1 - g.constants[FORGETTING])
        query[i] = row[i]
    add_trail(query, row, 1.0)
    for i in range(_contest(g, query, dst, weight, 1.0, pulls)):
        other = edit(g, g.picks[i])
        _add(row, other, g.constants[SRC_RATE] * pulls[i])
        _add(other, query, g.constants[DST_RATE] * say * pulls[i])


@routine
def step(g: Graph, src: int, dst: int, weight: float, target: float) -> None:
    """Fit a src to an edge anew. The dst stay still: old edges would undo what is new in them."""
    row, pulls = edit(g, src), g.scratch[TASTES:]
    if not target:
        forget(row, g.rows[dst][CODE])
    for i in range(_contest(g, row, dst, weight, target, pulls)):
        _add(row, g.rows[g.picks[i]], g.constants[REPLAY_RATE if target else SRC_RATE] * pulls[i])
