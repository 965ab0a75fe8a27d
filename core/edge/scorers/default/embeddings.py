"""The SGD steps: softmax over an edge's dst and five negatives from the pool.

Most negatives are the dst of recent events, so the rows learn what popularity does not explain.
"""

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.scorers.default.id_hashes import add_context, forget
from edgewake.core.edge.scorers.default.layout import (
    DST_RATE,
    EMBEDDING_DIM,
    ID_HASH,
    MAX_SHARE,
    PACE,
    POOL,
    REPLAY,
    SRC_RATE,
)
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

NEGATIVES = 5
MAX_WEIGHT = 4.0
PACE_EVENTS = 3000  # a src's share of the traffic is taken over about this many events
DAMPING = 0.05  # slows the steps of long rows, so that none can blow up


@routine
def influence_of(s: Scorer, row: Array) -> float:
    """Return min(1, max_share / the src's share of events), its weight in shared numbers."""
    return float(min(1.0, s.constants[MAX_SHARE] * PACE_EVENTS / row[PACE]))


@routine
def _softmax_gradients(
    s: Scorer, query: Array, dst: int, weight: float, target: float, gradients: Array
) -> int:
    """Pick the dst and its negatives, and write each one's gradient. Return their count."""
    picks, count = s.picks, 1
    picks[0] = dst
    for _ in range(NEGATIVES if target else 0):
        picks[count] = s.pool[random_below(s.rng, POOL)]
        count += picks[count] >= 0 and picks[count] != dst
    total = np.float32(0 if target else 1)
    for i in range(count):
        score = dot(query, s.nodes.rows[picks[i]], EMBEDDING_DIM)
        gradients[i] = np.exp(np.float32(min(max(score, -30), 30)))
        total += gradients[i]
    weight = min(weight, MAX_WEIGHT)
    squares = dot(query, query, EMBEDDING_DIM) + dot(
        s.nodes.rows[dst], s.nodes.rows[dst], EMBEDDING_DIM
    )
    size = weight / (1 + DAMPING * weight * squares)
    for i in range(count):
        gradients[i] = size * ((0.0 if i else target) - gradients[i] / total)
    return count


@routine
def fit(s: Scorer, src: int, dst: int, weight: float, target: float, scale: float) -> None:
    """Train both sides on an edge. The dst also learn from the src's recent context."""
    row, query, gradients = edit(s.dirty, src), s.scratch[:EMBEDDING_DIM], s.scratch[EMBEDDING_DIM:]
    for i in range(EMBEDDING_DIM):
        query[i] = row[i]
    add_context(query, row, 1.0)
    src_rate = scale * s.constants[SRC_RATE]
    dst_rate = scale * s.constants[DST_RATE] * influence_of(s, row)
    for i in range(_softmax_gradients(s, query, dst, weight, target, gradients)):
        other = edit(s.dirty, s.picks[i])
        add_scaled(row, other, src_rate * gradients[i], EMBEDDING_DIM)
        add_scaled(other, query, dst_rate * gradients[i], EMBEDDING_DIM)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train gently on a drawn edge, lest old edges undo what is new, and fully on a removed one."""
    if not target:
        forget(edit(s.dirty, src), s.nodes.rows[dst][ID_HASH])
    fit(s, src, dst, weight, target, s.constants[REPLAY] if target else 1.0)
