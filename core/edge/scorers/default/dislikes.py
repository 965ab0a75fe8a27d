"""Keeps the dst that a src disliked out of its top ten.

A step of SGD moves a score too little for that. So the src's vector names each of its latest
dislikes with a negative weight, its penalty. A name adds noise to all other scores, so the penalty
is the least that puts the dst MARGIN below the RANK-th best of a sample, and often 0.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.sampling.uniform import dst_count, random_dst
from edgewake.core.edge.scorers.default.composing import dst_vector, src_vector
from edgewake.core.edge.scorers.default.id_hashes import MATCH, add_signs, find_dst, place_of
from edgewake.core.edge.scorers.default.layout import COUNTS, DISLIKES, POOL, dst_fields, src_fields
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.intrinsics import dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

RECENT_DRAWS, UNIFORM_DRAWS = 64, 32
RANK = 20
MARGIN = 1.0  # for what changes before the src's next event
PASSES = 3  # each penalty disturbs the scores of the other dislikes


@routine
def _score(s: Scorer, query: Array, slot: int) -> float:
    vector = s.scratch.vectors[1]
    for i in range(len(vector)):
        vector[i] = 0
    elapsed = max(s.clock.scalars[0].events - s.nodes.info[slot].tick, 0)
    dst_vector(s, s.nodes.rows[slot], elapsed, vector)
    return dot(query, vector, len(vector))


@routine
def _sample_others(s: Scorer, user: Any) -> int:
    """Pick distinct dst that the src has not disliked, and count them."""
    picks, count = s.scratch.picks, 0
    for i in range(RECENT_DRAWS + UNIFORM_DRAWS if dst_count(s.outer) else 0):
        slot = s.pool[random_below(s.rng, POOL)] if i < RECENT_DRAWS else random_dst(s.outer, s.rng)
        if slot >= 0 and not s.nodes.info[slot].is_tag and place_of(picks[:count], slot) < 0:
            picks[count] = slot
            id_hash = dst_fields(s.nodes.rows[slot], embedding_dim(s)).id_hash
            count += place_of(user.disliked, id_hash) < 0
    return count


@routine
def _bar(s: Scorer, query: Array, count: int) -> float:
    """Return the RANK-th highest score of the picks, or their lowest."""
    scores, bar = s.scratch.by_pick[0], np.inf
    for i in range(count):
        scores[i] = _score(s, query, s.scratch.picks[i])
    for i in range(count):
        above = 0
        for other in range(count):
            above += scores[other] > scores[i]
        if above < RANK:
            bar = min(bar, scores[i])
    return bar


@routine
def set_penalties(s: Scorer, row: Array, twin: Array) -> None:
    """Fit the penalties to the rest of a src's row."""
    user, query = src_fields(row, embedding_dim(s)), s.scratch.vectors[0]
    for i in range(DISLIKES):
        user.penalties[i] = 0
    for i in range(len(query)):
        query[i] = 0
    src_vector(s, row, twin, query)
    signs = query[embedding_dim(s) : len(query) - COUNTS - 1]
    ceiling = _bar(s, query, _sample_others(s, user)) - MARGIN
    for _ in range(PASSES):
        for i in range(DISLIKES):
            slot = find_dst(s, user.disliked[i]) if user.disliked[i] else -1
            excess = _score(s, query, slot) - ceiling if slot >= 0 else 0.0
            if excess > 0:
                user.penalties[i] += excess / MATCH
                add_signs(signs, user.disliked[i], -excess / MATCH)
